//! Custom kinds that have no script.

use serde_json::{Value, json};

use crate::harness::{
    eventually,
    guide::Terminal,
    objects::*,
    world::{Space, World, shared},
};

const UNMET: &str = "/status/conditions/type=PolicyUnmet";

/// With a scale subresource in the hub alone, which is all that Fairlead needs.
fn give_scale(kind: &str, has_scale: bool) {
    let mut crd = definition(kind);
    if has_scale {
        let scale = json!({"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size"});
        crd["spec"]["versions"][0]["subresources"]["scale"] = scale;
    }
    shared().hub.patch(
        &format!("CustomResourceDefinition/{}", crd["metadata"]["name"].as_str().unwrap()),
        spec(crd["spec"].clone()),
    );
}

fn report(space: &Space, member: usize, object: &str, size: u32) {
    let generation = space.member(member).read(object, "/metadata/generation");
    let status = json!({"size": size, "observedGeneration": generation});
    space.member(member).patch(&format!("{object}/status"), json!({"status": status}));
}

#[test]
fn the_guides_kind_is_divided_and_reports_its_worst_copy() {
    let world = shared();
    let (terminal, space) = (Terminal::new(&world.fleet.kubeconfig(), &[]), world.existing_space("mill"));
    let mut guide = terminal.open("kinds");
    guide.step();
    let said = guide.step();
    assert!(said.contains(r#"revision (its CRD): {"spec":{"workers":2}}"#), "{said}");
    let path = "/apis/mill.example/v1/namespaces/mill/workerpools/grind";
    let workers =
        || [1, 2, 3].map(|member| space.member(member).call("GET", path, &Value::Null).1["spec"]["workers"].take());
    eventually("the shares", [json!(2), json!(4), json!(null)], workers);
    space.expect_copies("ConfigMap/recipe", "/data/grain", json!(["rye", "rye", null]));
    space.expect("ResourceBinding/grind-workerpool", "/spec/replicaRequirements/resourceRequest/cpu", "500m");
    guide.step();
    let said = guide.step();
    assert!(said.contains("Ready is False: a worker is down"), "{said}");
    let status = space.must("GET", path, &Value::Null)["status"].take();
    assert_eq!(
        json!([status["workers"], status["conditions"][0]["message"]]),
        json!([3, "in member2: a worker is down"])
    );
}

#[test]
fn a_crd_that_changes_leaves_what_runs_as_it_is_until_its_owner_asks() {
    let (world, space) = (shared(), shared().space());
    world.define("Swarm");
    space.create(policy("p", "Swarm", &[1, 2]).with(weighted(&[(1, 1), (2, 2)])));
    space.create(object("Swarm", "old").with(spec(json!({"size": 6}))));
    space.expect_copies("Swarm/old", "/spec/size", json!([6, 6, null]));
    space.expect_event("Swarm/old", "PolicyUnmet: its policy divides replicas, but it cannot be divided");
    let new = object("Swarm", "new").with(json!({"apiVersion": "test.example/v1", "spec": {"size": 6}}));
    let file = world.write(&format!("{}-swarm.json", space.namespace), &new.to_string());
    let plan = || {
        let output = world.command(&["plan", "-n", &space.namespace, "-f", &file]);
        assert_eq!(output.status.code(), Some(1), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    for said in [plan(), world.succeed(&["explain", "swarm/old", "-n", &space.namespace])] {
        assert!(said.contains("its CRD has no scale subresource"), "{said}");
    }

    let versions = || [1, 2].map(|member| space.member(member).read("Swarm/old", "/metadata/resourceVersion"));
    let before = versions();
    give_scale("Swarm", true);
    space.expect("ResourceBinding/old-swarm", &format!("{UNMET}/reason"), "AwaitsOwner");
    assert!(!plan().contains("divide"));
    space.create(new);
    space.expect_copies("Swarm/new", "/spec/size", json!([2, 4, null]));
    assert_eq!(versions(), before);

    // A copy that was never counted is kept like any other, until the one that takes its place serves.
    [1, 2].into_iter().for_each(|member| report(&space, member, "Swarm/old", 6));
    space.expect("Swarm/old", "/status/size", 12);
    let elsewhere =
        policy("moved", "Swarm/old", &[3]).with(weighted(&[(3, 1)])).with(annotated("fairlead.dev/interpret", "true"));
    space.create(elsewhere.with(spec(json!({"priority": 1, "preemption": "Always"}))));
    space.expect("ResourceBinding/old-swarm", "/status/conditions/type=MoveHeld/status", "True");
    space.member(3).expect("Swarm/old", "/spec/size", 6);
    let kept: i64 =
        [1, 2].iter().filter_map(|member| space.member(*member).read("Swarm/old", "/spec/size").as_i64()).sum();
    assert!(kept >= 6, "{kept}");
    report(&space, 3, "Swarm/old", 6);
    space.expect_copies("Swarm/old", "/spec/size", json!([null, null, 6]));
    space.expect("ResourceBinding/old-swarm", UNMET, Value::Null);
    space.expect("Swarm/old", "/status", json!({"size": 6, "observedGeneration": 1}));

    give_scale("Swarm", false);
    space.expect_event("Swarm/new", "GetReplicasFailed: no interpreter counts");
    space.expect_copies("Swarm/new", "/spec/size", json!([2, 4, null]));
}

#[test]
fn a_known_kind_goes_whole_to_one_cluster_counts_against_quota_and_runs_once() {
    let world = World::with_pods(2);
    world.start("a", &["--cluster-status-update-frequency=1s"]);
    let space = world.space();
    let names = json!({"group": "kubeflow.org", "names": {"kind": "TFJob", "plural": "tfjobs"}});
    let crd = definition("TFJob").with(json!({"metadata": {"name": "tfjobs.kubeflow.org"}, "spec": names}));
    for server in [&world.hub, space.member(1), space.member(2)] {
        server.create(crd.clone());
        eventually("the new kind's list", 200, || server.call("GET", &server.path("TFJob"), &Value::Null).0);
    }
    let tag = json!({"imageOverrider": [{"component": "Tag", "operator": "replace", "value": "2"}]});
    space.create(object("OverridePolicy", "o").with(spec(json!({"overrideRules": [{"overriders": tag}]}))));
    space.create(object("FederatedResourceQuota", "q").with(spec(json!({"overall": {"cpu": "1"}}))));
    let listed = "/status/apiEnablements/groupVersion=kubeflow.org~1v1/resources/kind=TFJob/kind";
    ["Cluster/member1", "Cluster/member2"].iter().for_each(|cluster| world.hub.expect(cluster, listed, "TFJob"));
    world.hub.expect("Cluster/member2", "/status/nodeSummary/readyNum", 1);
    space.create(policy("p", "TFJob", &[]).with(weighted(&[(1, 1), (2, 2)])));
    let role = |replicas: u32| {
        let container = json!({"name": "tensorflow", "image": "train:1", "resources": {"requests": {"cpu": 0.25}}});
        json!({"replicas": replicas, "template": {"spec": {"containers": [container]}}})
    };
    let job = |name| object("TFJob", name).with(spec(json!({"tfReplicaSpecs": {"Chief": role(1), "Worker": role(2)}})));
    space.create(job("first"));
    let image = "/spec/tfReplicaSpecs/Worker/template/spec/containers/0/image";
    space.expect_copies("TFJob/first", image, json!([null, "train:2"]));
    space.expect("FederatedResourceQuota/q", "/status/overallUsed/cpu", "750m");
    space.create(job("second"));
    space.expect("ResourceBinding/second-tfjob", "/status/conditions/type=Scheduled/reason", "QuotaExceeded");

    let succeeded = json!({"status": {"conditions": [{"type": "Succeeded", "status": "True"}]}});
    space.member(2).patch("TFJob/first/status", succeeded);
    space.expect("TFJob/first", "/status/conditions/type=Succeeded/message", "in member2");
    space.member(2).delete("TFJob/first");
    space.patch("TFJob/first", labelled("edit", "1"));
    space.expect("ResourceBinding/first-tfjob", "/status/conditions/type=FullyApplied/status", "True");
    space.create(policy("later", "ConfigMap", &[2]));
    space.create(config_map("c", "1"));
    space.expect_data("c", json!([null, "1"]));
    space.expect_copies("TFJob/first", "/kind", json!([null, null]));
}

#[test]
fn a_status_with_no_subresource_outlasts_an_edit_and_counts_as_current() {
    let (world, space) = (shared(), shared().space());
    let mut crd = definition("Chore");
    crd["spec"]["versions"][0]["subresources"].take();
    for server in [&world.hub, space.member(1)] {
        server.create(crd.clone());
        eventually("the new kind's list", 200, || server.call("GET", &server.path("Chore"), &Value::Null).0);
    }
    space.create(policy("p", "Chore", &[1]));
    space.create(object("Chore", "c").with(spec(json!({"edit": 1}))));
    space.member(1).expect("Chore/c", "/spec/edit", 1);
    space.member(1).patch("Chore/c", json!({"status": {"step": 7, "observedGeneration": 1}}));
    space.patch("Chore/c", spec(json!({"edit": 2})));
    space.member(1).expect("Chore/c", "/spec/edit", 2);
    assert_eq!(space.member(1).read("Chore/c", "/status/step"), 7);
    space.expect("ResourceBinding/c-chore", "/status/aggregatedStatus/0/status/step", 7);
    assert_eq!(space.read("ResourceBinding/c-chore", "/status/aggregatedStatus/0/health"), "Healthy");
}
