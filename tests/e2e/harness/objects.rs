//! Manifests. `Api` adds the apiVersion.

use serde_json::{Value, json};

use super::api::{Api, api_version};

pub trait With {
    /// Applies a merge patch.
    fn with(self, patch: Value) -> Value;
}

impl With for Value {
    fn with(mut self, patch: Value) -> Value {
        json_patch::merge(&mut self, &patch);
        self
    }
}

pub fn object(kind: &str, name: &str) -> Value {
    json!({"kind": kind, "metadata": {"name": name}})
}

pub fn pod_template(name: &str) -> Value {
    json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "app", "image": "registry.example/app:1"}]}})
}

pub fn deployment(name: &str, replicas: u32) -> Value {
    let spec =
        json!({"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": pod_template(name)});
    object("Deployment", name).with(json!({"spec": spec}))
}

pub fn config_map(name: &str, value: &str) -> Value {
    object("ConfigMap", name).with(data(value))
}

pub fn data(value: &str) -> Value {
    json!({"data": {"key": value}})
}

pub fn labelled(key: &str, value: impl serde::Serialize) -> Value {
    json!({"metadata": {"labels": {key: value}}})
}

/// "Kind" or "Kind/name".
pub fn selector(what: &str) -> Value {
    let (kind, name) = what.split_once('/').map_or((what, None), |(kind, name)| (kind, Some(name)));
    json!({"apiVersion": api_version(kind), "kind": kind}).with(json!({"name": name}))
}

pub fn selecting(selectors: &[Value]) -> Value {
    json!({"spec": {"resourceSelectors": selectors}})
}

/// No members means all of them.
pub fn placed_on(members: &[u8]) -> Value {
    let names: Vec<_> = members.iter().map(|number| format!("member{number}")).collect();
    json!({"spec": {"placement": {"clusterAffinity": {"clusterNames": names}}}})
}

pub fn weighted(weights: &[(u8, u32)]) -> Value {
    let rule = |(member, weight): &(u8, u32)| json!({"targetCluster": {"clusterNames": [format!("member{member}")]}, "weight": weight});
    let list: Vec<_> = weights.iter().map(rule).collect();
    json!({"spec": {"placement": {"replicaScheduling": {"weightPreference": {"staticWeightList": list}}}}})
}

pub fn policy(name: &str, what: &str, members: &[u8]) -> Value {
    object("PropagationPolicy", name).with(selecting(&[selector(what)])).with(placed_on(members))
}

pub fn cluster_policy(name: &str, selector: Value, members: &[u8]) -> Value {
    object("ClusterPropagationPolicy", name).with(selecting(&[selector])).with(placed_on(members))
}

pub fn spec(fields: Value) -> Value {
    json!({"spec": fields})
}

pub fn requesting(cpu: &str) -> Value {
    let container = json!({"name": "app", "image": "registry.example/app:1", "resources": {"requests": {"cpu": cpu}}});
    spec(json!({"template": {"spec": {"containers": [container]}}}))
}

pub fn mounting(config_map: &str) -> Value {
    spec(json!({"template": {"spec": {"volumes": [{"name": "v", "configMap": {"name": config_map}}]}}}))
}

/// Exempts a policy from admission, as if it had been stored before the rules were.
pub fn unchecked() -> Value {
    labelled("unchecked", "true")
}

pub fn customization(name: &str, kind: &str, scripts: &[(&str, &str)]) -> Value {
    let scripts: Value = scripts.iter().map(|(field, script)| (*field, json!({"luaScript": script}))).collect();
    let target = json!({"apiVersion": "test.example/v1", "kind": kind});
    object("ResourceInterpreterCustomization", name).with(spec(json!({"target": target, "customizations": scripts})))
}

pub fn definition(kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    object("CustomResourceDefinition", &format!("{plural}.test.example")).with(spec(json!({
        "group": "test.example",
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}}],
    })))
}

/// A policy for every Deployment.
pub fn placing(placement: Value) -> Value {
    object("PropagationPolicy", "p")
        .with(selecting(&[selector("Deployment")]))
        .with(spec(json!({"placement": placement})))
}

/// Each member is a group of its own, in this order.
pub fn in_turn(members: &[u8]) -> Value {
    let group = |number| json!({"affinityName": format!("group{number}"), "clusterNames": [format!("member{number}")]});
    json!({"clusterAffinities": members.iter().map(group).collect::<Vec<_>>()})
}

pub fn by_room() -> Value {
    json!({"replicaScheduling": {"weightPreference": {"dynamicWeight": "AvailableReplicas"}}})
}

pub fn on_one() -> Value {
    json!({"spreadConstraints": [{"spreadByField": "cluster", "maxGroups": 1}]})
}

pub fn annotated(key: &str, value: impl serde::Serialize) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}

pub fn volume_claim(name: &str) -> Value {
    let fields = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    object("PersistentVolumeClaim", name).with(spec(fields))
}

/// Stands in for a member's volume controller, once the claim is there.
pub fn bind_claim(member: &Api, name: &str) {
    let claim = format!("PersistentVolumeClaim/{name}");
    member.uid(&claim);
    member.patch_as("kube-controller-manager", &claim, spec(json!({"volumeName": name})));
    member.patch(&format!("{claim}/status"), json!({"status": {"phase": "Bound", "capacity": {"storage": "1Gi"}}}));
}
