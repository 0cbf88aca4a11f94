//! When a policy takes a template, and when it takes effect.

use serde_json::{Value, json};

use crate::harness::{
    eventually,
    objects::*,
    webhook::Webhook,
    world::{World, shared},
};

const BINDING: &str = "ResourceBinding/web-deployment";

fn eager(priority: i32) -> Value {
    spec(json!({"preemption": "Always", "priority": priority}))
}

#[test]
fn a_policy_preempts_by_scope_by_priority_and_when_the_owner_steps_down() {
    let (world, space) = (shared(), shared().space());
    let preemptions =
        || ["a", "b"].map(|name| world.metric(name, &["policy_preemptions_total", "success"])).iter().sum::<i64>();
    let in_space = selector("Deployment/web").with(json!({"namespace": space.namespace}));
    space.create(cluster_policy(&space.namespace, in_space, &[1]).with(eager(50)));
    space.create(deployment("web", 1));
    space.expect_replicas("web", json!([1, null, null]));
    let (uid, counted) = (space.member(1).uid("Deployment/web"), preemptions());

    space.create(policy("owner", "Deployment/web", &[1, 2]).with(eager(5)));
    space.expect_replicas("web", json!([1, 1, null]));
    assert_eq!(space.member(1).uid("Deployment/web"), uid);
    space.expect_event(
        "Deployment/web",
        "PreemptPolicySucceed: PropagationPolicy owner took it from ClusterPropagationPolicy",
    );
    space.create(policy("rival", "Deployment/web", &[3]).with(eager(5)));
    space.catch_up();
    space.expect_replicas("web", json!([1, 1, null]));
    space.patch("PropagationPolicy/owner", eager(4));
    space.expect_replicas("web", json!([null, null, 1]));
    eventually("the count of preemptions", counted + 2, preemptions);
}

#[test]
fn a_lazy_policys_edits_wait_for_the_template_even_across_a_restart() {
    let world = World::running(2, &["a"], &[]);
    let (space, lazy) = (world.space(), spec(json!({"activationPreference": "Lazy"})));
    let made = space.create(deployment("old", 1))["metadata"]["creationTimestamp"].take();
    eventually("a later second", true, || {
        space.create(json!({"kind": "ConfigMap", "metadata": {"generateName": "tick"}}))["metadata"]["creationTimestamp"]
            != made
    });
    space.create(policy("p", "Deployment", &[1]).with(lazy));
    space.create(deployment("web", 1));
    space.expect_replicas("web", json!([1, null]));
    space.expect_event("Deployment/old", "ApplyPolicySucceed: claimed by PropagationPolicy p, which takes effect when");

    space.patch("PropagationPolicy/p", placed_on(&[2]));
    space.member(1).patch("Deployment/web/status", json!({"status": {"replicas": 1}}));
    space.expect("Deployment/web", "/status/replicas", 1);
    world.stop("a");
    world.start("b", &[]);
    world.settle();
    space.expect_replicas("web", json!([1, null]));
    space.expect_replicas("old", json!([null, null]));

    world.stop("b");
    space.patch("Deployment/web", labelled("touched", "yes"));
    world.start("c", &[]);
    space.expect_replicas("web", json!([null, 1]));
    space.patch("PropagationPolicy/p", spec(json!({"activationPreference": null})));
    space.expect_replicas("old", json!([null, 1]));
}

#[test]
fn a_policy_waits_for_its_dependent_overrides_and_freezes_without_them() {
    let space = shared().space();
    space.create(policy("p", "ConfigMap/c", &[1]).with(spec(json!({"dependentOverrides": ["o"]}))));
    space.create(config_map("c", "hub"));
    space.expect_event("ConfigMap/c", "ApplyPolicyFailed: PropagationPolicy p is waiting for OverridePolicy o");
    let first = space.member(1).watch("ConfigMap");
    let replace = json!({"plaintext": [{"path": "/data/key", "operator": "replace", "value": "ready"}]});
    let rules = spec(json!({"overrideRules": [{"overriders": replace}]}));
    space.create(object("OverridePolicy", "o").with(selecting(&[selector("ConfigMap/c")])).with(rules));
    space.expect_event("ConfigMap/c", "ApplyOverridePolicySucceed: OverridePolicy o");
    assert_eq!(
        { first }.find(|change| change["object"]["metadata"]["name"] == "c").unwrap()["object"]["data"]["key"],
        "ready"
    );
    space.delete("OverridePolicy/o");
    space.catch_up();
    space.expect_data("c", json!(["ready", null, null]));
}

#[test]
fn a_queueing_systems_webhook_gets_to_suspend_a_binding_before_it_is_scheduled() {
    let world = World::joined(1);
    let queue = Webhook::answering(|review| {
        let patch = json!([{"op": "add", "path": "/spec/suspension", "value": {"scheduling": true}}]);
        Some(Webhook::patching(review, patch).with(json!({"response": {"allowed": true}})))
    });
    let rule = json!({"operations": ["CREATE"], "apiGroups": ["work.karmada.io"], "apiVersions": ["*"], "resources": ["resourcebindings"]});
    let hook = json!({
        "name": "queue.test.example", "clientConfig": queue.client_config(), "rules": [rule],
        "sideEffects": "None", "admissionReviewVersions": ["v1"],
    });
    world.hub.create(object("MutatingWebhookConfiguration", "queue").with(json!({"webhooks": [hook]})));
    world.start("a", &["--events=all"]);
    let space = world.space();
    space.create(policy("p", "Deployment", &[1]));
    space.create(deployment("web", 2));
    space.expect_event("Deployment/web", "ApplyPolicySucceed");
    assert_eq!(space.read(BINDING, "/spec/suspension"), json!({"scheduling": true}));
    assert_eq!(space.read(BINDING, "/spec/clusters"), Value::Null);
    space.patch(BINDING, spec(json!({"suspension": null})));
    space.expect_replicas("web", json!([2]));

    // With --events=all, each routine stage says so where Karmada does.
    for reason in ["ScheduleBindingSucceed", "SyncWorkSucceed", "AggregateStatusSucceed"] {
        ["Deployment/web", BINDING].iter().for_each(|object| space.expect_event(object, reason));
    }
    ["GetReplicasSucceed", "SyncSucceed"].iter().for_each(|reason| space.expect_event("Deployment/web", reason));
    let works = world.hub.within("karmada-es-member1");
    let work = format!(
        "Work/{}",
        space.member(1).read("Deployment/web", "/metadata/annotations/work.karmada.io~1name").as_str().unwrap()
    );
    ["SyncSucceed", "ReflectStatusSucceed", "InterpretHealthSucceed"]
        .iter()
        .for_each(|reason| works.expect_event(&work, reason));
    world.hub.expect_event("Cluster/member1", "CreateExecutionSpaceSucceed");
    space.patch("PropagationPolicy/p", spec(json!({"suspension": {"dispatching": true}})));
    works.expect_event(&work, "WorkDispatching: changes are held back");
}
