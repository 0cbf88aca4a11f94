//! A WorkloadRebalancer's status.

use crate::api::{
    operations::{RebalanceOutcome, Rebalancer, RebalancerStatus, WorkloadReference},
    time::{self, Seconds},
};

const SUCCESSFUL: &str = "Successful";

/// The workloads that have no outcome yet.
pub fn pending(rebalancer: &Rebalancer) -> Vec<&WorkloadReference> {
    let (mut found, outcomes) = (Vec::new(), &rebalancer.status.observed_workloads);
    for workload in &rebalancer.spec.workloads {
        if !found.contains(&workload)
            && !outcomes.iter().any(|done| done.workload == *workload && done.result.is_some())
        {
            found.push(workload);
        }
    }
    found
}

/// `tried` has each pending workload, and whether it has a binding. A success stays on record when its workload is taken off.
pub fn status(rebalancer: &Rebalancer, tried: Vec<(&WorkloadReference, bool)>, now: Seconds) -> RebalancerStatus {
    let mut status = rebalancer.status.clone();
    status.observed_workloads.retain(|done| {
        done.result.as_deref() == Some(SUCCESSFUL)
            || (done.result.is_some() && rebalancer.spec.workloads.contains(&done.workload))
    });
    if !tried.is_empty() || status.finish_time.is_none() {
        status.finish_time = Some(time::format(now));
    }
    status.observed_workloads.extend(tried.into_iter().map(|(workload, is_bound)| RebalanceOutcome {
        workload: workload.clone(),
        result: Some(if is_bound { SUCCESSFUL } else { "Failed" }.into()),
        reason: (!is_bound).then(|| "ReferencedBindingNotFound".into()),
    }));
    status.observed_workloads.sort_by_cached_key(|RebalanceOutcome { workload, .. }| {
        let WorkloadReference { api_version, kind, namespace, name } = workload.clone();
        (api_version, kind, namespace.unwrap_or_default(), name)
    });
    status.observed_generation = Some(rebalancer.metadata.generation);
    status
}

pub fn expiry(rebalancer: &Rebalancer) -> Option<Seconds> {
    Some(time::parse(rebalancer.status.finish_time.as_ref()?)? + i64::from(rebalancer.spec.ttl_seconds_after_finished?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decide::fixtures::typed;

    #[test]
    fn outcomes_are_sorted_by_api_version_kind_namespace_and_name() {
        let sorted = [
            ("apps/v1", "Deployment", "bank", "z"),
            ("apps/v1", "Deployment", "shop", "a"),
            ("apps/v1", "Deployment", "shop", "b"),
            ("apps/v1", "StatefulSet", "bank", "a"),
            ("batch/v1", "CronJob", "bank", "a"),
        ]
        .map(|(version, kind, namespace, name)| {
            serde_json::json!({"apiVersion": version, "kind": kind, "namespace": namespace, "name": name})
        });
        let reversed: Vec<_> = sorted.iter().rev().collect();
        let rebalancer = typed(serde_json::json!({"metadata": {}, "spec": {"workloads": reversed}}));
        let tried = pending(&rebalancer).into_iter().map(|workload| (workload, true)).collect();
        let outcomes = status(&rebalancer, tried, 0).observed_workloads;
        assert_eq!(Vec::from_iter(outcomes.into_iter().map(|outcome| outcome.workload)), sorted.map(typed));
    }
}
