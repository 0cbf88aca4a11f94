//! Scheduling, together with the evictions that are due. An eviction begins only once it has somewhere to go.

pub mod copies;
mod state;
pub mod tasks;
#[cfg(test)]
mod tests;
mod unschedulable;

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;

use self::copies::Copies;
use super::{
    aggregate::WorkSummary,
    moves::breaks_before_making,
    schedule::{
        self, NO_CLUSTER_FIT, Scheduling,
        candidate::Alarm,
        fleet::{ClusterInfo, Snapshot},
        memory::Memory,
    },
    taints::eviction_time,
};
use crate::api::{
    binding::{Binding, EvictionTask, TargetCluster},
    common::Health,
    marks::APPLIED_PLACEMENT,
    policy::{ClusterPurgeMode, PurgeMode},
    time::Seconds,
};

const DEFAULT_GRACE_PERIOD: i32 = 600;

pub struct Decision {
    pub scheduling: Scheduling,
    pub alarm: Alarm,
    /// Why an eviction that is due does not begin, unless it is for want of a place or a slot.
    pub obstacle: Option<String>,
}

/// If most of the fleet looks down, the fault is likelier to be ours, or the network's on our side.
pub fn is_mostly_down(members: &[Arc<ClusterInfo>]) -> bool {
    2 * members.iter().filter(|member| member.is_lost()).count() > members.len()
}

/// `has_slot` is asked just before an eviction begins, and keeps them to their rate.
/// A copy whose revision `is_unproven` is not evicted for its health, which is for its rollout to judge.
pub fn place(
    binding: &mut Binding,
    works: &[Arc<WorkSummary>],
    fleet: Snapshot,
    is_unproven: impl Fn(&str) -> bool,
    has_slot: impl FnOnce() -> bool,
) -> Decision {
    let mut decision = Decision { scheduling: Scheduling::NotOurs, alarm: Alarm::default(), obstacle: None };
    let watches_health = binding.spec.failover.as_ref().is_some_and(|failover| failover.application.is_some());
    let is_calm = !watches_health
        && binding.spec.graceful_eviction_tasks.is_empty()
        && fleet.members.iter().all(|member| member.spec.taints.is_empty());
    let copies = if is_calm { Copies::new(&[], &[]) } else { Copies::new(works, fleet.members) };
    let was_evicting = !binding.spec.graceful_eviction_tasks.is_empty();
    tasks::review(binding, &copies, fleet.now);
    let mut due = due_evictions(binding, &copies, is_unproven, fleet.now, &mut decision);
    if !due.is_empty() && is_mostly_down(fleet.members) {
        decision.obstacle = Some("most clusters look down at once, so nothing is evicted".into());
        due.clear();
    }

    let mut stranded = None;
    // If not all can go, perhaps one can.
    for leaving in
        std::iter::once(&due[..]).chain(due.chunks(1).filter(|_| due.len() > 1)).filter(|tasks| !tasks.is_empty())
    {
        match evicted(binding, leaving, works, &copies, fleet, &mut decision.alarm) {
            Ok((moved, scheduling)) => {
                if has_slot() {
                    *binding = moved;
                    return Decision { scheduling, ..decision };
                }
                stranded = None;
                break;
            }
            Err(failure) => drop(stranded.get_or_insert(failure)),
        }
    }
    // Neither an eviction's course nor a lack of room for more is a reason to stop what runs.
    let outgrows = !binding.spec.clusters.is_empty()
        && schedule::excess(&binding.spec).is_some_and(|excess| excess < 0)
        && schedule::weighs_clusters(&binding.spec);
    let before = (was_evicting || outgrows).then(|| binding.clone());
    let scheduling = reschedule(binding, works, fleet, false, &mut decision.alarm);
    if let Some(before) = before.filter(|before| {
        before.metadata.annotation(APPLIED_PLACEMENT) == binding.metadata.annotation(APPLIED_PLACEMENT)
    }) {
        tasks::keep_displaced(&before, binding, fleet);
    }
    if scheduling.is_placed() && due.is_empty() && decision.obstacle.is_none() {
        follow_scores(binding, works, fleet, &mut decision.alarm);
        unschedulable::move_replicas(binding, works, fleet, &mut decision.alarm);
    }
    Decision { scheduling: stranded.unwrap_or(scheduling), ..decision }
}

/// Schedules, but lets a divided Job drop a cluster's completions only if a new cluster takes them.
fn reschedule(
    binding: &mut Binding,
    works: &[Arc<WorkSummary>],
    fleet: Snapshot,
    may_move: bool,
    alarm: &mut Alarm,
) -> Scheduling {
    if works.iter().all(|work| work.completions.is_none()) || schedule::excess(&binding.spec).is_none() {
        return schedule::schedule(binding, fleet, may_move, alarm);
    }
    let (before, copies) = (binding.clone(), Copies::new(works, fleet.members));
    let scheduling = schedule::schedule(binding, fleet, may_move, alarm);
    let has_work_left = |name: &str| {
        copies.works.get(name).is_none_or(|work| work.completions != Some(0)) && !copies.has_finished(&before, name)
    };
    let dropped = before.spec.clusters.iter().find(|old| !binding.spec.targets(&old.name) && has_work_left(&old.name));
    match dropped.filter(|_| binding.spec.clusters.iter().all(|target| before.spec.targets(&target.name))) {
        Some(TargetCluster { name, .. }) => {
            let message = format!("the completions in {name} can move only to a cluster that has none");
            *binding = before;
            Scheduling::Failed { reason: NO_CLUSTER_FIT, message }
        }
        None => scheduling,
    }
}

/// The binding as it would be with these evictions under way.
fn evicted(
    binding: &Binding,
    leaving: &[EvictionTask],
    works: &[Arc<WorkSummary>],
    copies: &Copies,
    fleet: Snapshot,
    alarm: &mut Alarm,
) -> Result<(Binding, Scheduling), Scheduling> {
    let mut moved = binding.clone();
    moved.spec.graceful_eviction_tasks.extend_from_slice(leaving);
    moved.spec.clusters.retain(|target| leaving.iter().all(|task| task.from_cluster != target.name));
    Memory::edit(&mut moved.metadata, |memory| {
        memory.unhealthy_since.retain(|name, _| leaving.iter().all(|task| task.from_cluster != *name))
    });
    let scheduling = reschedule(&mut moved, works, fleet, false, alarm);
    tasks::keep_displaced(binding, &mut moved, fleet);
    let before = schedule::shares_of(binding);
    let gains = |target: &TargetCluster| {
        before.get(target.name.as_str()).is_none_or(|assigned| *assigned < target.replicas.unwrap_or(0))
    };
    // Without a new place that is any better, an unhealthy copy would only be deleted.
    let needs_gain = leaving.iter().any(|task| task.reason == tasks::UNHEALTHY);
    let is_refuge = |target: &TargetCluster| {
        copies.is_in_touch(&target.name)
            && !binding.spec.suspends_dispatch_to(&target.name)
            && (!needs_gain || (gains(target) && copies.health(&target.name) != Health::Unhealthy))
    };
    let (reason, why) = match scheduling {
        Scheduling::Failed { reason, message } => (reason, message),
        Scheduling::Placed { .. } if !moved.spec.clusters.iter().any(is_refuge) => {
            (NO_CLUSTER_FIT, "no other cluster can take over".into())
        }
        _ => return Ok((moved, scheduling)),
    };
    let names: Vec<_> = leaving.iter().map(|task| task.from_cluster.as_str()).collect();
    Err(Scheduling::Failed {
        reason,
        message: format!("it stays in {} for want of another place: {why}", names.join(", ")),
    })
}

/// A task for each cluster that the workload should leave now. It also keeps the clock of each unhealthy copy.
fn due_evictions(
    binding: &mut Binding,
    copies: &Copies,
    is_unproven: impl Fn(&str) -> bool,
    now: Seconds,
    decision: &mut Decision,
) -> Vec<EvictionTask> {
    let failover = binding.spec.failover.clone().unwrap_or_default();
    let is_ill = |name: &&String| {
        failover.application.is_some() && copies.health(name) == Health::Unhealthy && !is_unproven(name)
    };
    let ill: Vec<_> = binding.spec.clusters.iter().map(|target| &target.name).filter(is_ill).cloned().collect();
    let mut since = BTreeMap::new();
    Memory::edit(&mut binding.metadata, |memory| {
        since.extend(
            ill.into_iter()
                .map(|name| (memory.unhealthy_since.get(&name).copied().unwrap_or(now), name))
                .map(|(at, name)| (name, at)),
        );
        memory.unhealthy_since.clone_from(&since);
    });

    let (spec, mut due) = (&binding.spec, Vec::new());
    let is_suspended = spec.suspension.as_ref().is_some_and(|suspension| suspension.scheduling == Some(true));
    let Some(placement) = spec.placement.as_ref().filter(|_| !is_suspended) else { return due };
    for target in spec.clusters.iter().filter(|target| !spec.is_leaving(&target.name)) {
        let Some(member) = copies.members.get(target.name.as_str()) else { continue };
        let by_taint = eviction_time(member, &placement.cluster_tolerations, now);
        let by_health = failover.application.as_ref().zip(since.get(&target.name));
        let by_health =
            by_health.map(|(rules, since)| since.saturating_add(rules.decision_conditions.toleration_seconds.into()));
        let Some(time) =
            by_taint.into_iter().chain(by_health).min().filter(|_| !copies.has_finished(binding, &target.name))
        else {
            continue;
        };
        if now < time {
            decision.alarm.set(time);
            continue;
        }
        let (mut task, state) = match &failover.application {
            Some(rules) if by_taint.is_none_or(|time| now < time) => {
                let mut task = tasks::new(binding, target, tasks::UNHEALTHY, "it stayed unhealthy there", now);
                task.purge_mode = Some(rules.purge_mode);
                task.suppress_deletion = (rules.purge_mode == PurgeMode::Never).then_some(true);
                let is_graceful = matches!(rules.purge_mode, PurgeMode::Gracefully | PurgeMode::Graciously);
                task.grace_period_seconds =
                    is_graceful.then(|| rules.grace_period_seconds.unwrap_or(DEFAULT_GRACE_PERIOD));
                (task, &rules.state_preservation)
            }
            _ => {
                let mut task = tasks::new(binding, target, tasks::TAINT, "the cluster has a NoExecute taint", now);
                if failover.cluster.as_ref().is_some_and(|rules| rules.purge_mode == ClusterPurgeMode::Directly) {
                    task.purge_mode = Some(PurgeMode::Directly);
                }
                (task, failover.cluster.as_ref().map_or(&None, |rules| &rules.state_preservation))
            }
        };
        // A revision that never came up here is likely not to elsewhere, and then its old pods are all that serves.
        let is_stalled = copies.works.get(target.name.as_str()).is_some_and(|work| work.has_stalled_rollout());
        if task.reason == tasks::UNHEALTHY && is_stalled && (task.is_direct() || breaks_before_making(binding)) {
            let name = &target.name;
            decision.obstacle = Some(format!("it cannot leave {name}: its old pods serve, and would be deleted first"));
            continue;
        }
        let status = copies.status(&target.name).unwrap_or(&Value::Null);
        match state.as_ref().map(|wanted| state::preserve(wanted, status)).transpose() {
            Ok(labels) => {
                task.preserved_label_state = labels.unwrap_or_default();
                due.push(task);
            }
            Err(fault) => decision.obstacle = Some(format!("it cannot leave {}: {fault}", target.name)),
        }
    }
    due
}

/// Lets scores move a binding whose profile allows it. The old copies stay until the new ones are healthy.
fn follow_scores(binding: &mut Binding, works: &[Arc<WorkSummary>], fleet: Snapshot, alarm: &mut Alarm) {
    let Some(from) = schedule::movable_from(binding, fleet).filter(|_| binding.spec.graceful_eviction_tasks.is_empty())
    else {
        return;
    };
    if fleet.now < from {
        return alarm.set(from);
    }
    let mut moved = binding.clone();
    if reschedule(&mut moved, works, fleet, true, alarm).is_placed() && moved.spec.clusters != binding.spec.clusters {
        let left = binding.spec.clusters.iter().filter(|target| !moved.spec.targets(&target.name));
        let leaving: Vec<_> = left
            .map(|target| tasks::new(binding, target, tasks::OUTSCORED, "another cluster scores higher", fleet.now))
            .collect();
        moved.spec.graceful_eviction_tasks = leaving;
        Memory::edit(&mut moved.metadata, |memory| memory.moved_at = Some(fleet.now));
        *binding = moved;
    }
}
