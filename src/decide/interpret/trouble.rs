//! A member's own reason why a copy is not healthy. Each text stays the same while its cause does, so it costs one write.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::custom::{self, Note};
use crate::api::{
    common::{Health, abridge},
    json::{condition, items, number},
    object::{Meta, Name, ObjectKey},
    time::{self, Seconds},
};

/// Where it is in a copy's reported status.
pub const FIELD: &str = "fairlead.dev/reason";

pub fn reported(status: &Value) -> Option<&str> {
    status[FIELD].as_str()
}

/// Where a copy's reported status counts its pods that no node takes.
pub const UNSCHEDULABLE: &str = "fairlead.dev/unschedulable";

/// A stored format.
#[derive(Serialize, Deserialize)]
pub struct Unschedulable {
    pub pods: i32,
    /// Of the first of them, on the member's clock.
    pub since: Seconds,
}

pub fn unschedulable_since(pod: &Value) -> Option<Seconds> {
    let scheduled = condition(&pod["status"], "PodScheduled");
    time::parse(scheduled["lastTransitionTime"].as_str().filter(|_| scheduled["reason"] == "Unschedulable")?)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// `of_pods` is the trouble of one of its pods. A Job counts as healthy until it fails, even if no pod can start.
pub fn of_copy(copy: &Value, note: &Note, health: Health, of_pods: Option<String>) -> Option<String> {
    let (key, status) = (ObjectKey::of(copy), &copy["status"]);
    if custom::may_be_custom(&key.group) {
        let own = custom::health::judge(copy, note).1;
        return of_pods.or(own).filter(|_| health != Health::Healthy).map(|reason| abridge(&reason));
    }
    let has_pods = key.group == "apps" || key.is("batch", "Job") || key.is("", "Pod");
    let failure = ["ReplicaFailure", "Failed"].map(|type_| condition(status, type_));
    let own = failure.into_iter().find(|it| it["status"] == "True").map(|it| abridge(text(&it["message"])));
    own.or(of_pods).filter(|_| has_pods && (health != Health::Healthy || key.is("batch", "Job")))
}

/// What keeps a pod from running, and the workload that it belongs to.
pub fn of_pod(pod: &Value) -> Option<(ObjectKey, String)> {
    let (status, scheduled) = (&pod["status"], condition(&pod["status"], "PodScheduled"));
    let unplaced = (scheduled["reason"] == "Unschedulable")
        .then(|| format!("no node takes a pod: {}", text(&scheduled["message"])));
    let mut containers = items(&status["initContainerStatuses"]).iter().chain(items(&status["containerStatuses"]));
    let reason = unplaced.or_else(|| containers.find_map(of_container))?;
    let meta = Some(Meta::of(pod)).filter(|meta| !meta.is_deleting())?;
    let named = |api_version, kind, name| ObjectKey::new(api_version, kind, Name::new(&meta.namespace, name));
    let workload = match meta.owner_references.iter().find(|owner| owner.controller) {
        None => named("v1", "Pod", meta.name.as_str()),
        // A Deployment names each ReplicaSet after itself and this label.
        Some(owner) => {
            match meta.label("pod-template-hash").and_then(|it| owner.name.strip_suffix(it)?.strip_suffix('-')) {
                Some(deployment) => named("apps/v1", "Deployment", deployment),
                None => named(&owner.api_version, &owner.kind, &owner.name),
            }
        }
    };
    Some((workload, abridge(&reason)))
}

fn of_container(status: &Value) -> Option<String> {
    let (name, waiting, last) =
        (text(&status["name"]), &status["state"]["waiting"], &status["lastState"]["terminated"]);
    let cause = match text(&waiting["reason"]) {
        "ErrImagePull" | "ImagePullBackOff" => format!("cannot pull image {}", text(&status["image"])),
        _ if status["ready"] != true && last.is_object() => {
            format!("keeps ending: {}, with exit code {}", text(&last["reason"]), number(&last["exitCode"]))
        }
        "" | "ContainerCreating" | "PodInitializing" => return None,
        reason => format!("waits for {reason}: {}", text(&waiting["message"])),
    };
    Some(format!("container {name} {cause}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::decide::fixtures::merged;

    #[test]
    fn a_pods_trouble_is_its_deployments_and_does_not_change_with_each_retry() {
        let waiting = |reason| json!({"state": {"waiting": {"reason": reason, "message": "secret \"s\" not found"}}});
        let ended = json!({"lastState": {"terminated": {"reason": "OOMKilled", "exitCode": 137}}});
        for (container, expected) in [
            (waiting("ContainerCreating"), None),
            (waiting("ErrImagePull"), Some("cannot pull image i")),
            (waiting("ImagePullBackOff"), Some("cannot pull image i")),
            (
                waiting("CreateContainerConfigError"),
                Some("waits for CreateContainerConfigError: secret \"s\" not found"),
            ),
            (merged(waiting("CrashLoopBackOff"), ended.clone()), Some("keeps ending: OOMKilled, with exit code 137")),
            (ended.clone(), Some("keeps ending: OOMKilled, with exit code 137")),
            (merged(ended.clone(), json!({"ready": true})), None),
        ] {
            let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-5d", "uid": "1", "controller": true});
            let metadata =
                json!({"namespace": "shop", "labels": {"pod-template-hash": "5d"}, "ownerReferences": [owner]});
            let container = merged(json!({"name": "app", "image": "i"}), container);
            let found = of_pod(&json!({"metadata": metadata, "status": {"containerStatuses": [container]}}));
            let web = ObjectKey::new("apps/v1", "Deployment", Name::new("shop", "web"));
            assert_eq!(found, expected.map(|cause| (web, format!("container app {cause}"))));
        }
    }
}
