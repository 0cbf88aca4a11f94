//! The real passes and the applier's real steps, against a hub and members in memory, in an order that a seed picks.
//!
//! The promises are checked after every write, and convergence at the end. Queues, Leases and the choice of what a
//! change wakes are left to the tests on real servers.
//!
//! `SEEDS=7..8 cargo test --lib simulation` replays one seed, and shows all that happened if it fails.

mod brake;
mod member;
mod network;
mod objects;
mod races;
mod replica;
mod rollout;
mod user;
mod watch;
mod world;

use std::ops::Range;

use serde_json::{Value, json};

use self::{
    user::{User, let_anything_happen},
    world::{Happening, Outcome, World},
};
use crate::api::{
    json::items,
    marks::{MOVE, REVISION},
};

// As in the program: most of a pass is small allocations.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn simulate(world: &mut World, seed: u64) -> Outcome {
    let mut user = User::begin(world, seed);
    world.settle()?;
    world.list(1);
    user.check_convergence(world)?;
    world.network.lock().faults = [0, 5, 15][user.random().usize(..3)];
    for _ in 0..user.random().usize(2..7) {
        user.act(world);
        world.check(None)?;
        // Rounds take a change far, and single steps take it through orders that rounds never would.
        for _ in 0..[0, 0, 0, 1, 2, 4][user.random().usize(..6)] {
            world.round()?;
        }
        for _ in 0..[0, 10, 30, 80][user.random().usize(..4)] {
            let_anything_happen(world, user.random())?;
        }
    }
    user.mend_everything(world)
}

/// The fields that decide what serves where.
fn outline(object: &Value) -> String {
    let (metadata, spec, status) = (&object["metadata"], &object["spec"], &object["status"]);
    let (manifest, report) = (&spec["workload"]["manifests"][0], &status["manifestStatuses"][0]);
    let pods = |it: &Value| json!([it["spec"]["replicas"], objects::image_of(it), objects::config_map_of(it)]);
    let evicted: Vec<_> = items(&spec["gracefulEvictionTasks"]).iter().map(|task| &task["fromCluster"]).collect();
    let applied = &status["conditions"][0];
    let fields = match object["kind"].as_str().unwrap_or_default() {
        "Deployment" => json!([pods(object), status["readyReplicas"], status["updatedReplicas"]]),
        "Work" => json!([
            pods(manifest),
            manifest["data"],
            manifest["metadata"]["annotations"][REVISION],
            spec["suspendDispatching"],
            applied["status"],
            applied["observedGeneration"],
            report["health"],
            report["status"]["readyReplicas"]
        ]),
        "ConfigMap" => object["data"].clone(),
        "FleetRollout" | "RolloutApproval" => json!([spec, status]),
        "ResourceBinding" => json!([
            spec["replicas"],
            spec["clusters"],
            spec["requiredBy"],
            evicted,
            metadata["annotations"][MOVE],
            applied["message"]
        ]),
        _ => json!([spec["placement"], spec["suspension"], spec["overrideRules"], spec["taints"], applied["status"]]),
    };
    let state = if metadata["deletionTimestamp"].is_null() { "" } else { "deleting " };
    format!("{state}generation {} {fields}", metadata["generation"])
}

fn history(world: &World) -> String {
    let line = |happening: &Happening| match happening {
        Happening::Note(note) => format!("{note}\n"),
        Happening::Change(server, event) if event.is_deleted => format!("{server}: {} is gone\n", event.key),
        Happening::Change(server, event) => format!("{server}: {} {}\n", event.key, outline(&event.object)),
    };
    world.history.iter().map(line).collect()
}

fn seeds(usual: Range<u64>) -> Range<u64> {
    let Ok(range) = std::env::var("SEEDS") else { return usual };
    let (first, end) = range.split_once("..").expect("SEEDS looks like 0..2000");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn the_promises_hold_after_every_write_and_the_fleet_converges() {
    try_seeds(seeds(0..2000), simulate);
}

#[test]
fn no_cluster_runs_a_revision_that_it_was_not_admitted_to() {
    try_seeds(seeds(0..300), rollout::simulate);
}

fn try_seeds(seeds: Range<u64>, simulate: fn(&mut World, u64) -> Outcome) {
    let failure = |seed: u64| {
        let mut world = World::new(seed);
        let broken = simulate(&mut world, seed).err()?;
        if seeds.clone().count() == 1 {
            println!("{}", history(&world));
        }
        Some(format!("seed {seed}: {broken}"))
    };
    let half =
        |parity: u64| seeds.clone().filter(|seed| seed % 2 == parity).filter_map(failure).take(10).collect::<Vec<_>>();
    let failures = std::thread::scope(|scope| {
        let odd = scope.spawn(|| half(1));
        [half(0), odd.join().unwrap()].concat()
    });
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn a_seed_replays() {
    for seed in 0..20 {
        let [first, second] = [(); 2].map(|()| {
            let mut world = World::new(seed);
            (simulate(&mut world, seed), history(&world))
        });
        assert!(first.1.lines().count() > 20 && first == second, "seed {seed}");
    }
}
