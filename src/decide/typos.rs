//! What is valid in a policy, and probably not what its author meant.

use super::selector::cluster_matches;
use crate::api::{
    cluster::Cluster,
    overrides::OverridePolicy,
    placement::ClusterAffinity,
    policy::{Policy, ResourceSelector},
};

/// What a policy is checked against.
pub struct Fleet<'a> {
    /// None if they are not known.
    pub clusters: Option<&'a [Cluster]>,
    /// Takes an apiVersion and a kind.
    pub serves: &'a dyn Fn(&str, &str) -> bool,
}

pub fn in_policy(Policy { spec, .. }: &Policy, fleet: &Fleet) -> Vec<String> {
    let affinities = spec.placement.iter().flat_map(|placement| placement.affinities());
    let of_clusters = affinities.flat_map(|affinity| in_affinity("spec.placement", affinity, fleet));
    in_selectors(&spec.resource_selectors, fleet).chain(of_clusters).collect()
}

pub fn in_override(OverridePolicy { spec, .. }: &OverridePolicy, fleet: &Fleet) -> Vec<String> {
    let mut found: Vec<_> = in_selectors(&spec.resource_selectors, fleet).collect();
    for (index, rule) in spec.override_rules.iter().enumerate() {
        let field = format!("spec.overrideRules[{index}].targetCluster");
        found.extend(rule.target_cluster.iter().flat_map(|target| in_affinity(&field, target, fleet)));
    }
    found.extend(spec.target_cluster.iter().flat_map(|target| in_affinity("spec.targetCluster", target, fleet)));
    found
}

fn in_selectors<'a>(selectors: &'a [ResourceSelector], fleet: &'a Fleet) -> impl Iterator<Item = String> {
    let unserved = selectors.iter().enumerate().filter(|(_, it)| !(fleet.serves)(&it.api_version, &it.kind));
    unserved.map(|(index, it)| {
        format!("spec.resourceSelectors[{index}]: the hub serves no {} in {}", it.kind, it.api_version)
    })
}

fn in_affinity(field: &str, affinity: &ClusterAffinity, fleet: &Fleet) -> Vec<String> {
    let Some(clusters) = fleet.clusters else { return Vec::new() };
    let unknown = affinity.cluster_names.iter().filter(|name| clusters.iter().all(|it| it.metadata.name != **name));
    let mut found: Vec<_> = unknown.map(|name| format!("{field}: there is no cluster {name}")).collect();
    if found.is_empty() && !clusters.iter().any(|cluster| cluster_matches(affinity, cluster)) {
        found.push(format!("{field}: it matches no cluster"));
    }
    found
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::decide::fixtures::{cluster, typed};

    #[test]
    fn a_kind_or_a_cluster_that_is_not_there_is_pointed_out() {
        let clusters = [Cluster::clone(&cluster("a", json!({})))];
        let fleet = Fleet { clusters: Some(&clusters), serves: &|_, kind| kind == "Deployment" };
        for (kind, affinity, expected) in [
            ("Deployment", json!({"clusterNames": ["a"]}), ""),
            ("Deploymnet", json!({}), "spec.resourceSelectors[0]: the hub serves no Deploymnet in apps/v1"),
            ("Deployment", json!({"clusterNames": ["a", "b"]}), "spec.placement: there is no cluster b"),
            (
                "Deployment",
                json!({"labelSelector": {"matchLabels": {"x": "y"}}}),
                "spec.placement: it matches no cluster",
            ),
        ] {
            let selectors = json!([{"apiVersion": "apps/v1", "kind": kind}]);
            let spec = json!({"resourceSelectors": selectors, "placement": {"clusterAffinity": affinity}});
            assert_eq!(in_policy(&typed(json!({"metadata": {}, "spec": spec})), &fleet).join("|"), expected);
        }
    }
}
