//! ConfigMaps and Secrets under their workloads' rollouts.

use serde_json::{Value, json};

use super::*;

#[test]
fn an_abort_brings_back_a_config_map_that_was_pruned_and_a_release_lets_it_go() {
    let space = space_with_approval();
    space.create(staged(&space, &[1, 2]));
    space.create(config_map("c-1", "one"));
    release(&space, deployment("web", 1).with(mounting("c-1")), &[1, 2]);
    let uids = space.uids("ConfigMap/c-1");
    let switch = |from: &str, to: &str, value: &str| {
        space.create(config_map(to, value));
        space.patch(WEB, mounting(to));
        // A tool that prunes this way waits until the object is gone.
        space.delete_with(&format!("ConfigMap/{from}"), "Foreground");
        space.expect_gone(&format!("ConfigMap/{from}"));
    };
    let mounted = "/spec/template/spec/volumes/0/configMap/name";
    switch("c-1", "c-2", "two");
    prove(&space, 1);
    expect_phase(&space, "AwaitingApproval");
    space.patch("PropagationPolicy/web", placed_on(&[1, 2, 3]));
    space.expect_copies(WEB, mounted, json!(["c-2", "c-1", "c-1"]));
    space.expect_data("c-1", json!(["one", "one", "one"]));

    let template = space.read(WEB, "/metadata/generation");
    steer(&space, "abort");
    space.expect_copies(WEB, mounted, json!(["c-1", "c-1", "c-1"]));
    (1..=3).for_each(|member| space.roll_out(member, "web", 1));
    space.expect(WEB, "/status/conditions/type=Progressing/reason", "ProgressDeadlineExceeded");
    assert_eq!(
        [space.read(WEB, "/metadata/generation"), space.read(WEB, "/status/observedGeneration")],
        [template.clone(), template]
    );

    // The commit is reverted.
    switch("c-2", "c-1", "one");
    expect_phase(&space, "Complete");
    space.expect_data("c-2", json!([null, null, null]));
    assert_eq!(space.uids("ConfigMap/c-1")[..2], uids[..2]);

    switch("c-1", "c-3", "three");
    prove(&space, 1);
    expect_phase(&space, "AwaitingApproval");
    steer(&space, "approve");
    prove(&space, 2);
    space.catch_up();
    space.expect_data("c-1", json!(["one", "one", "one"]));
    prove(&space, 3);
    space.expect_data("c-1", json!([null, null, null]));
    space.expect_data("c-3", json!(["three", "three", "three"]));
}

#[test]
fn a_bad_config_map_stops_at_the_canary_whose_old_pod_is_still_ready() {
    let space = shared().space();
    space.create(
        strategy(&space.namespace, json!({"deadlineSeconds": 5}), json!({})).with(spec(json!({"onFailure": "Abort"}))),
    );
    // One policy names both, as many do, and nothing follows the workload.
    let both = selecting(&[selector(WEB), selector("ConfigMap/c")]).with(spec(json!({"propagateDeps": false})));
    space.create(staged(&space, &[1, 2]).with(both));
    space.create(config_map("c", "good"));
    let restarts = annotated("fairlead.dev/restart-on-change", "true");
    release(&space, deployment("web", 1).with(mounting("c")).with(restarts), &[1, 2]);
    let pods = || [1, 2].map(|member| space.member(member).read(WEB, "/spec/template"));
    let before = pods();

    space.patch("ConfigMap/c", data("bad"));
    eventually("whether the canary's pods restart", true, || pods()[0] != before[0]);
    assert_eq!(space.member(1).read("ConfigMap/c", "/data/key"), "bad", "the dependency goes first");
    let generation = space.member(1).read(WEB, "/metadata/generation");
    let stuck = json!({"observedGeneration": generation, "replicas": 2, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1});
    space.member(1).patch("Deployment/web/status", json!({"status": stuck}));
    let version = space.member(2).read("ConfigMap/c", "/metadata/resourceVersion");
    expect_phase(&space, "Aborted");
    eventually("the pod templates", before.clone(), pods);
    space.expect_data("c", json!(["good", "good", null]));
    assert_eq!(space.member(2).read("ConfigMap/c", "/metadata/resourceVersion"), version);
    assert_eq!(space.read("ConfigMap/c", "/data/key"), "bad");
    let said = shared().command(&["rollout", "status", "configmap/c", "-n", &space.namespace]);
    assert_eq!(said.status.code(), Some(1), "{said:?}");
    // The ConfigMap's own FleetRollout has no cluster to judge by, and takes the edit for stable.
    space.await_replacement(ROLLOUT, || space.delete(ROLLOUT));
    space.expect(ROLLOUT, "/status/stage", "canary");
    space.catch_up();
    assert_eq!(space.member(2).read("ConfigMap/c", "/metadata/resourceVersion"), version);

    space.patch("ConfigMap/c", data("good"));
    expect_phase(&space, "Complete");
    // The canary goes back after the phase has changed, and only while the strategy is on.
    eventually("the pod templates", before.clone(), pods);
    space.patch("PropagationPolicy/web", annotated(STRATEGY, Value::Null));
    space.expect_copies(WEB, "/metadata/annotations/fairlead.dev~1revision", json!([null, null, null]));
    assert_eq!(pods(), before, "taking the strategy off restarted the pods");
}

#[test]
fn a_dependency_that_is_deleted_reaches_no_cluster_that_its_policy_left_out() {
    let space = space_with_approval();
    space.create(staged(&space, &[1, 2]).with(spec(json!({"propagateDeps": false}))));
    space.create(policy("c", "ConfigMap/c", &[1]));
    space.create(config_map("c", "one"));
    space.expect_data("c", json!(["one", null, null]));
    release(&space, deployment("web", 1).with(mounting("c")), &[1, 2]);
    space.delete("ConfigMap/c");
    prove(&space, 1);
    expect_phase(&space, "AwaitingApproval");
    space.catch_up();
    assert_eq!(space.member(2).read("ConfigMap/c", "/data"), Value::Null);
}

#[test]
fn a_strategy_for_a_second_workload_does_not_release_an_edit_that_the_first_holds() {
    let space = space_with_approval();
    space.create(staged(&space, &[1, 2]));
    space.create(policy("api", "Deployment/api", &[1, 2]).with(spec(json!({"propagateDeps": true}))));
    space.create(config_map("c", "1"));
    space.create(deployment("api", 1).with(mounting("c")));
    release(&space, deployment("web", 1).with(mounting("c")), &[1, 2]);
    space.patch("ConfigMap/c", data("2"));
    space.expect_data("c", json!(["2", "1", null]));
    space.patch("PropagationPolicy/api", annotated(STRATEGY, &space.namespace));
    space.expect("FleetRollout/api-deployment", "/status/stage", "canary");
    space.catch_up();
    assert_eq!(space.member(2).read("ConfigMap/c", "/data/key"), "1");
}

#[test]
fn a_secret_is_staged_and_shows_in_no_status_or_event() {
    let space = space_with_approval();
    space.create(staged(&space, &[1, 2]));
    space.create(object("Secret", "s").with(json!({"stringData": {"key": "hunter1"}})));
    let volume = spec(json!({"template": {"spec": {"volumes": [{"name": "v", "secret": {"secretName": "s"}}]}}}));
    release(&space, deployment("web", 1).with(volume), &[1, 2]);
    space.patch("Secret/s", json!({"stringData": {"key": "hunter2"}}));
    prove(&space, 1);
    expect_phase(&space, "AwaitingApproval");
    space.expect_copies("Secret/s", "/data/key", json!(["aHVudGVyMg==", "aHVudGVyMQ==", null]));
    let seen = json!([space.list("FleetRollout"), space.list("Event"), steer(&space, "history")]).to_string();
    assert!(seen.contains("Secret/s") && !seen.contains("hunter") && !seen.contains("aHVudGVy"), "{seen}");
    assert_eq!(space.list("Secret").len(), 1, "a revision is stored where the tenant can change it");
}

#[test]
fn a_config_map_with_a_strategy_of_its_own_is_judged_by_its_workloads() {
    let space = shared().space();
    space.create(strategy(&space.namespace, json!({}), json!({})));
    space.create(policy("c", "ConfigMap/c", &[1, 2]).with(annotated(STRATEGY, &space.namespace)));
    space.create(policy("web", WEB, &[1, 2]).with(spec(json!({"propagateDeps": true}))));
    space.create(config_map("c", "1"));
    space.create(deployment("web", 1).with(mounting("c")));
    space.expect_data("c", json!(["1", "1", null]));
    space.expect_replicas("web", json!([1, 1, null]));
    space.patch("ConfigMap/c", data("2"));
    space.expect_data("c", json!(["2", "1", null]));
    space.catch_up();
    assert_eq!(space.member(2).read("ConfigMap/c", "/data/key"), "1");
    space.roll_out(1, "web", 1);
    space.expect_data("c", json!(["2", "2", null]));
}

#[test]
fn a_suspended_workload_holds_the_dependencies_that_only_it_uses() {
    let space = shared().space();
    let volumes = ["own", "shared"].map(|name| json!({"name": name, "configMap": {"name": name}}));
    for (name, volumes) in [("web", &volumes[..]), ("api", &volumes[1..])] {
        space.create(policy(name, &format!("Deployment/{name}"), &[1, 2]).with(spec(json!({"propagateDeps": true}))));
        space.create(deployment(name, 1).with(spec(json!({"template": {"spec": {"volumes": volumes}}}))));
    }
    for name in ["own", "shared"] {
        space.create(config_map(name, "1"));
        space.expect_data(name, json!(["1", "1", null]));
    }
    space.patch(
        "PropagationPolicy/web",
        spec(json!({"suspension": {"dispatchingOnClusters": {"clusterNames": ["member2"]}}})),
    );
    space.expect("ResourceBinding/web-deployment", "/spec/suspension/dispatchingOnClusters/clusterNames/0", "member2");
    space.catch_up();
    ["own", "shared"].iter().for_each(|name| drop(space.patch(&format!("ConfigMap/{name}"), data("2"))));
    space.expect_data("shared", json!(["2", "2", null]));
    space.expect_data("own", json!(["2", "1", null]));
    space.catch_up();
    assert_eq!(space.member(2).read("ConfigMap/own", "/data/key"), "1");
    space.patch("PropagationPolicy/web", spec(json!({"suspension": null})));
    space.expect_data("own", json!(["2", "2", null]));
}
