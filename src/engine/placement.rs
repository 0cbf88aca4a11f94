//! The scheduling stage of a template's pass: takes the snapshot, and secures what the decision needs from other shards.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    Engine,
    binding::Bound,
    held::{RANK, rank_term},
    notices::About,
    pass::{FAN_OUT, Pass, Template},
    reserve::Groups,
};
use crate::{
    api::{
        binding::{Binding, BindingSpec, SCHEDULED},
        common::Condition,
        marks::PROFILE,
        object::Name,
    },
    decide::{
        aggregate::WorkSummary,
        edges::Edges,
        failover::{self, Decision},
        interpret, quota,
        schedule::{
            self, Scheduling, UNSCHEDULABLE,
            candidate::Alarm,
            fleet::{ClusterInfo, Snapshot},
            precedence,
        },
    },
    runtime::{error::Result, trace},
};

/// An eviction that is held up by other clusters, or by a status, is not woken when they change.
const RECHECK_OBSTACLE: i64 = 10;
/// The one that comes first may be kept out by more than room, such as a taint.
const LONGEST_GIVING_WAY: Duration = Duration::from_secs(10);

/// Counts a placement against its clusters from the moment it is decided until its binding's store does.
pub struct Assumed<'a> {
    engine: &'a Engine,
    shift: Option<[Edges; 2]>,
}

impl Drop for Assumed<'_> {
    fn drop(&mut self) {
        if let Some([before, after]) = &self.shift {
            self.engine.wakers.shift_loads(Some(after), Some(before));
        }
    }
}

enum Attempt<'a> {
    Granted(Box<Bound>, Box<Assumed<'a>>),
    /// By a quota.
    Refused(String, Alarm),
}

impl<'a> Pass<'a> {
    /// `unplaced` is the binding with all its other changes made. Keep the guard until the result is stored.
    pub(super) async fn place(
        &mut self,
        template: &Template,
        current: &Binding,
        unplaced: Binding,
    ) -> Result<(Bound, Option<Assumed<'a>>)> {
        if interpret::has_finished(self.key, &template.body["status"]) {
            return Ok((Bound::unscheduled(unplaced), None));
        }
        if self.gives_way(current) {
            return Ok((Bound { alarm: Alarm(Some(self.hub.now() + 1)), ..Bound::unscheduled(unplaced) }, None));
        }
        let granted = if current.metadata.uid.is_empty() { &unplaced } else { current };
        let (message, alarm) = match self.try_to_place(template, current, granted, &unplaced).await? {
            Attempt::Granted(bound, assumed) => return Ok((*bound, Some(*assumed))),
            Attempt::Refused(message, alarm) => (message, alarm),
        };
        let (mut binding, scheduling) = (unplaced.clone(), Scheduling::Failed { reason: quota::EXCEEDED, message });
        let is_held = quota::keep_granted_requests(granted, &mut binding);
        // What it has already must still fail over.
        if !is_held
            && let Some(smaller) = quota::at_granted_count(granted, &binding)
            && let Attempt::Granted(mut bound, assumed) =
                self.try_to_place(template, current, granted, &smaller).await?
        {
            bound.binding.spec.replicas = binding.spec.replicas;
            return Ok((
                Bound { is_placed_as_granted: bound.scheduling.is_placed(), scheduling, ..*bound },
                Some(*assumed),
            ));
        }
        Ok((Bound { scheduling, is_held, alarm, ..Bound::unscheduled(binding) }, None))
    }

    /// A waiting binding leaves new room to one of higher priority, which may be another replica's to place.
    fn gives_way(&self, current: &Binding) -> bool {
        let Engine { stores, wakers, giving_way, .. } = self.engine;
        let is_waiting =
            Condition::find(&current.status.conditions, SCHEDULED).is_some_and(|it| it.reason == UNSCHEDULABLE);
        // One that has copies may have to fail over, or be held by a quota, and cannot sit a pass out.
        let is_outranked = is_waiting && current.spec.clusters.is_empty() && self.works().is_empty() && {
            let (own, members, mut rivals) = (Edges::of(current), stores.clusters.all(), Vec::new());
            for store in stores.bindings.both() {
                let ranks = store.terms_after(RANK).into_iter().filter_map(|rank| rank.parse().ok());
                rivals.extend(ranks.filter(|rank| *rank > own.priority).flat_map(|rank| store.find(&rank_term(rank))));
            }
            let loads = wakers.loads.lock();
            rivals.iter().any(|rival| precedence::comes_first(rival.edges(), &own, &members, &loads))
        };
        if !is_outranked {
            giving_way.remove(self.key);
            return false;
        }
        giving_way.entry(self.key.clone()).or_insert_with(Instant::now).elapsed() < LONGEST_GIVING_WAY
    }

    async fn try_to_place(
        &mut self,
        template: &Template,
        current: &Binding,
        granted: &Binding,
        unplaced: &Binding,
    ) -> Result<Attempt<'a>> {
        let (stores, mut groups) = (&self.engine.stores, Groups::default());
        let (members, works) = (stores.clusters.all(), self.works());
        let mut outcome = self.decide(current, unplaced, &members, &works, &groups);
        let adds_cluster =
            |placed: &Binding| placed.spec.clusters.iter().any(|target| !unplaced.spec.targets(&target.name));
        if unplaced.spec.workload_affinity_groups.is_some() && adds_cluster(&outcome.0) {
            drop(outcome);
            groups = self.read_groups(unplaced).await?;
            outcome = self.decide(current, unplaced, &members, &works, &groups);
        }
        let (placed, Decision { scheduling, mut alarm, obstacle }, assumed) = outcome;
        alarm.set(groups.earliest_expiry().filter(|_| !scheduling.is_placed()));
        let groups = Some(groups).filter(|_| adds_cluster(&placed));
        if let Some(obstacle) = obstacle {
            alarm.set(self.hub.now() + RECHECK_OBSTACLE);
            self.warn(
                About(template, Some(current).filter(|b| !b.metadata.uid.is_empty())),
                "EvictWorkloadFromClusterFailed",
                &obstacle,
            )
            .await;
        }
        if let Some(name) =
            placed.metadata.annotation(PROFILE).filter(|name| stores.profiles.get(&Name::global(*name)).is_none())
        {
            let message = format!("there is no SchedulingProfile {name}, so the default weights apply");
            self.warn(template.alone(), "ProfileNotFound", &message).await;
        }

        if schedule::is_ours(&placed.spec)
            && let Some(message) = self.reserve_quota(granted, &placed).await?
        {
            return Ok(Attempt::Refused(message, alarm));
        }
        if let Some(groups) = groups {
            self.reserve_in_groups(groups, template, &placed).await?;
        }
        self.relies_on_reasons(&unplaced.spec, &placed.spec, &members, &works);
        Ok(Attempt::Granted(Box::new(Bound { scheduling, alarm, ..Bound::unscheduled(placed) }), Box::new(assumed)))
    }

    /// Notes what a change of placement rests on that no later pass could make up for.
    fn relies_on_reasons(
        &mut self,
        old: &BindingSpec,
        new: &BindingSpec,
        members: &[Arc<ClusterInfo>],
        works: &[Arc<WorkSummary>],
    ) {
        if old.clusters == new.clusters {
            return;
        }
        let clusters = &self.engine.stores.clusters;
        let dropped = old.clusters.iter().filter(|target| !new.targets(&target.name));
        let taken_back = new.clusters.iter().filter(|target| old.is_leaving(&target.name));
        for target in dropped.chain(taken_back) {
            let seen = members.iter().find(|member| member.name() == target.name).map(|member| &member.metadata);
            self.relies_on(clusters, &Name::global(&target.name), seen);
            // Evictions begin, and are taken back, on the copies' health.
            if old.graceful_eviction_tasks != new.graceful_eviction_tasks {
                self.relies_on_work(self.key, &target.name, works);
            }
        }
        // A division stands, so it must not leave out a new cluster whose first report our watch has yet to bring.
        let is_new =
            |member: &&Arc<ClusterInfo>| member.apis.is_empty() && !member.is_lost() && !member.metadata.is_deleting();
        for member in members.iter().filter(is_new).take(FAN_OUT) {
            self.relies_on(clusters, &member.metadata.key(), Some(&member.metadata));
        }
    }

    fn decide(
        &self,
        current: &Binding,
        unplaced: &Binding,
        members: &[Arc<ClusterInfo>],
        works: &[Arc<WorkSummary>],
        groups: &Groups,
    ) -> (Binding, Decision, Assumed<'a>) {
        let _stage = trace::stage("schedule");
        let (engine, mut placed) = (self.engine, unplaced.clone());
        let profile =
            unplaced.metadata.annotation(PROFILE).and_then(|name| engine.stores.profiles.get(&Name::global(name)));
        let scores = if profile.is_some() { engine.stores.scores.all() } else { Vec::new() };
        let peers = self.peers(unplaced, groups);
        // Cached throughout, so that each of a burst's decisions sees the ones before it.
        let mut loads = engine.wakers.loads.lock();
        let fleet = Snapshot {
            members,
            loads: &loads,
            profile: profile.as_deref(),
            scores: &scores,
            peers: &peers,
            now: self.hub.now(),
        };
        let priority = unplaced.spec.schedule_priority.as_ref().map_or(0, |rank| rank.priority);
        let decision = failover::place(&mut placed, works, fleet, || engine.has_turn_to_evict(self.key, priority));
        let shift = (placed.spec.clusters != current.spec.clusters).then(|| [current, &placed].map(Edges::of));
        shift.iter().for_each(|[before, after]| loads.shift(Some(before), Some(after)));
        (placed, decision, Assumed { engine, shift })
    }
}
