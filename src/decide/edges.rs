//! The part of a binding that matters to other templates, and that every replica which sees it therefore keeps.

use std::collections::HashMap;

use super::{
    capacity, dependency,
    nodes::fit::Demand,
    schedule::{
        self,
        fleet::{ClusterInfo, api_id},
    },
    selector::cluster_matches,
};
use crate::api::{
    binding::{AffinityGroups, Binding, CopyStatus, SCHEDULED, TargetCluster},
    common::{Condition, Health},
    interpreter::Dependency,
    json::number,
    marks::{PROFILE, STRATEGY},
    placement::ClusterAffinity,
    policy::{ConflictResolution, Suspension},
    quantity::Amounts,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Edges {
    pub clusters: Vec<String>,
    /// For each of those, how many units have no pods yet. A unit needs `demand`.
    pub unborn: Vec<i32>,
    pub demand: Demand,
    /// Where else it has a copy: for its parents, or until an eviction ends.
    pub elsewhere: Vec<String>,
    /// What has to follow it, and on what terms.
    pub dependencies: Vec<Dependency>,
    pub propagates_dependencies: bool,
    pub has_unreadable_list: bool,
    pub overwrites: bool,
    pub preserves: bool,
    pub suspension: Option<Box<Suspension>>,
    /// A policy owns it, and names a rollout strategy.
    pub is_staged: bool,
    /// The bindings that it follows.
    pub parents: Vec<String>,
    /// What it counts against a quota.
    pub usage: Amounts,
    /// The reason why it could not be scheduled.
    pub waiting: Option<String>,
    /// How many of its divided replicas have no cluster.
    pub lacking: i64,
    /// The clusters that could change its placement by changing themselves, if any can. Empty means all.
    pub reach: Option<Vec<ClusterAffinity>>,
    /// Its placement goes by what all other bindings have placed.
    pub weighs_clusters: bool,
    pub api: u64,
    pub priority: i32,
    pub profile: Option<String>,
    pub groups: AffinityGroups,
}

impl Edges {
    pub fn of(binding: &Binding) -> Self {
        let (spec, scheduled) = (&binding.spec, Condition::find(&binding.status.conditions, SCHEDULED));
        let copies: HashMap<_, _> =
            binding.status.aggregated_status.iter().map(|copy| (copy.cluster_name.as_str(), copy)).collect();
        let waiting = scheduled.filter(|scheduled| !scheduled.holds()).map(|scheduled| scheduled.reason.clone());
        let profile = binding.metadata.annotation(PROFILE).map(String::from);
        let is_settled = waiting.is_none() && profile.is_none() && spec.replicas.is_some();
        let placement = schedule::our_placement(spec).filter(|placement| !is_settled || placement.division().is_none());
        let required = spec.required_by.iter().flat_map(|parent| &parent.clusters).map(|target| &target.name);
        let mut elsewhere: Vec<_> =
            required.chain(spec.graceful_eviction_tasks.iter().map(|task| &task.from_cluster)).cloned().collect();
        let dependencies = dependency::try_recorded(binding);
        elsewhere.sort();
        elsewhere.dedup();
        Self {
            clusters: spec.clusters.iter().map(|target| target.name.clone()).collect(),
            unborn: spec
                .clusters
                .iter()
                .map(|target| unborn(binding, target, copies.get(&*target.name).copied()))
                .collect(),
            demand: Demand::of(spec),
            elsewhere,
            propagates_dependencies: spec.propagate_deps == Some(true),
            has_unreadable_list: dependencies.is_none(),
            dependencies: dependencies.unwrap_or_default(),
            overwrites: spec.conflict_resolution == ConflictResolution::Overwrite,
            preserves: spec.preserve_resources_on_deletion == Some(true),
            suspension: spec.suspension.as_ref().map(|suspension| Box::new(suspension.dispatch.clone())),
            is_staged: binding.metadata.annotation(STRATEGY).is_some()
                && super::claim::holder_of(&binding.metadata).is_some(),
            parents: spec.required_by.iter().map(|parent| parent.name.clone()).collect(),
            usage: capacity::usage(spec),
            reach: placement.map(|placement| placement.affinities().into_iter().cloned().collect()),
            lacking: schedule::excess(spec).map_or(0, |excess| -excess),
            weighs_clusters: schedule::weighs_clusters(spec),
            api: api_id(&spec.resource.api_version, &spec.resource.kind),
            priority: spec.schedule_priority.as_ref().map_or(0, |rank| rank.priority),
            groups: spec.workload_affinity_groups.clone().unwrap_or_default(),
            waiting,
            profile,
        }
    }

    /// All that the loads on clusters go by.
    pub fn load(&self) -> impl PartialEq {
        (&self.clusters, &self.unborn, &self.demand)
    }

    /// All that its dependencies go by.
    pub fn terms_for_dependencies(&self) -> impl PartialEq {
        (&self.clusters, &self.dependencies, self.overwrites, self.preserves, &self.suspension, self.is_staged)
    }

    pub fn has_copy_in(&self, cluster: &str) -> bool {
        self.clusters.iter().chain(&self.elsewhere).any(|name| name == cluster)
    }

    pub fn could_go_to(&self, member: &ClusterInfo) -> bool {
        let is_within =
            |reach: &Vec<_>| reach.is_empty() || reach.iter().any(|affinity| cluster_matches(affinity, member));
        member.apis.contains(&self.api) && self.reach.as_ref().is_some_and(is_within)
    }
}

/// Once a pod exists its cluster's summary counts it, whether or not it runs.
fn unborn(binding: &Binding, target: &TargetCluster, copy: Option<&CopyStatus>) -> i32 {
    // A copy that is suspended, frozen or refused starts no pods, so it keeps no room from other workloads.
    if binding.spec.suspends_dispatch_to(&target.name) || copy.is_some_and(|copy| copy.applied_message.is_some()) {
        return 0;
    }
    let units = capacity::units(&binding.spec, target);
    let Some((copy, status)) =
        copy.map(|copy| (copy, copy.status.as_ref().map_or(&serde_json::Value::Null, |status| &status.0)))
    else {
        return units;
    };
    let born = match binding.spec.resource.kind.as_str() {
        "Job" if status["startTime"].is_string() => units.into(),
        "Job" => 0,
        _ if status["replicas"].is_i64() && binding.spec.replicas.is_some() => number(&status["replicas"]),
        _ if copy.health == Some(Health::Healthy) || status["phase"].is_string() => units.into(),
        _ => 0,
    };
    i64::from(units).saturating_sub(born).clamp(0, units.into()) as i32
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decide::fixtures::{binding, merged};

    #[test]
    fn only_replicas_that_are_dispatched_and_have_no_pods_yet_take_room() {
        use serde_json::json;
        let placed = json!({"spec": {"clusters": [{"name": "a", "replicas": 4}, {"name": "b", "replicas": 2}]}});
        let reporting = |copy| json!({"status": {"aggregatedStatus": [merged(json!({"clusterName": "a"}), copy)]}});
        for (patch, expected) in [
            (json!({}), [4, 2]),
            (reporting(json!({"status": {"replicas": 3}})), [1, 2]),
            (reporting(json!({"appliedMessage": "refused"})), [0, 2]),
            (json!({"spec": {"suspension": {"dispatching": true}}}), [0, 0]),
            (json!({"spec": {"suspension": {"dispatchingOnClusters": {"clusterNames": ["b"]}}}}), [4, 0]),
        ] {
            assert_eq!(Edges::of(&binding(merged(placed.clone(), patch.clone()))).unborn, expected, "{patch}");
        }
    }
}
