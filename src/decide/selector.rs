//! Which objects and clusters a selector picks.

use std::collections::HashSet;

use crate::api::{
    cluster::Cluster,
    common::{LabelSelector, Requirement},
    object::{Labels, Name, ObjectKey, split_api_version},
    placement::{ClusterAffinity, Placement},
    policy::ResourceSelector,
};

/// How exactly a selector names an object: Karmada's implicit priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Closeness {
    Kind,
    Labels,
    Name,
}

/// None if the selector, in a policy called `policy`, misses the object. Versions are the caller's to compare.
pub fn closeness(selector: &ResourceSelector, policy: &Name, object: &ObjectKey, labels: &Labels) -> Option<Closeness> {
    match (selector.name(), &selector.label_selector) {
        _ if !may_pick(selector, policy, object) => None,
        (Some(_), _) => Some(Closeness::Name),
        (None, Some(wanted)) => labels_match(wanted, labels).then_some(Closeness::Labels),
        (None, None) => Some(Closeness::Kind),
    }
}

/// Whether it picks the object, given the right labels.
pub fn may_pick(selector: &ResourceSelector, policy: &Name, object: &ObjectKey) -> bool {
    reaches(policy, object)
        && selector.namespace().is_none_or(|wanted| wanted == object.name.namespace)
        && selector.name().is_none_or(|wanted| wanted == object.name.name)
        && object.is(split_api_version(&selector.api_version).0, &selector.kind)
}

/// A namespaced policy reaches nothing outside its namespace.
pub fn reaches(policy: &Name, object: &ObjectKey) -> bool {
    !policy.is_namespaced() || policy.namespace == object.name.namespace
}

pub fn labels_match(selector: &LabelSelector, labels: &Labels) -> bool {
    selector.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
        && selector.match_expressions.iter().all(|test| passes(test, labels.get(&test.key).as_slice()))
}

pub fn passes(test: &Requirement, actual: &[&String]) -> bool {
    let overlaps = actual.iter().any(|value| test.values.contains(value));
    match test.operator.as_str() {
        "In" => overlaps,
        "NotIn" => !overlaps,
        "Exists" => !actual.is_empty(),
        "DoesNotExist" => actual.is_empty(),
        _ => false,
    }
}

pub fn cluster_matches(affinity: &ClusterAffinity, cluster: &Cluster) -> bool {
    let (name, names) = (&cluster.metadata.name, &affinity.cluster_names);
    !affinity.exclude.contains(name) && (names.is_empty() || names.contains(name)) && has_traits(affinity, cluster)
}

/// Whether any of a placement's affinities has the cluster. One without affinities has them all.
pub fn allows(placement: Option<&Placement>, cluster: &Cluster) -> bool {
    let affinities = placement.map(Placement::affinities).unwrap_or_default();
    affinities.is_empty() || affinities.iter().any(|affinity| cluster_matches(affinity, cluster))
}

/// The same test, for putting to many clusters however many names it lists.
pub struct ClusterMatcher<'a> {
    affinity: &'a ClusterAffinity,
    names: HashSet<&'a String>,
    excluded: HashSet<&'a String>,
}

impl<'a> ClusterMatcher<'a> {
    pub fn new(affinity: &'a ClusterAffinity) -> Self {
        Self { affinity, names: affinity.cluster_names.iter().collect(), excluded: affinity.exclude.iter().collect() }
    }

    pub fn matches(&self, cluster: &Cluster) -> bool {
        let name = &cluster.metadata.name;
        !self.excluded.contains(name)
            && (self.names.is_empty() || self.names.contains(name))
            && has_traits(self.affinity, cluster)
    }
}

fn has_traits(affinity: &ClusterAffinity, Cluster { metadata, spec, .. }: &Cluster) -> bool {
    let field = |key: &str| -> Vec<&String> {
        match key {
            "provider" => spec.provider.iter().collect(),
            "region" => spec.region.iter().collect(),
            "zone" => spec.zones.iter().chain(&spec.zone).collect(),
            _ => Vec::new(),
        }
    };
    affinity.label_selector.iter().all(|selector| labels_match(selector, &metadata.labels))
        && affinity.field_selector.iter().flat_map(|s| &s.match_expressions).all(|test| passes(test, &field(&test.key)))
}

/// Index terms, so that policies and templates find each other without a scan.
/// A selector that matches an object always shares a term with it.
pub mod terms {
    use super::*;

    pub fn of_object(name: &str, labels: &Labels) -> Vec<String> {
        of_labels(labels).into_iter().chain([format!("name {name}"), ANY.into()]).collect()
    }

    pub fn of_labels(labels: &Labels) -> Vec<String> {
        labels.iter().map(|(key, value)| label(key, value)).collect()
    }

    pub fn of_selector(selector: &ResourceSelector) -> Vec<String> {
        if let Some(name) = selector.name() {
            return vec![format!("name {name}")];
        }
        of_label_selector(selector).unwrap_or_else(|| vec![ANY.into()])
    }

    /// None if the selector may pick an object whatever its labels.
    pub fn of_label_selector(selector: &ResourceSelector) -> Option<Vec<String>> {
        let labels = selector.label_selector.as_ref()?;
        if let Some((key, value)) = labels.match_labels.first_key_value() {
            return Some(vec![label(key, value)]);
        }
        let test = labels.match_expressions.iter().find(|test| test.operator == "In")?;
        Some(test.values.iter().map(|value| label(&test.key, value)).collect())
    }

    const ANY: &str = "any";

    fn label(key: &str, value: &str) -> String {
        format!("label {key}={value}")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::decide::fixtures::{cluster, merged, typed};

    fn selector(patch: Value) -> ResourceSelector {
        typed(merged(json!({"apiVersion": "apps/v1", "kind": "Deployment"}), patch))
    }

    fn web() -> ObjectKey {
        ObjectKey::new("apps/v1", "Deployment", Name::new("shop", "web"))
    }

    #[test]
    fn selectors_match_by_name_then_label_then_kind_inside_their_namespace() {
        let labels = typed::<Labels>(json!({"tier": "front"}));
        let tier = |value| json!({"matchLabels": {"tier": value}});
        for (policy_namespace, patch, expected) in [
            ("shop", json!({}), Some(Closeness::Kind)),
            ("shop", json!({"name": "", "namespace": ""}), Some(Closeness::Kind)),
            ("shop", json!({"labelSelector": tier("front")}), Some(Closeness::Labels)),
            ("shop", json!({"labelSelector": tier("back")}), None),
            ("shop", json!({"name": "web", "labelSelector": tier("back")}), Some(Closeness::Name)),
            ("shop", json!({"name": "other"}), None),
            ("shop", json!({"apiVersion": "other.example/v1"}), None),
            ("bank", json!({}), None),
            ("bank", json!({"namespace": "shop"}), None),
            ("", json!({}), Some(Closeness::Kind)),
            ("", json!({"namespace": "bank"}), None),
        ] {
            let actual = closeness(&selector(patch.clone()), &Name::new(policy_namespace, "p"), &web(), &labels);
            assert_eq!(actual, expected, "{patch} in {policy_namespace:?}");
        }
    }

    #[test]
    fn clusters_match_by_name_label_and_field() {
        let spec = json!({"provider": "aws", "zones": ["a", "b"]});
        let east = cluster("east", json!({"metadata": {"labels": {"env": "prod"}}, "spec": spec}));
        let field = |key, operator, value| json!({"fieldSelector": {"matchExpressions": [{"key": key, "operator": operator, "values": [value]}]}});
        for (affinity, expected) in [
            (json!({}), true),
            (json!({"clusterNames": ["west"]}), false),
            (json!({"clusterNames": ["east"], "exclude": ["east"]}), false),
            (json!({"labelSelector": {"matchLabels": {"env": "prod"}}}), true),
            (json!({"labelSelector": {"matchExpressions": [{"key": "env", "operator": "DoesNotExist"}]}}), false),
            (field("provider", "In", "aws"), true),
            (field("region", "In", "x"), false),
            (field("region", "NotIn", "x"), true),
            (field("zone", "In", "b"), true),
            (field("zone", "NotIn", "b"), false),
        ] {
            assert_eq!(cluster_matches(&typed(affinity.clone()), &east), expected, "{affinity}");
            assert_eq!(ClusterMatcher::new(&typed(affinity.clone())).matches(&east), expected, "{affinity}");
        }
    }

    #[test]
    fn the_index_never_misses_a_match() {
        let mut random = fastrand::Rng::with_seed(4);
        let mut pick = |choices: &[&str]| choices[random.usize(..choices.len())].to_owned();
        let mut matches = 0;
        for _ in 0..3000 {
            let labels = typed::<Labels>(json!({pick(&["a", "b"]): pick(&["1", "2", "3"])}));
            let operator = pick(&["In", "NotIn", "Exists", "DoesNotExist"]);
            let test = json!({"key": pick(&["a", "b"]), "operator": operator, "values": ["1", "2"]});
            let wanted = match pick(&["labels", "test"]).as_str() {
                "labels" => json!({"matchLabels": {pick(&["a", "b"]): "1"}}),
                _ => json!({"matchExpressions": [test]}),
            };
            let selector = selector(json!({"name": pick(&["", "", "web"]), "labelSelector": wanted}));
            if closeness(&selector, &Name::global("p"), &web(), &labels).is_some() {
                matches += 1;
                let offered = terms::of_object("web", &labels);
                assert!(terms::of_selector(&selector).iter().any(|term| offered.contains(term)), "{selector:?}");
            }
        }
        assert!(matches > 1000);
    }
}
