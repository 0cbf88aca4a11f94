//! Eviction tasks. While one lasts its cluster is not scheduled on, and unless it purges directly, the old copy stays.

use super::copies::Copies;
use crate::{
    api::{
        binding::{Binding, EvictionTask, TargetCluster},
        common::Health,
        policy::PurgeMode,
        time::{self, Seconds},
    },
    decide::{
        schedule::{candidate::Alarm, excess, fleet::Snapshot},
        selector::allows,
        taints::eviction_time,
    },
};

pub const TAINT: &str = "TaintUntolerated";
pub const UNHEALTHY: &str = "ApplicationFailure";
pub const OUTSCORED: &str = "Outscored";
/// Nothing is wrong with the cluster, but the placement had to go elsewhere as a whole.
pub const DISPLACED: &str = "Displaced";

/// In seconds: how long a cluster that was purged directly is avoided, if the new copies do not turn healthy.
const AVOID_PURGED: i64 = 600;

/// For a metric, which must not take its labels from users.
pub fn label(reason: &str) -> &'static str {
    [TAINT, UNHEALTHY, OUTSCORED, DISPLACED].into_iter().find(|known| *known == reason).unwrap_or("other")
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
    // If every new place is leaving the fleet, the old one is the best there is, healthy or not.
    let is_leaving =
        |target: &TargetCluster| copies.members.get(&*target.name).is_some_and(|it| it.metadata.is_deleting());
    let is_stranded = !binding.spec.clusters.is_empty() && binding.spec.clusters.iter().all(is_leaving);
    if !is_stranded && copies.all_placed(binding, |health| health == Health::Healthy) {
        return;
    }
    let spec = &mut binding.spec;
    let tolerations = spec.placement.as_ref().map_or(&[][..], |placement| &placement.cluster_tolerations);
    // The policy may have changed since the eviction began.
    let is_allowed = |task: &EvictionTask| {
        copies.members.get(task.from_cluster.as_str()).is_some_and(|member| allows(spec.placement.as_ref(), member))
    };
    let has_recovered = |task: &mut EvictionTask| {
        let member = copies.members.get(task.from_cluster.as_str());
        let works_again =
            [TAINT, UNHEALTHY].contains(&task.reason.as_str()) && copies.health(&task.from_cluster) == Health::Healthy;
        (works_again || is_stranded)
            && task.suppress_deletion.is_none()
            && is_allowed(task)
            && member.is_some_and(|member| eviction_time(member, tolerations, now).is_none_or(|time| now < time))
    };
    let mut cancelled: Vec<_> = spec.graceful_eviction_tasks.extract_if(.., has_recovered).collect();
    let has_no_cause = |task: &mut EvictionTask| {
        task.reason == DISPLACED
            && is_allowed(task)
            && cancelled.iter().any(|cause| cause.clusters_before_failover.contains(&task.from_cluster))
    };
    let displaced: Vec<_> = spec.graceful_eviction_tasks.extract_if(.., has_no_cause).collect();
    cancelled.extend(displaced);
    let was_there = |name: &String| cancelled.iter().any(|task| task.clusters_before_failover.contains(name));
    let returns = |name: &String| cancelled.iter().any(|task| task.from_cluster == *name);
    if cancelled.is_empty() {
        return;
    }
    // A stand-in that is serving already is as good as any other cluster.
    spec.clusters.retain(|target| {
        !returns(&target.name) && (was_there(&target.name) || copies.health(&target.name) == Health::Healthy)
    });
    let others = spec.clusters.len();
    spec.clusters.extend(
        cancelled.iter().map(|task| TargetCluster { name: task.from_cluster.clone(), replicas: task.replicas }),
    );
    // Left to the scheduler, the cut could fall on the copy that has recovered. Replicas that do not serve yet go first.
    let returned: i64 = cancelled.iter().filter_map(|task| task.replicas).map(i64::from).sum();
    let mut owed = excess(spec).unwrap_or(0).clamp(0, returned.max(0));
    for spares_ready in [true, false] {
        for TargetCluster { name, replicas } in &mut spec.clusters[..others] {
            let Some(share) = replicas else { continue };
            let floor = i64::from(was_there(name)).max(if spares_ready { copies.ready(name) } else { 0 });
            let taken = (i64::from(*share) - floor).clamp(0, owed);
            (*share, owed) = (*share - taken as i32, owed - taken);
        }
    }
    spec.clusters.retain(|target| target.replicas != Some(0) || was_there(&target.name));
    spec.clusters.sort_by(|a, b| a.name.cmp(&b.name));
}

/// Gives a task to each cluster that `after` has dropped without one, so that its copy stays until the new ones work.
pub fn keep_displaced(before: &Binding, after: &mut Binding, fleet: Snapshot) {
    let is_joined =
        |name: &str| fleet.members.iter().any(|member| member.name() == name && !member.metadata.is_deleting());
    for target in &before.spec.clusters {
        if !after.spec.targets(&target.name) && !after.spec.is_leaving(&target.name) && is_joined(&target.name) {
            let task = new(before, target, DISPLACED, "its replicas are placed elsewhere", fleet.now);
            after.spec.graceful_eviction_tasks.push(task);
        }
    }
}

/// For a binding that this pass has not placed: whether some scheduler has given the task's replicas another place.
pub fn is_made_up_for(binding: &Binding, task: &EvictionTask) -> bool {
    let is_new = |target: &TargetCluster| {
        target.name != task.from_cluster && !task.clusters_before_failover.contains(&target.name)
    };
    let adds_up = excess(&binding.spec).map(|excess| excess >= 0 && !binding.spec.targets(&task.from_cluster));
    binding.status.scheduler_observed_generation >= Some(binding.metadata.generation)
        || adds_up.unwrap_or_else(|| binding.spec.clusters.iter().any(is_new))
}

/// Takes out, and returns, the tasks whose old copy can go. The Works must be up to date with the binding.
pub fn finish(
    binding: &mut Binding,
    is_placed: bool,
    copies: &Copies,
    now: Seconds,
    alarm: &mut Alarm,
) -> Vec<EvictionTask> {
    let is_replaced = copies.all_placed(binding, |health| health == Health::Healthy);
    let is_delivered = copies.all_placed(binding, |health| health != Health::Unknown);
    let is_over = |task: &mut EvictionTask| {
        let began = task.creation_timestamp.as_deref().and_then(time::parse).unwrap_or(now);
        let is_purged = task.is_direct() && !copies.works.contains_key(task.from_cluster.as_str());
        let deadline =
            task.grace_period_seconds.map(i64::from).or(is_purged.then_some(AVOID_PURGED)).map(|wait| began + wait);
        alarm.set(deadline.filter(|deadline| now < *deadline));
        let is_late = deadline.is_some_and(|deadline| deadline <= now);
        match task.suppress_deletion {
            _ if !copies.members.contains_key(task.from_cluster.as_str()) => true,
            Some(suppress) => !suppress,
            // With the old copy gone, all that the task still holds is the state for the new ones.
            None if is_purged && is_late && (is_delivered || task.preserved_label_state.is_empty()) => true,
            None => {
                // The end of the grace period is no reason to swap a copy that serves for one that may not.
                let serves = copies.works.get(task.from_cluster.as_str()).is_some_and(|work| work.serves());
                (is_placed || is_made_up_for(binding, task)) && (is_replaced || (is_delivered && is_late && !serves))
            }
        }
    };
    let mut tasks = binding.spec.graceful_eviction_tasks.clone();
    let finished = tasks.extract_if(.., is_over).collect();
    binding.spec.graceful_eviction_tasks = tasks;
    finished
}
