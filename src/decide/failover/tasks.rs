//! Eviction tasks. While one lasts its cluster is not scheduled on, and unless it purges directly, the old copy stays.

use super::copies::Copies;
use crate::{
    api::{
        binding::{Binding, EvictionTask, TargetCluster},
        common::Health,
        policy::PurgeMode,
        time::{self, Seconds},
    },
    decide::{schedule::candidate::Alarm, taints::eviction_time},
};

pub const TAINT: &str = "TaintUntolerated";
pub const UNHEALTHY: &str = "ApplicationFailure";
pub const OUTSCORED: &str = "Outscored";

/// For a metric, which must not take its labels from users.
pub fn label(reason: &str) -> &'static str {
    [TAINT, UNHEALTHY, OUTSCORED].into_iter().find(|known| *known == reason).unwrap_or("other")
}

pub fn new(before: &Binding, target: &TargetCluster, reason: &str, message: &str, now: Seconds) -> EvictionTask {
    EvictionTask {
        from_cluster: target.name.clone(),
        purge_mode: Some(PurgeMode::Gracefully),
        replicas: target.replicas,
        reason: reason.into(),
        message: Some(message.into()),
        producer: if reason == TAINT { "TaintManager" } else { "fairlead" }.into(),
        creation_timestamp: Some(time::format(now)),
        clusters_before_failover: before.spec.clusters.iter().map(|target| target.name.clone()).collect(),
        ..EvictionTask::default()
    }
}

/// Starts the clock of any task that someone else wrote, and takes back those whose old copy works again
/// while the new ones do not yet.
pub fn review(binding: &mut Binding, copies: &Copies, now: Seconds) {
    for task in &mut binding.spec.graceful_eviction_tasks {
        task.creation_timestamp.get_or_insert_with(|| time::format(now));
    }
    if copies.all_placed(binding, |health| health == Health::Healthy) {
        return;
    }
    let spec = &mut binding.spec;
    let tolerations = spec.placement.as_ref().map_or(&[][..], |placement| &placement.cluster_tolerations);
    let has_recovered = |task: &mut EvictionTask| {
        let site = copies.sites.get(task.from_cluster.as_str());
        [TAINT, UNHEALTHY].contains(&task.reason.as_str())
            && task.suppress_deletion.is_none()
            && site.is_some_and(|site| eviction_time(site, tolerations, now).is_none_or(|time| now < time))
            && copies.health(&task.from_cluster) == Health::Healthy
    };
    for task in spec.graceful_eviction_tasks.extract_if(.., has_recovered).collect::<Vec<_>>() {
        // A stand-in that is serving already is as good as any other cluster.
        let stays =
            |name: &String| task.clusters_before_failover.contains(name) || copies.health(name) == Health::Healthy;
        spec.clusters.retain(|target| target.name != task.from_cluster && stays(&target.name));
        spec.clusters.push(TargetCluster { name: task.from_cluster, replicas: task.replicas });
        spec.clusters.sort_by(|a, b| a.name.cmp(&b.name));
    }
}

/// Takes out, and returns, the tasks whose old copy can go. The Works must be up to date with the binding.
pub fn finish(binding: &mut Binding, copies: &Copies, now: Seconds, alarm: &mut Alarm) -> Vec<EvictionTask> {
    let is_replaced = copies.all_placed(binding, |health| health == Health::Healthy);
    let is_delivered = copies.all_placed(binding, |health| health != Health::Unknown);
    let is_over = |task: &mut EvictionTask| {
        let began = task.creation_timestamp.as_deref().and_then(time::parse).unwrap_or(now);
        let deadline = task.grace_period_seconds.map(|grace| began + i64::from(grace));
        alarm.set(deadline.filter(|deadline| now < *deadline));
        match task.suppress_deletion {
            _ if !copies.sites.contains_key(task.from_cluster.as_str()) => true,
            Some(suppress) => !suppress,
            None => is_replaced || (is_delivered && deadline.is_some_and(|deadline| deadline <= now)),
        }
    };
    binding.spec.graceful_eviction_tasks.extract_if(.., is_over).collect()
}
