//! Which override policies apply to a template, and in what order.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{embedded::Scalars, patch};
use crate::{
    api::{
        cluster::Cluster,
        json::items,
        marks::APPLIED_OVERRIDES,
        object::{Meta, Name, ObjectKey, type_of},
        overrides::{OverridePolicy, Overriders},
        resource::OVERRIDES,
    },
    decide::{
        interpret::custom::Note,
        selector::{Closeness, closeness, cluster_matches, reaches},
        validate::Checked,
    },
};

/// The policies that select one template, in the order in which they apply.
#[derive(Default)]
pub struct Overrides(Vec<Arc<Checked<OverridePolicy>>>);

pub type Applied<'a> = Vec<(Name, &'a Overriders)>;

impl Overrides {
    /// Cluster-wide policies go first, and within each scope the closest selector goes last, so that it wins.
    pub fn select(template: &Value, policies: Vec<Arc<Checked<OverridePolicy>>>) -> Self {
        if policies.is_empty() {
            return Self::default();
        }
        let (key, labels, api_version) = (ObjectKey::of(template), Meta::of(template).labels, type_of(template).0);
        let rank = |policy: Arc<Checked<OverridePolicy>>| {
            let (name, selectors) = (policy.object.metadata.key(), &policy.object.spec.resource_selectors);
            let matching = selectors.iter().filter(|selector| selector.api_version == api_version);
            let selects_all = selectors.is_empty() && reaches(&name, &key);
            let best = matching.filter_map(|selector| closeness(selector, &name, &key, &labels)).max();
            Some(((name.is_namespaced(), best.or(selects_all.then_some(Closeness::Kind))?, name), policy))
        };
        let mut ranked: Vec<_> = policies.into_iter().filter_map(rank).collect();
        ranked.sort_by(|a, b| a.0.cmp(&b.0));
        Self(ranked.into_iter().map(|(_, policy)| policy).collect())
    }

    /// For policies that were selected before.
    pub fn in_order(policies: impl IntoIterator<Item = OverridePolicy>) -> Self {
        Self(policies.into_iter().map(|object| Arc::new(Checked { object, fault: None })).collect())
    }

    /// The policies in order, unless one has a fault.
    pub fn sound(&self) -> Result<Vec<&OverridePolicy>, String> {
        let faults =
            self.0.iter().find_map(|policy| Some(blame(&policy.object.metadata.key(), policy.fault.as_ref()?)));
        faults.map_or_else(|| Ok(self.0.iter().map(|policy| &policy.object).collect()), Err)
    }

    pub fn apply(
        &self,
        manifest: &mut Value,
        note: &Note,
        scalars: Scalars,
        cluster: &Cluster,
    ) -> Result<Applied<'_>, String> {
        let identity = |manifest: &Value| (type_of(manifest).0.to_owned(), ObjectKey::of(manifest));
        // Embedded documents are slow to parse, so too many of them are refused before the first is.
        let mut estimate = patch::Budget::default();
        for policy in &self.0 {
            let cost = rules_for(&policy.object, cluster).iter().map(|rule| patch::cost(manifest, rule)).sum();
            estimate.read(cost).map_err(|cause| blame(&policy.object.metadata.key(), &cause))?;
        }
        let (mut applied, mut budget) = (Applied::new(), patch::Budget::default());
        for policy in &self.0 {
            let (name, before) = (policy.object.metadata.key(), identity(manifest));
            let failure = |cause: &str| blame(&name, cause);
            if let Some(fault) = &policy.fault {
                return Err(failure(fault));
            }
            for overriders in rules_for(&policy.object, cluster) {
                patch::apply(manifest, note, scalars, overriders, &mut budget).map_err(|cause| failure(&cause))?;
                applied.push((name.clone(), overriders));
            }
            if identity(manifest) != before {
                return Err(failure("an override cannot change apiVersion, kind, name or namespace"));
            }
        }
        Ok(applied)
    }

    fn rules(&self) -> impl Iterator<Item = &Overriders> {
        let specs = self.0.iter().map(|policy| &policy.object.spec);
        specs.flat_map(|spec| spec.override_rules.iter().map(|rule| &rule.overriders).chain(&spec.overriders))
    }

    /// Whether any rule has to find the containers for itself.
    pub fn edit_containers(&self) -> bool {
        self.rules().any(|rule| {
            rule.image_overrider.iter().any(|it| it.predicate.is_none())
                || !(rule.command_overrider.is_empty() && rule.args_overrider.is_empty())
        })
    }

    pub fn edit_a_document_in_the_spec(&self) -> bool {
        self.rules().flat_map(|rule| &rule.field_overrider).any(|it| it.field_path.starts_with("/spec/"))
    }

    /// Whether applying them may take long: they parse a document, or there are very many.
    pub fn are_costly(&self) -> bool {
        const FEW: usize = 100;
        let weight = |rule: &Overriders| {
            let on_containers = rule.image_overrider.len() + rule.command_overrider.len() + rule.args_overrider.len();
            1 + on_containers + rule.plaintext.len() + FEW * rule.field_overrider.len()
        };
        self.rules().map(weight).sum::<usize>() > FEW
    }

    /// The policies that make no difference to the template in any of these clusters, each with why.
    pub fn idle(&self, template: &Value, note: &Note, clusters: &[&Cluster]) -> Vec<(Name, &'static str)> {
        let mut effects = vec![(false, false); self.0.len()];
        for cluster in clusters {
            let (mut manifest, mut budget) = (template.clone(), patch::Budget::default());
            for (policy, (is_aimed, changes)) in self.0.iter().zip(&mut effects) {
                let (before, rules) = (manifest.clone(), rules_for(&policy.object, cluster));
                let fails = rules
                    .iter()
                    .any(|rule| patch::apply(&mut manifest, note, Scalars::Kept, rule, &mut budget).is_err());
                *is_aimed |= !rules.is_empty();
                *changes |= fails || policy.fault.is_some() || manifest != before;
            }
        }
        let idle = self.0.iter().zip(effects).filter(|(_, (_, changes))| !changes && !clusters.is_empty());
        let why = |is_aimed| if is_aimed { "changes nothing in it" } else { "has no rule for any of its clusters" };
        idle.map(|(policy, (is_aimed, _))| (policy.object.metadata.key(), why(is_aimed))).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn names_for(&self, cluster: &Cluster) -> Vec<Name> {
        let applying = self.0.iter().filter(|policy| !rules_for(&policy.object, cluster).is_empty());
        applying.map(|policy| policy.object.metadata.key()).collect()
    }
}

fn rules_for<'a>(OverridePolicy { spec, .. }: &'a OverridePolicy, cluster: &Cluster) -> Vec<&'a Overriders> {
    let rules = spec.override_rules.iter().map(|rule| (&rule.target_cluster, &rule.overriders));
    let rules = rules.chain(spec.overriders.iter().map(|single| (&spec.target_cluster, single)));
    let aimed = rules.filter(|(target, _)| target.iter().all(|target| cluster_matches(target, cluster)));
    aimed.map(|(_, overriders)| overriders).filter(|overriders| **overriders != Overriders::default()).collect()
}

/// Notes on a Work which overrides shaped it, in Karmada's format.
pub fn record(applied: &Applied, work: &mut Meta) {
    for annotation in APPLIED_OVERRIDES.both() {
        let in_scope = applied.iter().filter(|(name, _)| APPLIED_OVERRIDES.of(name) == annotation);
        let entries: Vec<_> =
            in_scope.map(|(name, changes)| json!({"policyName": name.name, "overriders": changes})).collect();
        work.annotations.remove(*annotation);
        if !entries.is_empty() {
            work.annotations.insert((*annotation).into(), json!(entries).to_string());
        }
    }
}

/// A fault can make a policy stop selecting a template, which must not take the override off its copies.
pub fn require_sound(work: &Meta, namespace: &str, policies: &[Arc<Checked<OverridePolicy>>]) -> Result<(), String> {
    for policy in policies {
        let (Some(fault), name) = (&policy.fault, policy.object.metadata.key()) else { continue };
        if recorded(work, namespace).iter().any(|(applied, _)| *applied == name) {
            return Err(blame(&name, fault));
        }
    }
    Ok(())
}

fn blame(policy: &Name, cause: &str) -> String {
    format!("{} {policy}: {cause}", OVERRIDES.of(policy).kind)
}

/// The overrides that a Work's annotations list, for a template in `namespace`.
pub fn recorded(work: &Meta, namespace: &str) -> Vec<(Name, Value)> {
    let mut found = Vec::new();
    for (annotation, namespace) in [(APPLIED_OVERRIDES.cluster, ""), (APPLIED_OVERRIDES.namespaced, namespace)] {
        let entries: Value = work.annotation(annotation).and_then(|text| text.parse().ok()).unwrap_or_default();
        let read =
            |entry: &Value| Some((Name::new(namespace, entry["policyName"].as_str()?), entry["overriders"].clone()));
        found.extend(items(&entries).iter().filter_map(read));
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decide::{
        fixtures::{cluster, deployment, typed},
        validate,
    };

    fn policy(namespace: &str, name: &str, selectors: Value, overriders: Value) -> Arc<Checked<OverridePolicy>> {
        let spec = json!({"resourceSelectors": selectors, "overrideRules": [{"overriders": overriders}]});
        Arc::new(validate::override_policy(typed(
            json!({"metadata": {"namespace": namespace, "name": name}, "spec": spec}),
        )))
    }

    fn overridden(policies: Vec<Arc<Checked<OverridePolicy>>>) -> Result<Value, String> {
        let mut manifest = deployment(json!({}));
        Overrides::select(&manifest, policies).apply(
            &mut manifest,
            &Note::default(),
            Scalars::Kept,
            &cluster("a", json!({})),
        )?;
        Ok(manifest)
    }

    #[test]
    fn overrides_go_from_cluster_scope_to_the_closest_selector_and_stay_in_their_namespace() {
        let named = json!([{"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}]);
        let appending = |namespace, name: &str, selectors: &Value| {
            let args = json!({"argsOverrider": [{"containerName": "app", "operator": "add", "value": [name]}]});
            policy(namespace, name, selectors.clone(), args)
        };
        let policies = vec![
            appending("shop", "a", &named),
            appending("shop", "c", &json!([])),
            appending("shop", "b", &json!([])),
            appending("bank", "foreign", &json!([])),
            appending("", "z", &named),
        ];
        let manifest = overridden(policies).unwrap();
        assert_eq!(manifest["spec"]["template"]["spec"]["containers"][0]["args"], json!(["z", "b", "c", "a"]));
    }

    #[test]
    fn an_override_cannot_make_another_object_of_it() {
        for (path, value) in
            [("/metadata/namespace", "bank"), ("/metadata/name", "x"), ("/kind", "X"), ("/apiVersion", "apps/v2")]
        {
            let overriders = json!({"plaintext": [{"path": path, "operator": "replace", "value": value}]});
            let error = overridden(vec![policy("shop", "o", json!([]), overriders)]).unwrap_err();
            assert_eq!(error, "OverridePolicy shop/o: an override cannot change apiVersion, kind, name or namespace");
        }
    }

    #[test]
    fn too_many_documents_are_refused_before_any_is_parsed() {
        let edit = json!({"fieldPath": "/data/a", "json": [{"subPath": "/n", "operator": "add", "value": 1}]});
        let spec = json!({"overrideRules": vec![json!({"overriders": {"fieldOverrider": [edit]}}); 3000]});
        let policy = validate::override_policy(typed(json!({"metadata": {"name": "o"}, "spec": spec})));
        let mut manifest = json!({"data": {"a": "not JSON ".repeat(43_000)}});
        let overrides = Overrides::select(&manifest, vec![Arc::new(policy)]);
        assert!(overrides.are_costly());
        let said =
            overrides.apply(&mut manifest, &Note::default(), Scalars::Kept, &cluster("a", json!({}))).unwrap_err();
        assert_eq!(said, "ClusterOverridePolicy o: the overrides read more than 8000000 bytes of it");
    }
}
