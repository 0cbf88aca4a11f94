//! Objects for the tests of decisions.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::aggregate::WorkSummary;
use crate::api::{
    binding::Binding,
    cluster::Cluster,
    common::{AnyObject, Health},
    marks::{BINDING_NAME, BINDING_NAMESPACE},
    names::execution_namespace,
    object::decode,
};

pub fn typed<T: DeserializeOwned>(value: Value) -> T {
    decode(&value).unwrap()
}

pub fn merged(mut base: Value, patch: Value) -> Value {
    json_patch::merge(&mut base, &patch);
    base
}

pub fn deployment(patch: Value) -> Value {
    let containers = json!([{"name": "app", "image": "registry.example/team/web:1"}]);
    let metadata = json!({"namespace": "shop", "name": "web", "uid": "u1", "resourceVersion": "7", "generation": 3});
    let spec = json!({"replicas": 6, "template": {"spec": {"containers": containers}}});
    merged(json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec}), patch)
}

pub fn cluster(name: &str, patch: Value) -> Arc<Cluster> {
    let apis = json!([{"groupVersion": "apps/v1", "resources": [{"name": "deployments", "kind": "Deployment"}]}]);
    let base = json!({"metadata": {"name": name}, "spec": {"syncMode": "Push"}, "status": {"apiEnablements": apis}});
    Arc::new(typed(merged(base, patch)))
}

pub fn binding(patch: Value) -> Binding {
    let resource = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "uid": "u1"});
    let metadata = json!({"namespace": "shop", "name": "web-deployment", "generation": 1});
    typed(merged(json!({"metadata": metadata, "spec": {"resource": resource, "replicas": 6, "placement": {}}}), patch))
}

/// The Work of `binding()` in a cluster, which has applied its share and has this many replicas ready.
pub fn work(cluster: &str, replicas: i32, ready: i32) -> WorkSummary {
    let annotations = json!({BINDING_NAMESPACE: "shop", BINDING_NAME.namespaced: "web-deployment"});
    let metadata = json!({"namespace": execution_namespace(cluster), "annotations": annotations});
    let manifest = deployment(json!({"spec": {"replicas": replicas}}));
    let mut work =
        WorkSummary::of(typed(json!({"metadata": metadata, "spec": {"workload": {"manifests": [manifest]}}})));
    work.status = Some(AnyObject(json!({"replicas": replicas, "updatedReplicas": replicas, "readyReplicas": ready})));
    work.health = if ready >= replicas { Health::Healthy } else { Health::Unhealthy };
    (work.template_uid, work.has_copy, work.outcome) = ("u1".into(), true, Some(Ok(())));
    work
}

/// A binding that is divided into these shares.
pub fn divided(shares: &[(&str, i32)]) -> Binding {
    let clusters: Vec<_> = shares.iter().map(|(name, replicas)| json!({"name": name, "replicas": replicas})).collect();
    let (replicas, placement) = (
        shares.iter().map(|(_, share)| share).sum::<i32>(),
        json!({"replicaScheduling": {"replicaSchedulingType": "Divided"}}),
    );
    binding(json!({"spec": {"replicas": replicas, "clusters": clusters, "placement": placement}}))
}
