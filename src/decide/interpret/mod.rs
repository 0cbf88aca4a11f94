//! What Fairlead knows about the built-in kinds. `custom` has the others.

mod conditions;
pub mod custom;
pub mod dependencies;
mod job;
mod ownership;
mod rollout;
mod scaled;
pub mod service;
mod status;
pub mod trouble;

use serde_json::Value;

pub use self::{
    job::for_older_hub,
    ownership::{is_hub_annotation, prune, retain},
    rollout::show_failed_rollout,
    status::{
        aggregate_status, has_finished, has_old_pods, health, may_finish, out_of_touch, ready_count, reflect_status,
    },
};
use super::capacity::pod_requests;
use crate::api::{
    binding::{NodeClaim, PodRequirements, ReplicaRequirements},
    json,
    object::{Name, ObjectKey, decode, split_api_version, type_of},
    quantity::quantities,
};

fn group_and_kind(object: &Value) -> (&str, &str) {
    let (api_version, kind) = type_of(object);
    (split_api_version(api_version).0, kind)
}

/// A JSON Pointer to an object's pod spec, or to that of its pod template.
pub fn pod_spec_pointer(object: &Value) -> Option<&'static str> {
    match group_and_kind(object) {
        ("", "Pod") => Some("/spec"),
        ("apps", "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet") | ("batch", "Job") => {
            Some("/spec/template/spec")
        }
        ("batch", "CronJob") => Some("/spec/jobTemplate/spec/template/spec"),
        ("", "ReplicationController") => Some("/spec/template/spec"),
        ("", "PodTemplate") => Some("/template/spec"),
        _ => None,
    }
}

fn replica_field(object: &Value) -> Option<[&'static str; 2]> {
    replica_field_of(group_and_kind(object))
}

fn replica_field_of(group_and_kind: (&str, &str)) -> Option<[&'static str; 2]> {
    match group_and_kind {
        ("apps", "Deployment" | "StatefulSet" | "ReplicaSet") => Some(["spec", "replicas"]),
        ("batch", "Job") => Some(["spec", "parallelism"]),
        _ => None,
    }
}

/// Whether `replica_count` has a count for its kind.
pub fn is_counted(object: &ObjectKey) -> bool {
    replica_field_of((&object.group, &object.kind)).is_some() || object.is("", "Pod")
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
    let namespace = Some(Name::of(object).namespace);
    let needs = Some(pod_requirements(pod)?).filter(|needs| *needs != PodRequirements::default());
    Ok(Some((count, needs.map(|pod| ReplicaRequirements { pod, namespace }))))
}

pub fn pod_requirements(pod: &Value) -> Result<PodRequirements, String> {
    let node_claim = NodeClaim {
        hard_node_affinity: decode(&pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"])?,
        node_selector: decode::<Option<_>>(&pod["nodeSelector"])?.unwrap_or_default(),
        tolerations: decode::<Option<_>>(&pod["tolerations"])?.unwrap_or_default(),
    };
    Ok(PodRequirements {
        node_claim: Some(node_claim).filter(|claim| *claim != NodeClaim::default()),
        resource_request: quantities(&pod_requests(pod)),
        priority_class_name: decode(&pod["priorityClassName"])?,
    })
}

/// A Job's completions, unless it is elastic: an Indexed Job's may change in step with its parallelism.
pub fn fixed_completions(object: &Value) -> Option<i32> {
    let spec = &object["spec"];
    let is_elastic = spec["completionMode"] == "Indexed" && spec["completions"] == spec["parallelism"];
    decode(&spec["completions"]).ok().filter(|_| group_and_kind(object) == ("batch", "Job") && !is_elastic)
}

pub fn revise_replicas(object: &mut Value, replicas: i32) {
    if let Some(field) = replica_field(object) {
        json::set(object, &field, replicas);
    }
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
