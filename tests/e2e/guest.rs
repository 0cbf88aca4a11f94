//! What a member's admission and controllers write stays, with real webhooks and a real controller manager.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering},
};

use serde_json::{Value, json};

use crate::harness::{
    api::Api,
    eventually,
    objects::*,
    webhook::Webhook,
    world::{Space, World},
};

const WEB: &str = "Deployment/web";
const PODS: &str = "/spec/template/spec";
const APPLIED: &str = "/status/conditions/type=FullyApplied/status";

fn install(member: &Api, name: &str, hook: &Webhook, operations: &[&str], group: &str, resource: &str) {
    let rule = json!({"apiGroups": [group], "apiVersions": ["v1"], "operations": operations, "resources": [resource]});
    let hook = json!({
        "name": format!("{name}.test.example"), "clientConfig": hook.client_config(), "rules": [rule],
        "sideEffects": "None", "admissionReviewVersions": ["v1"],
    });
    member.create(object("MutatingWebhookConfiguration", name).with(json!({"webhooks": [hook]})));
}

fn mutating(patch: impl Fn(&Value) -> Value + Send + Sync + 'static) -> Webhook {
    Webhook::answering(move |review| {
        let reply = Webhook::patching(review, patch(&review["request"]["object"]));
        Some(reply.with(json!({"response": {"allowed": true}})))
    })
}

/// What a server would store for a new object.
fn tried(server: &Api, object: Value) -> Value {
    let (kind, object) = (object["kind"].as_str().unwrap().to_owned(), object.clone());
    let object = object.with(json!({"apiVersion": crate::harness::api::api_version(&kind)}));
    server.call("POST", &format!("{}?dryRun=All", server.path(&kind)), &object).1
}

fn set_container(space: &Space, fields: Value) {
    let container = json!({"name": "app", "image": "registry.example/app:1"}).with(fields);
    space.patch(WEB, spec(json!({"template": {"spec": {"containers": [container]}}})));
}

#[test]
fn what_is_the_members_stays_through_edits_and_restarts() {
    let world = World::with_pods(1);
    world.start("a", &[]);
    world.define("Gadget");
    let space = world.space();
    let kinds = ["Deployment", "Gadget", "Ingress", "PersistentVolumeClaim", "Pod", "StatefulSet", "ConfigMap"];
    space.create(
        policy("p", "Deployment", &[])
            .with(selecting(&kinds.map(selector)))
            .with(spec(json!({"conflictResolution": "Overwrite"}))),
    );

    let stamps = webhooks_mutate_once_or_differently_each_time(&space);
    a_kind_that_nobody_has_seen_keeps_its_operators_fields(&space);
    the_hubs_defaults_do_not_travel_and_the_members_stay(&space);
    a_field_that_cannot_change_holds_up_nothing_else(&space);
    what_each_cluster_makes_is_not_claimed(&world, &space);

    space.expect(WEB, "/status/readyReplicas", 2);
    world.settle();
    let versions = || -> Vec<_> {
        let copies = kinds.iter().chain(&["ReplicaSet"]).flat_map(|kind| space.member(1).list(kind));
        copies
            .map(|copy| {
                json!([copy["metadata"]["name"], copy["metadata"]["uid"], copy["metadata"]["generation"], copy["spec"]])
            })
            .collect()
    };
    let works = || world.hub.list("Work").iter().map(|work| work["status"]["conditions"].clone()).collect::<Vec<_>>();
    eventually("the old pods", 2, || {
        space.member(1).list("Pod").iter().filter(|it| it["metadata"]["labels"]["app"] == "web").count()
    });
    let (before, reports, stamped) = (versions(), works(), stamps.load(Ordering::Relaxed));
    world.kill("a");
    world.start("b", &[]);
    eventually("the Works replayed", true, || {
        world.metric("b", &["passes_total", "work", "done"]) >= reports.len() as i64
    });
    world.settle();
    assert_eq!((versions(), works(), stamps.load(Ordering::Relaxed)), (before, reports, stamped));
    assert_eq!(world.metric("b", &["drift_repairs"]) + world.metric("b", &["writes_withheld"]), 0);
}

/// Returns how often the second webhook was called.
fn webhooks_mutate_once_or_differently_each_time(space: &Space) -> Arc<AtomicU32> {
    let (member, stamps) = (space.member(1), Arc::new(AtomicU32::new(0)));
    let inject = mutating(|_| {
        json!([
            {"op": "replace", "path": format!("{PODS}/containers/0/image"), "value": "mirror.example/app@pinned"},
            {"op": "add", "path": format!("{PODS}/containers/0"), "value": {"name": "proxy", "image": "proxy"}},
            {"op": "remove", "path": "/spec/minReadySeconds"},
        ])
    });
    let count = stamps.clone();
    let stamp = mutating(move |_| {
        let value = json!({"stamp": count.fetch_add(1, Ordering::Relaxed).to_string()});
        json!([{"op": "add", "path": "/spec/template/metadata/annotations", "value": value}])
    });
    install(member, "inject", &inject, &["CREATE"], "apps", "deployments");
    install(member, "stamp", &stamp, &["CREATE", "UPDATE"], "apps", "deployments");
    let web = deployment("web", 2).with(spec(json!({"minReadySeconds": 1})));
    eventually("the webhooks' effect", true, || {
        let pods = tried(member, web.clone())["spec"]["template"].clone();
        pods["spec"]["containers"][1].is_object() && pods["metadata"]["annotations"].is_object()
    });

    space.create(web);
    space.expect("ResourceBinding/web-deployment", APPLIED, "True");
    let containers =
        |field: &str| json!(["0", "1"].map(|at| member.read(WEB, &format!("{PODS}/containers/{at}/{field}"))));
    set_container(space, json!({"env": [{"name": "A", "value": "1"}, {"name": "B", "value": "2"}], "args": ["-v"]}));
    eventually("the containers' args", json!([null, ["-v"]]), || containers("args"));
    assert_eq!(containers("image"), json!(["proxy", "mirror.example/app@pinned"]));
    set_container(space, json!({"env": [{"name": "B", "value": "2"}], "image": "registry.example/app:2"}));
    eventually("the images", json!(["proxy", "registry.example/app:2"]), || containers("image"));
    assert_eq!(
        [containers("env"), containers("args")],
        [json!([null, [{"name": "B", "value": "2"}]]), json!([null, null])]
    );
    assert_eq!(member.read(WEB, "/spec/minReadySeconds"), Value::Null);
    stamps
}

fn a_kind_that_nobody_has_seen_keeps_its_operators_fields(space: &Space) {
    let (member, gadget) = (space.member(1), "Gadget/g");
    space.create(object("Gadget", "g").with(spec(json!({"tuning": {"ours": 1}, "routes": [{"to": "a"}], "goes": 1}))));
    member.uid(gadget);
    member.patch_as(
        "operator",
        gadget,
        spec(json!({"tuning": {"theirs": 1}, "routes": [{"to": "a", "ca": "x"}, {"to": "own"}]})),
    );
    space.patch(gadget, spec(json!({"tuning": null, "routes": [{"to": "a"}, {"to": "b"}], "goes": null})));
    member.expect(
        gadget,
        "/spec",
        json!({"tuning": {"theirs": 1}, "routes": [{"to": "a", "ca": "x"}, {"to": "b"}, {"to": "own"}]}),
    );
}

fn the_hubs_defaults_do_not_travel_and_the_members_stay(space: &Space) {
    let member = space.member(1);
    let ingress = object("Ingress", "front").with(spec(json!({"rules": [{"host": "a.example"}]})));
    let pod = object("Pod", "solo").with(spec(pod_template("solo")["spec"].clone()));
    for (server, name, value) in [(&**space, "hubs", 100), (member, "members", 500)] {
        let default = json!({"metadata": {"annotations": {"ingressclass.kubernetes.io/is-default-class": "true"}}});
        server.create(object("IngressClass", name).with(default).with(spec(json!({"controller": "test.example/c"}))));
        server.create(object("PriorityClass", name).with(json!({"value": value, "globalDefault": true})));
        eventually("the default class", name, || tried(server, ingress.clone())["spec"]["ingressClassName"].clone());
        eventually("the default priority", value, || tried(server, pod.clone())["spec"]["priority"].clone());
    }
    assert_eq!(space.create(ingress)["spec"]["ingressClassName"], "hubs");
    space.create(pod);
    for (object, field, expected) in
        [("Ingress/front", "/spec/ingressClassName", json!("members")), ("Pod/solo", "/spec/priority", json!(500))]
    {
        member.expect(object, field, &expected);
        space.patch(object, labelled("edit", "two"));
        member.expect(object, "/metadata/labels/edit", "two");
        assert_eq!(member.read(object, field), expected);
    }
}

fn a_field_that_cannot_change_holds_up_nothing_else(space: &Space) {
    let (member, claim, size) = (space.member(1), "PersistentVolumeClaim/data", |size| {
        spec(json!({"resources": {"requests": {"storage": size}}}))
    });
    member.create(
        object("StorageClass", "ssd").with(json!({"provisioner": "test.example/disk", "allowVolumeExpansion": true})),
    );
    space.create(volume_claim("data").with(spec(json!({"storageClassName": "ssd"}))));
    bind_claim(member, "data");
    eventually("the claim's growth", 200, || {
        member.call("PATCH", &format!("{}?fieldManager=resizer", member.path(claim)), &size("3Gi")).0
    });
    space.expect_event(claim, "Drifted: in member1, spec.resources.requests.storage was changed by resizer");
    space.patch(claim, labelled("edit", "two"));
    member.expect(claim, "/metadata/labels/edit", "two");
    space.expect("ResourceBinding/data-persistentvolumeclaim", APPLIED, "True");
    assert_eq!(member.read(claim, "/spec/resources/requests/storage"), "3Gi");

    // The member has its own, with a field that no update may change.
    let set = |service| deployment("db", 0).with(json!({"kind": "StatefulSet", "spec": {"serviceName": service}}));
    member.create(set("theirs"));
    space.create(set("ours").with(spec(json!({"minReadySeconds": 9}))));
    member.expect("StatefulSet/db", "/spec/minReadySeconds", 9);
    space.expect_event("StatefulSet/db", "SyncFailed: member1: cannot apply StatefulSet.apps");
    let message = space.read("ResourceBinding/db-statefulset", "/status/aggregatedStatus/0/appliedMessage");
    assert!(message.as_str().unwrap().contains("all but spec.serviceName is up to date"), "{message}");
}

fn what_each_cluster_makes_is_not_claimed(world: &World, space: &Space) {
    space.member(1).create(config_map("kube-root-ca.crt", "member"));
    space.create(config_map("kube-root-ca.crt", "hub"));
    let default = world.hub.within("default");
    default.create(policy("all", "Service", &[]));
    default.create(object("Service", "other").with(spec(json!({"ports": [{"port": 80}]}))));
    default.expect("ResourceBinding/other-service", APPLIED, "True");
    space.catch_up();
    assert_eq!(default.list("ResourceBinding").len(), 1);
    space.expect_data("kube-root-ca.crt", json!(["member"]));
    assert!(world.succeed(&["explain", "service/kubernetes", "-n", "default"]).contains("each cluster makes its own"));
}
