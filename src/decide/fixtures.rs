//! Objects for the tests of decisions.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::api::{binding::Binding, cluster::Cluster, object::decode};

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
