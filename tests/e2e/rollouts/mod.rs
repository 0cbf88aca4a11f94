//! Staged rollouts. In the shared fleet, a test stands in for the members' controllers.

mod controllers;
mod dependencies;
mod steering;

use serde_json::{Value, json};

use crate::harness::{
    eventually,
    objects::*,
    world::{Space, shared},
};

pub const STRATEGY: &str = "fairlead.dev/rollout-strategy";
pub const ROLLOUT: &str = "FleetRollout/web-deployment";
const WEB: &str = "Deployment/web";
pub const IMAGE: &str = "/spec/template/spec/containers/0/image";
const FIRST: &str = "registry.example/app:1";

/// Member 1 is the canary. `canary` and `rest` are patches to the two stages.
pub fn strategy(name: &str, canary: Value, rest: Value) -> Value {
    let first = json!({"name": "canary", "clusters": {"clusterNames": ["member1"]}}).with(canary);
    object("RolloutStrategy", name).with(spec(json!({"stages": [first, json!({"name": "production"}).with(rest)]})))
}

pub fn image(name: &str) -> Value {
    spec(json!({"template": {"spec": {"containers": [{"name": "app", "image": name}]}}}))
}

/// A policy for Deployment/web with the strategy that is named after the namespace.
fn staged(space: &Space, members: &[u8]) -> Value {
    policy("web", WEB, members).with(annotated(STRATEGY, &space.namespace)).with(spec(json!({"propagateDeps": true})))
}

/// A namespace whose strategy needs an approval after the canary.
fn space_with_approval() -> Space<'static> {
    let space = shared().space();
    space.create(strategy(&space.namespace, json!({}), json!({"approval": true})));
    space
}

/// Creates Deployment/web, with one replica in each of these members, and waits for its first release.
fn release(space: &Space, web: Value, members: &[u8]) {
    space.create(web);
    members.iter().for_each(|member| space.roll_out((*member).into(), "web", 1));
    expect_phase(space, "Complete");
}

#[track_caller]
fn expect_phase(space: &Space, phase: &str) {
    space.expect(ROLLOUT, "/status/phase", phase);
}

/// Makes a member's copy healthy, once it has the revision that the hub has now.
#[track_caller]
fn prove(space: &Space, member: usize) {
    let revision = "/metadata/annotations/fairlead.dev~1revision";
    eventually("whether the member has the target", true, || {
        let target = space.read(ROLLOUT, "/status/target");
        target.is_string() && space.member(member).read(WEB, revision) == target
    });
    space.roll_out(member, "web", space.member(member).read(WEB, "/spec/replicas").as_u64().unwrap() as u32);
}

fn command<'a>(space: &'a Space, verb: &'a str, flags: &[&'a str]) -> Vec<&'a str> {
    [&["rollout", verb, "deploy/web", "-n", &space.namespace], flags].concat()
}

#[track_caller]
fn steer(space: &Space, verb: &str) -> String {
    shared().succeed(&command(space, verb, &[]))
}

#[test]
fn a_cluster_that_waits_costs_no_write_and_still_scales_moves_and_is_repaired() {
    let space = space_with_approval();
    space.create(staged(&space, &[1, 2]).with(weighted(&[(1, 1), (2, 1), (3, 1)])));
    release(&space, deployment("web", 2), &[1, 2]);
    let works = space.within("karmada-es-member2");
    let generation = || {
        let is_ours =
            |work: &Value| work["spec"]["workload"]["manifests"][0]["metadata"]["namespace"] == *space.namespace;
        works.list("Work").into_iter().find(is_ours).unwrap()["metadata"]["generation"].take()
    };
    let before = generation();
    space.patch(WEB, image("app:2"));
    prove(&space, 1);
    expect_phase(&space, "AwaitingApproval");
    assert_eq!(generation(), before, "the Work of a cluster that waits was written");
    crate::on_call::expect_causes(shared(), &space, json!([[], ["RolloutWaiting"]]));
    space.expect(WEB, "/status/updatedReplicas", 1);

    space.patch(WEB, spec(json!({"replicas": 6})));
    space.expect_replicas("web", json!([3, 3, null]));
    space.member(2).patch(WEB, image("by-hand"));
    space.expect_copies(WEB, IMAGE, json!(["app:2", FIRST, null]));
    space.member(2).await_replacement(WEB, || space.member(2).delete(WEB));
    space.patch("PropagationPolicy/web", placed_on(&[1, 3]));
    space.expect_copies(WEB, IMAGE, json!(["app:2", FIRST, FIRST]));
    space.roll_out(3, "web", 3);
    space.roll_out(1, "web", 3);
    space.expect_replicas("web", json!([3, null, 3]));
    assert_eq!(space.read(ROLLOUT, "/status/attempt"), 1, "a scale or a move began a rollout");

    let said = shared().succeed(&["explain", "deploy/web", "-n", &space.namespace, "-o", "json"]);
    let explained: Value = said.parse().unwrap();
    let row = |name: &str| explained["clusters"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap();
    assert_eq!(row("member1")["revision"], space.read(ROLLOUT, "/status/target"));
    assert_eq!(row("member3")["revision"], space.read(ROLLOUT, "/status/stable"));
    assert_eq!(row("member3")["waitsBecause"], "its stage needs an approval");
    steer(&space, "approve");
    prove(&space, 3);
    expect_phase(&space, "Complete");
    space.expect(WEB, "/status/observedGeneration", space.read(WEB, "/metadata/generation"));
}

#[test]
fn a_bad_override_stops_at_the_canary_and_is_taken_off_again() {
    let space = shared().space();
    let strategy = strategy(&space.namespace, json!({"deadlineSeconds": 5}), json!({}));
    space.create(strategy.with(spec(json!({"onFailure": "Abort"}))));
    // The canary would be evicted for the revision's fault, and the abort would find it gone.
    let application = json!({"decisionConditions": {"tolerationSeconds": 1}});
    let placement = json!({"spreadConstraints": [{"spreadByField": "cluster", "minGroups": 2, "maxGroups": 2}]});
    space.create(staged(&space, &[1, 2]).with(spec(json!({"placement": placement}))));
    release(&space, deployment("web", 1), &[1, 2]);
    space.patch(
        "PropagationPolicy/web",
        placed_on(&[1, 2, 3]).with(spec(json!({"failover": {"application": application}}))),
    );
    let untouched = space.member(2).read(WEB, "/metadata/generation");

    let edit = json!({"plaintext": [{"path": IMAGE, "operator": "replace", "value": "bad"}]});
    let rules = spec(json!({"overrideRules": [{"overriders": edit}]}));
    space.create(object("OverridePolicy", "o").with(selecting(&[selector(WEB)])).with(rules));
    space.expect_copies(WEB, IMAGE, json!(["bad", FIRST, null]));
    expect_phase(&space, "Aborted");
    space.member(1).expect(WEB, IMAGE, FIRST);
    space.roll_out(1, "web", 1);
    assert_eq!(space.member(2).read(WEB, "/metadata/generation"), untouched);
    let evictions = space.events(WEB).into_iter().filter(|event| event.starts_with("EvictWorkload"));
    let failure = space.read(ROLLOUT, "/status/failure");
    assert_eq!(failure, "stage canary missed its deadline: not healthy in member1", "{:?}", Vec::from_iter(evictions));
    space.expect_event(WEB, "RolloutAborted");

    space.delete("OverridePolicy/o");
    expect_phase(&space, "Complete");
}

#[test]
fn after_an_abort_the_binding_asks_for_what_the_stable_revision_requests() {
    let space = space_with_approval();
    let requesting = |cpu: &str| {
        let container = json!({"name": "app", "image": FIRST, "resources": {"requests": {"cpu": cpu}}});
        spec(json!({"template": {"spec": {"containers": [container]}}}))
    };
    let expect_request =
        |cpu| space.expect("ResourceBinding/web-deployment", "/spec/replicaRequirements/resourceRequest/cpu", cpu);
    space.create(staged(&space, &[1, 2]));
    release(&space, deployment("web", 1).with(requesting("1")), &[1, 2]);
    space.patch(WEB, requesting("100"));
    space.expect(ROLLOUT, "/status/stage", "canary");
    expect_request("100");
    steer(&space, "abort");
    expect_request("1");
    steer(&space, "retry");
    expect_request("100");
    space.member(1).expect(WEB, "/spec/template/spec/containers/0/resources/requests/cpu", "100");
}

#[test]
fn a_strategy_comes_and_goes_without_a_restart_and_leaves_nothing_behind() {
    let space = space_with_approval();
    space.create(policy("web", WEB, &[1, 2]));
    space.create(deployment("web", 1));
    space.expect_replicas("web", json!([1, 1, null]));
    space.expect("ResourceBinding/web-deployment", "/status/conditions/type=FullyApplied/status", "True");
    let pods = || [1, 2].map(|member| space.member(member).read(WEB, "/spec/template"));
    let before = pods();
    space.patch("PropagationPolicy/web", annotated(STRATEGY, &space.namespace));
    expect_phase(&space, "Complete");
    let stable = space.read(ROLLOUT, "/status/stable");
    space.expect_copies(WEB, "/metadata/annotations/fairlead.dev~1revision", json!([stable, stable, null]));
    assert_eq!(pods(), before);

    space.patch(WEB, image("app:2"));
    prove(&space, 1);
    expect_phase(&space, "AwaitingApproval");
    for lost in [ROLLOUT, "ResourceBinding/web-deployment"] {
        space.await_replacement(lost, || space.delete(lost));
        expect_phase(&space, "AwaitingApproval");
        space.catch_up();
        assert_eq!(space.member(2).read(WEB, IMAGE), FIRST, "after {lost} was made again");
    }

    space.patch("PropagationPolicy/web", annotated(STRATEGY, Value::Null));
    space.expect_copies(WEB, IMAGE, json!(["app:2", "app:2", null]));
    space.expect_gone(ROLLOUT);
    eventually("the stored revisions", 0, || stored_for(&space));
}

fn stored_for(space: &Space) -> usize {
    let whose = format!("\"{}\"", space.namespace);
    let is_ours = |it: &Value| {
        it["metadata"]["annotations"]["fairlead.dev/revision-of"].as_str().is_some_and(|it| it.contains(&whose))
    };
    space.within("karmada-system").list("Secret").into_iter().filter(is_ours).count()
}

#[test]
fn a_custom_kind_is_not_judged_by_the_status_of_its_last_revision() {
    let (world, space) = (shared(), shared().space());
    world.define("Herd");
    let scripts = [
        ("replicaResource", "function GetReplicas(o) return o.spec.size, nil end"),
        ("replicaRevision", "function ReviseReplica(o, n) o.spec.size = n return o end"),
        ("healthInterpretation", "function InterpretHealth(o) return o.status ~= nil and o.status.well == true end"),
    ];
    space.create(customization("herds", "Herd", &scripts));
    space.create(strategy(&space.namespace, json!({}), json!({})));
    space.create(
        policy("p", "Herd", &[1, 2]).with(weighted(&[(1, 1), (2, 1)])).with(annotated(STRATEGY, &space.namespace)),
    );
    space.create(object("Herd", "h").with(spec(json!({"size": 2, "breed": "old"}))));
    let report = |member: usize| {
        let generation = space.member(member).read("Herd/h", "/metadata/generation");
        space
            .member(member)
            .patch("Herd/h/status", json!({"status": {"well": true, "observedGeneration": generation}}));
    };
    space.expect_copies("Herd/h", "/spec/size", json!([1, 1, null]));
    [1, 2].into_iter().for_each(report);

    space.patch("Herd/h", spec(json!({"size": 4, "breed": "new"})));
    let expected = |breeds: [&str; 2]| json!([{"size": 2, "breed": breeds[0]}, {"size": 2, "breed": breeds[1]}, null]);
    space.expect_copies("Herd/h", "/spec", expected(["new", "old"]));
    space.expect("ResourceBinding/h-herd", "/status/conditions/type=FullyApplied/status", "True");
    space.catch_up();
    assert_eq!(space.read("FleetRollout/h-herd", "/status/stage"), "canary");
    report(1);
    space.expect_copies("Herd/h", "/spec", expected(["new", "new"]));
    report(2);
    space.expect("FleetRollout/h-herd", "/status/phase", "Complete");
    space.delete("Herd/h");
    space.expect_gone("FleetRollout/h-herd");
    eventually("the stored revisions", 0, || stored_for(&space));
}

#[test]
fn a_cluster_scoped_template_is_staged_too() {
    let space = space_with_approval();
    let (role, rules) = (
        format!("ClusterRole/{}", space.namespace),
        |verb| json!({"rules": [{"nonResourceURLs": ["/x"], "verbs": [verb]}]}),
    );
    space
        .create(cluster_policy(&space.namespace, selector(&role), &[1, 2]).with(annotated(STRATEGY, &space.namespace)));
    space.create(object("ClusterRole", &space.namespace).with(rules("get")));
    space.expect_copies(&role, "/rules/0/verbs/0", json!(["get", "get", null]));
    space.patch(&role, rules("post"));
    space.within("karmada-system").expect(
        &format!("FleetRollout/{}-clusterrole", space.namespace),
        "/status/phase",
        "AwaitingApproval",
    );
    space.expect_copies(&role, "/rules/0/verbs/0", json!(["post", "get", null]));
    shared().succeed(&["rollout", "approve", "clusterrole", &space.namespace]);
    space.expect_copies(&role, "/rules/0/verbs/0", json!(["post", "post", null]));
}
