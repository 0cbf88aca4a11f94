//! Measures how far a burst overfills clusters when several replicas schedule at once: `cargo bench --bench overshoot`.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/e2e/harness/mod.rs"]
mod harness;

use harness::{eventually, objects::*, world::World};
use serde_json::json;

const MEMBERS: usize = 3;
const CORES: usize = 100;
const WORKLOADS: usize = 400;
const ROUNDS: usize = 3;

/// How many one-core workloads each member was given.
fn burst(world: &World, placement: &serde_json::Value) -> Vec<usize> {
    let space = world.space();
    (0..WORKLOADS).for_each(|index| drop(space.create(deployment(&format!("app-{index}"), 1).with(requesting("1")))));
    space.create(placing(placement.clone()));
    let tried = || space.list("ResourceBinding").iter().filter(|binding| !binding["status"].is_null()).count();
    eventually("the bindings that were tried", WORKLOADS, tried);
    world.settle();
    let given = space.members.iter().map(|member| member.list("Deployment").len()).collect();
    space.delete("PropagationPolicy/p");
    space.expect_gone("PropagationPolicy/p");
    space.must("DELETE", &space.path("Deployment"), &json!({}));
    eventually("the bindings left", 0, || space.list("ResourceBinding").len());
    world.settle();
    given
}

fn main() {
    println!(
        "{WORKLOADS} one-core workloads at once, on {MEMBERS} members of {CORES} cores; the worst of {ROUNDS} rounds"
    );
    println!(
        "| replicas of Fairlead | division | most cores given to one member | cores given in all |\n|---|---|---|---|"
    );
    for replicas in [&["a"][..], &["a", "b", "c"]] {
        let world = World::running(MEMBERS, replicas, &[]);
        (1..=MEMBERS).for_each(|member| world.resize(member, CORES as u32));
        world.settle();
        let aggregated = json!({"replicaScheduling": {"replicaDivisionPreference": "Aggregated"}});
        for (name, placement) in [("dynamic", by_room()), ("Aggregated", aggregated)] {
            let rounds: Vec<_> = (0..ROUNDS).map(|_| burst(&world, &placement)).collect();
            let (most, total) =
                (rounds.iter().flatten().max(), rounds.iter().map(|given| given.iter().sum::<usize>()).max());
            println!("| {} | {name} | {} | {} |", replicas.len(), most.unwrap(), total.unwrap());
        }
    }
}
