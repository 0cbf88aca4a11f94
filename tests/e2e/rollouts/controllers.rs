//! Rollouts in members that run Kubernetes' own workload controllers.

use std::{collections::BTreeSet, thread};

use serde_json::{Value, json};

use super::{IMAGE, STRATEGY, strategy};
use crate::harness::{
    collector::Collector,
    eventually,
    objects::*,
    world::{Space, World},
};

const CHECKOUT: &str = "Deployment/checkout";
const ROLLOUT: &str = "FleetRollout/checkout-deployment";

fn start(world: &World, collector: &Collector) {
    let variables = [("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url.as_str()), ("OTEL_BSP_SCHEDULE_DELAY", "50")];
    world.launch_with("a", &["--lease-duration=5s"], &variables);
    world.expect_ready("a", true);
}

fn set_image(space: &Space, object: &str, image: &str) {
    let mut containers = space.read(object, "/spec/template/spec/containers");
    containers[0]["image"] = image.into();
    space.patch(object, spec(json!({"template": {"spec": {"containers": containers}}})));
}

/// The exit code of `rollout status --watch`.
fn watch(world: &World, object: &str) -> Option<i32> {
    world.command(&["rollout", "status", object, "-n", "shop", "--watch", "--timeout=85s"]).status.code()
}

#[test]
fn a_bad_image_is_rolled_back_at_the_canary_and_a_good_one_goes_through_a_crash() {
    let (world, collector) = (&World::with_pods(3), &Collector::start());
    start(world, collector);
    let shop = &world.space_named("shop");
    for object in serde_saphyr::from_multiple::<Value>(include_str!("../../../examples/staged.yaml")).unwrap() {
        shop.create(object);
    }
    let quick = strategy("quick", json!({"deadlineSeconds": 20}), json!({"maxConcurrent": "50%"}));
    shop.create(quick.with(spec(json!({"onFailure": "Abort"}))));
    thread::scope(|scope| {
        for kind in ["StatefulSet", "DaemonSet"] {
            scope.spawn(move || other_kinds_are_staged_alike(world, shop, kind));
        }
        a_bad_image_never_leaves_the_canary(world, shop, collector);
    });

    set_image(shop, CHECKOUT, "nginx:1.28");
    shop.expect(ROLLOUT, "/status/phase", "Soaking");
    world.kill("a");
    let said =
        String::from_utf8(world.command(&["rollout", "status", "deploy/checkout", "-n", "shop"]).stdout).unwrap();
    assert!(said.contains("member2   production") && said.contains("stage canary has yet to pass"), "{said}");
    start(world, collector);
    shop.expect(ROLLOUT, "/status/phase", "AwaitingApproval");
    assert_eq!(shop.member(2).read(CHECKOUT, IMAGE), "nginx:1.27");

    // A cluster that is away takes no slot, and catches up.
    world.fleet.processes.kill("member2");
    world.hub.expect("Cluster/member2", "/status/conditions/type=Ready/status", "False");
    world.succeed(&["rollout", "approve", "deploy/checkout", "-n", "shop"]);
    assert_eq!(watch(world, "deploy/checkout"), Some(0));
    world.restart_server(&world.members[1]);
    shop.expect_copies(CHECKOUT, IMAGE, json!(["nginx:1.28", "nginx:1.28", "nginx:1.28"]));

    let history: Value =
        world.succeed(&["rollout", "history", "deploy/checkout", "-n", "shop", "-o", "json"]).parse().unwrap();
    let states: Vec<_> = history["revisions"].as_array().unwrap().iter().map(|it| &it["state"]).collect();
    assert_eq!(states, ["Released", "Aborted", "Stable"]);
    let stages = shop.events(CHECKOUT).into_iter().filter(|event| event.starts_with("RolloutStageStarted"));
    assert_eq!(stages.count(), 3);
    assert_eq!(world.metric("a", &["writes_withheld"]), 0);
}

fn a_bad_image_never_leaves_the_canary(world: &World, shop: &Space, collector: &Collector) {
    assert_eq!(watch(world, "deploy/checkout"), Some(0));
    let is_its = |pod: &Value| pod["metadata"]["labels"]["app"] == "checkout";
    let pods = || -> Vec<Vec<_>> {
        shop.members
            .iter()
            .map(|it| it.list("Pod").into_iter().filter(is_its).map(|mut pod| pod["metadata"]["uid"].take()).collect())
            .collect()
    };
    let before = pods();
    set_image(shop, CHECKOUT, "nginx:broken");
    let generation = shop.read(CHECKOUT, "/metadata/generation");
    assert_eq!(watch(world, "deploy/checkout"), Some(1));
    eventually("the pods", before, pods);
    shop.expect_copies(CHECKOUT, IMAGE, json!(["nginx:1.27", "nginx:1.27", "nginx:1.27"]));
    assert_eq!(shop.read(CHECKOUT, "/metadata/generation"), generation, "the template was written");
    eventually("the gauge", true, || world.metric("a", &["fairlead_rollouts{", "Aborted"]) > 0);

    // The canary's update, and its rollback 20 s later.
    let parent = shop.read(ROLLOUT, "/status/traceParent");
    let trace = parent.as_str().unwrap().split('-').nth(1).unwrap();
    eventually("the updates in the rollout's trace", 2, || {
        let updates =
            collector.spans().into_iter().filter(|span| span.trace == trace && span.name == "PUT deployments");
        updates.filter(|span| span.failure.is_none()).map(|span| span.parent).collect::<BTreeSet<_>>().len().min(2)
    });
}

fn other_kinds_are_staged_alike(world: &World, shop: &Space, kind: &str) {
    let name = kind.to_lowercase();
    let object = format!("{kind}/{name}");
    shop.create(policy(&name, &object, &[]).with(annotated(STRATEGY, "quick")));
    let replicas = if kind == "DaemonSet" { Value::Null } else { 1.into() };
    shop.create(deployment(&name, 1).with(json!({"kind": kind, "spec": {"replicas": replicas}})));
    assert_eq!(watch(world, &object), Some(0));
    set_image(shop, &object, "app:2");
    assert_eq!(watch(world, &object), Some(0));
    assert_eq!(shop.members.iter().map(|member| member.read(&object, IMAGE)).collect::<Vec<_>>(), ["app:2"; 3]);
    let generations = || [2, 3].map(|member| shop.member(member).read(&object, "/metadata/generation"));
    let before = generations();
    set_image(shop, &object, "app:broken");
    assert_eq!(watch(world, &object), Some(1));
    shop.member(1).expect(&object, IMAGE, "app:2");
    assert_eq!(generations(), before);
}
