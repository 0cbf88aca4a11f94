//! What the simulated user keeps on the hub: one Deployment, two ConfigMaps that it may mount, and their policy.

use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::api::{
    marks::CLUSTER_FINALIZER,
    object::{Name, ObjectKey},
    resource::{BINDINGS, CLUSTERS, OVERRIDES, POLICIES, Resource},
    time,
};

pub const MEMBERS: [&str; 3] = ["a", "b", "c"];
pub const CONFIG_MAPS: [&str; 2] = ["blue", "green"];
/// Its pods never become ready.
pub const BAD_IMAGE: &str = "bad";
pub const NAMESPACE: &str = "shop";

/// Deployment and ConfigMap.
pub static KINDS: LazyLock<[Resource; 2]> = LazyLock::new(|| {
    [("apps/v1", "Deployment", "deployments"), ("v1", "ConfigMap", "configmaps")].map(|(api_version, kind, plural)| {
        Resource { api_version: api_version.into(), kind: kind.into(), plural: plural.into(), namespaced: true }
    })
});

pub fn web() -> ObjectKey {
    KINDS[0].key(Name::new(NAMESPACE, "web"))
}

pub fn config_map_key(name: &str) -> ObjectKey {
    KINDS[1].key(Name::new(NAMESPACE, name))
}

/// The last is a second Deployment, which only the scripted races make.
pub fn templates() -> [ObjectKey; 4] {
    [web(), config_map_key(CONFIG_MAPS[0]), config_map_key(CONFIG_MAPS[1]), KINDS[0].key(Name::new(NAMESPACE, "api"))]
}

pub fn policy_key() -> ObjectKey {
    POLICIES.namespaced.key(Name::new(NAMESPACE, "web"))
}

pub fn override_key() -> ObjectKey {
    OVERRIDES.namespaced.key(Name::new(NAMESPACE, "web"))
}

pub fn binding_key(name: &str) -> ObjectKey {
    BINDINGS.namespaced.key(Name::new(NAMESPACE, name))
}

pub fn cluster_key(name: &str) -> ObjectKey {
    CLUSTERS.key(Name::global(name))
}

pub fn object(resource: &Resource, name: &Name, mut fields: Value) -> Value {
    let mut head = json!({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": {"name": name.name}});
    if name.is_namespaced() {
        head["metadata"]["namespace"] = name.namespace.as_str().into();
    }
    json_patch::merge(&mut fields, &head);
    fields
}

pub fn pod_template(image: &str, config_map: &str) -> Value {
    let container = json!({"name": "web", "image": image, "envFrom": [{"configMapRef": {"name": config_map}}]});
    json!({"spec": {"containers": [container]}})
}

pub fn image_of(deployment: &Value) -> &str {
    deployment["spec"]["template"]["spec"]["containers"][0]["image"].as_str().unwrap_or_default()
}

pub fn config_map_of(deployment: &Value) -> &str {
    let container = &deployment["spec"]["template"]["spec"]["containers"][0];
    container["envFrom"][0]["configMapRef"]["name"].as_str().unwrap_or_default()
}

pub fn ready_condition(is_ready: bool) -> Value {
    let status = if is_ready { "True" } else { "False" };
    json!([{"type": "Ready", "status": status, "reason": "Probed", "message": "", "lastTransitionTime": time::format(0)}])
}

pub fn cluster_status() -> Value {
    let apis = KINDS
        .iter()
        .map(|it| json!({"groupVersion": it.api_version, "resources": [{"name": it.plural, "kind": it.kind}]}));
    let room = json!({"allocatable": {"pods": "100"}});
    json!({"conditions": ready_condition(true), "apiEnablements": apis.collect::<Vec<_>>(), "resourceSummary": room})
}

pub fn cluster(name: &str, status: Value) -> Value {
    let fields =
        json!({"metadata": {"finalizers": [CLUSTER_FINALIZER]}, "spec": {"syncMode": "Push"}, "status": status});
    object(&CLUSTERS, &Name::global(name), fields)
}

/// Divided among these members by their weights.
pub fn weighted(weights: &[(&str, u8)]) -> Value {
    let names: Vec<_> = weights.iter().map(|(name, _)| name).collect();
    let list =
        weights.iter().map(|(name, weight)| json!({"targetCluster": {"clusterNames": [name]}, "weight": weight}));
    json!({"clusterAffinity": {"clusterNames": names}, "replicaScheduling": {
        "replicaSchedulingType": "Divided",
        "replicaDivisionPreference": "Weighted",
        "weightPreference": {"staticWeightList": list.collect::<Vec<_>>()},
    }})
}

pub fn policy_spec(placement: Value) -> Value {
    json!({"resourceSelectors": [{"apiVersion": "apps/v1", "kind": "Deployment"}], "propagateDeps": true, "placement": placement})
}
