//! Clusters that die or are drained, and workloads that fall ill.

use serde_json::{Value, json};

use crate::harness::{
    eventually,
    objects::*,
    proxy::{Fault, Proxy},
    world::{World, shared},
};

const BINDING: &str = "ResourceBinding/web-deployment";
const TASKS: &str = "/spec/gracefulEvictionTasks";
const QUICK: [&str; 2] = ["--cluster-status-update-frequency=500ms", "--resource-eviction-rate=50"];

fn taint_when_down() -> Value {
    let test = |operator: &str| json!([{"conditionType": "Ready", "operator": operator, "statusValues": ["True"]}]);
    let taints = json!([{"key": "down", "effect": "NoExecute"}]);
    object("ClusterTaintPolicy", "down")
        .with(spec(json!({"addOnConditions": test("NotIn"), "removeOnConditions": test("In"), "taints": taints})))
}

fn drained(is_drained: bool) -> Value {
    spec(json!({"taints": is_drained.then(|| json!([{"key": "drain", "effect": "NoExecute"}]))}))
}

#[test]
fn a_workload_leaves_a_dead_member_and_the_old_copy_goes_when_it_is_back() {
    let world = World::running(2, &["a", "b"], &QUICK);
    let space = world.space();
    world.hub.create(taint_when_down());
    space.create(policy("pinned", "Deployment/pinned", &[1]));
    space.create(placing(in_turn(&[1, 2])).with(spec(json!({"propagateDeps": true}))));
    space.create(config_map("c", "hub"));
    let volumes = json!([{"name": "v", "configMap": {"name": "c"}}]);
    space.create(deployment("web", 2).with(spec(json!({"template": {"spec": {"volumes": volumes}}}))));
    space.create(deployment("pinned", 1));
    space.expect_data("c", json!(["hub", null]));
    [("web", 2), ("pinned", 1)].into_iter().for_each(|(name, replicas)| space.roll_out(1, name, replicas));
    space.expect("Deployment/pinned", "/status/readyReplicas", 1);
    let pinned = space.member(1).uid("Deployment/pinned");

    world.fleet.processes.kill("member1");
    space.member(2).expect("ConfigMap/c", "/data/key", "hub");
    space.expect("Deployment/pinned", "/status/readyReplicas", Value::Null);
    space.expect_event("Deployment/pinned", "ScheduleBindingFailed: it stays in member1");
    let old_works = || {
        world
            .hub
            .within("karmada-es-member1")
            .list("Work")
            .iter()
            .filter(|work| work["metadata"]["deletionTimestamp"].is_string())
            .count()
    };
    assert_eq!((space.read(BINDING, TASKS)[0]["fromCluster"].as_str(), old_works()), (Some("member1"), 0));
    space.roll_out(2, "web", 2);
    space.expect(BINDING, TASKS, Value::Null);
    space.expect(BINDING, "/status/schedulerObservingAffinityName", "group2");

    world.restart_server(space.member(1));
    space.expect_replicas("web", json!([null, 2]));
    space.expect_data("c", json!([null, "hub"]));
    world.hub.expect("Cluster/member1", "/spec/taints", Value::Null);
    space.expect("Deployment/pinned", "/status/readyReplicas", 1);
    space.expect("ResourceBinding/pinned-deployment", "/status/conditions/type=Scheduled/status", "True");
    assert_eq!(space.member(1).uid("Deployment/pinned"), pinned);
    space.expect_replicas("web", json!([null, 2]));
    space.expect_event(BINDING, "EvictWorkloadFromClusterSucceed: it has left member1");
    world.hub.expect_event("Cluster/member1", "TaintClusterSucceed");
}

#[test]
fn evictions_keep_their_timers_across_a_restart_wait_their_turn_and_stop_when_most_look_down() {
    let world = World::joined(3);
    let links = [2, 3].map(|member| Proxy::before_member(&world, member));
    world.start("a", &QUICK);
    world.await_clusters();
    let space = world.space();
    let patient = json!({"clusterTolerations": [{"key": "drain", "tolerationSeconds": 3600}]});
    space.create(placing(in_turn(&[1, 2]).with(patient)));
    space.create(deployment("web", 1));
    space.roll_out(1, "web", 1);
    let copy = space.member(1).uid("Deployment/web");
    world.hub.patch("Cluster/member1", drained(true));
    eventually("a time on the taint", true, || {
        world.hub.read("Cluster/member1", "/spec/taints/0/timeAdded").is_string()
    });
    space.expect(BINDING, "/status/aggregatedStatus/0/health", "Healthy");
    world.stop("a");

    // The hour is all but over, and no replica was there to see it pass.
    let added = jiff::Timestamp::now() - std::time::Duration::from_secs(3595);
    world.hub.patch(
        "Cluster/member1",
        spec(json!({"taints": [{"key": "drain", "effect": "NoExecute", "timeAdded": format!("{added:.0}")}]})),
    );
    world.start("b", &[QUICK[0], "--resource-eviction-rate=0.01"]);
    space.expect_replicas("web", json!([1, 1, null]));
    world.hub.patch("Cluster/member1", drained(false));
    space.expect_event(BINDING, "EvictionCancelled");
    space.expect_replicas("web", json!([1, null, null]));
    assert_eq!(space.member(1).uid("Deployment/web"), copy);

    // That eviction took the only turn for a hundred seconds.
    space.delete("Deployment/web");
    space.patch("PropagationPolicy/p", spec(json!({"placement": {"clusterTolerations": null}})));
    space.create(deployment("second", 1));
    space.expect_replicas("second", json!([1, null, null]));
    world.hub.patch("Cluster/member1", drained(true));
    world.settle();
    space.expect_replicas("second", json!([1, null, null]));

    // Member 2 goes last, since only a cluster that the workload could go to wakes it.
    links[1].inject(|_| Fault::Refuse(503));
    world.hub.expect("Cluster/member3", "/status/conditions/type=Ready/status", "False");
    links[0].inject(|_| Fault::Refuse(503));
    space.expect_event("Deployment/second", "EvictWorkloadFromClusterFailed: most clusters look down");
    world.stop("b");
    world.start("c", &QUICK);
    world.settle();
    assert_eq!(space.read("ResourceBinding/second-deployment", TASKS), Value::Null);
    links[0].heal();
    space.expect_replicas("second", json!([1, 1, null]));
}

#[test]
fn an_unhealthy_application_moves_with_its_state_and_a_direct_purge_comes_first() {
    let space = shared().space();
    let state = json!({"rules": [{"aliasLabelName": "was-ready", "jsonPath": "{.readyReplicas}"}]});
    let application =
        json!({"decisionConditions": {"tolerationSeconds": 3600}, "purgeMode": "Directly", "statePreservation": state});
    space.create(
        placing(in_turn(&[1, 2])).with(spec(json!({"propagateDeps": true, "failover": {"application": application}}))),
    );
    space.create(deployment("web", 3));
    space.roll_out(1, "web", 3);
    space.member(1).patch("Deployment/web/status", json!({"status": {"readyReplicas": 1, "availableReplicas": 1}}));
    space.expect("Deployment/web", "/status/readyReplicas", 1);
    let work = space.member(1).read("Deployment/web", "/metadata/annotations/work.karmada.io~1name");
    let (works, work) = (shared().hub.within("karmada-es-member1"), format!("Work/{}", work.as_str().unwrap()));
    works.patch(&work, json!({"metadata": {"finalizers": ["karmada.io/execution-controller", "test.example/slow"]}}));

    let tolerating = |seconds: u32| {
        spec(json!({"failover": {"application": {"decisionConditions": {"tolerationSeconds": seconds}}}}))
    };
    space.patch("PropagationPolicy/p", tolerating(2));
    space.expect(BINDING, &format!("{TASKS}/0/reason"), "ApplicationFailure");
    space.patch("PropagationPolicy/p", tolerating(3600));
    space.member(1).expect_gone("Deployment/web");
    space.catch_up();
    space.expect_replicas("web", json!([null, null, null]));
    works.patch(&work, json!({"metadata": {"finalizers": null}}));
    space.member(2).expect("Deployment/web", "/metadata/labels/was-ready", "1");
    space.roll_out(2, "web", 3);
    space.expect(BINDING, TASKS, Value::Null);
}

#[test]
fn a_direct_purge_waits_until_the_new_copy_can_be_rendered() {
    let space = shared().space();
    let broken = json!({"plaintext": [{"path": "/spec/nothing", "operator": "remove"}]});
    let rule = json!({"targetCluster": {"clusterNames": ["member2"]}, "overriders": broken});
    space.create(object("OverridePolicy", "o").with(spec(json!({"overrideRules": [rule]}))));
    let application = json!({"decisionConditions": {"tolerationSeconds": 1}, "purgeMode": "Directly"});
    space.create(
        placing(in_turn(&[1, 2])).with(spec(json!({"propagateDeps": true, "failover": {"application": application}}))),
    );
    space.create(deployment("web", 1));
    space.expect(BINDING, &format!("{TASKS}/0/fromCluster"), "member1");
    space.expect_event("Deployment/web", "ApplyOverridePolicyFailed");
    space.catch_up();
    space.expect_replicas("web", json!([1, null, null]));
    space.delete("OverridePolicy/o");
    space.expect_replicas("web", json!([null, 1, null]));
}
