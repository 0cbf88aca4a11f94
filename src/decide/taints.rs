//! A cluster's taints: which it should have, and what they mean for a workload.

use std::sync::Arc;

use super::selector::cluster_matches;
use crate::api::{
    cluster::{Cluster, READY, Taint, TaintEffect},
    common::{Condition, ConditionStatus, Toleration},
    object::decode,
    operations::{ConditionTest, TaintPolicy},
    time::{self, Seconds},
};

/// The key of the NoSchedule taint that `cordon` adds, as Karmada's does.
pub const CORDON: &str = "cluster.karmada.io/unschedulable";
/// The key of the NoExecute taint that `drain` adds.
pub const DRAIN: &str = "fairlead.dev/drain";

const BY_READINESS: [(ConditionStatus, &str); 2] = [
    (ConditionStatus::False, "cluster.karmada.io/not-ready"),
    (ConditionStatus::Unknown, "cluster.karmada.io/unreachable"),
];

pub fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    fn text(field: &Option<String>) -> &str {
        field.as_deref().unwrap_or_default()
    }
    let (key, effect) = (text(&toleration.key), text(&toleration.effect));
    (effect.is_empty() || effect == format!("{:?}", taint.effect))
        && (key.is_empty() || key == taint.key)
        && (text(&toleration.operator) == "Exists" || text(&toleration.value) == text(&taint.value))
}

pub fn repels(cluster: &Cluster, tolerations: &[Toleration]) -> bool {
    let mut hard = cluster.spec.taints.iter().filter(|taint| taint.effect != TaintEffect::PreferNoSchedule);
    hard.any(|taint| !tolerations.iter().any(|toleration| tolerates(toleration, taint)))
}

fn evicting(cluster: &Cluster) -> impl Iterator<Item = &Taint> {
    cluster.spec.taints.iter().filter(|taint| taint.effect == TaintEffect::NoExecute)
}

pub fn is_being_drained(cluster: &Cluster) -> bool {
    cluster.metadata.is_deleting() || evicting(cluster).next().is_some()
}

/// When a workload has to leave. The first toleration that matches a taint counts, from the time on the taint.
pub fn eviction_time(cluster: &Cluster, tolerations: &[Toleration], now: Seconds) -> Option<Seconds> {
    let deadline = |taint: &Taint| match tolerations.iter().find(|toleration| tolerates(toleration, taint)) {
        None => Some(now),
        Some(toleration) => {
            let added = taint.time_added.as_deref().and_then(time::parse).unwrap_or(now);
            Some(added.saturating_add(toleration.toleration_seconds?))
        }
    };
    evicting(cluster).filter_map(deadline).min()
}

/// `policies` are oldest first, and a later one has the last word. Taints that none of them names are left alone.
pub fn wanted(cluster: &Cluster, policies: &[Arc<TaintPolicy>], now: Seconds) -> Vec<Taint> {
    let mut taints = cluster.spec.taints.clone();
    let is_same = |a: &Taint, b: &Taint| a.key == b.key && a.effect == b.effect;
    let mut set = |taint: Taint, is_wanted: bool| match is_wanted {
        true if taints.iter().any(|present| is_same(present, &taint)) => {}
        true => taints.push(taint),
        false => taints.retain(|present| !is_same(present, &taint)),
    };
    if let Some(ready) = Condition::find(&cluster.status.conditions, READY) {
        for (status, key) in BY_READINESS {
            set(Taint { key: key.into(), effect: TaintEffect::NoSchedule, ..Taint::default() }, ready.status == status);
        }
    }
    for spec in policies.iter().map(|policy| &policy.spec) {
        if spec.target_clusters.iter().all(|target| cluster_matches(target, cluster)) {
            for (tests, is_wanted) in [(&spec.add_on_conditions, true), (&spec.remove_on_conditions, false)] {
                if !tests.is_empty() && tests.iter().all(|test| passes(test, cluster)) {
                    let readable = spec.taints.iter().filter_map(|taint| decode(&serde_json::json!(taint)).ok());
                    readable.for_each(|taint| set(taint, is_wanted));
                }
            }
        }
    }
    // One that was taken off and put back above never left. The time on a NoExecute taint is what tolerations count from.
    let mut result: Vec<_> =
        cluster.spec.taints.iter().filter(|old| taints.iter().any(|new| is_same(old, new))).cloned().collect();
    let is_new = |new: &Taint| !cluster.spec.taints.iter().any(|old| is_same(old, new));
    result.extend(taints.into_iter().filter(is_new).map(|new| Taint { time_added: Some(time::format(now)), ..new }));
    for taint in result.iter_mut().filter(|taint| taint.effect == TaintEffect::NoExecute) {
        taint.time_added.get_or_insert_with(|| time::format(now));
    }
    result
}

fn passes(test: &ConditionTest, cluster: &Cluster) -> bool {
    Condition::find(&cluster.status.conditions, &test.condition_type).is_some_and(|condition| {
        let is_listed = test.status_values.contains(&format!("{:?}", condition.status));
        test.operator == if is_listed { "In" } else { "NotIn" }
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::decide::fixtures::{cluster, typed};

    #[test]
    fn a_toleration_counts_from_the_time_on_the_taint() {
        let tainted = |taint: Value| cluster("a", json!({"spec": {"taints": [taint]}}));
        let down = tainted(json!({"key": "down", "effect": "NoExecute", "timeAdded": time::format(100)}));
        for (cluster, tolerations, expected) in [
            (&down, json!([]), Some(500)),
            (&down, json!([{"key": "down"}]), None),
            (&down, json!([{"key": "down", "tolerationSeconds": 30}]), Some(130)),
            (&down, json!([{"key": "down", "tolerationSeconds": i64::MAX}]), Some(i64::MAX)),
            (
                &tainted(json!({"key": "down", "effect": "NoExecute"})),
                json!([{"key": "down", "tolerationSeconds": 30}]),
                Some(530),
            ),
            (&tainted(json!({"key": "down", "effect": "NoSchedule"})), json!([]), None),
        ] {
            assert_eq!(eviction_time(cluster, &typed::<Vec<_>>(tolerations), 500), expected);
        }
    }

    #[test]
    fn taints_follow_conditions_and_keep_their_time() {
        let test = |operator: &str| json!([{"conditionType": "Ready", "operator": operator, "statusValues": ["True"]}]);
        let policy = |add: Value, remove: Value| -> Arc<TaintPolicy> {
            let spec = json!({"addOnConditions": add, "removeOnConditions": remove, "taints": [{"key": "down", "effect": "NoExecute"}]});
            Arc::new(typed(json!({"metadata": {}, "spec": spec})))
        };
        let policies = [policy(json!([]), test("NotIn")), policy(test("NotIn"), test("In"))];
        let mut taints = json!([{"key": "theirs", "effect": "NoSchedule"}]);
        for (now, ready, expected) in [
            (1, "True", "theirs"),
            (2, "False", "theirs cluster.karmada.io/not-ready@2 down@2"),
            (3, "Unknown", "theirs down@2 cluster.karmada.io/unreachable@3"),
            (4, "True", "theirs"),
        ] {
            let condition =
                json!({"type": "Ready", "status": ready, "reason": "", "message": "", "lastTransitionTime": ""});
            let result = wanted(
                &cluster("a", json!({"spec": {"taints": taints}, "status": {"conditions": [condition]}})),
                &policies,
                now,
            );
            let since = |taint: &Taint| {
                taint.time_added.as_deref().and_then(time::parse).map_or(String::new(), |at| format!("@{at}"))
            };
            assert_eq!(
                result.iter().map(|taint| taint.key.clone() + &since(taint)).collect::<Vec<_>>().join(" "),
                expected
            );
            taints = json!(result);
        }
    }
}
