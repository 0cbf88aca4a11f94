//! Replicas that join, leave, die, stall and lose touch.

use std::{collections::BTreeSet, sync::Arc};

use rustix::process::Signal;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::harness::{
    checker::{self, Checker},
    eventually,
    objects::*,
    proxy::{Fault, Proxy},
    world::{Space, World},
};

const SHORT_LEASE: &str = "--lease-duration=4s";
/// Longer than any test waits, so whatever happens with it did not wait for an expiry.
const ENDLESS_LEASE: &str = "--lease-duration=10m";

fn populate<'a>(world: &'a World, count: u32) -> Space<'a> {
    let space = world.space();
    checker::policies().into_iter().for_each(|policy| drop(space.create(policy)));
    (0..count)
        .for_each(|index| drop(space.create(deployment(&format!("app-{index}"), 1).with(labelled("members", "12")))));
    space
}

fn shards(world: &World, name: &str, role: &str) -> BTreeSet<u8> {
    serde_json::from_value(world.replica_in(&world.status(), name)["shards"][role].take()).unwrap()
}

fn leader<'a>(world: &World, names: &[&'a str]) -> &'a str {
    let status = world.status();
    names.iter().find(|name| world.replica_in(&status, name)["name"] == status["leader"]).unwrap()
}

#[test]
fn joins_and_leaves_move_only_what_they_must_and_write_nothing() {
    let world = World::running(2, &["a", "b"], &[ENDLESS_LEASE]);
    let space = populate(&world, 30);
    let checker = Checker::watching(&space);
    checker.expect_nothing_wrong();
    world.settle();
    let (writes, of_two) = (world.writes(), ["a", "b"].map(|name| shards(&world, name, "decision-engine")));

    world.start("c", &[ENDLESS_LEASE]);
    world.settle();
    let of_three = ["a", "b", "c"].map(|name| shards(&world, name, "decision-engine"));
    assert!(of_three[0].is_subset(&of_two[0]) && of_three[1].is_subset(&of_two[1]));
    let leaver = leader(&world, &["a", "b", "c"]);
    world.stop(leaver);
    world.settle();
    for (name, before) in ["a", "b", "c"].iter().zip(&of_three).filter(|(name, _)| **name != leaver) {
        assert!(shards(&world, name, "decision-engine").is_superset(before));
    }
    assert_eq!(world.writes(), writes);
    // These members run no pods.
    let stuck = world.status()["stuck"].take();
    assert!(stuck.as_array().unwrap().iter().all(|entry| entry["cause"] == "Unhealthy"), "{stuck}");

    (0..30).for_each(|index| drop(space.patch(&format!("Deployment/app-{index}"), spec(json!({"replicas": 2})))));
    checker.expect_nothing_wrong();
}

#[test]
fn the_others_keys_do_not_wait_for_a_dead_leader_and_roles_mix_freely() {
    let world = World::joined(2);
    world.start("a", &["--roles=decision-engine", ENDLESS_LEASE]);
    world.start("b", &["--roles=decision-engine,api", SHORT_LEASE]);
    world.start("c", &["--roles=applier", SHORT_LEASE]);
    world.start("d", &["--roles=api"]);
    let space = populate(&world, 0);
    world.settle();
    assert_eq!(leader(&world, &["a", "b", "c"]), "a");
    let dead = world.replica_in(&world.status(), "a")["name"].as_str().unwrap().to_owned();
    world.kill("a");

    (0..30)
        .for_each(|index| drop(space.create(deployment(&format!("app-{index}"), 1).with(labelled("members", "12")))));
    eventually("copies from the living replica's shards", true, || space.member(1).list("Deployment").len() >= 5);
    assert!(space.member(1).list("Deployment").len() < 30);

    // Shortening its Lease stands in for the ten minutes.
    world.hub.within("karmada-system").patch(&format!("Lease/{dead}"), spec(json!({"leaseDurationSeconds": 2})));
    Checker::watching(&space).expect_nothing_wrong();
    assert_eq!(shards(&world, "b", "decision-engine").len(), 64);
}

#[test]
fn a_replica_stopped_past_its_lease_undoes_nothing_and_its_late_writes_are_harmless() {
    let world = World::joined(2);
    let member = Proxy::before_member(&world, 1);
    world.start("a", &[SHORT_LEASE]);
    let space = populate(&world, 4);
    let checker = Checker::watching(&space);
    checker.expect_nothing_wrong();

    // A create, an update and a delete are on their way when it stops.
    let (landing, held) = (CancellationToken::new(), Arc::new(parking_lot::Mutex::new(BTreeSet::new())));
    let (token, methods) = (landing.clone(), held.clone());
    member.inject(move |seen| match seen.is_write() {
        true => (methods.lock().insert(seen.method.clone()), Fault::LandWhen(token.clone())).1,
        false => Fault::None,
    });
    space.create(deployment("brief", 1).with(labelled("members", "12")));
    space.patch("Deployment/app-0", spec(json!({"replicas": 2})));
    space.delete("Deployment/app-1");
    eventually("the writes held up", 3, || held.lock().len());
    world.signal("a", Signal::STOP);
    member.heal();

    world.start("b", &[SHORT_LEASE]);
    space.delete("Deployment/brief");
    space.patch("Deployment/app-0", spec(json!({"replicas": 3})));
    space.create(deployment("app-1", 5).with(labelled("members", "12")));
    space.delete("Deployment/app-2");
    checker.expect_nothing_wrong();

    landing.cancel();
    world.signal("a", Signal::CONT);
    eventually("late requests", false, || member.has_late_requests());
    assert_eq!(space.member(1).read("Deployment/app-0", "/spec/replicas"), 3);
    world.settle();
    checker.expect_nothing_wrong();
}

#[test]
fn a_new_owner_whose_watches_lag_rolls_nothing_back() {
    // One edit moves more copies than the brake lets go at once.
    let world = World::running(2, &["a"], &["--deletion-brake=off"]);
    let space = world.space();
    space.create(policy("p", "Deployment", &[1]));
    let (lagging, through_proxy) = Proxy::before_hub(&world);
    world.start("b", &[&through_proxy, "--roles=decision-engine", "--deletion-brake=off"]);
    let names: Vec<_> = (0..12).map(|index| format!("app-{index}")).collect();
    names.iter().for_each(|name| drop(space.create(deployment(name, 1))));
    names.iter().for_each(|name| space.expect_replicas(name, json!([1, null])));
    world.start("c", &["--roles=applier"]);
    world.settle();

    lagging.stall_watches("propagationpolicies");
    space.patch("PropagationPolicy/p", placed_on(&[2]));
    eventually("copies that the other replica moved", true, || !space.member(2).list("Deployment").is_empty());
    world.settle();
    let (moved, changes) = (space.member(2).list("Deployment"), space.member(2).watch("Deployment"));
    world.stop("a");
    names.iter().for_each(|name| space.expect_replicas(name, json!([null, 1])));
    let kinds: Vec<_> = changes.take(names.len()).map(|change| change["type"].clone()).collect();
    assert_eq!(kinds, vec!["ADDED"; names.len()]);
    assert!(moved.iter().all(|copy| space.member(2).list("Deployment").contains(copy)));
}

#[test]
fn a_replica_cut_off_from_the_hub_stops_writing_to_members_too() {
    let world = World::joined(1);
    let (link, through_proxy) = Proxy::before_hub(&world);
    world.start("a", &[&through_proxy, SHORT_LEASE]);
    let space = world.space();
    space.create(policy("p", "ConfigMap", &[]));
    space.create(config_map("c", "hub"));
    space.expect_data("c", json!(["hub"]));
    world.settle();

    link.black_out();
    world.expect_ready("a", false);
    let (refused, writes) = (world.metric("a", &["passes_total", "work", "conflict"]), space.member(1).writes());
    space.member(1).patch("ConfigMap/c", data("tampered"));
    eventually("repairs stopped by the fence", true, || {
        world.metric("a", &["passes_total", "work", "conflict"]) > refused + 2
    });
    assert_eq!(space.member(1).writes().values().sum::<u64>(), writes.values().sum::<u64>() + 1);
    assert_eq!(world.ask("a", "/healthz").0, 200);

    world.start("b", &[SHORT_LEASE]);
    space.expect_data("c", json!(["hub"]));
    link.heal();
    world.expect_ready("a", true);
    world.settle();
    space.catch_up();
}

#[test]
fn a_shard_is_not_handed_over_while_one_of_its_writes_is_unanswered() {
    let world = World::joined(1);
    let member = Proxy::before_member(&world, 1);
    ["a", "b"].iter().for_each(|name| world.start(name, &[ENDLESS_LEASE]));
    let space = world.space();
    world.settle();
    let status = world.status();
    let is_as = status["clusters"][0]["applier"] == world.replica_in(&status, "a")["name"];
    let (owner, successor) = if is_as { ("a", "b") } else { ("b", "a") };
    member.inject(|seen| if seen.is_write() { Fault::Hang } else { Fault::None });
    space.create(policy("p", "ConfigMap", &[]));
    space.create(config_map("c", "hub"));
    eventually("a write in flight", true, || {
        member.take_log().iter().any(|seen| seen.is_write() && seen.uri.contains("configmaps"))
    });
    member.heal();
    world.signal(owner, Signal::TERM);
    // The member's shard leaves its owner after the empty ones do, once its successor has listed the member.
    eventually("the shards handed over, and the member's applier", (63, Value::Null), || {
        let status = world.status();
        let moved = world.replica_in(&status, successor)["shards"]["applier"].as_array().map_or(0, Vec::len);
        (moved, status["clusters"][0]["applier"].clone())
    });
    assert_eq!(space.member(1).read("ConfigMap/c", "/kind"), Value::Null);
    space.expect_data("c", json!(["hub"]));
}

#[test]
fn expiry_goes_by_renewals_seen_and_not_by_the_times_written_in_them() {
    let world = World::running(0, &["a"], &[SHORT_LEASE]);
    let leases = world.hub.within("karmada-system");
    for (name, year) in [("ahead", 2100), ("behind", 2000)] {
        let lease = object("Lease", name).with(labelled("fairlead.dev/lease", "shards"));
        let seconds = if name == "ahead" { 16 } else { 8 };
        leases.create(lease.with(spec(
            json!({"leaseDurationSeconds": seconds, "renewTime": format!("{year}-01-01T00:00:00.000000Z")}),
        )));
    }
    let mut renewals = 0;
    eventually("the silent replica's Lease", Value::Null, || {
        renewals += 1;
        leases.patch("Lease/behind", spec(json!({"renewTime": format!("2000-01-01T00:00:00.{renewals:06}Z")})));
        leases.read("Lease/ahead", "/kind")
    });
    assert_eq!(leases.read("Lease/behind", "/kind"), "Lease");
}
