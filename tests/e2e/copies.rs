//! What happens to objects in the members, above all what must not be deleted.

use serde_json::{Value, json};

use crate::harness::{eventually, objects::*, world::shared};

const FULLY_APPLIED: &str = "/status/conditions/type=FullyApplied/status";

#[test]
fn a_members_own_object_is_neither_changed_nor_deleted_until_the_policy_says_overwrite() {
    let space = shared().space();
    space.create(policy("p", "ConfigMap", &[1, 2]));
    for name in ["kept", "taken"] {
        space.member(1).create(config_map(name, "local"));
        space.create(config_map(name, "hub"));
        space.expect_event(&format!("ConfigMap/{name}"), "SyncFailed: member1: cannot apply ConfigMap");
        space.expect_data(name, json!(["local", "hub", null]));
    }
    assert_eq!(space.read("ResourceBinding/kept-configmap", FULLY_APPLIED), "False");
    assert!(shared().succeed(&["status"]).contains(&format!("ResourceBinding {}/kept-configmap", space.namespace)));
    space.delete("ConfigMap/kept");
    space.member(2).expect_gone("ConfigMap/kept");
    space.catch_up();
    space.expect_data("kept", json!(["local", null, null]));
    assert_eq!(space.events("ConfigMap/taken").len(), 2, "one claim and one failure, however often it is retried");

    space.patch("PropagationPolicy/p", spec(json!({"conflictResolution": "Overwrite"})));
    space.expect_data("taken", json!(["hub", "hub", null]));
    space.expect("ResourceBinding/taken-configmap", FULLY_APPLIED, "True");
}

#[test]
fn drift_is_undone_and_what_the_member_added_stays() {
    let space = shared().space();
    space.create(policy("p", "ConfigMap", &[]));
    space.create(config_map("c", "hub").with(labelled("goes", "soon")));
    space.expect_data("c", json!(["hub", "hub", "hub"]));
    space.member(1).patch("ConfigMap/c", data("tampered").with(labelled("local", "yes")));
    space.member(2).delete("ConfigMap/c");
    space.member(3).patch("ConfigMap/c", data("tampered").with(labelled("karmada.io/managed", Value::Null)));
    space.expect_data("c", json!(["hub", "hub", "hub"]));
    space.patch("ConfigMap/c", labelled("goes", Value::Null));
    space.expect_copies("ConfigMap/c", "/metadata/labels/goes", json!([null, null, null]));
    space.expect_copies("ConfigMap/c", "/metadata/labels/local", json!(["yes", null, null]));
}

#[test]
fn a_clone_of_a_copy_is_not_ours() {
    let space = shared().space();
    space.create(policy("p", "ConfigMap/c", &[1]));
    space.create(config_map("c", "hub"));
    space.member(1).uid("ConfigMap/c");
    let renamed = json!({"metadata": {"name": "clone", "uid": null, "resourceVersion": null}});
    let clone = space.member(1).create(space.member(1).read("ConfigMap/c", "").with(renamed));
    space.delete("ConfigMap/c");
    space.member(1).expect_gone("ConfigMap/c");
    space.catch_up();
    assert_eq!(space.member(1).read("ConfigMap/clone", ""), clone);
}

#[test]
fn deleting_a_binding_restarts_nothing_while_a_policy_holds_the_template() {
    let space = shared().space();
    space.create(policy("p", "Deployment", &[1]));
    space.create(deployment("web", 2));
    let (copy, binding) = (space.member(1).uid("Deployment/web"), space.uid("ResourceBinding/web-deployment"));
    space.delete("ResourceBinding/web-deployment");
    eventually("a new binding", true, || {
        ![&binding, &Value::Null].contains(&&space.read("ResourceBinding/web-deployment", "/metadata/uid"))
    });
    space.expect("ResourceBinding/web-deployment", FULLY_APPLIED, "True");
    assert_eq!(space.member(1).uid("Deployment/web"), copy);

    space.delete("PropagationPolicy/p");
    space.expect_gone("PropagationPolicy/p");
    space.delete("ResourceBinding/web-deployment");
    space.member(1).expect_gone("Deployment/web");
}

#[test]
fn cascade_orphan_leaves_the_copies_to_the_next_template_and_foreground_removes_them() {
    let space = shared().space();
    space.create(policy("p", "Deployment", &[1]));
    space.create(deployment("web", 2));
    let copy = space.member(1).uid("Deployment/web");
    space.await_garbage_collector();
    space.delete_with("Deployment/web", "Orphan");
    space.expect_gone("Deployment/web");
    space.catch_up();
    space.create(deployment("web", 3));
    space.expect_replicas("web", json!([3, null, null]));
    assert_eq!(space.member(1).uid("Deployment/web"), copy);

    space.delete_with("Deployment/web", "Foreground");
    space.expect_gone("Deployment/web");
    space.member(1).expect_gone("Deployment/web");
}

#[test]
fn preserved_copies_stay_without_their_marks() {
    let space = shared().space();
    space.create(policy("p", "ConfigMap/c", &[1]).with(spec(json!({"preserveResourcesOnDeletion": true}))));
    space.create(config_map("c", "hub").with(labelled("team", "a")));
    let copy = space.member(1).uid("ConfigMap/c");
    space.delete("ConfigMap/c");
    space.member(1).expect("ConfigMap/c", "/metadata/labels", json!({"team": "a"}));
    space.catch_up();
    assert_eq!(space.member(1).read("ConfigMap/c", "/metadata/annotations"), Value::Null);
    assert_eq!(space.member(1).uid("ConfigMap/c"), copy);
}

#[test]
fn a_suspended_member_is_neither_updated_nor_emptied() {
    let space = shared().space();
    space.create(policy("p", "Deployment", &[1, 2]).with(weighted(&[(1, 1), (2, 2)])));
    space.create(deployment("web", 3));
    space.expect_replicas("web", json!([1, 2, null]));
    space.patch(
        "PropagationPolicy/p",
        spec(json!({"suspension": {"dispatchingOnClusters": {"clusterNames": ["member1"]}}})),
    );
    space.catch_up();
    for (replicas, expected) in [(9, json!([1, 6, null])), (1, json!([1, 1, null]))] {
        space.patch("Deployment/web", spec(json!({"replicas": replicas})));
        space.catch_up();
        space.expect_replicas("web", expected);
    }
    space.patch("PropagationPolicy/p", spec(json!({"suspension": null})));
    space.expect_replicas("web", json!([null, 1, null]));
}

#[test]
fn services_and_jobs_can_be_edited_although_the_member_filled_in_fields() {
    let space = shared().space();
    space.create(policy("p", "Service", &[1]).with(selecting(&[selector("Service"), selector("Job")])));
    space.create(object("Service", "web").with(spec(json!({"ports": [{"port": 80}]}))));
    space.create(
        object("Job", "batch")
            .with(spec(json!({"template": pod_template("batch").with(spec(json!({"restartPolicy": "Never"})))}))),
    );
    let uids = ["Service/web", "Job/batch"].map(|object| space.member(1).uid(object));
    let address = space.member(1).read("Service/web", "/spec/clusterIP");
    space.patch("Service/web", spec(json!({"ports": [{"port": 81}]})));
    space.patch("Job/batch", spec(json!({"parallelism": 3})));
    space.member(1).expect("Service/web", "/spec/ports/0/port", 81);
    space.member(1).expect("Job/batch", "/spec/parallelism", 3);
    assert_eq!(space.member(1).read("Service/web", "/spec/clusterIP"), address);
    assert_eq!(["Service/web", "Job/batch"].map(|object| space.member(1).uid(object)), uids);
}

#[test]
fn a_member_keeps_its_replica_count_if_the_template_says_so() {
    let space = shared().space();
    space.create(policy("p", "Deployment", &[1]));
    space.create(deployment("web", 2).with(labelled("resourcetemplate.karmada.io/retain-replicas", "true")));
    space.member(1).uid("Deployment/web");
    space.member(1).patch("Deployment/web", spec(json!({"replicas": 9})));
    space.patch("Deployment/web", spec(json!({"minReadySeconds": 5})));
    space.member(1).expect("Deployment/web", "/spec/minReadySeconds", 5);
    space.expect_replicas("web", json!([9, null, null]));
}

#[test]
fn a_work_that_someone_else_made_is_applied_and_a_malformed_one_says_why() {
    let space = shared().space();
    let (works, name) = (space.within("karmada-es-member2"), format!("Work/{}", space.namespace));
    let manifest =
        |name| config_map(name, "direct").with(json!({"apiVersion": "v1", "metadata": {"namespace": space.namespace}}));
    let nonsense = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": 7});
    works.create(
        object("Work", &space.namespace)
            .with(spec(json!({"workload": {"manifests": [manifest("a"), nonsense, {}, manifest("b")]}}))),
    );
    space.expect_data("b", json!([null, "direct", null]));
    let complaint = "cannot apply ConfigMap : its metadata needs a name and a namespace in this member";
    works.expect(&name, "/status/conditions/type=Applied/message", complaint);
    space.catch_up();
    space.expect_data("a", json!([null, "direct", null]));
    works.delete(&name);
    works.expect_gone(&name);
    assert_eq!(
        ["a", "b"].map(|name| space.member(2).read(&format!("ConfigMap/{name}"), "")),
        [Value::Null, Value::Null]
    );
}

#[test]
fn a_refused_secret_is_reported_without_its_content() {
    let space = shared().space();
    let refusal = json!({"expression": "false", "messageExpression": "'refused ' + string(object.data.key)"});
    let rules = json!([{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["secrets"], "operations": ["CREATE"]}]);
    let here = json!({"matchLabels": {"kubernetes.io/metadata.name": space.namespace}});
    let constraints = json!({"resourceRules": rules, "namespaceSelector": here});
    // The first member is too old for admission policies.
    let guard = object("ValidatingAdmissionPolicy", &space.namespace);
    space.member(2).create(guard.with(spec(json!({"matchConstraints": constraints, "validations": [refusal]}))));
    let binding = json!({"metadata": {"name": space.namespace}, "spec": {"policyName": space.namespace, "validationActions": ["Deny"]}});
    space.member(2).must("POST", "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings", &binding);
    let secret = |name: &str| object("Secret", name).with(data("aHVudGVyMg=="));
    let quotes = |text: String| text.contains("aHVudGVyMg") || text.contains("hunter2");
    eventually("the member's refusal", true, || {
        let (status, reply) = space.member(2).try_create(secret(&format!("probe-{}", fastrand::u32(..))));
        status != 201 && quotes(reply.to_string())
    });

    space.create(policy("p", "Secret", &[2]));
    space.create(secret("s"));
    space.expect_event("Secret/s", "SyncFailed: member2: cannot apply Secret");
    let reports =
        json!([space.within("").list("Event"), space.list("ResourceBinding"), shared().log("a"), shared().log("b")]);
    assert!(!quotes(reports.to_string()));
}

#[test]
fn namespaces_are_synced_unless_skipped_and_only_ours_are_deleted() {
    let world = shared();
    world.members[1].create(object("Namespace", "karmada-test"));
    world.hub.create(object("Namespace", "kube-extra"));
    world
        .hub
        .create(object("Namespace", "opted-out").with(labelled("namespace.karmada.io/skip-auto-propagation", "true")));
    let (space, other) = (world.space_named("karmada-test"), world.space());
    for namespace in ["kube-extra", "karmada-system", "karmada-test"] {
        world.hub.within(namespace).create(policy("p", "ConfigMap/c", &[1]));
        world.hub.within(namespace).create(config_map("c", "hub"));
    }
    space.expect_data("c", json!(["hub", null, null]));
    space.patch("Namespace/karmada-test", labelled("team", "a"));
    space.expect_copies("Namespace/karmada-test", "/metadata/labels/team", json!(["a", null, "a"]));
    other.catch_up();
    for name in ["kube-extra", "karmada-system", "opted-out"] {
        assert_eq!(world.members[0].read(&format!("Namespace/{name}"), ""), Value::Null);
        assert_eq!(world.hub.within(name).list("ResourceBinding"), [Value::Null; 0]);
    }
    space.delete("Namespace/karmada-test");
    space.expect_copies("Namespace/karmada-test", "/status/phase", json!([null, "Active", null]));
}

#[test]
fn a_binding_that_is_made_again_keeps_the_division_and_a_faulty_policy_keeps_the_copies() {
    let space = shared().space();
    let affinity = json!({"labelSelector": {"matchLabels": {&space.namespace: "yes"}}});
    space.patch("Cluster/member1", labelled(&space.namespace, "yes"));
    space.create(
        policy("p", "Deployment", &[])
            .with(unchecked())
            .with(weighted(&[]))
            .with(spec(json!({"placement": {"clusterAffinity": affinity}}))),
    );
    space.create(deployment("web", 4));
    space.expect_replicas("web", json!([4, null, null]));
    let copies = space.uids("Deployment/web");
    space.patch("Cluster/member2", labelled(&space.namespace, "yes"));
    space.catch_up();
    space.await_replacement("ResourceBinding/web-deployment", || space.delete("ResourceBinding/web-deployment"));
    space.expect("ResourceBinding/web-deployment", "/spec/clusters", json!([{"name": "member1", "replicas": 4}]));

    space.patch("PropagationPolicy/p", selecting(&[selector("Deployment").with(json!({"namespace": "elsewhere"}))]));
    space.expect_event("PropagationPolicy/p", "InvalidPolicy");
    space.catch_up();
    space.delete("ResourceBinding/web-deployment");
    space.expect_gone("ResourceBinding/web-deployment");
    space.catch_up();
    assert_eq!(space.uids("Deployment/web"), copies);
}

#[test]
fn an_old_copy_stays_until_the_new_one_can_be_sent_and_is_preserved_by_the_edit_that_drops_it() {
    let space = shared().space();
    space.create(policy("p", "Deployment", &[1]));
    space.create(deployment("web", 2));
    let copy = space.member(1).uid("Deployment/web");
    let suspension = json!({"dispatchingOnClusters": {"clusterNames": ["member2"]}});
    space.patch("PropagationPolicy/p", placed_on(&[2]).with(spec(json!({"suspension": suspension}))));
    space.expect("ResourceBinding/web-deployment", "/spec/clusters/0/name", "member2");
    space.catch_up();
    space.expect_replicas("web", json!([2, null, null]));

    space.patch("PropagationPolicy/p", spec(json!({"suspension": null, "preserveResourcesOnDeletion": true})));
    space.expect_copies("Deployment/web", "/metadata/labels/karmada.io~1managed", json!([null, "true", null]));
    assert_eq!(space.member(1).read("Deployment/web", "/metadata/uid"), copy);
}

#[test]
fn a_namespace_passes_from_syncing_to_a_policy_and_back_without_being_deleted() {
    let (space, other) = (shared().space(), shared().space());
    let (namespace, opt_out) = (format!("Namespace/{}", space.namespace), "namespace.karmada.io/skip-auto-propagation");
    let (binding, uids) = (format!("ClusterResourceBinding/{}-namespace", space.namespace), space.uids(&namespace));
    space.create(cluster_policy(&space.namespace, selector(&namespace), &[1]));
    space.patch(&namespace, labelled(opt_out, "true"));
    space.expect(&binding, FULLY_APPLIED, "True");
    space.patch(&namespace, labelled("team", "a"));
    space.patch(&namespace, labelled(opt_out, Value::Null));
    space.expect_gone(&binding);
    space.expect_copies(&namespace, "/metadata/labels/team", json!(["a", "a", "a"]));
    space.delete(&format!("ClusterPropagationPolicy/{}", space.namespace));
    space.expect_gone(&format!("ClusterPropagationPolicy/{}", space.namespace));
    other.catch_up();
    space.expect_copies(&namespace, "/status/phase", json!(["Active", "Active", "Active"]));
    assert_eq!(space.uids(&namespace), uids);
}
