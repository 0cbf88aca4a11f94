//! `fairlead join` and `unjoin`, and a Cluster's status.

use serde_json::{Value, json};

use crate::harness::{
    eventually,
    objects::*,
    proxy::{Fault, Proxy},
    world::World,
};

const ROLE: &str = "ClusterRole/karmada-controller-manager:karmada-member1";

fn join(world: &World, name: &str, context: &str) -> Vec<String> {
    let kubeconfig = world.fleet.kubeconfig().display().to_string();
    ["join", name, "--cluster-kubeconfig", &kubeconfig, "--cluster-context", context].map(Into::into).into()
}

fn words(args: &[String]) -> Vec<&str> {
    args.iter().map(String::as_str).collect()
}

#[test]
fn a_member_joins_once_and_leaves_with_only_our_workloads_removed() {
    let world = World::running(2, &["a"], &[]);
    let credentials = world.hub.within("karmada-cluster").read("Secret/member1", "");
    assert_eq!(credentials["data"].as_object().unwrap().keys().collect::<Vec<_>>(), ["caBundle", "token"]);
    assert_eq!(credentials["metadata"]["ownerReferences"][0]["uid"], world.hub.uid("Cluster/member1"));
    assert_eq!(world.hub.read("Cluster/member1", "/spec/id"), world.members[0].uid("Namespace/kube-system"));
    for (name, context, complaint) in [
        ("alias", "member1", "already joined as member1"),
        ("member1", "member2", "already joined as"),
        ("itself", "hub", "leads to the hub itself"),
        ("Bad_Name", "member1", "lower-case letters"),
    ] {
        world.fail(&words(&join(&world, name, context)), complaint);
    }
    let pull = ["--mode=pull", "--agent-image=registry.example/fairlead:1"];
    world.fail(&[&words(&join(&world, "member1", "member1"))[..], &pull].concat(), "has joined in Push mode");
    world.hub.patch("Cluster/member1", spec(json!({"insecureSkipTLSVerification": true, "region": "east"})));
    world.succeed(&words(&join(&world, "member1", "member1")));
    assert_eq!(world.hub.read("Cluster/member1", "/spec/insecureSkipTLSVerification"), Value::Null);
    assert_eq!(world.hub.read("Cluster/member1", "/spec/region"), "east");

    let space = world.space();
    space.create(policy("p", "Deployment", &[]).with(weighted(&[])));
    space.create(deployment("web", 4));
    space.expect_replicas("web", json!([2, 2]));
    let local = space.member(1).create(config_map("local", "mine"));
    world.succeed(&["unjoin", "member1"]);
    space.expect_replicas("web", json!([null, 4]));
    assert_eq!(space.member(1).read("ConfigMap/local", ""), local);
    assert_eq!(space.member(1).read(&format!("Namespace/{}", space.namespace), "/status/phase"), "Active");
    assert_eq!(
        [world.hub.read("Namespace/karmada-es-member1", ""), world.members[0].read(ROLE, "")],
        [Value::Null, Value::Null]
    );
    world.members[0].within("karmada-cluster").expect_gone("ServiceAccount/karmada-member1");
    world.fail(&["unjoin", "member1"], "no cluster has joined as member1");

    world.succeed(&words(&join(&world, "member1", "member1")));
    world.await_clusters();
    space.catch_up();
    space.patch("Deployment/web", spec(json!({"replicas": 6})));
    space.expect_replicas("web", json!([3, 3]));
}

#[test]
fn a_first_join_that_fails_leaves_nothing_and_a_later_one_takes_nothing_away() {
    let world = World::bare(1);
    world.succeed(&["install"]);
    let (proxy, through) = Proxy::before_hub(&world);
    let names = || {
        let kinds = [
            "Namespace",
            "ServiceAccount",
            "Secret",
            "ClusterRole",
            "ClusterRoleBinding",
            "Role",
            "RoleBinding",
            "Cluster",
        ];
        let objects = [&world.hub, &world.members[0]].into_iter().flat_map(|server| {
            kinds
                .into_iter()
                .filter(|kind| *kind != "Cluster" || server.name == "hub")
                .flat_map(|kind| server.list(kind))
        });
        objects.map(|object| object["metadata"]["name"].clone()).collect::<Vec<_>>()
    };
    let (before, push) = (names(), join(&world, "member1", "member1"));
    let push = [&words(&push)[..], &[&through]].concat();
    let pull = [&push[..], &["--mode=pull", "--agent-image=fairlead:1", "--hub-endpoint=https://hub.example"]].concat();
    let refuse =
        |part: &'static str| {
            proxy.inject(move |seen| {
                if seen.method == "POST" && seen.uri.ends_with(part) { Fault::Refuse(403) } else { Fault::None }
            })
        };
    for (args, part) in [(&push, "/clusters"), (&push, "/secrets"), (&pull, "/clusters")] {
        refuse(part);
        world.fail(args, "What it had made is removed");
        eventually("the objects", before.clone(), names);
    }

    proxy.heal();
    world.succeed(&push);
    let joined = names();
    proxy.inject(|seen| if seen.is_write() { Fault::Refuse(403) } else { Fault::None });
    world.fail(&push, "cannot write Cluster member1");
    assert_eq!(names(), joined);
}

#[test]
fn deleting_the_namespace_of_a_members_works_costs_no_copy() {
    let world = World::running(1, &["a"], &[]);
    let (space, works) = (world.space(), "Namespace/karmada-es-member1");
    space.create(policy("p", "Deployment", &[]));
    space.create(policy("kept", "ConfigMap", &[]).with(spec(json!({"preserveResourcesOnDeletion": true}))));
    space.create(deployment("web", 2));
    space.create(config_map("settings", "old"));
    let objects = ["Deployment/web", "ConfigMap/settings", &format!("Namespace/{}", space.namespace)];
    let copies = objects.map(|object| space.member(1).uid(object));

    world.hub.await_replacement(works, || world.hub.delete(works));
    space.patch("Deployment/web", spec(json!({"replicas": 3})));
    space.patch("ConfigMap/settings", data("new"));
    space.expect_replicas("web", json!([3]));
    space.expect_data("settings", json!(["new"]));
    assert_eq!(objects.map(|object| space.member(1).uid(object)), copies);
    assert_eq!(space.member(1).read(objects[2], "/status/phase"), "Active");

    space.delete("Deployment/web");
    space.member(1).expect_gone("Deployment/web");
}

#[test]
fn a_dead_member_is_unjoined_after_the_grace_period_and_keeps_its_copies() {
    let world = World::running(1, &["a"], &["--unjoin-grace-period=2s", "--cluster-status-update-frequency=1s"]);
    let space = world.space();
    space.create(policy("p", "Deployment", &[]));
    space.create(deployment("web", 2));
    let copy = space.member(1).uid("Deployment/web");
    world.fleet.processes.kill("member1");
    let output = world.command(&["unjoin", "member1"]);
    assert!(output.status.success() && String::from_utf8_lossy(&output.stderr).contains("cannot revoke"), "{output:?}");
    assert_eq!(world.hub.list("Work"), [Value::Null; 0]);
    world.hub.within("default").expect_event("Cluster/member1", "CopiesAbandoned");

    world.restart_server(&world.members[0]);
    world.succeed(&words(&join(&world, "member1", "member1")));
    space.patch("Deployment/web", spec(json!({"replicas": 3})));
    space.expect_replicas("web", json!([3]));
    assert_eq!(space.member(1).uid("Deployment/web"), copy);
}

#[test]
fn a_clusters_status_sums_nodes_and_pods_and_survives_a_failed_discovery() {
    let world = World::running(2, &["a"], &["--cluster-status-update-frequency=500ms"]);
    let (hub, member) = (&world.hub, world.members[0].within("default"));
    for (name, ready) in [("up", "True"), ("down", "False")] {
        let status = json!({"allocatable": {"cpu": "1500m", "memory": "1Gi"}, "conditions": [{"type": "Ready", "status": ready}]});
        member.create(object("Node", name).with(json!({"status": status})));
    }
    for (name, node) in [("placed", Some("up")), ("finished", Some("up")), ("waiting", None)] {
        let containers = json!([{"name": "app", "image": "app", "resources": {"requests": {"cpu": "250m"}}}]);
        member.create(object("Pod", name).with(spec(json!({"containers": containers, "nodeName": node}))));
    }
    member.patch("Pod/finished/status", json!({"status": {"phase": "Succeeded"}}));
    hub.expect("Cluster/member1", "/status/nodeSummary", json!({"totalNum": 2, "readyNum": 1}));
    let one_pod = json!({"cpu": "250m", "pods": "1"});
    let summary = json!({"allocatable": {"cpu": "3", "memory": "2Gi"}, "allocated": one_pod, "allocating": one_pod});
    let grades: Vec<_> = (0..9).map(|grade| json!({"grade": grade, "count": 0})).collect();
    hub.expect("Cluster/member1", "/status/resourceSummary", summary.with(json!({"allocatableModelings": grades})));

    let apis = hub.read("Cluster/member1", "/status/apiEnablements");
    assert_eq!(
        hub.read("Cluster/member1", "/status/apiEnablements/groupVersion=apps~1v1/resources/kind=Deployment/name"),
        "deployments"
    );
    let proxy = Proxy::before_member(&world, 1);
    let space = world.space();
    eventually("a discovery through the proxy", true, || proxy.take_log().iter().any(|seen| seen.uri == "/apis"));
    world.settle();
    proxy.inject(|seen| if seen.uri == "/apis" { Fault::Refuse(500) } else { Fault::None });
    hub.expect("Cluster/member1", "/status/conditions/type=CompleteAPIEnablements/status", "False");
    assert_eq!(hub.read("Cluster/member1", "/status/apiEnablements"), apis);
    space.catch_up();

    // The same endpoint and a valid token, but another cluster behind them.
    let other = hub.within("karmada-cluster").read("Secret/member2", "/data");
    hub.patch("Cluster/member1", spec(json!({"apiEndpoint": world.members[1].url})));
    hub.within("karmada-cluster").patch("Secret/member1", json!({"data": other}));
    let [joined, found] = [0, 1].map(|at| world.members[at].uid("Namespace/kube-system").as_str().unwrap().to_owned());
    let complaint = format!("spec.apiEndpoint leads to cluster {found}, and spec.id is {joined}");
    hub.expect("Cluster/member1", "/status/conditions/type=Ready/message", complaint);
    assert_eq!(hub.read("Cluster/member1", "/status/apiEnablements"), apis);
}
