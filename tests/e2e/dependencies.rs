//! ConfigMaps, Secrets and the like that follow a workload.

use serde_json::{Value, json};

use crate::harness::{objects::*, world::shared};

fn following(name: &str, members: &[u8]) -> Value {
    policy(name, &format!("Deployment/{name}"), members).with(spec(json!({"propagateDeps": true})))
}

#[test]
fn a_dependency_is_wherever_any_workload_or_its_own_policy_needs_it() {
    let space = shared().space();
    // Enough names that both replicas own some.
    let names: Vec<_> = (0..8).map(|index| format!("app-{index}")).collect();
    for (name, member) in names.iter().zip([1, 2].into_iter().cycle()) {
        space.create(following(name, &[member]));
        space.create(deployment(name, 1).with(mounting("c")));
    }
    space.expect_event("Deployment/app-0", "GetDependenciesSucceed: it needs ConfigMap c");
    space.create(config_map("c", "late"));
    space.expect_data("c", json!(["late", "late", null]));
    space.expect_event("ResourceBinding/app-0-deployment", "SyncScheduleResultToDependenciesSucceed: ConfigMap c");
    space.delete("ConfigMap/c");
    space.create(config_map("c", "again"));
    space.expect_data("c", json!(["again", "again", null]));
    let uid = space.member(1).uid("ConfigMap/c");

    names[1..].iter().for_each(|name| space.delete(&format!("Deployment/{name}")));
    space.expect_data("c", json!(["again", null, null]));
    space.create(policy("own", "ConfigMap/c", &[3]));
    space.expect_data("c", json!(["again", null, "again"]));
    for binding in ["app-0-deployment", "c-configmap"].map(|name| format!("ResourceBinding/{name}")) {
        space.await_replacement(&binding, || space.delete(&binding));
        space.catch_up();
        assert_eq!(space.member(1).read("ConfigMap/c", "/metadata/uid"), uid, "after {binding} was made again");
    }
    space.patch("PropagationPolicy/app-0", spec(json!({"propagateDeps": false})));
    space.expect_data("c", json!([null, null, "again"]));
}

#[test]
fn a_dependency_stays_while_a_suspended_copy_still_uses_it() {
    let space = shared().space();
    ["old", "new"].iter().for_each(|name| drop(space.create(config_map(name, "hub"))));
    space.create(following("web", &[1]));
    space.create(deployment("web", 1).with(mounting("old")));
    space.expect_data("old", json!(["hub", null, null]));
    space.expect_replicas("web", json!([1, null, null]));
    let suspended = spec(json!({"suspension": {"dispatchingOnClusters": {"clusterNames": ["member1"]}}}));
    space.patch("PropagationPolicy/web", placed_on(&[2]).with(suspended));
    space.expect_data("old", json!(["hub", "hub", null]));
    space.patch("Deployment/web", mounting("new"));
    space.expect_data("new", json!([null, "hub", null]));
    space.catch_up();
    assert_eq!(space.member(1).read("ConfigMap/old", "/data/key"), "hub");

    space.patch("PropagationPolicy/web", spec(json!({"suspension": null})));
    space.expect_data("old", json!([null, null, null]));
    space.expect_gone("ResourceBinding/old-configmap");
}

#[test]
fn a_dependency_inherits_the_right_to_overwrite_and_the_wish_to_be_preserved() {
    let space = shared().space();
    space.member(1).create(config_map("c", "local"));
    space.create(config_map("c", "hub"));
    let terms = spec(json!({"conflictResolution": "Overwrite", "preserveResourcesOnDeletion": true}));
    space.create(following("web", &[1]).with(terms));
    space.create(following("other", &[1]));
    ["web", "other"].iter().for_each(|name| drop(space.create(deployment(name, 1).with(mounting("c")))));
    space.expect_data("c", json!(["hub", null, null]));
    space.expect_event("ResourceBinding/c-configmap", "DependencyPolicyConflict");
    space.delete("Deployment/other");
    space.expect("ResourceBinding/c-configmap", "/spec/requiredBy/0/name", "web-deployment");
    space.delete("Deployment/web");
    space.member(1).expect("ConfigMap/c", "/metadata/labels", json!({"fairlead.dev/released": "true"}));
    assert_eq!(space.member(1).read("ConfigMap/c", "/data/key"), "hub");
}

#[test]
fn one_that_is_too_large_to_be_held_follows_and_is_claimed_whole() {
    let (space, mut random) = (shared().space(), fastrand::Rng::with_seed(7));
    let [first, second] = [(); 2].map(|()| (0..20_000).map(|_| random.alphanumeric()).collect::<String>());
    space.create(config_map("c", &first));
    space.create(following("web", &[1]));
    space.create(deployment("web", 1).with(mounting("c")));
    space.expect_data("c", json!([first, null, null]));
    space.patch("ConfigMap/c", data(&second));
    space.expect_data("c", json!([second, null, null]));
    space.create(policy("own", "ConfigMap/c", &[2]));
    space.expect_data("c", json!([second, second, null]));
}

#[test]
fn an_ingress_brings_its_certificate() {
    let space = shared().space();
    space.create(policy("p", "Ingress", &[2]).with(spec(json!({"propagateDeps": true}))));
    space.create(object("Secret", "tls"));
    let backend = json!({"service": {"name": "web", "port": {"number": 80}}});
    space.create(
        object("Ingress", "web").with(spec(json!({"defaultBackend": backend, "tls": [{"secretName": "tls"}]}))),
    );
    space.expect_copies("Secret/tls", "/kind", json!([null, "Secret", null]));
}

#[test]
fn deleting_the_bindings_of_a_frozen_workload_and_its_dependency_deletes_no_copy() {
    let space = shared().space();
    space.create(config_map("c", "hub"));
    space.create(following("web", &[1]));
    space.create(deployment("web", 1).with(mounting("c")));
    let uid = space.member(1).uid("ConfigMap/c");
    space.member(1).uid("Deployment/web");
    space.patch("PropagationPolicy/web", spec(json!({"dependentOverrides": ["missing"]})));
    space.expect_event("Deployment/web", "ApplyPolicyFailed");
    space.delete("ResourceBinding/web-deployment");
    space.expect_gone("ResourceBinding/web-deployment");
    space.await_replacement("ResourceBinding/c-configmap", || {
        space.delete("ResourceBinding/c-configmap");
        space.catch_up();
        space.patch("PropagationPolicy/web", spec(json!({"dependentOverrides": null})));
    });
    space.catch_up();
    assert_eq!(space.member(1).uid("ConfigMap/c"), uid);
}

#[test]
fn a_dependency_whose_policy_waits_for_an_override_follows_nobody() {
    let space = shared().space();
    space.create(policy("own", "ConfigMap/c", &[2]).with(spec(json!({"dependentOverrides": ["o"]}))));
    space.create(config_map("c", "hub"));
    space.expect_event("ConfigMap/c", "ApplyPolicyFailed");
    space.create(following("web", &[1]));
    space.create(deployment("web", 1).with(mounting("c")));
    space.expect_replicas("web", json!([1, null, null]));
    space.catch_up();
    space.expect_data("c", json!([null, null, null]));
    space.patch("PropagationPolicy/own", spec(json!({"dependentOverrides": null})));
    space.expect_data("c", json!(["hub", "hub", null]));
}
