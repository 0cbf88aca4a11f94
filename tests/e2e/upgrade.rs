//! What a released version stored opens whole, and an upgrade changes no copy and restarts no pod.
//!
//! `upgrade/format-1.jsonl` is what 20a67ab stored for `upgrade/objects.yaml` on a fleet with two members: one object
//! a line with its key in etcd, owners first, without resourceVersions. It goes straight into etcd,
//! since the marks hold uids and an API server would assign new ones.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::harness::{api::Api, eventually, objects::*, world::World};

const COPIES: [&str; 7] = ["Deployment", "StatefulSet", "Job", "ConfigMap", "Secret", "Service", "Pod"];

fn restore(world: &World, fixture: &str) {
    let (etcd, credentials) = (Api::of_etcd(&world.fleet), world.hub.within("karmada-cluster"));
    // The Clusters get their old uids, and the garbage collector would take the Secrets of the ones that they replace.
    for secret in credentials.list("Secret") {
        let name = secret["metadata"]["name"].as_str().unwrap();
        credentials.patch(&format!("Secret/{name}"), json!({"metadata": {"ownerReferences": null}}));
    }
    for line in fixture.lines() {
        let Ok((key, mut object)) = serde_json::from_str::<(String, Value)>(line) else { panic!("{line}") };
        if object["kind"] == "Cluster" {
            // The members have other addresses each time.
            let name = object["metadata"]["name"].as_str().unwrap();
            object["spec"] = world.hub.read(&format!("Cluster/{name}"), "/spec");
        }
        let [key, value] = [key, object.to_string()].map(|text| BASE64_STANDARD.encode(text));
        etcd.must("POST", "/v3/kv/put", &json!({"key": key, "value": value}));
    }
}

#[test]
fn an_upgrade_from_format_1_changes_no_copy_and_restarts_no_pod() {
    let world = World::with_pods(2);
    restore(&world, include_str!("upgrade/format-1.jsonl"));
    let space = world.existing_space("store");
    let running = |member: &Api| member.list("Pod").iter().filter(|pod| pod["status"]["phase"] == "Running").count();
    eventually("the running pods", [5, 5], || [1, 2].map(|member| running(space.member(member))));
    let copies = || -> Vec<_> {
        let role = |member: &Api| member.read("ClusterRole/store-reader", "");
        let all = space.members.iter().flat_map(|it| COPIES.iter().flat_map(|kind| it.list(kind)).chain([role(it)]));
        all.map(|copy| copy.with(json!({"status": null, "metadata": {"resourceVersion": null, "managedFields": null}})))
            .collect()
    };
    let works = || -> Vec<_> {
        world
            .hub
            .list("Work")
            .iter()
            .map(|work| json!([work["metadata"]["uid"], work["metadata"]["generation"]]))
            .collect()
    };
    let (copies_before, works_before) = (copies(), works());
    assert!(works_before.len() > 15, "{works_before:?}");

    world.succeed(&["install"]);
    world.start("a", &[]);
    eventually("the Works replayed", true, || {
        world.metric("a", &["passes_total", "work", "done"]) >= works_before.len() as i64
    });
    space.expect("Deployment/web", "/status/readyReplicas", 6);
    world.settle();
    let has_label = |object: &Value| object["metadata"]["labels"]["fairlead.dev/shard"].is_string();
    assert!(has_label(&space.read("Deployment/web", "")) && world.hub.list("Work").iter().any(has_label));
    assert!(has_label(&space.read("ResourceBinding/orphan-deployment", "")));
    assert!(!has_label(&space.read("ResourceBinding/web-deployment", "")));
    assert_eq!(works(), works_before);
    assert_eq!(copies(), copies_before);

    // The old marks still say whose the copies are.
    space.patch("ConfigMap/settings", data("new"));
    space.expect_data("settings", json!(["new", "new"]));
    space.patch("PropagationPolicy/web", placed_on(&[2]));
    space.expect_replicas("web", json!([null, 6]));
    space.expect_data("settings", json!([null, "new"]));
    assert_eq!(world.metric("a", &["writes_withheld"]), 0);
}
