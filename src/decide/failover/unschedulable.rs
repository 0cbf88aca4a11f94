//! Moves replicas that a member's scheduler finds no node for to a cluster that has room.

use std::sync::Arc;

use crate::{
    api::{
        binding::Binding,
        common::Health,
        marks::{AUTOSCALING, MOVE},
        object::decode,
    },
    decide::{
        aggregate::WorkSummary,
        interpret::trouble::{UNSCHEDULABLE, Unschedulable},
        moves::living,
        nodes::fit::Demand,
        schedule::{self, candidate::Alarm, fleet::Snapshot, memory::Memory},
    },
};

/// In seconds. A cluster's own autoscaler needs some minutes to bring a node.
const PATIENCE: i64 = 300;
/// In seconds. More room elsewhere wakes only bindings that are not placed.
const RECHECK: i64 = 30;

pub fn move_replicas(binding: &mut Binding, works: &[Arc<WorkSummary>], fleet: Snapshot, alarm: &mut Alarm) {
    let (spec, template) = (&binding.spec, binding.template());
    // Only these give up their pending pods first. A StatefulSet gives up its last, which may be ready.
    let is_movable = (template.is("apps", "Deployment") || template.is("apps", "ReplicaSet"))
        && spec.placement.as_ref().is_some_and(schedule::divides_by_room)
        && spec.graceful_eviction_tasks.is_empty()
        // A member's own autoscaler would ask for them again.
        && [MOVE, AUTOSCALING].iter().all(|key| binding.metadata.annotation(key).is_none());
    if !is_movable {
        return;
    }
    let shares = schedule::shares_of(binding);
    let is_current = |(cluster, work): &(&str, &Arc<WorkSummary>)| {
        work.is_applied() && work.replicas == shares.get(cluster).copied()
    };
    let current: Vec<_> = living(works).filter(is_current).map(|(_, work)| work).collect();
    if current.len() < shares.len() {
        return;
    }
    if current.iter().all(|work| work.health == Health::Healthy) {
        return Memory::edit(&mut binding.metadata, |memory| memory.unusable.clear());
    }
    for work in current {
        let Some(stuck) = work.status.as_ref().and_then(|it| decode::<Unschedulable>(&it.0[UNSCHEDULABLE]).ok()) else {
            continue;
        };
        let due = stuck.since.saturating_add(PATIENCE);
        alarm.set(if fleet.now < due { due } else { fleet.now + RECHECK });
        if fleet.now >= due
            && let Some(moved) = without_stuck(binding, work, stuck.pods, fleet)
        {
            *binding = moved;
            return;
        }
    }
}

/// The binding with as many of the copy's `stuck` replicas elsewhere as there is room for.
fn without_stuck(binding: &Binding, work: &WorkSummary, stuck: i32, fleet: Snapshot) -> Option<Binding> {
    let (cluster, spec) = (work.cluster(), &binding.spec);
    let member = fleet.members.iter().find(|member| member.name() == cluster && !member.is_lost())?;
    // During a rollout a smaller share may cost old pods, which serve.
    if work.has_old_pods() || spec.suspends_dispatch_to(cluster) {
        return None;
    }
    let is_spread = spec.placement.iter().any(|placement| !placement.spread_constraints.is_empty());
    let most = stuck.min(work.replicas?.saturating_sub(i32::try_from(work.ready()).ok()?.max(is_spread.into())));
    let seeming = member.room_for(&Demand::of(spec), fleet.loads.0.get(cluster));
    let attempt = |count: i32| {
        let mut moved = binding.clone();
        let target = moved.spec.clusters.iter_mut().find(|target| target.name == cluster)?;
        target.replicas = target.replicas.map(|share| share - count);
        let left = target.replicas;
        // Its pending pods count against its room for as long as they are there.
        let unusable = u32::try_from(seeming + i64::from(stuck)).unwrap_or(u32::MAX);
        Memory::edit(&mut moved.metadata, |memory| {
            memory.unusable.entry(cluster.into()).and_modify(|known| *known = unusable.max(*known)).or_insert(unusable);
        });
        let is_placed = schedule::schedule(&mut moved, fleet, false, &mut Alarm::default()).is_placed();
        let (before, after) = (schedule::shares_of(binding), schedule::shares_of(&moved));
        let share = |name: &str| after.get(name).copied().unwrap_or(0);
        let only_these_go = before
            .iter()
            .all(|(name, had)| if *name == cluster { Some(share(name)) == left } else { share(name) >= *had });
        (is_placed && only_these_go).then(|| moved.clone())
    };
    std::iter::successors(Some(most), |count| Some(count / 2)).take_while(|count| *count > 0).find_map(attempt)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::decide::{
        fixtures::{binding, work},
        schedule::tests::{Fleet, dynamic, room, weighted},
    };

    fn copy(cluster: &str, share: i32, ready: i32, since: i64) -> Arc<WorkSummary> {
        let mut work = work(cluster, share, ready);
        work.status
            .iter_mut()
            .filter(|_| ready < share)
            .for_each(|it| it.0[UNSCHEDULABLE] = json!({"pods": 9, "since": since}));
        Arc::new(work)
    }

    fn placed(placement: serde_json::Value) -> Binding {
        let mut web = binding(json!({"spec": {"placement": placement, "replicas": 8}}));
        assert_eq!(Fleet::of([room(9), room(9)]).outcome(&mut web), "a (4), b (4)");
        web
    }

    fn outcome(web: &mut Binding, works: &[Arc<WorkSummary>], rooms: [i64; 2]) -> String {
        let fleet = Fleet { now: 300, ..Fleet::of(rooms.map(room)) };
        move_replicas(web, works, fleet.snapshot(), &mut Alarm::default());
        schedule::describe(&web.spec.clusters)
    }

    #[test]
    fn only_replicas_that_are_not_ready_move_and_only_late_and_to_room() {
        for (placement, ready, since, rooms, expected) in [
            (dynamic(), 1, 0, [50, 9], "a (1), b (7)"),
            (dynamic(), 0, 0, [0, 9], "b (8)"),
            (dynamic(), 0, 0, [0, 2], "a (2), b (6)"),
            (dynamic(), 1, 0, [50, 0], "a (4), b (4)"),
            (dynamic(), 1, 1, [0, 9], "a (4), b (4)"),
            (weighted(&[]), 1, 0, [0, 9], "a (4), b (4)"),
        ] {
            let works = [copy("a", 4, ready, since), copy("b", 4, 4, 0)];
            assert_eq!(outcome(&mut placed(placement), &works, rooms), expected, "{ready} {since} {rooms:?}");
        }
        let mut rolling = Arc::unwrap_or_clone(copy("a", 4, 3, 0));
        rolling.status.iter_mut().for_each(|status| status.0["updatedReplicas"] = 1.into());
        assert_eq!(outcome(&mut placed(dynamic()), &[rolling.into(), copy("b", 4, 4, 0)], [0, 9]), "a (4), b (4)");
    }

    #[test]
    fn replicas_go_back_only_to_room_that_is_new() {
        let mut web = placed(dynamic());
        assert_eq!(outcome(&mut web, &[copy("a", 4, 1, 0), copy("b", 4, 4, 0)], [50, 9]), "a (1), b (7)");
        let works = [copy("a", 1, 1, 0), copy("b", 7, 4, 0)];
        assert_eq!(outcome(&mut web, &works, [53, 9]), "a (1), b (7)");
        assert_eq!(outcome(&mut web, &works, [90, 9]), "a (4), b (4)");
        outcome(&mut web, &[copy("a", 4, 4, 0), copy("b", 4, 4, 0)], [90, 9]);
        assert_eq!(Memory::of(&web.metadata), Memory::default());
    }
}
