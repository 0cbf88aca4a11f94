//! The stage that schedules the binding, reserves what other shards may want too, and writes it.

use std::sync::Arc;

use super::{
    Progress, Stage, Staged,
    batch::{About, Count, Read, Write, version},
    bind::store,
    brake::note_cause,
    claim::refusals,
    facts::{Facts, Need, Template},
    wait::Wait,
};
use crate::{
    api::{
        binding::{Binding, BindingSpec, SCHEDULED},
        common::Condition,
        marks::{APPLIED_PLACEMENT, PROFILE},
        object::OwnerReference,
        quantity::quantities,
        rollout::Outcome,
    },
    decide::{
        aggregate::WorkSummary,
        autoscale::members,
        capacity::usage,
        edges::Edges,
        failover::{self, Decision},
        interpret,
        moves::Move,
        quota::{self, Room},
        reservation::{Reservation, Reservations},
        rollout::Sight,
        schedule::{
            self, Scheduling, UNSCHEDULABLE,
            fleet::{Loads, Peers, Snapshot},
            precedence,
        },
    },
};

/// In seconds. An eviction that is held up by other clusters, or by a status, is not woken when they change.
const RECHECK_OBSTACLE: i64 = 10;
/// In milliseconds. The binding that comes first may be kept out by more than room, such as a taint.
const LONGEST_GIVING_WAY: i64 = 10_000;
/// How many clusters that have yet to report are read live before a division is made without them.
const NEWCOMERS_VERIFIED: usize = 16;

/// One try at placing a binding.
struct Attempt {
    placed: Binding,
    decision: Decision,
    /// The reservations to make first, unless a quota stands in the way.
    reservations: Result<Vec<Write>, Refusal>,
}

enum Refusal {
    Unsettled,
    Exceeded(String),
}

pub fn place(facts: &Facts, loads: &Loads, progress: &mut Progress) -> Staged {
    let (template, blank) = (facts.whole(None)?, Binding::default());
    let current = facts.binding.as_ref().unwrap_or(&blank);
    let unplaced = progress.unplaced.take();
    let start = unplaced.as_ref().unwrap_or(current);
    let scheduled = undone(facts, loads, template, start)
        .and_then(|undone| schedule(facts, loads, progress, template, undone.as_ref().unwrap_or(start)));
    let Some((mut placed, mut writes)) = scheduled.inspect_err(|_| progress.unplaced = unplaced)? else {
        progress.waits.push(Wait::QuotaCount);
        return progress.go_to(Stage::Done);
    };

    let mut moving = Move::next(current, &placed, &facts.works);
    note_cause(facts, progress, current, &placed, &mut moving);
    // A Work that our watch has yet to show would be left with nothing to say what it waits for.
    let ended = Move::on(&current.metadata).unwrap_or_default().from.into_keys();
    let ended = ended.filter(|cluster| moving.from.is_empty() && facts.work_in(cluster).is_none());
    progress.reads.extend(ended.map(|cluster| facts.read_of_work_in(&cluster)));
    moving.note_on(&mut placed.metadata);
    members::forget_changed_shares(&mut placed);

    progress.has_moved = progress.scheduling.is_placed()
        && facts.binding.as_ref().is_none_or(|it| it.spec.clusters != placed.spec.clusters);
    progress.counts.extend(progress.has_moved.then_some(Count::Scheduling("Success")));
    writes.extend(store(facts, progress, template, placed));
    progress.write_or_warn(writes, refusals(progress), Stage::Mark)
}

/// The binding as it was placed before a move that the deletion brake holds, if its cause has been mended.
/// Placement is steady, so it would not go back by itself, and the copies that were kept would be removed after all.
fn undone(facts: &Facts, loads: &Loads, template: &Template, unplaced: &Binding) -> Result<Option<Binding>, Need> {
    let is_dropped = |work: &&Arc<WorkSummary>| work.is_held() && !unplaced.spec.targets(work.cluster());
    let held: Vec<_> = facts.works.iter().filter(is_dropped).map(|work| work.cluster()).collect();
    if held.is_empty() || !unplaced.spec.graceful_eviction_tasks.is_empty() {
        return Ok(None);
    }
    let Some(cause) = Move::on(&unplaced.metadata).and_then(|moving| moving.cause) else { return Ok(None) };
    let mut earlier = unplaced.clone();
    earlier.spec.clusters = cause.before;
    earlier.metadata.annotations.remove(APPLIED_PLACEMENT);
    let tried = attempt(facts, loads, template, facts.binding.as_ref().unwrap_or(unplaced), &earlier)?;
    let is_mended = tried.decision.scheduling.is_placed()
        && tried.reservations.is_ok()
        && held.iter().any(|cluster| tried.placed.spec.targets(cluster));
    Ok(is_mended.then_some(earlier))
}

/// The binding with its clusters, and the reservations that must come first. None while a quota cannot say.
fn schedule(
    facts: &Facts,
    loads: &Loads,
    progress: &mut Progress,
    template: &Template,
    unplaced: &Binding,
) -> Result<Option<(Binding, Vec<Write>)>, Need> {
    if interpret::has_finished(&facts.key, &template.body["status"]) || gives_way(facts, loads, progress)? {
        return Ok(Some((unplaced.clone(), Vec::new())));
    }
    let granted = facts.binding.as_ref().filter(|_| !progress.is_newly_measured).unwrap_or(unplaced);
    let first = attempt(facts, loads, template, granted, unplaced)?;
    let message = match first.reservations {
        Ok(writes) => {
            accept(facts, progress, &unplaced.spec, &first.placed, first.decision);
            return Ok(Some((first.placed, writes)));
        }
        Err(Refusal::Unsettled) => return Ok(None),
        Err(Refusal::Exceeded(message)) => message,
    };

    let mut refused = unplaced.clone();
    let is_over_quota = quota::keep_granted_requests(granted, &mut refused);
    // What it has already must still fail over.
    let smaller = quota::at_granted_count(granted, &refused).filter(|_| !is_over_quota);
    let second = smaller.map(|smaller| attempt(facts, loads, template, granted, &smaller)).transpose()?;
    let result = match second {
        Some(Attempt { reservations: Err(Refusal::Unsettled), .. }) => return Ok(None),
        Some(Attempt { mut placed, decision, reservations: Ok(writes) }) => {
            progress.is_placed_as_granted = decision.scheduling.is_placed();
            accept(facts, progress, &unplaced.spec, &placed, decision);
            placed.spec.replicas = refused.spec.replicas;
            (placed, writes)
        }
        _ => {
            accept(facts, progress, &unplaced.spec, &refused, first.decision);
            (refused, Vec::new())
        }
    };
    progress.is_over_quota = is_over_quota;
    progress.scheduling = Scheduling::Failed { reason: quota::EXCEEDED, message };
    Ok(Some(result))
}

/// A waiting binding leaves new room to one of higher priority, which may be another replica's to place.
fn gives_way(facts: &Facts, loads: &Loads, progress: &mut Progress) -> Result<bool, Need> {
    // One that has copies may have to fail over, or be held by a quota, and cannot sit a pass out.
    let waiting = facts.binding.as_ref().filter(|binding| {
        Condition::find(&binding.status.conditions, SCHEDULED).is_some_and(|it| it.reason == UNSCHEDULABLE)
            && binding.spec.clusters.is_empty()
            && facts.works.is_empty()
    });
    let mut is_outranked = false;
    if let Some(own) = waiting.map(Edges::of) {
        let rivals = facts.answers.rivals.as_ref().ok_or(Need::Rivals(own.priority))?;
        is_outranked = rivals.iter().any(|rival| precedence::comes_first(rival, &own, &facts.members, loads));
    }
    let since = is_outranked.then(|| progress.timers.giving_way.unwrap_or(facts.now_millis));
    progress.timers.giving_way = since;
    let gives_way = since.is_some_and(|since| facts.now_millis - since < LONGEST_GIVING_WAY);
    if gives_way {
        progress.alarm.set(facts.now() + 1);
        progress.waits.push(Wait::HigherPriority);
    }
    Ok(gives_way)
}

fn attempt(
    facts: &Facts,
    loads: &Loads,
    template: &Template,
    granted: &Binding,
    unplaced: &Binding,
) -> Result<Attempt, Need> {
    let (answers, groups, nobody) = (&facts.answers, &unplaced.spec.workload_affinity_groups, Peers::default());
    let profile = match unplaced.metadata.annotation(PROFILE) {
        Some(name) => answers.profile.as_ref().ok_or_else(|| Need::Profile(name.into()))?.as_deref(),
        None => None,
    };
    let peers = match groups {
        Some(groups) => answers.peers.as_ref().ok_or_else(|| Need::Peers(groups.clone()))?,
        None => &nobody,
    };
    let fleet = Snapshot { members: &facts.members, loads, profile, scores: &answers.scores, peers, now: facts.now() };
    let (mut placed, mut wants_slot) = (unplaced.clone(), false);
    let mut decision = failover::place(
        &mut placed,
        &facts.works,
        fleet,
        |cluster| is_unproven(facts, cluster),
        || {
            wants_slot = true;
            answers.eviction_slot == Some(true)
        },
    );
    if wants_slot && answers.eviction_slot.is_none() {
        return Err(Need::EvictionSlot(unplaced.spec.schedule_priority.as_ref().map_or(0, |rank| rank.priority)));
    }
    let joins = groups.as_ref().filter(|_| placed.spec.clusters.iter().any(|it| !unplaced.spec.targets(&it.name)));
    let leases = joins.map(|groups| answers.group_leases.as_ref().ok_or_else(|| Need::GroupLeases(groups.clone())));
    let leases = leases.transpose()?.map_or(&[][..], Vec::as_slice);
    if !decision.scheduling.is_placed() {
        let pending = answers.group_leases.iter().flatten().flat_map(|(_, reservations)| reservations.pending.values());
        decision.alarm.set(pending.map(|reservation| reservation.until).min());
    }

    let mut reservations = reserve_quota(facts, granted, &placed)?;
    for (lease, reserved) in leases {
        let clusters = placed.spec.clusters.iter().map(|target| target.name.clone()).collect();
        let mut reserved = reserved.clone();
        let reservation = Reservation { clusters, ..Reservation::before(&placed.metadata, facts.now()) };
        reserved.pending.insert(placed.metadata.name.clone(), reservation);
        let mut wanted = reserved.noted_on(lease);
        // So that the Lease goes when the last of the group's templates does.
        if !wanted.is_owned_by(&template.meta.uid) {
            let owner = OwnerReference::controller(&template.resource.api_version, &facts.key.kind, &template.meta);
            wanted.owner_references.push(OwnerReference { controller: false, block_owner_deletion: false, ..owner });
        }
        if let Ok(writes) = &mut reservations {
            writes.push(Write::Lease(Box::new([lease.clone(), wanted])));
        }
    }
    Ok(Attempt { placed, decision, reservations })
}

/// Whether the cluster has, or is about to get, a revision that has not passed every stage.
fn is_unproven(facts: &Facts, cluster: &str) -> bool {
    let sent = facts.work_in(cluster).and_then(|work| work.revision());
    let Some(status) = facts.rollouts.status() else {
        return sent.is_some() && facts.rollouts.sight == Sight::Unlisted;
    };
    let admitted = status.revision_for(cluster).map(|revision| revision.name.as_str());
    let is_proven = |name: &str| status.revision(name).is_some_and(|it| it.outcome == Some(Outcome::Released));
    !sent.into_iter().chain(admitted).all(is_proven)
}

/// Reserves what `after` uses beyond `before` in each of the namespace's quotas.
fn reserve_quota(facts: &Facts, before: &Binding, after: &Binding) -> Result<Result<Vec<Write>, Refusal>, Need> {
    let mut writes = Vec::new();
    if !facts.has_quotas || !schedule::is_ours(&after.spec) {
        return Ok(Ok(writes));
    }
    let (used, wanted) = (usage(&before.spec), usage(&after.spec));
    if used == wanted {
        return Ok(Ok(writes));
    }
    for quota in facts.answers.quotas.as_ref().ok_or(Need::Quotas)? {
        let amounts = match quota::room(quota, &after.metadata, &used, &wanted) {
            Room::Unlimited => continue,
            Room::Enough(amounts) => quantities(&amounts),
            Room::Unsettled => return Ok(Err(Refusal::Unsettled)),
            Room::Exceeded(why) => return Ok(Err(Refusal::Exceeded(why))),
        };
        let mut reservations = Reservations::on(&quota.metadata);
        let reservation = Reservation { amounts, ..Reservation::before(&after.metadata, facts.now()) };
        reservations.pending.insert(after.metadata.name.clone(), reservation);
        writes.push(Write::Quota(Box::new([quota.metadata.clone(), reservations.noted_on(&quota.metadata)])));
    }
    Ok(Ok(writes))
}

/// Takes a decision as the pass's own.
fn accept(facts: &Facts, progress: &mut Progress, old: &BindingSpec, placed: &Binding, decision: Decision) {
    progress.scheduling = decision.scheduling;
    progress.alarm.set(decision.alarm.0);
    if let Some(obstacle) = decision.obstacle {
        progress.alarm.set(facts.now() + RECHECK_OBSTACLE);
        progress.events.push(About::Both.warning("EvictWorkloadFromClusterFailed", &obstacle));
        progress.waits.push(Wait::Eviction(obstacle));
    }
    if let Some(name) = placed.metadata.annotation(PROFILE).filter(|_| matches!(facts.answers.profile, Some(None))) {
        let message = format!("there is no SchedulingProfile {name}, so the default weights apply");
        progress.events.push(About::Template.warning("ProfileNotFound", message));
    }
    if old.clusters != placed.spec.clusters {
        progress.reads.extend(grounds(facts, old, &placed.spec));
    }
}

/// What a change of placement rests on that no later pass could make up for.
fn grounds(facts: &Facts, old: &BindingSpec, new: &BindingSpec) -> Vec<Read> {
    let as_seen = |name: &str| Read::Cluster(name.into(), version(facts.member(name).map(|member| &member.metadata)));
    let dropped = old.clusters.iter().filter(|target| !new.targets(&target.name));
    let taken_back = new.clusters.iter().filter(|target| old.is_leaving(&target.name));
    let mut reads = Vec::new();
    for target in dropped.chain(taken_back) {
        reads.push(as_seen(&target.name));
        // Evictions begin, and are taken back, on the copies' health.
        if old.graceful_eviction_tasks != new.graceful_eviction_tasks {
            reads.push(facts.read_of_work_in(&target.name));
        }
    }
    // A division stands, so it must not leave out a new cluster whose first report our watch has yet to bring.
    let newcomers = facts.members.iter().filter(|it| it.apis.is_empty() && !it.is_lost() && !it.metadata.is_deleting());
    reads.extend(newcomers.take(NEWCOMERS_VERIFIED).map(|member| as_seen(member.name())));
    reads
}
