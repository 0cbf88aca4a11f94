//! Races that a seed would take long to find. In each, a replica takes a shard over with one of its watches behind.

use serde_json::{Value, json};

use super::{
    history,
    objects::*,
    world::{Job, Outcome, World},
};
use crate::api::{
    json::items,
    object::{Meta, ObjectKey},
    time,
};

const WEB: Job = Job::Template(0);
const BLUE: Job = Job::Template(1);
const API: Job = Job::Template(3);

fn create_deployment(world: &World, key: &ObjectKey) {
    let fields = json!({"spec": {"replicas": 2, "template": pod_template("v1", "blue")}});
    world.hub.server.insert(object(&KINDS[0], &key.name, fields));
}

/// Two replicas that serve in cluster a.
fn serving(placement: Value) -> World {
    let mut world = World::new(0);
    world.create_policy(&policy_spec(placement));
    create_deployment(&world, &web());
    world.settle().unwrap();
    assert_eq!(world.members[0].serving(), 2);
    world.promises.floor = 2;
    world
}

/// Runs a job, every applier and the members' controllers for some rounds. The other templates get no pass.
fn run(world: &mut World, job: Job, stalled: &str) -> Outcome {
    for _ in 0..6 {
        world.check(None)?;
        world.watch(job, |kind| if kind == stalled { 0 } else { usize::MAX });
        world.run(job, usize::MAX)?;
        for work in world.jobs().filter(|job| matches!(job, Job::Work { .. })) {
            world.watch(work, |_| usize::MAX);
            world.run(work, usize::MAX)?;
        }
        world.members.iter_mut().filter(|member| !member.is_slow).for_each(|member| _ = member.tick());
    }
    world.check(None)
}

/// Tries every point at which the new owner's watch on `kind` may have stopped.
fn at_every_lag(kind: &str, job: Job, prepare: fn() -> World, holds: fn(&World) -> bool) {
    for seen in 0.. {
        let mut world = prepare();
        world.check(None).unwrap();
        world.hand_over(job);
        let changes = world.changes_to(kind);
        world.watch(job, |other| if other == kind { seen } else { usize::MAX });
        let outcome = run(&mut world, job, kind).and_then(|()| run(&mut world, job, ""));
        assert!(outcome.is_ok() && holds(&world), "{}after {seen} changes to {kind}s: {outcome:?}", history(&world));
        if seen >= changes {
            return;
        }
    }
}

fn placed(world: &World) -> Vec<Value> {
    let binding = world.get(&binding_key("web-deployment")).unwrap_or_default();
    items(&binding["spec"]["clusters"]).iter().map(|target| target["name"].clone()).collect()
}

fn blue_was_never_deleted(world: &World) -> bool {
    world.members[0].log.iter().all(|event| !event.is_deleted || event.key != config_map_key("blue"))
}

fn in_turn() -> Value {
    let groups = ["a", "b"].map(|name| json!({"affinityName": name, "clusterNames": [name]}));
    json!({"clusterAffinities": groups})
}

/// It is being evicted from a, and b has yet to serve.
fn evicting() -> World {
    let mut world = serving(in_turn());
    world.members[1].is_slow = true;
    let taint = json!({"key": "drain", "effect": "NoExecute", "timeAdded": time::format(world.now())});
    world.patch(&cluster_key("a"), json!({"spec": {"taints": [taint]}}));
    world.settle().unwrap();
    assert_eq!(placed(&world), ["b"]);
    world
}

#[test]
fn a_dependency_stays_while_its_parents_binding_goes_and_comes_back() {
    let prepare = || {
        let mut world = serving(weighted(&[("a", 1)]));
        world.delete(&binding_key("web-deployment"));
        run(&mut world, WEB, "").unwrap();
        world
    };
    ["ResourceBinding", "Work"].iter().for_each(|kind| at_every_lag(kind, BLUE, prepare, blue_was_never_deleted));
}

#[test]
fn a_dependency_stays_for_a_new_parent_that_the_watch_has_yet_to_show() {
    let prepare = || {
        let mut world = serving(weighted(&[("a", 1)]));
        world.promises.floor = 0;
        world.delete(&web());
        run(&mut world, WEB, "").unwrap();
        create_deployment(&world, &templates()[3]);
        run(&mut world, API, "").unwrap();
        assert!(world.members[0].copy().is_none() && world.get(&binding_key("api-deployment")).is_some());
        world
    };
    at_every_lag("ResourceBinding", BLUE, prepare, blue_was_never_deleted);
}

#[test]
fn an_eviction_is_not_taken_back_on_an_old_report_of_health() {
    let prepare = || {
        let mut world = evicting();
        world.promises.floor = 0;
        world.members[0].is_slow = true;
        world.members[0].link.server.update(&web(), None, |copy| copy["status"] = json!({})).unwrap();
        world.settle().unwrap();
        world.patch(&cluster_key("a"), json!({"spec": {"taints": null}}));
        world
    };
    let b_kept_its_copy =
        |world: &World| placed(world) == ["b"] && world.members[1].log.iter().all(|it| !it.is_deleted);
    at_every_lag("Work", WEB, prepare, b_kept_its_copy);
}

#[test]
fn an_eviction_does_not_end_because_the_watch_has_yet_to_show_its_cluster() {
    let prepare = || {
        let world = evicting();
        // Joined again, as far as a watch can tell.
        let cluster = world.get(&cluster_key("a")).unwrap();
        world.patch(&cluster_key("a"), json!({"metadata": {"finalizers": null}}));
        world.delete(&cluster_key("a"));
        world.hub.server.insert(Value::clone(&cluster));
        assert!(!Meta::of(&cluster).is_deleting());
        world
    };
    let is_still_evicting = |world: &World| {
        world
            .get(&binding_key("web-deployment"))
            .is_some_and(|it| it["spec"]["gracefulEvictionTasks"][0]["fromCluster"] == "a")
    };
    at_every_lag("Cluster", WEB, prepare, is_still_evicting);
}

#[test]
fn a_division_does_not_leave_out_a_new_cluster_whose_first_report_is_on_its_way() {
    let mut world = World::new(0);
    world.patch(&cluster_key("b"), json!({"status": null}));
    world.settle().unwrap();
    world.patch(&cluster_key("b"), json!({"status": cluster_status()}));
    world.create_policy(&policy_spec(weighted(&[("a", 1), ("b", 1)])));
    create_deployment(&world, &web());
    run(&mut world, WEB, "Cluster").unwrap();
    assert_eq!(placed(&world), ["a", "b"]);
}
