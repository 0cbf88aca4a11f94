//! Make before break, and what else keeps a copy that serves from being taken away.

use serde_json::{Value, json};

use crate::harness::{
    eventually,
    objects::*,
    world::{Space, World, shared},
};

const BINDING: &str = "ResourceBinding/web-deployment";
const MOVE: &str = "/metadata/annotations/fairlead.dev~1move";
const HELD: &str = "/status/conditions/type=MoveHeld/message";

fn expect_explained(space: &Space, words: &str) {
    eventually("what explain says", Ok(()), || {
        let said = shared().succeed(&["explain", "Deployment/web", "-n", &space.namespace]);
        if said.contains(words) { Ok(()) } else { Err(said) }
    });
}

#[test]
fn a_cluster_keeps_its_replicas_until_the_gainer_has_them_ready_but_a_scale_down_is_not_held() {
    let space = shared().space();
    space.create(policy("p", "Deployment", &[1]).with(weighted(&[])));
    space.create(deployment("web", 4));
    space.roll_out(1, "web", 4);
    space.expect("Deployment/web", "/status/readyReplicas", 4);

    space.patch("PropagationPolicy/p", placed_on(&[2]));
    let held = "member1 keeps a share of 4 while it waits for member2 to have its share of 4 ready";
    space.expect(BINDING, HELD, held);
    let what = format!("generation 2 of PropagationPolicy {}/p changed the placement", space.namespace);
    let cause = json!({"before": [{"name": "member1", "replicas": 4}], "what": what});
    space.expect(BINDING, MOVE, json!({"cause": cause, "from": {"member1": null}, "to": ["member2"]}).to_string());
    expect_explained(&space, held);
    space.expect_replicas("web", json!([4, 4, null]));

    space.patch("Deployment/web", spec(json!({"replicas": 3})));
    space.expect_replicas("web", json!([3, 3, null]));
    space.roll_out(2, "web", 3);
    space.expect_replicas("web", json!([null, 3, null]));
    space.expect_event("Deployment/web", "CopyRemoved: removed from member1: it is no longer placed there");
    space.expect(BINDING, MOVE, Value::Null);
    space.expect(BINDING, HELD, Value::Null);
    let logs = [shared().log("a"), shared().log("b")].concat();
    let object = format!("{}/web", space.namespace);
    assert!(logs.lines().any(|line| line.contains(&object) && line.contains("Unplaced")), "the log has no reason");
}

#[test]
fn a_workload_that_must_not_run_twice_stops_first() {
    let space = shared().space();
    let order = |order: &str| json!({"metadata": {"annotations": {"fairlead.dev/move-order": order}}});
    space.create(policy("p", "Deployment", &[1]));
    space.create(deployment("web", 1).with(order("BreakBeforeMake")));
    space.roll_out(1, "web", 1);
    // It stands for a pod that is slow to end.
    space.member(1).patch("Deployment/web", json!({"metadata": {"finalizers": ["test.example/slow"]}}));
    space.patch("PropagationPolicy/p", placed_on(&[2]));
    expect_explained(&space, "member2 waits for member1 to stop");
    eventually("the old copy's deletion", true, || {
        space.member(1).read("Deployment/web", "/metadata/deletionTimestamp").is_string()
    });
    space.catch_up();
    space.expect_replicas("web", json!([1, null, null]));
    space.member(1).patch("Deployment/web", json!({"metadata": {"finalizers": null}}));
    space.expect_replicas("web", json!([null, 1, null]));

    space.patch("Deployment/web", order("Whenever").with(spec(json!({"replicas": 2}))));
    space.expect_event("Deployment/web", "ApplyPolicyFailed");
    space.expect_replicas("web", json!([null, 1, null]));
}

#[test]
fn a_copy_that_cannot_be_rendered_holds_a_move_that_breaks_first_but_no_scale_down() {
    let space = shared().space();
    let order = json!({"metadata": {"annotations": {"fairlead.dev/move-order": "BreakBeforeMake"}}});
    space.create(policy("p", "Deployment", &[1, 2]).with(weighted(&[(1, 1), (2, 1)])));
    space.create(deployment("web", 8).with(order));
    [1, 2].iter().for_each(|member| space.roll_out(*member, "web", 4));
    let patch = json!({"plaintext": [{"path": "/spec/absent/field", "operator": "replace", "value": 1}]});
    let rule = json!({"targetCluster": {"clusterNames": ["member2"]}, "overriders": patch});
    let faulty = object("OverridePolicy", "o").with(selecting(&[selector("Deployment")]));
    space.create(faulty.with(spec(json!({"overrideRules": [rule]}))));
    space.expect_event("Deployment/web", "ApplyOverridePolicyFailed");
    space.patch("Deployment/web", spec(json!({"replicas": 6})));
    space.expect_replicas("web", json!([3, 4, null]));

    space.patch("PropagationPolicy/p", weighted(&[(1, 1), (2, 5)]));
    space.expect(BINDING, "/spec/clusters/name=member2/replicas", 5);
    space.catch_up();
    space.expect_replicas("web", json!([3, 4, null]));
}

#[test]
fn deleting_a_binding_and_then_its_policy_keeps_the_copies() {
    let space = shared().space();
    for round in 0..5 {
        let (name, object) = (format!("app-{round}"), format!("Deployment/app-{round}"));
        space.create(policy(&name, &object, &[1, 2]));
        space.create(deployment(&name, 1));
        space.expect_replicas(&name, json!([1, 1, null]));
        let uids = space.uids(&object);
        space.delete(&format!("ResourceBinding/{name}-deployment"));
        space.delete(&format!("PropagationPolicy/{name}"));
        space.expect_gone(&format!("PropagationPolicy/{name}"));
        space.catch_up();
        assert_eq!(space.uids(&object), uids);
    }
}

#[test]
fn an_override_that_cannot_be_read_freezes_the_copies_that_it_had_changed() {
    let space = shared().space();
    let setting = |value: Value| {
        spec(json!({"overriders": {"plaintext": [{"path": "/data/key", "operator": "replace", "value": value}]}}))
    };
    space.create(
        object("OverridePolicy", "o").with(selecting(&[selector("ConfigMap/settings")])).with(setting(json!("local"))),
    );
    space.create(policy("p", "ConfigMap/settings", &[1]));
    space.create(config_map("settings", "hub"));
    space.expect_data("settings", json!(["local", null, null]));
    space.try_patch("OverridePolicy/o", setting((0..200).fold(json!(1), |inner, _| json!([inner]))));
    space.expect_event("ConfigMap/settings", "ApplyOverridePolicyFailed");
    space.patch("ConfigMap/settings", json!({"data": {"other": "new"}}));
    space.catch_up();
    space.expect_copies("ConfigMap/settings", "/data", json!([{"key": "local"}, null, null]));
    space.try_patch("OverridePolicy/o", setting(json!("mended")));
    space.expect_copies("ConfigMap/settings", "/data", json!([{"key": "mended", "other": "new"}, null, null]));
}

#[test]
fn an_unjoin_waits_for_the_replicas_to_serve_elsewhere_and_leaves_what_is_preserved() {
    let world = World::running(2, &["a"], &[]);
    let space = world.space();
    space.create(policy("p", "Deployment", &[]).with(weighted(&[])));
    space.create(policy("kept", "ConfigMap", &[]).with(spec(json!({"preserveResourcesOnDeletion": true}))));
    space.create(deployment("web", 4));
    (0..8).for_each(|index| drop(space.create(config_map(&format!("kept-{index}"), "hub"))));
    [1, 2].iter().for_each(|member| space.roll_out(*member, "web", 2));
    space.expect("Deployment/web", "/status/readyReplicas", 4);
    let uids = || (0..8).map(|index| space.member(1).uid(&format!("ConfigMap/kept-{index}"))).collect::<Vec<_>>();
    let before = uids();

    std::thread::scope(|scope| {
        let unjoin = scope.spawn(|| world.succeed(&["unjoin", "member1"]));
        space.expect(
            BINDING,
            HELD,
            "member1 keeps a share of 2 while it waits for member2 to have its share of 4 ready",
        );
        space.expect_replicas("web", json!([2, 4]));
        space.roll_out(2, "web", 4);
        unjoin.join().unwrap();
    });
    space.expect_replicas("web", json!([null, 4]));
    space.expect_event("Deployment/web", "CopyRemoved: removed from member1: the cluster is leaving the fleet");
    assert_eq!(uids(), before);
}
