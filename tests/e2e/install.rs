//! `fairlead install`, and the API that it sets up.

use serde_json::{Value, json};

use crate::{
    chart::kubelet::program_of,
    harness::{
        eventually,
        objects::*,
        world::{World, shared},
    },
};

#[test]
fn install_can_be_repeated_leaves_alone_what_others_defined_and_warns_of_a_hub_that_runs_pods() {
    let world = World::bare(0);
    world.fail(&["run"], "run `fairlead install` first");
    let version =
        json!({"name": "v1alpha1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let names = json!({"kind": "Cluster", "plural": "clusters"});
    let foreign =
        spec(json!({"group": "cluster.karmada.io", "scope": "Cluster", "names": names, "versions": [version]}));
    world.hub.create(object("CustomResourceDefinition", "clusters.cluster.karmada.io").with(foreign));

    let outcomes = |word: &str| world.succeed(&["install"]).lines().filter(|line| line.ends_with(word)).count();
    assert_eq!(outcomes("created"), 36);
    assert_eq!(outcomes("unchanged"), 36);
    assert_eq!(world.hub.read("CustomResourceDefinition/clusters.cluster.karmada.io", "/metadata/generation"), 1);
    world.hub.patch("CustomResourceDefinition/works.work.karmada.io", spec(json!({"names": {"shortNames": null}})));
    assert_eq!(outcomes("updated"), 1);
    assert_eq!(
        world.hub.read("CustomResourceDefinition/works.work.karmada.io", "/spec/names/shortNames"),
        json!(["wk"])
    );
    let (status, reply) =
        world.hub.call("DELETE", &world.hub.path("CustomResourceDefinition/works.work.karmada.io"), &json!({}));
    assert!(status == 403 && reply["message"].as_str().unwrap().contains("it is protected"), "{reply}");
    each_sign_of_running_pods_brings_a_warning(&world);
}

fn each_sign_of_running_pods_brings_a_warning(world: &World) {
    let warnings =
        || -> String { world.succeed(&["install"]).lines().filter(|line| line.starts_with("warning")).collect() };
    let expect = |sign: &str| {
        let said = warnings();
        assert!(said.contains("run pods itself") && said.contains(sign), "{said}");
    };
    let templates = world.hub.within("default");
    templates.create(deployment("web", 0).with(json!({"kind": "ReplicaSet"})));
    assert_eq!(warnings(), "");

    let flags = "--kubeconfig=hub.kubeconfig --controllers=deployment --use-service-account-credentials \
        --leader-elect=false --secure-port=0";
    let flags: Vec<_> = flags.split(' ').map(String::from).collect();
    world.fleet.processes.start("workloads", &program_of(world, "hub-controllers"), &flags).unwrap();
    world.hub.within("kube-system").uid("ServiceAccount/deployment-controller");
    expect("the service account kube-system/deployment-controller");
    templates.create(deployment("api", 0));
    eventually("the ReplicaSets", 2, || templates.list("ReplicaSet").len());
    expect("the ReplicaSet default/api-");
    world.hub.create(object("Node", "worker"));
    expect("the Node worker");
}

#[test]
fn the_server_fills_in_defaults_and_refuses_what_the_schema_forbids() {
    let space = shared().space();
    let stored = space.create(
        policy("p", "Deployment", &[1])
            .with(weighted(&[]))
            .with(spec(json!({"propagateDeps": true, "failover": {"application": {"decisionConditions": {}}}}))),
    );
    for (field, default) in [
        ("conflictResolution", json!("Abort")),
        ("preemption", json!("Never")),
        ("priority", json!(0)),
        ("schedulerName", json!("default-scheduler")),
        ("placement/replicaScheduling/replicaSchedulingType", json!("Divided")),
        ("failover/application", json!({"decisionConditions": {"tolerationSeconds": 300}, "purgeMode": "Gracefully"})),
    ] {
        assert_eq!(stored.pointer(&format!("/spec/{field}")), Some(&default), "{field}");
    }
    for (patch, field) in [
        (selecting(&[]), "spec.resourceSelectors"),
        (weighted(&[(1, 0)]), "staticWeightList[0].weight"),
        (spec(json!({"conflictResolution": "Maybe"})), "spec.conflictResolution"),
        (spec(json!({"priority": 1u64 << 40})), "spec.priority"),
    ] {
        let (status, reply) = space.try_create(policy("bad", "Deployment", &[1]).with(patch));
        assert!(status == 422 && reply["message"].as_str().unwrap().contains(field), "{reply}");
    }
}

#[test]
fn a_kubeconfig_that_cannot_be_used_is_named_and_not_quoted() {
    let world = shared();
    let path = world.fleet.processes.dir().join("broken.kubeconfig");
    std::fs::write(&path, "users:\n- name: a\n  user: {token: hunter2\nclusters: 7\n").unwrap();
    let said = String::from_utf8(world.command(&["status", "--kubeconfig", path.to_str().unwrap()]).stderr).unwrap();
    assert!(said.contains("broken.kubeconfig") && !said.contains("hunter2"), "{said}");
    world.fail(&["status", "--context", "nowhere"], "nowhere");
    world.fail(&["status", "--context", "member1"], "run `fairlead install` first");
    eventually("the replicas' health", [200, 200], || ["a", "b"].map(|name| world.ask(name, "/healthz").0));
    assert_eq!(
        world.status()["clusters"][0]["version"],
        world.members[0].must("GET", "/version", &Value::Null)["gitVersion"]
    );
}
