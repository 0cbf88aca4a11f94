//! Which clusters get a workload, and how many replicas each.

pub mod assess;
mod assign;
pub mod candidate;
mod choose;
pub mod divide;
pub mod filters;
pub mod fleet;
pub mod memory;
pub mod plugin;
pub mod precedence;
pub mod profile;
#[cfg(test)]
mod properties;
pub mod resources;
pub mod scorers;
mod spread;
#[cfg(test)]
pub mod tests;

use std::{collections::HashMap, sync::Arc};

use serde_json::json;

pub use self::choose::{NO_CLUSTER_FIT, UNSCHEDULABLE};
use self::{
    assign::Strategy,
    candidate::Alarm,
    choose::Mode,
    fleet::{ClusterInfo, Snapshot},
    memory::Memory,
    plugin::Request,
};
use super::{aggregate::WorkSummary, selector::ClusterMatcher};
use crate::api::{
    binding::{Binding, BindingSpec, TargetCluster},
    marks::APPLIED_PLACEMENT,
    names::fnv1a,
    placement::Placement,
    policy::DEFAULT_SCHEDULER,
    time::{self, Seconds},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Scheduling {
    Placed {
        /// The one of `clusterAffinities` that is in use.
        group: Option<String>,
        caveat: Option<&'static str>,
    },
    /// The binding keeps the clusters that it had.
    Failed { reason: &'static str, message: String },
    /// Another scheduler's, or suspended, or without a policy.
    #[default]
    NotOurs,
}

impl Scheduling {
    pub fn is_placed(&self) -> bool {
        matches!(self, Self::Placed { .. })
    }
}

pub fn is_ours(spec: &BindingSpec) -> bool {
    matches!(spec.scheduler_name.as_deref(), None | Some("" | DEFAULT_SCHEDULER))
}

/// The placement, if it is for us to act on now.
pub fn our_placement(spec: &BindingSpec) -> Option<&Placement> {
    let is_suspended = spec.suspension.as_ref().is_some_and(|suspension| suspension.scheduling == Some(true));
    spec.placement.as_ref().filter(|_| is_ours(spec) && !is_suspended)
}

/// Fills in the binding's clusters. A failure changes nothing. Unless `may_move`, no score outvotes Steady.
pub fn schedule(binding: &mut Binding, fleet: Snapshot, may_move: bool, alarm: &mut Alarm) -> Scheduling {
    if pending_rebalance(binding).is_some() && our_placement(&binding.spec).is_some() {
        Memory::edit(&mut binding.metadata, |memory| memory.unusable.clear());
    }
    let Some(placement) = our_placement(&binding.spec) else { return Scheduling::NotOurs };
    let (spec, assigned) = (&binding.spec, shares_of(binding));
    let written = serde_json::to_string(placement).unwrap_or_default();
    let is_same_placement = binding.metadata.annotation(APPLIED_PLACEMENT).is_some_and(|applied| {
        applied == written || serde_json::from_str(applied).ok().map(Placement::defaulted).as_ref() == Some(placement)
    });
    let rebalance = pending_rebalance(binding);
    let mode = Mode { is_fresh: rebalance.is_some(), is_firm: rebalance.is_none() && !may_move, is_same_placement };
    let in_use: Vec<&ClusterInfo> =
        fleet.members.iter().filter(|member| assigned.contains_key(member.name())).map(|member| &**member).collect();
    let (groups, name) = (groups_to_try(binding, placement, &in_use, mode), |group: usize| {
        placement.cluster_affinities.get(group).map(|term| term.group.affinity_name.clone())
    });
    if is_same_placement && mode.is_firm && placement.division().is_some() && division_stands(spec, &in_use) {
        return Scheduling::Placed { group: name(groups[0]), caveat: None };
    }

    let mut failures = Vec::new();
    for group in groups {
        let request = Request { binding, placement, tiers: tiers(placement, group), assigned: &assigned, fleet };
        let choice = match choose::choose(&request, mode, alarm) {
            Ok(choice) => choice,
            Err((reason, why)) => {
                failures.push((reason, name(group).map_or_else(|| why.clone(), |name| format!("in {name}, {why}"))));
                continue;
            }
        };
        // The order in which another scheduler listed the same result is no reason to write.
        let is_assigned =
            |target: &TargetCluster| assigned.get(target.name.as_str()) == Some(&target.replicas.unwrap_or(0));
        let is_unchanged = choice.targets.len() == spec.clusters.len() && choice.targets.iter().all(is_assigned);
        let group = name(group);
        if !is_unchanged {
            binding.spec.clusters = choice.targets;
        }
        if !is_same_placement {
            binding.metadata.annotations.insert(APPLIED_PLACEMENT.into(), written);
        }
        if rebalance.is_some() {
            Memory::edit(&mut binding.metadata, |memory| memory.rescheduled_for = rebalance);
        }
        return Scheduling::Placed { group, caveat: choice.caveat };
    }
    // Room in any group would help, and it is this reason that waits for room.
    let reason =
        if failures.iter().any(|(reason, _)| *reason == UNSCHEDULABLE) { UNSCHEDULABLE } else { NO_CLUSTER_FIT };
    Scheduling::Failed { reason, message: failures.into_iter().map(|(_, why)| why).collect::<Vec<_>>().join("; ") }
}

/// Whether what other bindings have placed bears on this one's placement.
pub fn weighs_clusters(spec: &BindingSpec) -> bool {
    spec.placement.as_ref().is_some_and(|placement| {
        let picks_one = !spec.components.is_empty() && placement.division().is_some();
        picks_one || divides_by_room(placement) || !placement.spread_constraints.is_empty()
    })
}

pub fn divides_by_room(placement: &Placement) -> bool {
    Strategy::of(placement).counts_room()
}

/// How many replicas the clusters have beyond the count, if they share it.
pub fn excess(spec: &BindingSpec) -> Option<i64> {
    spec.placement.as_ref()?.division()?;
    let placed: i64 = spec.clusters.iter().filter_map(|target| target.replicas).map(i64::from).sum();
    Some(placed - i64::from(spec.replicas?))
}

pub fn shares_of(binding: &Binding) -> HashMap<&str, i32> {
    binding.spec.clusters.iter().map(|target| (target.name.as_str(), target.replicas.unwrap_or(0).max(0))).collect()
}

/// From when scores may move the binding, if its profile lets them and they decide anything for it.
pub fn movable_from(binding: &Binding, fleet: Snapshot) -> Option<Seconds> {
    let (profile, placement) = (fleet.profile.filter(|p| profile::lets_scores_move(p))?, our_placement(&binding.spec)?);
    let selects = !placement.spread_constraints.is_empty() && !matches!(Strategy::of(placement), Strategy::Static(_));
    // Workloads that moved together must not all be free to move back together.
    let hold = i64::from(profile.spec.hold_seconds.max(1));
    let hold = hold + i64::from(fnv1a(binding.template_uid().as_bytes())) % hold;
    selects.then(|| Memory::of(&binding.metadata).moved_at.map_or(0, |moved| moved.saturating_add(hold)))
}

fn pending_rebalance(binding: &Binding) -> Option<String> {
    let asked = binding.spec.reschedule_triggered_at.as_ref()?;
    let is_later = time::parse(asked) >= binding.status.last_scheduled_time.as_deref().and_then(time::parse);
    (is_later && Memory::of(&binding.metadata).rescheduled_for.as_ref() != Some(asked)).then(|| asked.clone())
}

pub fn tiers(placement: &Placement, group: usize) -> Vec<ClusterMatcher<'_>> {
    let term = placement.cluster_affinities.get(group);
    let named = term.into_iter().flat_map(|term| std::iter::once(&term.group).chain(&term.overflow_affinities));
    named.map(|named| &named.affinity).chain(&placement.cluster_affinity).map(ClusterMatcher::new).collect()
}

/// The group in use comes first, so that a workload does not go back to an earlier one by itself. Never empty.
fn groups_to_try(binding: &Binding, placement: &Placement, in_use: &[&ClusterInfo], mode: Mode) -> Vec<usize> {
    let (terms, count) = (&placement.cluster_affinities, placement.cluster_affinities.len().max(1));
    let reported = binding.status.scheduler_observing_affinity_name.as_ref();
    let named = terms.iter().position(|term| Some(&term.group.affinity_name) == reported);
    // The status is written after the clusters, and may be behind them.
    let has_all = |group: &usize| {
        let tiers = tiers(placement, *group);
        !in_use.is_empty() && in_use.iter().all(|member| tiers.iter().any(|tier| tier.matches(member)))
    };
    let first = named.into_iter().chain(0..terms.len()).find(has_all).or(named).filter(|_| !mode.is_fresh).unwrap_or(0);
    (first..count).chain(0..first).collect()
}

/// Divided replicas move only when the count or the placement changes, or a cluster has to be left.
fn division_stands(spec: &BindingSpec, in_use: &[&ClusterInfo]) -> bool {
    let placed: i64 = spec.clusters.iter().filter_map(|target| target.replicas).map(i64::from).sum();
    let staying = in_use.iter().filter(|member| !member.metadata.is_deleting() && !spec.is_leaving(member.name()));
    spec.replicas.map(i64::from) == Some(placed) && staying.count() == spec.clusters.len()
}

/// Gives a binding that is being made again the placement that its Works still show, so that nothing moves.
pub fn recover(binding: &mut Binding, works: &[Arc<WorkSummary>], members: &[Arc<ClusterInfo>]) {
    let living = works.iter().filter(|work| work.is_bound() && !work.meta.is_deleting());
    binding.spec.clusters =
        living.map(|work| TargetCluster { name: work.cluster().into(), replicas: work.replicas }).collect();
    let Some(placement) = binding.spec.placement.as_ref().filter(|_| !binding.spec.clusters.is_empty()) else { return };
    let (assigned, reach) = (shares_of(binding), placement.affinities());
    let is_allowed = |member: &Arc<ClusterInfo>| {
        reach.is_empty() || reach.iter().any(|affinity| ClusterMatcher::new(affinity).matches(member))
    };
    if members.iter().filter(|member| assigned.contains_key(member.name())).all(is_allowed) {
        binding.metadata.annotations.insert(APPLIED_PLACEMENT.into(), json!(placement).to_string());
    }
}

/// "member1 (2), member2 (4)", cut short for a wide fleet.
pub fn describe(targets: &[TargetCluster]) -> String {
    const SHOWN: usize = 10;
    let one =
        |t: &TargetCluster| t.replicas.map_or_else(|| t.name.clone(), |replicas| format!("{} ({replicas})", t.name));
    let shown = targets.iter().take(SHOWN).map(one).collect::<Vec<_>>().join(", ");
    if targets.len() > SHOWN { format!("{shown} and {} more", targets.len() - SHOWN) } else { shown }
}
