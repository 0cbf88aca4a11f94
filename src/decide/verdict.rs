//! Whether a workload or a cluster is fine. `status`, `explain`, the metrics and the fleet page all ask here.

use std::collections::HashMap;

use serde::Serialize;

use super::{
    autoscale::{cron, federated},
    claim,
    drift::paused_until,
    interpret::trouble,
    rollout::is_stalled,
    taints,
    validate::Checked,
};
use crate::api::{
    autoscaling::{Autoscaler, SCALING_LIMITED},
    binding::{Binding, BindingSnapshot, CopyStatus, FROZEN, MOVE_HELD, SCHEDULED, TargetCluster},
    cluster::{BUSY, Cluster, READY},
    common::{Condition, Health},
    cron::CronAutoscaler,
    json::condition,
    object::{Meta, Name},
    policy::{Policy, Suspension},
    rollout::{Phase, RolloutStatus},
    time::{self, Seconds},
};

const NOT_READY: &str = "the cluster is not Ready";

/// The worst comes first. The names are public, in JSON and in a metric's label.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Cause {
    NotScheduled,
    NotApplied,
    Frozen,
    ClusterNotReady,
    NamespaceTerminating,
    RemovalHeld,
    RolloutStopped,
    Unhealthy,
    HealthUnknown,
    MoveHeld,
    Pending,
    RolloutWaiting,
    Suspended,
    Cordoned,
    RepairPaused,
}

impl Cause {
    pub const ALL: [Self; 15] = {
        use Cause::*;
        [
            NotScheduled,
            NotApplied,
            Frozen,
            ClusterNotReady,
            NamespaceTerminating,
            RemovalHeld,
            RolloutStopped,
            Unhealthy,
            HealthUnknown,
            MoveHeld,
            Pending,
            RolloutWaiting,
            Suspended,
            Cordoned,
            RepairPaused,
        ]
    };

    /// Someone asked for it, so nothing is broken.
    pub fn is_by_choice(self) -> bool {
        self >= Self::RolloutWaiting
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    pub cause: Cause,
    /// None if it is about no one copy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
    pub message: String,
}

impl Finding {
    fn new(cause: Cause, message: impl Into<String>) -> Self {
        Self { cause, cluster: None, message: message.into() }
    }
}

impl std::fmt::Display for Finding {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.cluster.iter().try_for_each(|cluster| write!(f, "{cluster}: "))?;
        f.write_str(&self.message)
    }
}

/// The worst comes first, and none means that it is fine. `is_away` may know of a cluster sooner than the binding does.
pub fn of_binding(Binding { metadata, spec, status }: &Binding, is_away: impl Fn(&str) -> bool) -> Vec<Finding> {
    let mut found = Vec::new();
    match Condition::find(&status.conditions, SCHEDULED) {
        _ if spec.suspension.as_ref().is_some_and(|suspension| suspension.scheduling == Some(true)) => {
            found.push(Finding::new(Cause::Suspended, "its scheduling is suspended"))
        }
        Some(failed) if !failed.holds() => found.push(Finding::new(Cause::NotScheduled, &failed.message)),
        None if spec.placement.is_some() && spec.clusters.is_empty() && !metadata.is_deleting() => {
            found.push(Finding::new(Cause::Pending, "it has not been placed yet"))
        }
        _ => {}
    }
    let frozen = Condition::find(&status.conditions, FROZEN);
    found
        .extend(frozen.map(|frozen| Finding::new(Cause::Frozen, format!("edits do not reach it: {}", frozen.message))));
    if let Some(held) = Condition::find(&status.conditions, MOVE_HELD) {
        let cause = if held.reason == "DeletionBrake" { Cause::RemovalHeld } else { Cause::MoveHeld };
        found.push(Finding::new(cause, &held.message));
    }
    let copies: HashMap<_, _> = status.aggregated_status.iter().map(|copy| (&*copy.cluster_name, copy)).collect();
    for cluster in spec.destinations() {
        let of_copy = of_copy(copies.get(cluster).copied(), spec.suspends_dispatch_to(cluster), is_away(cluster));
        found.extend(of_copy.map(|finding| Finding { cluster: Some(cluster.into()), ..finding }));
    }
    found.sort_by_key(|finding| finding.cause);
    found
}

/// A suspended copy can be broken as well.
pub fn of_copy(copy: Option<&CopyStatus>, is_suspended: bool, is_away: bool) -> impl Iterator<Item = Finding> + use<> {
    let status = copy.and_then(|copy| copy.status.as_ref()).map_or(&serde_json::Value::Null, |status| &status.0);
    let (reason, health) = (trouble::reported(status), copy.and_then(|copy| copy.health).unwrap_or_default());
    let is_applied = copy.is_some_and(|copy| copy.applied == Some(true));
    let broken = match copy.and_then(|copy| copy.applied_message.as_ref()) {
        _ if is_away => Some(Finding::new(Cause::ClusterNotReady, NOT_READY)),
        Some(refusal) => Some(Finding::new(Cause::NotApplied, refusal)),
        None if !is_applied && !is_suspended => Some(Finding::new(Cause::Pending, "it is not applied yet")),
        None if health == Health::Unhealthy || reason.is_some() => {
            let has_stopped = condition(status, "Progressing")["status"] == "False";
            let state = if has_stopped { "its rollout has stopped" } else { "it is not healthy" };
            Some(Finding::new(Cause::Unhealthy, reason.map_or(state.into(), |reason| format!("{state}: {reason}"))))
        }
        None if is_applied && health == Health::Unknown => Some(Finding::new(
            Cause::HealthUnknown,
            "its health is unknown; its controller may be silent, or the cluster out of reach",
        )),
        None => None,
    };
    broken.into_iter().chain(is_suspended.then(|| Finding::new(Cause::Suspended, "changes are suspended")))
}

/// For a workload with a copy in a cluster that is not ready.
pub fn of_away(cluster: &str) -> Finding {
    Finding { cluster: Some(cluster.into()), ..Finding::new(Cause::ClusterNotReady, NOT_READY) }
}

/// A dependency is suspended too where no policy places it, and every workload that needs it is suspended.
pub fn is_suspended_with_parents<'a>(
    cluster: &str,
    is_placed_there: bool,
    mut of_those_needing: impl Iterator<Item = Option<&'a Suspension>>,
) -> bool {
    !is_placed_there && of_those_needing.all(|suspension| suspension.is_some_and(|it| it.covers(cluster)))
}

pub fn excuse_followers<'a>(
    findings: &mut [Finding],
    parents: &[BindingSnapshot],
    own: &[TargetCluster],
    suspension_of: impl Fn(&str) -> Option<&'a Suspension>,
) {
    for finding in findings.iter_mut().filter(|finding| finding.cause == Cause::Pending) {
        let Some(cluster) = &finding.cluster else { continue };
        let is_among = |targets: &[TargetCluster]| targets.iter().any(|target| target.name == *cluster);
        let needing = parents.iter().filter(|parent| is_among(&parent.clusters));
        if is_suspended_with_parents(cluster, is_among(own), needing.map(|parent| suspension_of(&parent.name))) {
            (finding.cause, finding.message) =
                (Cause::Suspended, "changes are suspended, as its workloads' are".into());
        }
    }
}

pub fn of_cluster(cluster: &Cluster, now: Seconds) -> Vec<Finding> {
    let mut found = Vec::new();
    if !cluster.is_ready() {
        let why = Condition::find(&cluster.status.conditions, READY).map(|ready| ready.message.as_str());
        let message = format!("not ready: {}", why.unwrap_or("no applier has looked at it"));
        found.push(Finding::new(Cause::ClusterNotReady, message));
    } else if let Some(busy) = Condition::find(&cluster.status.conditions, BUSY) {
        found.push(Finding::new(Cause::HealthUnknown, &busy.message));
    }
    let has = |key| cluster.spec.taints.iter().any(|taint| taint.key == key);
    if has(taints::DRAIN) {
        found.push(Finding::new(Cause::Cordoned, "drained: workloads leave it, and it takes no new ones"));
    } else if has(taints::CORDON) {
        found.push(Finding::new(Cause::Cordoned, "cordoned: it takes no new workloads"));
    }
    found.extend(of_pause(&cluster.metadata, now));
    found
}

/// A template that such a policy would claim has no binding to say so.
pub fn of_policy(policy: &Checked<Policy>, has_override: impl Fn(&Name) -> bool) -> Option<Finding> {
    let missing = claim::awaited(&policy.object, Some(0), has_override);
    let missing = missing.map(|(resource, name)| format!("it waits for {} {name}", resource.kind));
    let why = policy.fault.as_ref().map(|fault| format!("it is invalid: {fault}")).or(missing)?;
    Some(Finding::new(Cause::Frozen, why))
}

/// For a Cluster or a Work.
pub fn of_pause(object: &Meta, now: Seconds) -> Option<Finding> {
    let until = time::format(paused_until(object, now)?);
    Some(Finding::new(Cause::RepairPaused, format!("repair of drift is paused until {until}")))
}

pub fn of_namespace(namespace: &Meta) -> Option<Finding> {
    let since = namespace.deletion_timestamp.as_ref()?;
    Some(Finding::new(
        Cause::NamespaceTerminating,
        format!("namespace {} is terminating, since {since}", namespace.name),
    ))
}

pub fn of_rollout(status: &RolloutStatus, now: Seconds) -> Option<Finding> {
    let phase = status.phase?;
    let cause = match phase {
        _ if phase.is_trouble() || is_stalled(status, now) => Cause::RolloutStopped,
        Phase::Complete => return None,
        _ => Cause::RolloutWaiting,
    };
    Some(Finding::new(cause, format!("{}: {}", phase.name(), status.message.as_deref().unwrap_or_default())))
}

pub fn of_autoscaler(autoscaler: &Autoscaler) -> Option<Finding> {
    let is_fault = |it: &&Condition| !it.holds() && it.type_ != SCALING_LIMITED && it.reason != federated::DISABLED;
    autoscaler.status.conditions.iter().find(is_fault).map(|fault| Finding::new(Cause::Frozen, &fault.message))
}

pub fn of_cron(autoscaler: &CronAutoscaler) -> Option<Finding> {
    cron::fault(autoscaler).map(|fault| Finding::new(Cause::Frozen, fault))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::decide::fixtures::{merged, typed};

    fn judge(spec: Value, status: Value, is_away: bool) -> String {
        let resource = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
        let spec = merged(json!({"resource": resource, "clusters": [{"name": "a"}], "placement": {}}), spec);
        let binding = typed(json!({"metadata": {}, "spec": spec, "status": status}));
        let lines: Vec<_> = of_binding(&binding, |_| is_away).iter().map(|it| format!("{:?} {it}", it.cause)).collect();
        lines.join(" | ")
    }

    #[test]
    fn only_a_copy_that_is_applied_healthy_and_in_reach_is_fine() {
        let stopped =
            json!({"conditions": [{"type": "Progressing", "status": "False"}], trouble::FIELD: "exceeded quota"});
        let (plain, held) = (json!({}), json!({"suspension": {"dispatching": true}}));
        for (spec, copy, is_away, expected) in [
            (&plain, json!({}), false, ""),
            (&plain, json!({}), true, "ClusterNotReady a: the cluster is not Ready"),
            (
                &plain,
                json!({"health": "Unknown"}),
                false,
                "HealthUnknown a: its health is unknown; its controller may be silent, or the cluster out of reach",
            ),
            (&plain, json!({"status": {"conditions": stopped["conditions"]}}), false, ""),
            (&plain, json!({"health": "Unhealthy"}), false, "Unhealthy a: it is not healthy"),
            (
                &plain,
                json!({"status": stopped, "health": "Unhealthy"}),
                false,
                "Unhealthy a: its rollout has stopped: exceeded quota",
            ),
            (&plain, json!({"applied": null}), false, "Pending a: it is not applied yet"),
            (&plain, json!({"clusterName": "b"}), false, "Pending a: it is not applied yet"),
            (&plain, json!({"applied": null, "appliedMessage": "no"}), false, "NotApplied a: no"),
            (&held, json!({"applied": null}), false, "Suspended a: changes are suspended"),
            (
                &held,
                json!({"applied": null, "health": "Unhealthy"}),
                false,
                "Unhealthy a: it is not healthy | Suspended a: changes are suspended",
            ),
        ] {
            let copy = merged(json!({"clusterName": "a", "applied": true, "health": "Healthy"}), copy);
            assert_eq!(judge(spec.clone(), json!({"aggregatedStatus": [copy]}), is_away), expected);
        }
    }

    #[test]
    fn a_binding_with_no_cluster_is_fine_only_if_it_is_meant_to_have_none() {
        let with = |type_, holds, reason| json!({"conditions": [Condition::new(type_, holds, reason, "why")]});
        for (spec, status, expected) in [
            (json!({}), json!({}), "Pending it has not been placed yet"),
            (json!({"placement": null}), with("FullyApplied", false, "Failed"), ""),
            (json!({"placement": null}), with(FROZEN, true, "Fault"), "Frozen edits do not reach it: why"),
            (json!({}), with(SCHEDULED, true, "Success"), ""),
            (json!({}), with(SCHEDULED, false, "NoClusterFit"), "NotScheduled why"),
            (json!({"suspension": {"scheduling": true}}), json!({}), "Suspended its scheduling is suspended"),
            (json!({"placement": null}), with(MOVE_HELD, true, "DeletionBrake"), "RemovalHeld why"),
            (json!({"placement": null}), with(MOVE_HELD, true, "WaitingForCluster"), "MoveHeld why"),
        ] {
            assert_eq!(judge(merged(spec, json!({"clusters": []})), status, false), expected);
        }
    }
}
