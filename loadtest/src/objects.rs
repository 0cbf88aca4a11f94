//! The objects that the load test writes.

use serde_json::{Value, json};

use crate::unlike::Manifest;

/// On a template that has been edited. It lets a watch on metadata tell which edit a copy has.
pub const REVISION: &str = "loadtest.fairlead.dev/revision";

fn containers(tag: u64) -> Value {
    let env: Vec<_> = (0..10).map(|i| json!({"name": format!("SETTING_{i}"), "value": format!("value-{i}")})).collect();
    json!([{"name": "app", "image": format!("registry.example/app:{tag}"), "env": env}])
}

pub fn deployment(name: &str, group: Option<usize>, replicas: usize, is_unlike: bool) -> Value {
    let mut labels = json!({"app": name});
    if let Some(group) = group {
        labels["group"] = group.to_string().into();
    }
    let mut deployment = json!({
        "metadata": {"name": name, "labels": labels},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": {"app": name}},
            "template": {"metadata": {"labels": {"app": name}}, "spec": {"containers": containers(1)}},
        },
    });
    if is_unlike {
        let own = Manifest::of(name, 1);
        deployment["metadata"]["annotations"] = own.annotations.into();
        let pod = &mut deployment["spec"]["template"];
        pod["metadata"]["annotations"] = own.pod_annotations.into();
        pod["spec"]["containers"] = own.containers.into();
    }
    deployment
}

/// A new image, and perhaps a new size.
pub fn edit(name: &str, revision: u64, replicas: Option<usize>, is_unlike: bool) -> Value {
    // A merge patch replaces a list whole.
    let containers: Value =
        if is_unlike { Manifest::of(name, revision + 1).containers.into() } else { containers(revision + 1) };
    let mut patch = json!({
        "metadata": {"annotations": {REVISION: revision.to_string()}},
        "spec": {"template": {"spec": {"containers": containers}}},
    });
    if let Some(replicas) = replicas {
        patch["spec"]["replicas"] = replicas.into();
    }
    patch
}

/// The status of a Deployment whose rollout is over.
pub fn rolled_out(deployment: &Value) -> Value {
    let replicas = &deployment["spec"]["replicas"];
    json!({
        "observedGeneration": deployment["metadata"]["generation"],
        "replicas": replicas,
        "updatedReplicas": replicas,
        "readyReplicas": replicas,
        "availableReplicas": replicas,
    })
}

/// Selects the Deployments of one group, or all.
pub fn selector(group: Option<usize>) -> Value {
    let mut selector = json!({"apiVersion": "apps/v1", "kind": "Deployment"});
    if let Some(group) = group {
        selector["labelSelector"] = json!({"matchLabels": {"group": group.to_string()}});
    }
    selector
}

pub fn policy(name: &str, selector: Value, clusters: &[&str], is_divided: bool) -> Value {
    let mut placement = json!({"clusterAffinity": {"clusterNames": clusters}});
    if is_divided {
        placement["replicaScheduling"] =
            json!({"replicaSchedulingType": "Divided", "replicaDivisionPreference": "Weighted"});
    }
    json!({"metadata": {"name": name}, "spec": {"resourceSelectors": [selector], "placement": placement}})
}

pub fn config_map(name: &str) -> Value {
    json!({"metadata": {"name": name, "labels": {"app": name}}, "data": {"settings": "key: value\n".repeat(50)}})
}

pub fn is_true(object: &Value, condition: &str) -> bool {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|found| found["type"] == condition && found["status"] == "True")
}
