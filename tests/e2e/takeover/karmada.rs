//! A hub as Karmada leaves it, written by hand. A member's API server stands in for its aggregated one.

use serde_json::{Value, json};

use crate::harness::{
    eventually,
    objects::*,
    programs::Kubernetes::{OldestHub, Usual},
    world::{Space, World},
};

pub const ROUTE: &str = "APIService/v1alpha1.cluster.karmada.io";
pub const BINDINGS: &str = "CustomResourceDefinition/resourcebindings.work.karmada.io";
/// Namespace and name. Each of Karmada's components can be told where to keep its Lease.
pub const LEASES: [(&str, &str); 2] =
    [("karmada-system", "karmada-controller-manager"), ("kube-system", "karmada-scheduler")];
pub const POLICY_ID: &str = "propagationpolicy.karmada.io/permanent-id";
pub const BINDING_ID: &str = "resourcebinding.karmada.io/permanent-id";

fn meta(fields: Value) -> Value {
    json!({"metadata": fields})
}

fn owned_by(owner: &Value) -> Value {
    let (name, uid) = (&owner["metadata"]["name"], &owner["metadata"]["uid"]);
    let reference =
        json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": uid, "controller": true});
    meta(json!({"ownerReferences": [reference]}))
}

pub fn hub() -> World {
    let world = World::of(OldestHub, &[Usual; 2], fairlead::local::Nodes::None);
    let (backend, system) = (&world.members[1], world.hub.within("karmada-system"));
    let mut clusters = definition("Cluster").with(spec(json!({"group": "cluster.karmada.io", "scope": "Cluster"})));
    (clusters["metadata"]["name"], clusters["spec"]["versions"][0]["name"]) =
        ("clusters.cluster.karmada.io".into(), "v1alpha1".into());
    backend.create(clusters);
    // The hub has no certificate with which to vouch for a user.
    let grant = json!({"roleRef": {"kind": "ClusterRole", "name": "cluster-admin"}, "subjects": [{"kind": "User", "name": "system:anonymous"}]});
    backend.create(object("ClusterRoleBinding", "hub").with(grant));
    world.hub.create(object("Namespace", "karmada-system"));
    system.create(
        object("Service", "aggregated").with(spec(json!({"type": "ExternalName", "externalName": "localhost"}))),
    );
    world.hub.create(object("APIService", "v1alpha1.cluster.karmada.io").with(spec(json!({
        "group": "cluster.karmada.io", "version": "v1alpha1", "groupPriorityMinimum": 2000, "versionPriority": 10,
        "service": {"namespace": "karmada-system", "name": "aggregated", "port": world.fleet.members()[1].port},
        "insecureSkipTLSVerify": true,
    }))));
    eventually("the aggregated Clusters", 200, || world.hub.call("GET", &world.hub.path("Cluster"), &Value::Null).0);
    // `install` goes by discovery, which follows later. The dry run misses Clusters before it misses policies.
    eventually("discovery", true, || {
        let said = world.command(&["takeover", "--dry-run"]).stderr;
        String::from_utf8_lossy(&said).contains("does not serve PropagationPolicy")
    });
    world.succeed(&["install"]);

    let apis = [("apps/v1", "Deployment"), ("v1", "ConfigMap")]
        .map(|(version, kind)| json!({"groupVersion": version, "resources": [{"name": kind.to_lowercase() + "s", "kind": kind}]}));
    for member in world.fleet.members() {
        world.succeed(&["join", &member.name, "--cluster-kubeconfig", member.kubeconfig.to_str().unwrap()]);
        world.hub.patch(&format!("Cluster/{}/status", member.name), json!({"status": {"apiEnablements": apis}}));
        world.hub.create(object("Namespace", &format!("karmada-es-{}", member.name)));
    }
    for (namespace, name) in LEASES {
        let held = json!({"holderIdentity": "karmada-0", "leaseDurationSeconds": 1, "renewTime": "2999-01-01T00:00:00.000000Z"});
        world.hub.within(namespace).create(object("Lease", name).with(spec(held)));
    }
    world
}

/// They fail closed, and what they call is no webhook.
pub fn add_webhooks(world: &World) {
    let (hub, nowhere) = (&world.hub, json!({"url": format!("{}/webhook", world.members[0].url)}));
    let hook = |name: &str, groups: Value| {
        let rule =
            json!({"operations": ["CREATE", "UPDATE"], "apiGroups": groups, "apiVersions": ["*"], "resources": ["*"]});
        json!({"name": name, "rules": [rule], "clientConfig": nowhere, "sideEffects": "None", "admissionReviewVersions": ["v1"]})
    };
    let theirs = hook("work.karmada.io", json!(["work.karmada.io", "policy.karmada.io"]));
    hub.create(object("MutatingWebhookConfiguration", "mutating-config").with(json!({"webhooks": [theirs]})));
    let mixed = [hook("audit.example.com", json!(["example.com"])), theirs];
    hub.create(object("ValidatingWebhookConfiguration", "validating-config").with(json!({"webhooks": mixed})));

    let current = hub.read(BINDINGS, "/spec/versions/0");
    let older = current.clone().with(json!({"name": "v1alpha1", "storage": false}));
    let conversion =
        json!({"strategy": "Webhook", "webhook": {"clientConfig": nowhere, "conversionReviewVersions": ["v1"]}});
    hub.patch(BINDINGS, spec(json!({"versions": [older, current], "conversion": conversion})));
    hub.patch(BINDINGS, labelled("app.kubernetes.io/managed-by", Value::Null));
}

/// A Deployment and the ConfigMap that it needs, divided as Fairlead would not divide them, with an override for member2.
pub fn propagate(space: &Space) {
    let (name, namespace) = ("web", &space.namespace);
    let placement = by_room().with(
        json!({"replicaScheduling": {"replicaSchedulingType": "Divided", "replicaDivisionPreference": "Weighted"}}),
    );
    let stamped =
        meta(json!({"labels": {POLICY_ID: "policy-id"}, "finalizers": ["karmada.io/propagation-policy-controller"]}));
    space.create(placing(placement.clone()).with(spec(json!({"propagateDeps": true}))).with(stamped));
    let tag = json!({"imageOverrider": [{"component": "Tag", "operator": "replace", "value": "2"}]});
    let rule = json!({"targetCluster": {"clusterNames": ["member2"]}, "overriders": tag});
    space.create(
        object("OverridePolicy", "tag")
            .with(selecting(&[selector("Deployment")]))
            .with(spec(json!({"overrideRules": [rule]}))),
    );

    let annotations =
        json!({"propagationpolicy.karmada.io/name": "p", "propagationpolicy.karmada.io/namespace": namespace});
    let claim = meta(json!({"labels": {POLICY_ID: "policy-id"}, "annotations": annotations}));
    let volumes = spec(json!({"template": {"spec": {"volumes": [{"name": "v", "configMap": {"name": "settings"}}]}}}));
    let (web, settings) = (
        space.create(deployment(name, 5).with(volumes).with(claim.clone())),
        space.create(config_map("settings", "1")),
    );
    let clusters = json!([{"name": "member1", "replicas": 4}, {"name": "member2", "replicas": 1}]);
    let needs = json!([{"apiVersion": "v1", "kind": "ConfigMap", "namespace": namespace, "name": "settings"}]);
    let decided = meta(json!({
        "annotations": {"policy.karmada.io/applied-placement": placement.to_string(), "resourcebinding.karmada.io/dependencies": needs.to_string()},
        "finalizers": ["karmada.io/binding-controller", "karmada.io/binding-dependencies-distributor"],
    }));
    let placed = spec(json!({"replicas": 5, "placement": placement, "clusters": clusters, "propagateDeps": true}));
    space.create(binding(&web).with(claim).with(decided).with(placed));
    let parent = json!({"namespace": namespace, "name": "web-deployment", "clusters": clusters});
    space.create(binding(&settings).with(spec(json!({"requiredBy": [parent]}))));
    for (member, replicas) in [(1, 4), (2, 1)] {
        let mut share = web.clone().with(spec(json!({"replicas": replicas})));
        share["spec"]["template"]["spec"]["containers"][0]["image"] = format!("registry.example/app:{member}").into();
        deliver(space, member, &share);
        deliver(space, member, &settings);
    }
}

fn binding_name(template: &Value) -> String {
    format!("{}-{}", template["metadata"]["name"].as_str().unwrap(), template["kind"].as_str().unwrap().to_lowercase())
}

fn binding(template: &Value) -> Value {
    let Value::Object(metadata) = &template["metadata"] else { unreachable!() };
    let resource = Value::from_iter(["name", "namespace", "uid"].map(|field| (field, metadata[field].clone())));
    let resource = resource.with(json!({"apiVersion": template["apiVersion"], "kind": template["kind"]}));
    let marks = meta(json!({"labels": {BINDING_ID: "binding-id"}, "finalizers": ["karmada.io/binding-controller"]}));
    object("ResourceBinding", &binding_name(template))
        .with(owned_by(template))
        .with(marks)
        .with(spec(json!({"resource": resource})))
}

/// The Work, and the copy in the member.
pub fn deliver(space: &Space, member: usize, template: &Value) {
    let (name, home) = (binding_name(template), format!("karmada-es-member{member}"));
    let bound = meta(json!({
        "labels": {BINDING_ID: "binding-id", "work.karmada.io/permanent-id": "work-id"},
        "annotations": {"resourcebinding.karmada.io/name": name, "resourcebinding.karmada.io/namespace": space.namespace},
    }));
    let unset = meta(
        json!({"uid": null, "resourceVersion": null, "generation": null, "managedFields": null, "creationTimestamp": null}),
    );
    let annotations = json!({"work.karmada.io/name": name, "work.karmada.io/namespace": home, "resourcetemplate.karmada.io/uid": template["metadata"]["uid"]});
    let marks = meta(json!({"labels": {"karmada.io/managed": "true"}, "annotations": annotations}));
    let manifest = template.clone().with(unset).with(json!({"status": null})).with(bound.clone()).with(marks);
    let work = object("Work", &name).with(bound).with(meta(json!({"finalizers": ["karmada.io/execution-controller"]})));
    space.within(&home).create(work.with(spec(json!({"workload": {"manifests": [manifest]}}))));
    space.member(member).create(manifest);
}
