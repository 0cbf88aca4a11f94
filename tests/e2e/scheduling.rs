//! Placement by room, by company and by score, and what wakes a binding.

use serde_json::{Value, json};

use crate::harness::{
    eventually,
    objects::*,
    world::{Space, World, shared},
};

const REASON: &str = "/status/conditions/type=Scheduled/reason";

/// The member that each is in, once all have a binding that was tried.
fn homes(space: &Space, names: &[String]) -> Vec<Value> {
    let home = |name: &String| {
        let binding = format!("ResourceBinding/{name}-deployment");
        space.expect(&binding, "/status/conditions/type=Scheduled/type", "Scheduled");
        space.read(&binding, "/spec/clusters/0/name")
    };
    names.iter().map(home).collect()
}

#[test]
fn room_decides_shares_and_new_room_goes_to_the_highest_priority_and_wakes_nobody_else() {
    let world = World::running(2, &["a", "b"], &[]);
    [(1, 4), (2, 8)].into_iter().for_each(|(member, cpu)| world.resize(member, cpu));
    let space = world.space();
    space.create(placing(by_room()).with(selecting(&[selector("Deployment/web")])));
    space.create(deployment("web", 6).with(requesting("1")));
    space.expect_replicas("web", json!([2, 4]));

    // No pod exists anywhere, but six cores are spoken for.
    let ranked = |name: &str| {
        let priority =
            json!({"schedulePriority": {"priorityClassSource": "KubePriorityClass", "priorityClassName": name}});
        placing(by_room())
            .with(object("PropagationPolicy", name))
            .with(selecting(&[selector(&format!("Deployment/{name}"))]))
            .with(spec(priority))
    };
    for (name, value) in [("low", 1), ("middle", 2), ("urgent", 3)] {
        space.create(ranked(name));
        space.create(deployment(name, 8).with(requesting("1")));
        space.expect_event(
            &format!("Deployment/{name}"),
            &format!("ApplyPolicyFailed: PropagationPolicy {name} is waiting for PriorityClass"),
        );
        space.create(object("PriorityClass", name).with(json!({"value": value})));
        space.expect(&format!("ResourceBinding/{name}-deployment"), REASON, "Unschedulable");
    }
    world.settle();
    world.resize(1, 8);
    space.expect_replicas("urgent", json!([5, 3]));
    space.delete("Deployment/urgent");
    space.expect_replicas("middle", json!([5, 3]));
    space.delete("Deployment/low");
    space.expect_gone("ResourceBinding/low-deployment");
    space.expect_replicas("web", json!([2, 4]));

    world.settle();
    let passes = || ["a", "b"].map(|name| world.metric(name, &["passes_total", "\"template\""]));
    let before = passes();
    [90, 6].into_iter().for_each(|cpu| world.resize(2, cpu));
    world.settle();
    assert_eq!(passes(), before);

    // A rebalance happens once, so each replica must have heard of the room first.
    let ripples = |name| world.metric(name, &["passes_total", "ripple", "done"]);
    let before = ["a", "b"].map(|name| (name, ripples(name)));
    world.resize(2, 800);
    eventually("the news of the room", true, || before.iter().all(|(name, count)| ripples(name) > *count));
    let workloads =
        ["web", "none"].map(|name| selector("Deployment").with(json!({"namespace": space.namespace, "name": name})));
    space.create(object("WorkloadRebalancer", "r").with(spec(json!({"workloads": workloads}))));
    space.expect_replicas("web", json!([null, 6]));
    space.expect("WorkloadRebalancer/r", "/status/observedWorkloads/0/reason", "ReferencedBindingNotFound");
    assert_eq!(space.read("WorkloadRebalancer/r", "/status/observedWorkloads/1/result"), "Successful");
    space.patch("WorkloadRebalancer/r", spec(json!({"ttlSecondsAfterFinished": 1})));
    space.expect_gone("WorkloadRebalancer/r");
}

#[test]
fn groups_hold_against_a_burst_from_every_shard() {
    let names: Vec<_> = (0..8).map(|index| format!("app-{index}")).collect();
    for (rule, expected) in [("affinity", 1), ("antiAffinity", 3)] {
        let space = shared().space();
        names.iter().for_each(|name| drop(space.create(deployment(name, 1).with(labelled("team", "a")))));
        space.create(placing(on_one().with(json!({"workloadAffinity": {rule: {"groupByLabelKey": "team"}}}))));
        let homes = homes(&space, &names);
        let mut used: Vec<_> = homes.iter().filter_map(Value::as_str).collect();
        assert_eq!(used.len(), if rule == "affinity" { 8 } else { 3 }, "{homes:?}");
        used.sort();
        used.dedup();
        assert_eq!(used.len(), expected, "{homes:?}");
        if rule == "antiAffinity" {
            let leaver = &names[homes.iter().position(|home| home == "member2").unwrap()];
            space.delete(&format!("Deployment/{leaver}"));
            let successors = || {
                space
                    .member(2)
                    .list("Deployment")
                    .iter()
                    .map(|copy| copy["metadata"]["name"] != *leaver)
                    .collect::<Vec<_>>()
            };
            eventually("the workloads that took its place", vec![true], successors);
        }
    }
}

#[test]
fn an_outside_score_chooses_a_place_and_moves_a_workload_only_if_allowed_and_until_it_expires() {
    let space = shared().space();
    let name = space.namespace.as_str();
    (1..=3).for_each(|member| shared().resize(member, 8));
    let score = |member: &str, value: i32| {
        let scores = spec(json!({"clusterName": member, "scores": [{"name": name, "value": value}]}));
        space.create(object("ClusterScore", &format!("{name}-{member}")).with(scores))
    };
    let weights = |more: Value| {
        spec(
            json!({"scorers": [{"name": "AddOn", "score": name, "weight": 10}, {"name": "Balance", "weight": 0}, more], "holdSeconds": 1}),
        )
    };
    space.create(object("SchedulingProfile", name).with(weights(json!({"name": "Stedy", "weight": 1}))));
    score("member2", 40);
    shared().hub.expect_event(&format!("SchedulingProfile/{name}"), "InvalidProfile: spec.scorers[2].name");
    space.catch_up();
    space.create(
        placing(on_one()).with(json!({"metadata": {"annotations": {"fairlead.dev/scheduling-profile": name}}})),
    );
    space.create(deployment("web", 1));
    space.expect_replicas("web", json!([null, 1, null]));
    score("member3", 90);
    space.catch_up();
    space.expect_replicas("web", json!([null, 1, null]));

    space.patch(&format!("SchedulingProfile/{name}"), weights(json!({"name": "Steady", "weight": 1})));
    space.expect_replicas("web", json!([null, 1, 1]));
    space.roll_out(3, "web", 1);
    space.expect_replicas("web", json!([null, null, 1]));
    let soon = jiff::Timestamp::now() + std::time::Duration::from_secs(4);
    space.patch(&format!("ClusterScore/{name}-member3"), spec(json!({"validUntil": format!("{soon:.0}")})));
    space.roll_out(2, "web", 1);
    space.expect_replicas("web", json!([null, 1, null]));
}
