//! Which clusters get a workload, how its replicas are divided, and its status on the hub.

use serde_json::{Value, json};

use crate::harness::{objects::*, world::shared};

const BINDING: &str = "ResourceBinding/web-deployment";

#[test]
fn clusters_are_chosen_by_label_by_field_and_by_exclusion() {
    let space = shared().space();
    let test = |key, operator, value| json!({"key": key, "operator": operator, "values": [value]});
    let fields = json!({"matchExpressions": [test("provider", "In", "aws"), test("zone", "NotIn", "east")]});
    for (name, affinity, expected) in [
        ("label", json!({"labelSelector": {"matchLabels": {"env": "prod"}}}), json!([2, 2, null])),
        ("field", json!({"fieldSelector": fields}), json!([null, null, 2])),
        ("exclude", json!({"exclude": ["member2"]}), json!([2, null, 2])),
        ("all", Value::Null, json!([2, 2, 2])),
    ] {
        space.create(
            policy(name, &format!("Deployment/{name}"), &[])
                .with(spec(json!({"placement": {"clusterAffinity": affinity}}))),
        );
        space.create(deployment(name, 2));
        space.expect_replicas(name, expected);
    }
}

#[test]
fn a_duplicated_workload_follows_a_clusters_labels_but_never_loses_its_last_copy() {
    let space = shared().space();
    let affinity = json!({"labelSelector": {"matchLabels": {&space.namespace: "yes"}}});
    space.create(policy("p", "Deployment", &[]).with(spec(json!({"placement": {"clusterAffinity": affinity}}))));
    space.create(deployment("web", 2));
    space.expect(BINDING, "/status/conditions/type=Scheduled/reason", "NoClusterFit");
    space.expect_event("Deployment/web", "ScheduleBindingFailed: no cluster fits: 3 outside the cluster affinity");
    for (member, label, expected) in [
        ("member1", Some("yes"), json!([2, null, null])),
        ("member3", Some("yes"), json!([2, null, 2])),
        ("member1", None, json!([null, null, 2])),
    ] {
        space.patch(&format!("Cluster/{member}"), labelled(&space.namespace, label));
        space.expect_replicas("web", expected);
    }
    space.patch("Cluster/member3", labelled(&space.namespace, Value::Null));
    space.expect(BINDING, "/status/conditions/type=Scheduled/reason", "NoClusterFit");
    space.catch_up();
    space.expect_replicas("web", json!([null, null, 2]));
}

#[test]
fn static_weights_divide_again_on_every_scale_and_every_edit() {
    let space = shared().space();
    space.create(policy("p", "Deployment", &[]).with(weighted(&[(1, 1), (2, 2), (3, 4)])));
    space.create(deployment("web", 7));
    for (replicas, expected) in [
        (7, json!([1, 2, 4])),
        (10, json!([1, 3, 6])),
        (2, json!([null, 1, 1])),
        (0, json!([0, 0, 0])),
        (100, json!([14, 29, 57])),
    ] {
        space.patch("Deployment/web", spec(json!({"replicas": replicas})));
        space.expect_replicas("web", expected);
    }
    space.patch("PropagationPolicy/p", weighted(&[(1, 3), (2, 1)]));
    space.expect_replicas("web", json!([75, 25, null]));
}

#[test]
fn a_placement_that_cannot_be_honoured_is_not_guessed_at() {
    let space = shared().space();
    space.create(policy("p", "Deployment", &[1]));
    space.create(deployment("web", 2));
    space.expect_replicas("web", json!([2, null, null]));
    let groups = json!([{"affinityName": "first", "clusterNames": ["nowhere"]}]);
    space.patch(
        "PropagationPolicy/p",
        spec(json!({"placement": {"clusterAffinity": null, "clusterAffinities": groups}})),
    );
    space.expect(
        BINDING,
        "/status/conditions/type=Scheduled/message",
        "in first, no cluster fits: 3 outside the cluster affinity",
    );
    assert_eq!(space.read(BINDING, "/spec/clusters"), json!([{"name": "member1", "replicas": 2}]));
}

#[test]
fn another_scheduler_fills_in_the_clusters() {
    let space = shared().space();
    space.create(policy("p", "Deployment", &[1]).with(spec(json!({"schedulerName": "elsewhere"}))));
    space.create(deployment("web", 2));
    space.expect(BINDING, "/spec/schedulerName", "elsewhere");
    assert_eq!(space.read(BINDING, "/spec/clusters"), Value::Null);
    space.patch(BINDING, spec(json!({"clusters": [{"name": "member3", "replicas": 2}]})));
    space.expect_replicas("web", json!([null, null, 2]));
}

#[test]
fn members_status_is_summed_onto_the_template() {
    let space = shared().space();
    space.create(policy("p", "Deployment", &[1, 2]).with(weighted(&[(1, 1), (2, 2)])));
    space.create(deployment("web", 6));
    space.expect_replicas("web", json!([2, 4, null]));
    let report = |member, replicas: u32, ready: u32| {
        let generation = space.member(member).read("Deployment/web", "/metadata/generation");
        let counts = json!({"replicas": replicas, "updatedReplicas": replicas, "readyReplicas": ready, "availableReplicas": ready});
        let status = counts.with(json!({"observedGeneration": generation, "unavailableReplicas": replicas - ready}));
        space.member(member).patch("Deployment/web/status", json!({"status": status}));
    };
    report(1, 2, 2);
    space.expect("Deployment/web", "/status/readyReplicas", 2);
    assert_eq!(space.read("Deployment/web", "/status/observedGeneration"), Value::Null);
    report(2, 4, 1);
    let generation = space.read("Deployment/web", "/metadata/generation");
    let sums = json!({"replicas": 6, "updatedReplicas": 6, "readyReplicas": 3, "availableReplicas": 3, "unavailableReplicas": 3});
    space.expect("Deployment/web", "/status", sums);
    for (member, health) in [("member1", "Healthy"), ("member2", "Unhealthy")] {
        assert_eq!(space.read(BINDING, &format!("/status/aggregatedStatus/clusterName={member}/health")), health);
    }

    space.patch("PropagationPolicy/p", placed_on(&[1]));
    space.expect_replicas("web", json!([6, 4, null]));
    space.expect("Deployment/web", "/status/readyReplicas", 2);
    assert_eq!(space.read("Deployment/web", "/status/observedGeneration"), Value::Null);
    report(1, 6, 6);
    space.expect_replicas("web", json!([6, null, null]));
    space.expect("Deployment/web", "/status/observedGeneration", generation);
}
