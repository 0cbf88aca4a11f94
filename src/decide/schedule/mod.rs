//! Which clusters get a workload, and how many replicas each.

pub mod divide;
mod filter;

use std::{collections::BTreeMap, sync::Arc};

use serde_json::json;

use super::{aggregate::WorkSummary, selector::cluster_matches, validate::unsupported_in_placement};
use crate::api::{
    binding::{Binding, TargetCluster},
    cluster::Cluster,
    marks::APPLIED_PLACEMENT,
    placement::{Placement, ReplicaScheduling},
    policy::DEFAULT_SCHEDULER,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Scheduling {
    Placed,
    /// The binding keeps the clusters that it had.
    Failed {
        reason: &'static str,
        message: String,
    },
    /// Another scheduler's, or suspended, or without a policy.
    NotOurs,
}

/// Fills in the binding's clusters. A failure changes nothing.
pub fn schedule(binding: &mut Binding, clusters: &[Arc<Cluster>]) -> Scheduling {
    let spec = &binding.spec;
    let is_ours = matches!(spec.scheduler_name.as_deref(), None | Some("" | DEFAULT_SCHEDULER));
    let is_suspended = spec.suspension.as_ref().is_some_and(|suspension| suspension.scheduling == Some(true));
    let Some(placement) = spec.placement.as_ref().filter(|_| is_ours && !is_suspended) else {
        return Scheduling::NotOurs;
    };
    if let Some(field) = unsupported_in_placement(placement).first() {
        return Scheduling::Failed { reason: "SchedulerError", message: format!("{field} is not supported yet") };
    }
    let applied = binding.metadata.annotation(APPLIED_PLACEMENT).and_then(|text| serde_json::from_str(text).ok());
    let is_applied = applied.map(Placement::defaulted).as_ref() == Some(placement);
    if is_applied && placement.division().is_some() && division_stands(binding, clusters) {
        return Scheduling::Placed;
    }
    let candidates = match candidates(binding, placement, clusters) {
        Ok(candidates) => candidates,
        Err(message) => return Scheduling::Failed { reason: "NoClusterFit", message },
    };
    let targets = assign(binding, placement, &candidates);
    if !is_applied {
        binding.metadata.annotations.insert(APPLIED_PLACEMENT.into(), json!(placement).to_string());
    }
    // The order in which another scheduler listed the same result is no reason to write.
    if targets.len() != spec.clusters.len() || targets.iter().any(|target| !spec.clusters.contains(target)) {
        binding.spec.clusters = targets;
    }
    Scheduling::Placed
}

/// Gives a binding that is being made again the placement that its Works still show, so that nothing moves.
pub fn recover(binding: &mut Binding, works: &[Arc<WorkSummary>], clusters: &[Arc<Cluster>]) {
    let living = works.iter().filter(|work| work.binding().is_some() && !work.meta.is_deleting());
    binding.spec.clusters =
        living.map(|work| TargetCluster { name: work.cluster().into(), replicas: work.replicas }).collect();
    let (spec, Some(placement)) = (&binding.spec, &binding.spec.placement) else { return };
    let mut used = clusters.iter().filter(|cluster| spec.targets(&cluster.metadata.name));
    if !spec.clusters.is_empty() && used.all(|cluster| filter::refusal(spec, placement, cluster).is_none()) {
        binding.metadata.annotations.insert(APPLIED_PLACEMENT.into(), json!(placement).to_string());
    }
}

/// Divided replicas move only when the count or the placement changes, or a cluster leaves the fleet.
fn division_stands(binding: &Binding, clusters: &[Arc<Cluster>]) -> bool {
    let spec = &binding.spec;
    let placed: i64 = spec.clusters.iter().filter_map(|target| target.replicas).map(i64::from).sum();
    let staying =
        clusters.iter().filter(|cluster| !cluster.metadata.is_deleting() && spec.targets(&cluster.metadata.name));
    spec.replicas.map(i64::from) == Some(placed) && staying.count() == spec.clusters.len()
}

fn candidates<'a>(
    binding: &Binding,
    placement: &Placement,
    all: &'a [Arc<Cluster>],
) -> Result<Vec<&'a Cluster>, String> {
    let (mut fitting, mut refusals) = (Vec::new(), BTreeMap::<_, usize>::new());
    for cluster in all {
        match filter::refusal(&binding.spec, placement, cluster) {
            None => fitting.push(&**cluster),
            Some(reason) => *refusals.entry(reason).or_default() += 1,
        }
    }
    if fitting.is_empty() {
        let reasons: Vec<_> = refusals.iter().map(|(reason, count)| format!("{count} {reason}")).collect();
        let reasons = if all.is_empty() { "none has joined".into() } else { reasons.join(", ") };
        return Err(format!("no cluster fits: {reasons}"));
    }
    fitting.sort_by_key(|cluster| &cluster.metadata.name);
    Ok(fitting)
}

fn assign(binding: &Binding, placement: &Placement, candidates: &[&Cluster]) -> Vec<TargetCluster> {
    let target = |cluster: &&Cluster, replicas| TargetCluster { name: cluster.metadata.name.clone(), replicas };
    let (Some(rules), Some(replicas)) = (placement.division(), binding.spec.replicas) else {
        return candidates.iter().map(|cluster| target(cluster, binding.spec.replicas)).collect();
    };
    let shares = divide::by_weight(replicas, &static_weights(rules, candidates), binding.template_uid());
    candidates
        .iter()
        .zip(shares)
        .filter(|(_, share)| *share > 0)
        .map(|(cluster, share)| target(cluster, Some(share)))
        .collect()
}

fn static_weights(rules: &ReplicaScheduling, candidates: &[&Cluster]) -> Vec<i64> {
    let list = rules.weight_preference.iter().flat_map(|preference| &preference.static_weight_list);
    let weigh = |cluster: &&Cluster| {
        list.clone()
            .filter(|rule| cluster_matches(&rule.target_cluster, cluster))
            .map(|rule| rule.weight)
            .max()
            .unwrap_or(0)
    };
    candidates.iter().map(weigh).collect()
}

/// "member1 (2), member2 (4)", cut short for a wide fleet.
pub fn describe(targets: &[TargetCluster]) -> String {
    const SHOWN: usize = 10;
    let one =
        |t: &TargetCluster| t.replicas.map_or_else(|| t.name.clone(), |replicas| format!("{} ({replicas})", t.name));
    let shown = targets.iter().take(SHOWN).map(one).collect::<Vec<_>>().join(", ");
    if targets.len() > SHOWN { format!("{shown} and {} more", targets.len() - SHOWN) } else { shown }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::decide::fixtures::{binding, cluster};

    fn fleet(patch_of_a: Value) -> Vec<Arc<Cluster>> {
        vec![cluster("a", patch_of_a), cluster("b", json!({})), cluster("c", json!({}))]
    }

    fn weighted(weights: &[(&str, i64)]) -> Value {
        let rule = |(name, weight): &(&str, i64)| json!({"targetCluster": {"clusterNames": [name]}, "weight": weight});
        let list: Vec<_> = weights.iter().map(rule).collect();
        json!({"replicaScheduling": {"replicaDivisionPreference": "Weighted", "weightPreference": {"staticWeightList": list}}})
    }

    fn placed(spec: Value, clusters: &[Arc<Cluster>]) -> Binding {
        let mut binding = binding(json!({"spec": spec}));
        assert_eq!(schedule(&mut binding, clusters), Scheduling::Placed);
        binding
    }

    #[test]
    fn replicas_are_duplicated_or_divided() {
        let steep = weighted(&[("a", 1), ("b", 2), ("c", 4)]);
        for (spec, expected) in [
            (json!({"placement": {"clusterAffinity": {"exclude": ["b"]}}}), "a (6), c (6)"),
            (json!({"placement": weighted(&[])}), "a (2), b (2), c (2)"),
            (json!({"placement": weighted(&[("elsewhere", 1)])}), "a (2), b (2), c (2)"),
            (json!({"placement": weighted(&[("a", 1), ("a", 2), ("b", 1)])}), "a (4), b (2)"),
            (json!({"placement": steep, "replicas": 10}), "a (1), b (3), c (6)"),
            (json!({"placement": steep, "replicas": 2}), "b (1), c (1)"),
            (json!({"placement": steep, "replicas": 100}), "a (14), b (29), c (57)"),
            (json!({"placement": steep, "replicas": null}), "a, b, c"),
        ] {
            assert_eq!(describe(&placed(spec.clone(), &fleet(json!({}))).spec.clusters), expected, "{spec}");
        }
    }

    #[test]
    fn a_taint_or_a_missing_api_keeps_new_workloads_away_and_moves_none() {
        let taint = json!({"spec": {"taints": [{"key": "repair", "effect": "NoSchedule"}]}});
        for obstacle in [taint.clone(), json!({"status": {"apiEnablements": []}})] {
            assert_eq!(describe(&placed(json!({}), &fleet(obstacle.clone())).spec.clusters), "b (6), c (6)");
            assert!(placed(json!({"clusters": [{"name": "a"}]}), &fleet(obstacle)).spec.targets("a"));
        }
        for (toleration, expected) in [
            (json!({"key": "repair"}), true),
            (json!({"operator": "Exists"}), true),
            (json!({"key": "repair", "value": "other"}), false),
            (json!({"key": "repair", "effect": "NoExecute"}), false),
        ] {
            let binding = placed(json!({"placement": {"clusterTolerations": [toleration]}}), &fleet(taint.clone()));
            assert_eq!(binding.spec.targets("a"), expected, "{toleration}");
        }
    }

    #[test]
    fn a_division_stays_when_a_cluster_joins_and_moves_when_one_leaves() {
        let mut binding = placed(json!({"placement": weighted(&[])}), &fleet(json!({}))[..2]);
        schedule(&mut binding, &fleet(json!({})));
        assert_eq!(describe(&binding.spec.clusters), "a (3), b (3)");
        schedule(&mut binding, &fleet(json!({"metadata": {"deletionTimestamp": "now"}})));
        assert_eq!(describe(&binding.spec.clusters), "b (3), c (3)");
    }

    #[test]
    fn what_cannot_be_placed_keeps_its_clusters_and_says_why() {
        let failed = |reason, message: &str| Scheduling::Failed { reason, message: message.into() };
        for (patch, expected) in [
            (
                json!({"placement": {"clusterAffinity": {"clusterNames": ["nowhere"]}}}),
                failed("NoClusterFit", "no cluster fits: 3 outside the cluster affinity"),
            ),
            (
                json!({"placement": {"spreadConstraints": [{}]}}),
                failed("SchedulerError", "spec.placement.spreadConstraints is not supported yet"),
            ),
            (json!({"schedulerName": "elsewhere"}), Scheduling::NotOurs),
            (json!({"suspension": {"scheduling": true}}), Scheduling::NotOurs),
        ] {
            let mut before = binding(json!({"spec": patch}));
            before.spec.clusters = vec![TargetCluster { name: "a".into(), replicas: Some(1) }];
            let mut after = before.clone();
            assert_eq!(schedule(&mut after, &fleet(json!({}))), expected);
            assert_eq!(after, before);
        }
    }

    #[test]
    fn the_order_of_clusters_does_not_matter_and_scheduling_again_changes_nothing() {
        let mut random = fastrand::Rng::with_seed(6);
        for _ in 0..300 {
            let weights = ["a", "b", "c"].map(|name| (name, random.i64(1..4)));
            let spec = json!({"placement": weighted(&weights), "replicas": random.i32(1..20)});
            let mut clusters = fleet(json!({}));
            let first = placed(spec.clone(), &clusters);
            random.shuffle(&mut clusters);
            let mut second = placed(spec, &clusters);
            assert_eq!(second, first);
            schedule(&mut second, &clusters);
            assert_eq!(second, first);
        }
    }
}
