//! Override policies.

use serde_json::{Value, json};

use crate::harness::{eventually, objects::*, world::shared};

const IMAGE: &str = "/spec/template/spec/containers/0/image";

fn rule(member: &str, overriders: Value) -> Value {
    spec(json!({"overrideRules": [{"targetCluster": {"clusterNames": [member]}, "overriders": overriders}]}))
}

fn image(component: &str, value: &str) -> Value {
    json!({"imageOverrider": [{"component": component, "operator": "replace", "value": value}]})
}

#[test]
fn creating_editing_and_deleting_an_override_renders_again() {
    let space = shared().space();
    space.create(policy("p", "Deployment", &[1, 2]));
    space.create(deployment("web", 2));
    let expect_first =
        |first: &str| space.expect_copies("Deployment/web", IMAGE, json!([first, "registry.example/app:1", null]));
    expect_first("registry.example/app:1");

    let in_space = selecting(&[selector("Deployment").with(json!({"namespace": space.namespace}))]);
    space.create(
        object("ClusterOverridePolicy", &space.namespace).with(in_space).with(rule("member1", image("Tag", "fleet"))),
    );
    expect_first("registry.example/app:fleet");
    space.create(object("OverridePolicy", "o").with(rule("member1", image("Tag", "team"))));
    expect_first("registry.example/app:team");
    space.patch("OverridePolicy/o", rule("member1", image("Registry", "mirror.example")));
    expect_first("mirror.example/app:fleet");
    space.delete("OverridePolicy/o");
    space.delete(&format!("ClusterOverridePolicy/{}", space.namespace));
    expect_first("registry.example/app:1");
}

#[test]
fn an_override_that_cannot_apply_freezes_that_cluster_alone() {
    let space = shared().space();
    space.create(policy("p", "Deployment", &[1, 2]));
    space.create(deployment("web", 2));
    space.expect_replicas("web", json!([2, 2, null]));
    let escape = json!({"plaintext": [{"path": "/metadata/namespace", "operator": "replace", "value": "kube-system"}]});
    space
        .create(object("OverridePolicy", "o").with(selecting(&[selector("Deployment")])).with(rule("member1", escape)));
    space.expect_event("Deployment/web", "ApplyOverridePolicyFailed");
    space.patch("Deployment/web", spec(json!({"replicas": 3})));
    space.catch_up();
    space.expect_replicas("web", json!([2, 3, null]));
    space.expect("ResourceBinding/web-deployment", "/status/conditions/type=FullyApplied/status", "False");
    space.delete("OverridePolicy/o");
    space.expect_replicas("web", json!([3, 3, null]));
}

#[test]
fn an_override_whose_selector_breaks_is_frozen_and_not_taken_off() {
    let space = shared().space();
    space.create(
        object("OverridePolicy", "o")
            .with(unchecked())
            .with(selecting(&[selector("Deployment")]))
            .with(rule("member1", image("Tag", "2"))),
    );
    space.create(policy("p", "Deployment", &[1]));
    space.create(deployment("web", 2));
    space.member(1).expect("Deployment/web", IMAGE, "registry.example/app:2");
    let typo = json!({"labelSelector": {"matchExpressions": [{"key": "app", "operator": "in", "values": ["web"]}]}});
    space.patch("OverridePolicy/o", selecting(&[selector("Deployment").with(typo)]));
    space.expect_event("Deployment/web", "ApplyOverridePolicyFailed");
    space.catch_up();
    assert_eq!(space.member(1).read("Deployment/web", IMAGE), "registry.example/app:2");
}

#[test]
fn thousands_of_edits_to_one_document_are_applied_and_past_the_limit_refused() {
    let space = shared().space();
    let document = json!({"count": 0, "padding": "x".repeat(389_000)}).to_string();
    let edit = |count: u32| json!({"fieldPath": "/data/key", "json": [{"subPath": "/count", "operator": "replace", "value": count}]});
    let rule =
        |counts: std::ops::Range<u32>| json!({"overriders": {"fieldOverrider": counts.map(edit).collect::<Vec<_>>()}});
    space.create(
        object("OverridePolicy", "o")
            .with(selecting(&[selector("ConfigMap/large")]))
            .with(spec(json!({"overrideRules": [rule(0..2000)]}))),
    );
    space.create(policy("p", "ConfigMap/large", &[1]).with(spec(json!({"dependentOverrides": ["o"]}))));
    space.create(config_map("large", &document));
    let count =
        || Some(space.member(1).read("ConfigMap/large", "/data/key").as_str()?.parse::<Value>().ok()?["count"].clone());
    eventually("the count", Some(json!(1999)), count);

    // Each rule reads the document again.
    let rules: Vec<_> = (0..100).map(|count| rule(count..count + 1)).collect();
    space.patch("OverridePolicy/o", spec(json!({"overrideRules": rules})));
    space.expect_event("ConfigMap/large", "ApplyOverridePolicyFailed");
    assert!(space.events("ConfigMap/large").iter().any(|event| event.contains("read more than 8000000 bytes")));
    assert_eq!(count(), Some(json!(1999)));
}
