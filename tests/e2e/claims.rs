//! Which policy owns a template, and what happens when either changes.

use serde_json::{Value, json};

use crate::harness::{objects::*, world::shared};

const OWNER: &str = "/metadata/annotations/propagationpolicy.karmada.io~1name";
const OWNER_ID: &str = "/metadata/labels/propagationpolicy.karmada.io~1permanent-id";
const FULLY_APPLIED: &str = "/status/conditions/type=FullyApplied/status";

fn by_label(name: &str, side: &str, members: &[u8]) -> Value {
    let selector = selector("Deployment").with(json!({"labelSelector": {"matchLabels": {"side": side}}}));
    policy(name, "Deployment", members).with(selecting(&[selector]))
}

#[test]
fn a_template_is_copied_follows_edits_and_is_removed_all_the_way_down() {
    let space = shared().space();
    space.create(policy("p", "Deployment/web", &[1, 2]));
    space.create(deployment("web", 2));
    space.expect_replicas("web", json!([2, 2, null]));
    space.expect("ResourceBinding/web-deployment", FULLY_APPLIED, "True");
    assert_eq!(space.read("ResourceBinding/web-deployment", "/status/conditions/type=Scheduled/status"), "True");
    assert_eq!(space.read("Deployment/web", OWNER_ID), space.read("PropagationPolicy/p", OWNER_ID));
    let uids = space.uids("Deployment/web");
    let work = space.member(1).read("Deployment/web", "/metadata/annotations/work.karmada.io~1name");

    space.patch("ResourceBinding/web-deployment", labelled("queue", "batch"));
    space.patch("Deployment/web", spec(json!({"replicas": 5})));
    space.expect_replicas("web", json!([5, 5, null]));
    assert_eq!(space.uids("Deployment/web"), uids);
    assert_eq!(space.read("ResourceBinding/web-deployment", "/metadata/labels/queue"), "batch");
    space.expect_event("Deployment/web", "ScheduleBindingSucceed");
    space.catch_up();
    let expected = [
        "ApplyPolicySucceed: claimed by PropagationPolicy p; placed on member1 (2), member2 (2)",
        "ScheduleBindingSucceed: placed on member1 (5), member2 (5)",
    ];
    assert_eq!(space.events("Deployment/web"), expected);

    space.delete("Deployment/web");
    space.expect_replicas("web", json!([null, null, null]));
    space.expect_gone("ResourceBinding/web-deployment");
    space.within("karmada-es-member1").expect_gone(&format!("Work/{}", work.as_str().unwrap()));
}

#[test]
fn a_template_waits_for_a_policy() {
    let space = shared().space();
    space.create(deployment("web", 2));
    space.catch_up();
    assert_eq!(space.read("ResourceBinding/web-deployment", "/kind"), Value::Null);
    space.create(policy("p", "Deployment", &[3]));
    space.expect_replicas("web", json!([null, null, 2]));
}

#[test]
fn scope_then_priority_then_closeness_then_name_pick_the_owner() {
    let space = shared().space();
    let in_space = selector("Deployment/plain").with(json!({"namespace": space.namespace}));
    space.create(cluster_policy(&space.namespace, in_space, &[3]).with(spec(json!({"priority": 100}))));
    space.create(policy("a-kind", "Deployment", &[1]));
    space.create(by_label("b-label", "front", &[2]));
    space.create(policy("c-name", "Deployment/named", &[3]));
    space.create(policy("d-name", "Deployment/urgent", &[1]));
    for (name, member) in [("zeta", 2), ("alpha", 3)] {
        space.create(by_label(name, "urgent", &[member]).with(spec(json!({"priority": 5}))));
    }
    space.catch_up();
    for (name, side, owner, replicas) in [
        ("plain", "back", "a-kind", json!([1, null, null])),
        ("labelled", "front", "b-label", json!([null, 1, null])),
        ("named", "front", "c-name", json!([null, null, 1])),
        ("urgent", "urgent", "alpha", json!([null, null, 1])),
    ] {
        space.create(deployment(name, 1).with(labelled("side", side)));
        space.expect_replicas(name, replicas);
        assert_eq!(space.read(&format!("Deployment/{name}"), OWNER), owner);
    }
}

#[test]
fn a_claim_sticks_through_a_better_policy_and_a_replace_until_its_owner_is_deleted() {
    let space = shared().space();
    space.create(policy("low", "Deployment/web", &[1]));
    space.create(deployment("web", 2));
    space.expect_replicas("web", json!([2, null, null]));
    space.create(policy("high", "Deployment/web", &[2]).with(spec(json!({"priority": 10}))));
    space.catch_up();
    space.replace(deployment("web", 3));
    space.expect_replicas("web", json!([3, null, null]));
    assert_eq!(space.read("Deployment/web", OWNER), "low");

    space.delete("PropagationPolicy/low");
    space.expect_replicas("web", json!([null, 3, null]));
    space.expect_gone("PropagationPolicy/low");
}

#[test]
fn deleting_a_policy_takes_its_marks_off_and_leaves_the_copies_running() {
    let space = shared().space();
    space.create(policy("p", "Deployment/web", &[1, 2]));
    space.create(deployment("web", 2).with(labelled("team", "a")));
    space.expect_replicas("web", json!([2, 2, null]));
    let uids = space.uids("Deployment/web");

    space.delete("PropagationPolicy/p");
    space.expect_gone("PropagationPolicy/p");
    assert_eq!(space.read("Deployment/web", "/metadata/labels"), json!({"team": "a"}));
    assert_eq!(space.read("Deployment/web", OWNER), Value::Null);
    assert_eq!(space.read("ResourceBinding/web-deployment", OWNER_ID), Value::Null);
    space.patch("Deployment/web", spec(json!({"replicas": 7})));
    space.catch_up();
    space.expect_replicas("web", json!([2, 2, null]));

    space.create(policy("q", "Deployment/web", &[2, 3]));
    space.expect_replicas("web", json!([null, 7, 7]));
    assert_eq!(space.uids("Deployment/web")[1], uids[1]);
}

#[test]
fn an_edit_to_a_selector_or_a_label_moves_the_claim() {
    let space = shared().space();
    space.create(by_label("blue", "blue", &[1]));
    space.create(by_label("green", "green", &[2]));
    space.create(deployment("web", 1).with(labelled("side", "blue")));
    space.create(deployment("shop", 1));
    space.expect_replicas("web", json!([1, null, null]));
    space.patch("Deployment/web", labelled("side", "green"));
    space.expect_replicas("web", json!([null, 1, null]));

    space.patch("PropagationPolicy/green", selecting(&[selector("Deployment/shop")]));
    space.expect_replicas("shop", json!([null, 1, null]));
    space.expect("Deployment/web", OWNER, Value::Null);
    space.expect_event("Deployment/web", "PolicyReleased");
    space.expect_replicas("web", json!([null, 1, null]));
}

#[test]
fn a_template_deleted_and_created_at_once_gets_new_copies_even_if_immutable_fields_differ() {
    let space = shared().space();
    space.create(policy("p", "Deployment", &[1, 2]));
    for round in 1..=4 {
        space.create(deployment(&format!("selector-{round}"), round).with(json!({"metadata": {"name": "web"}})));
        space.expect_replicas("web", json!([round, round, null]));
        space.delete("Deployment/web");
    }
    space.expect_replicas("web", json!([null, null, null]));
}

#[test]
fn a_cluster_scoped_template_gets_a_cluster_binding_whatever_its_name() {
    let space = shared().space();
    let (name, in_url) = (format!("{}: Odd?", space.namespace), format!("ClusterRole/{}:%20Odd%3F", space.namespace));
    space.create(cluster_policy(&space.namespace, selector(&format!("ClusterRole/{name}")), &[1, 3]));
    space.create(object("ClusterRole", &name));
    space.expect_copies(&in_url, "/metadata/name", json!([name, null, name]));
    let binding = space.member(1).read(&in_url, "/metadata/annotations/clusterresourcebinding.karmada.io~1name");
    space.expect(&format!("ClusterResourceBinding/{}", binding.as_str().unwrap()), FULLY_APPLIED, "True");
    space.delete(&in_url);
    space.expect_copies(&in_url, "/kind", json!([null, null, null]));
}

#[test]
fn templates_whose_names_collide_or_overflow_get_bindings_of_their_own() {
    let space = shared().space();
    let names = ["a:b", "a.b", "A.b"].map(|name| format!("{}-{name}", space.namespace));
    let selectors = names.clone().map(|name| selector(&format!("ClusterRole/{name}")));
    space.create(cluster_policy(&space.namespace, Value::Null, &[1]).with(selecting(&selectors)));
    names.iter().for_each(|name| drop(space.create(object("ClusterRole", name))));
    let uids = names.clone().map(|name| space.member(1).uid(&format!("ClusterRole/{name}")));
    space.delete(&format!("ClusterRole/{}", names[0]));
    space.member(1).expect_gone(&format!("ClusterRole/{}", names[0]));
    space.catch_up();
    assert_eq!([1, 2].map(|at| space.member(1).uid(&format!("ClusterRole/{}", names[at]))), uids[1..]);

    let longest = "a".repeat(253);
    space.create(policy("p", "ConfigMap", &[1]));
    space.create(config_map(&longest, "long"));
    space.expect_data(&longest, json!(["long", null, null]));
}

#[test]
fn service_account_tokens_stay_on_the_hub() {
    let space = shared().space();
    space.create(policy("p", "Secret", &[1]));
    space.create(object("ServiceAccount", "robot"));
    let annotations = json!({"kubernetes.io/service-account.name": "robot"});
    space.create(
        object("Secret", "token")
            .with(json!({"type": "kubernetes.io/service-account-token", "metadata": {"annotations": annotations}})),
    );
    space.create(object("Secret", "plain"));
    space.member(1).uid("Secret/plain");
    space.catch_up();
    assert_eq!(space.read("Secret/token", "/metadata/labels"), Value::Null);
    assert_eq!(space.read("ResourceBinding/token-secret", "/kind"), Value::Null);
}

#[test]
fn a_policy_reaches_nothing_outside_its_namespace_and_a_faulty_one_freezes() {
    let (space, other) = (shared().space(), shared().space());
    space.create(policy("p", "Deployment", &[1]).with(unchecked()));
    space.create(deployment("web", 2));
    other.create(deployment("web", 2));
    space.expect_replicas("web", json!([2, null, null]));

    let foreign = selector("Deployment").with(json!({"namespace": other.namespace}));
    space.patch("PropagationPolicy/p", selecting(&[foreign]).with(placed_on(&[2])));
    space.expect_event(
        "PropagationPolicy/p",
        "InvalidPolicy: spec.resourceSelectors[0].namespace: must be the policy's own",
    );
    space.catch_up();
    assert_eq!(space.read("Deployment/web", OWNER), "p");
    space.expect_replicas("web", json!([2, null, null]));
    assert_eq!(other.read("ResourceBinding/web-deployment", "/kind"), Value::Null);
}

#[test]
fn a_template_is_copied_in_the_version_that_its_policy_names() {
    let space = shared().space();
    let old = selector("HorizontalPodAutoscaler/old").with(json!({"apiVersion": "autoscaling/v1"}));
    space.create(policy("p", "Deployment", &[1]).with(selecting(&[old, selector("HorizontalPodAutoscaler/new")])));
    for (name, api_version) in [("old", "autoscaling/v1"), ("new", "autoscaling/v2")] {
        let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": name});
        space.create(
            object("HorizontalPodAutoscaler", name).with(spec(json!({"scaleTargetRef": target, "maxReplicas": 3}))),
        );
        let binding = format!("ResourceBinding/{name}-horizontalpodautoscaler");
        space.expect(&binding, FULLY_APPLIED, "True");
        assert_eq!(space.read(&binding, "/spec/resource/apiVersion"), api_version);
    }
}

#[test]
fn a_kind_is_picked_up_when_its_definition_arrives_on_the_hub_and_in_each_member() {
    let space = shared().space();
    space.create(policy("p", "Gizmo", &[1, 2]));
    space.catch_up();
    for api in [&*space, space.member(1)] {
        api.create(definition("Gizmo"));
        api.expect(
            "CustomResourceDefinition/gizmos.test.example",
            "/status/conditions/type=Established/status",
            "True",
        );
    }
    space.create(object("Gizmo", "g").with(spec(json!({"big": 9_007_199_254_740_993_u64, "empty": {}}))));
    let whole = json!({"big": 9_007_199_254_740_993_u64, "empty": {}});
    space.expect_copies("Gizmo/g", "/spec", json!([whole, null, null]));
    space.member(2).create(definition("Gizmo"));
    space.expect_copies("Gizmo/g", "/spec", json!([whole, whole, null]));
}

#[test]
fn what_has_no_effect_yet_gets_a_warning() {
    let hub = &shared().hub;
    hub.patch("Cluster/member3", spec(json!({"proxyHeader": {"a": "b"}})));
    hub.expect_event("Cluster/member3", "NotSupported: Fairlead does not act on spec.proxyHeader yet");
}

#[test]
fn a_terminating_template_does_not_hold_up_its_policys_deletion() {
    let space = shared().space();
    space.create(policy("first", "Deployment/web", &[1]));
    space.create(policy("second", "Deployment", &[2]));
    space.catch_up();
    space.create(deployment("web", 2).with(json!({"metadata": {"finalizers": ["test.example/hold"]}})));
    space.expect_replicas("web", json!([2, null, null]));
    space.delete("Deployment/web");
    space.delete("PropagationPolicy/first");
    space.expect_gone("PropagationPolicy/first");
    space.expect_replicas("web", json!([2, null, null]));
}
