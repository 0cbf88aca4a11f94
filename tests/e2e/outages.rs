//! A hub or a member that is down, hangs, forgets its history, or pushes back.

use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::{
    eventually,
    objects::*,
    proxy::{Fault, Proxy, Seen},
    world::World,
};

const READY: &str = "/status/conditions/type=Ready/status";

fn shard_map(world: &World) -> Value {
    let status = world.status();
    status["replicas"].as_array().unwrap().iter().map(|replica| json!([replica["name"], replica["shards"]])).collect()
}

#[test]
fn a_hub_outage_deletes_and_moves_nothing_and_what_was_missed_is_found_after_410_gone() {
    let world = World::joined(2);
    let (link, through_proxy) = Proxy::before_hub(&world);
    world.start("a", &[&through_proxy]);
    world.await_clusters();
    let space = world.space();
    space.create(policy("p", "Deployment", &[]).with(weighted(&[])));
    for name in ["kept", "edited", "deleted"] {
        space.create(deployment(name, 4));
        space.expect_replicas(name, json!([2, 2]));
    }
    world.settle();
    let kept = || space.members.iter().map(|member| member.read("Deployment/kept", "")).collect::<Vec<_>>();
    let (copies, map) = (kept(), shard_map(&world));

    // A restarted API server has no history, so the watches cannot resume where they were.
    link.inject(|seen| if seen.is_lease() { Fault::None } else { Fault::Refuse(503) });
    link.sever_watches();
    space.patch("Deployment/edited", spec(json!({"replicas": 6})));
    space.delete("Deployment/deleted");
    world.fleet.processes.kill("hub");
    world.expect_ready("a", false);
    world.restart_server(&world.hub);
    link.heal();

    space.expect_replicas("edited", json!([3, 3]));
    space.expect_replicas("deleted", json!([null, null]));
    space.catch_up();
    assert_eq!((kept(), shard_map(&world)), (copies, map));
}

#[test]
fn replicas_keep_their_shards_through_a_hub_outage_and_through_429s() {
    let world = World::joined(1);
    let (link, through_proxy) = Proxy::before_hub(&world);
    ["a", "b"].iter().for_each(|name| world.start(name, &[&through_proxy, "--lease-duration=6s"]));
    let space = world.space();
    space.create(policy("p", "ConfigMap", &[]));
    space.catch_up();
    world.settle();
    let map = shard_map(&world);

    link.black_out();
    ["a", "b"].iter().for_each(|name| world.expect_ready(name, false));
    link.take_log();
    let mut attempts = 0;
    eventually("failed Lease requests, enough to outlast a Lease", true, || {
        attempts += link.take_log().iter().filter(|seen| seen.is_lease()).count();
        attempts > 4
    });
    link.heal();
    ["a", "b"].iter().for_each(|name| world.expect_ready(name, true));
    world.settle();

    let is_binding_write = |seen: &Seen| seen.is_write() && seen.uri.contains("/resourcebindings");
    link.inject(move |seen| if seen.is_write() { Fault::Throttle(3) } else { Fault::None });
    link.take_log();
    space.create(config_map("c", "hub"));
    let mut tries = Vec::new();
    eventually("throttled tries", 4, || {
        tries.extend(link.take_log().into_iter().filter(is_binding_write).map(|seen| seen.at));
        tries.len().min(4)
    });
    assert!(tries.windows(2).all(|pair| pair[1] - pair[0] >= Duration::from_secs(3)), "{tries:?}");
    link.heal();
    space.expect_data("c", json!(["hub"]));
    assert_eq!(shard_map(&world), map);
}

#[test]
fn a_member_that_hangs_dies_or_rejects_its_token_holds_up_no_other_and_catches_up() {
    let world = World::joined(2);
    let link = Proxy::before_member(&world, 2);
    let flags =
        ["--cluster-status-update-frequency=1s", "--concurrent-work-syncs=1", "--concurrent-resource-template-syncs=1"];
    world.start("a", &flags);
    let space = world.space();
    space.create(policy("p", "ConfigMap", &[]));
    space.create(config_map("c", "0"));
    space.expect_data("c", json!(["0", "0"]));
    let uids = space.uids("ConfigMap/c");

    link.black_out();
    world.stop("a");
    world.start("a", &flags);
    space.patch("ConfigMap/c", data("1"));
    space.create(config_map("brief", "1"));
    space.expect_data("brief", json!(["1", null]));
    space.expect_data("c", json!(["1", "0"]));
    world.hub.expect("Cluster/member2", READY, "False");
    space.delete("ConfigMap/brief");
    space.expect_gone("ResourceBinding/brief-configmap");
    assert!(world.succeed(&["status"]).contains("not ready: no answer within"));
    link.heal();
    space.expect_data("c", json!(["1", "1"]));

    world.fleet.processes.kill("member2");
    world.hub.expect("Cluster/member2", READY, "False");
    space.catch_up();
    world.restart_server(space.member(2));
    space.member(2).patch("ConfigMap/c", data("drift"));
    space.expect_data("c", json!(["1", "1"]));

    world.hub.expect("Cluster/member2", READY, "True");
    space.member(2).within("karmada-cluster").delete("Secret/karmada-member2");
    world.hub.expect("Cluster/member2", "/status/conditions/type=Ready/message", "Unauthorized");
    space.patch("ConfigMap/c", data("2"));
    space.expect_data("c", json!(["2", "1"]));
    world.succeed(&["join", "member2", "--cluster-kubeconfig", world.fleet.members()[1].kubeconfig.to_str().unwrap()]);
    space.expect_data("c", json!(["2", "2"]));
    assert_eq!(space.uids("ConfigMap/c"), uids);
    assert_eq!(space.member(2).read("ConfigMap/brief", ""), Value::Null);
}
