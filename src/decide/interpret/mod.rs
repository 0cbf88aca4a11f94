//! What Fairlead knows about particular kinds. Any other kind is copied whole, and has no replicas.

mod deployment;
mod ownership;

use serde_json::Value;

pub use self::ownership::{prune, retain};
use super::capacity::pod_requests;
use crate::api::{
    binding::{CopyStatus, NodeClaim, PodRequirements, ReplicaRequirements},
    common::Health,
    json,
    object::{Name, decode, split_api_version, type_of},
    quantity::quantities,
};

fn group_and_kind(object: &Value) -> (&str, &str) {
    let (api_version, kind) = type_of(object);
    (split_api_version(api_version).0, kind)
}

/// A JSON Pointer to the spec of the pods that an object runs.
pub fn pod_spec_pointer(object: &Value) -> Option<&'static str> {
    match group_and_kind(object) {
        ("", "Pod") => Some("/spec"),
        ("apps", "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet") | ("batch", "Job") => {
            Some("/spec/template/spec")
        }
        _ => None,
    }
}

fn replica_field(object: &Value) -> Option<[&'static str; 2]> {
    match group_and_kind(object) {
        ("apps", "Deployment" | "StatefulSet" | "ReplicaSet") => Some(["spec", "replicas"]),
        ("batch", "Job") => Some(["spec", "parallelism"]),
        _ => None,
    }
}

/// None for what is not a workload.
pub fn replica_count(object: &Value) -> Result<Option<i32>, String> {
    let Some(field) = replica_field(object) else { return Ok((group_and_kind(object) == ("", "Pod")).then_some(1)) };
    let count = decode::<Option<i32>>(json::get(object, &field)).map_err(|_| field.join(".") + " is not a count")?;
    Ok(count.or(Some(1)))
}

/// How many replicas a workload has, and what each needs.
pub fn replicas(object: &Value) -> Result<Option<(i32, Option<ReplicaRequirements>)>, String> {
    let Some(count) = replica_count(object)? else { return Ok(None) };
    let pod = pod_spec_pointer(object).and_then(|pointer| object.pointer(pointer)).unwrap_or(&Value::Null);
    let node_claim = NodeClaim {
        hard_node_affinity: decode(&pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"])?,
        node_selector: decode::<Option<_>>(&pod["nodeSelector"])?.unwrap_or_default(),
        tolerations: decode::<Option<_>>(&pod["tolerations"])?.unwrap_or_default(),
    };
    let needs = PodRequirements {
        node_claim: Some(node_claim).filter(|claim| *claim != NodeClaim::default()),
        resource_request: quantities(&pod_requests(pod)),
        priority_class_name: decode(&pod["priorityClassName"])?,
    };
    let namespace = Some(Name::of(object).namespace);
    let requirements = (needs != PodRequirements::default()).then_some(ReplicaRequirements { pod: needs, namespace });
    Ok(Some((count, requirements)))
}

pub fn revise_replicas(object: &mut Value, replicas: i32) {
    if let Some(field) = replica_field(object) {
        json::set(object, &field, replicas);
    }
}

/// The part of a copy's status that goes to the hub.
pub fn reflect_status(copy: &Value) -> Option<Value> {
    match group_and_kind(copy) {
        ("apps", "Deployment") => Some(deployment::reflect(copy)),
        _ => Some(json::without_nulls(&copy["status"]))
            .filter(|status| status.is_object() && json::fits_in_object(status)),
    }
}

pub fn health(copy: &Value) -> Health {
    match group_and_kind(copy) {
        ("apps", "Deployment") if deployment::has_rolled_out(copy) => Health::Healthy,
        ("apps", "Deployment") => Health::Unhealthy,
        // What has no status has nothing to wait for.
        _ if copy["status"].is_null() => Health::Healthy,
        _ => Health::Unknown,
    }
}

/// The template's status, from that of the copy in each cluster that should have one. None leaves it as it is.
pub fn aggregate_status(template: &Value, copies: &[CopyStatus]) -> Option<Value> {
    (group_and_kind(template) == ("apps", "Deployment")).then(|| deployment::aggregate(template, copies))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::decide::fixtures::deployment;

    #[test]
    fn only_known_workloads_have_replicas() {
        let count = |patch| replicas(&deployment(patch)).map(|found| found.map(|(count, _)| count));
        assert_eq!(count(json!({})), Ok(Some(6)));
        assert_eq!(count(json!({"spec": {"replicas": null}})), Ok(Some(1)));
        assert_eq!(count(json!({"apiVersion": "other.example/v1"})), Ok(None));
        assert_eq!(count(json!({"spec": {"replicas": "many"}})), Err("spec.replicas is not a count".into()));
    }

    #[test]
    fn requirements_come_from_the_pod() {
        let pod = json!({"nodeSelector": {"gpu": "yes"}, "containers": [{"resources": {"requests": {"cpu": "0.5"}}}]});
        let (_, needs) = replicas(&deployment(json!({"spec": {"template": {"spec": pod}}}))).unwrap().unwrap();
        let claim = json!({"nodeSelector": {"gpu": "yes"}});
        assert_eq!(json!(needs), json!({"namespace": "shop", "nodeClaim": claim, "resourceRequest": {"cpu": "500m"}}));
    }
}
