//! What the operator reports, as pure functions of what it read.

use serde_json::Value;

use crate::{
    api::{
        common::{Condition, ConditionStatus},
        json::{self, number},
        object::{Name, decode},
        operator::READY,
    },
    runtime::error::Error,
};

fn unknown(type_: &str, reason: &str, message: &str) -> Condition {
    Condition { status: ConditionStatus::Unknown, ..Condition::new(type_, false, reason, message) }
}

fn is_current(object: &Value) -> bool {
    object["status"]["observedGeneration"].as_i64() == Some(number(&object["metadata"]["generation"]))
}

pub fn reconciled(failure: Option<&Error>) -> Condition {
    match failure {
        None => Condition::new("Reconciled", true, "AsSpecified", "what it owns is as its spec says"),
        Some(error) => Condition::new("Reconciled", false, "Failed", &error.to_string()),
    }
}

/// `job` is null if there is none.
pub fn installed(job: &Value) -> Condition {
    let (name, ended) = (Name::of(job).name, |how| json::condition(&job["status"], how)["status"] == "True");
    if ended("Complete") {
        Condition::new("Installed", true, "JobComplete", "the hub is set up, and each role has its credentials")
    } else if ended("Failed") {
        Condition::new("Installed", false, "JobFailed", &format!("read the log of Job {name}; delete it to try again"))
    } else if job.is_null() {
        unknown("Installed", "Pending", "the install Job has not been made")
    } else {
        unknown("Installed", "Installing", &format!("Job {name} has not finished"))
    }
}

/// `deployment` is null if there is none.
pub fn available(deployment: &Value) -> Condition {
    const TYPE: &str = "Available";
    let (status, wanted) = (&deployment["status"], number(&deployment["spec"]["replicas"]));
    let [all, updated, serving] = ["replicas", "updatedReplicas", "availableReplicas"].map(|it| number(&status[it]));
    let counts = format!("of {wanted} pods, {updated} are up to date and {serving} are available");
    let mut faults = [("ReplicaFailure", "True"), ("Progressing", "False")].into_iter();
    let fault = faults.find_map(|(type_, bad)| Some(json::condition(status, type_)).filter(|it| it["status"] == bad));
    if !is_current(deployment) {
        unknown(TYPE, "Pending", "the Deployment's controller has not seen its latest spec")
    } else if wanted == 0 {
        Condition::new(TYPE, false, "ScaledToZero", "no pod plays this role")
    } else if [all, updated, serving] == [wanted; 3] {
        Condition::new(TYPE, true, "RolledOut", &counts)
    } else if let Some(fault) = fault {
        Condition::new(TYPE, false, "Stuck", &format!("{counts}: {}", fault["message"].as_str().unwrap_or_default()))
    } else {
        Condition::new(TYPE, false, "RollingOut", &counts)
    }
}

/// A child's Ready under another name. What it said of an earlier spec says nothing of this one.
pub fn mirrored(type_: &str, child: &Value) -> Condition {
    match decode(json::condition(&child["status"], READY)) {
        Ok(ready) if is_current(child) => Condition { type_: type_.into(), ..ready },
        _ => unknown(type_, "Pending", "it has not reported on its latest spec"),
    }
}

/// Adds Ready, which repeats the first that is False, or else the first that is Unknown.
pub fn with_ready(mut conditions: Vec<Condition>) -> Vec<Condition> {
    let first = |status| conditions.iter().find(|condition| condition.status == status);
    let ready = match first(ConditionStatus::False).or_else(|| first(ConditionStatus::Unknown)) {
        Some(it) => Condition { type_: READY.into(), message: format!("{}: {}", it.type_, it.message), ..it.clone() },
        None => Condition::new(READY, true, READY, "every pod is up to date and available"),
    };
    conditions.push(ready);
    conditions
}

#[cfg(test)]
mod tests {
    use ConditionStatus::{False, True, Unknown};
    use serde_json::json;

    use super::*;

    #[test]
    fn a_deployment_is_available_once_its_latest_spec_is_all_that_runs() {
        let stuck = json!([{"type": "Progressing", "status": "False", "message": "timed out"}]);
        for (wanted, observed, [all, updated, serving], conditions, expected) in [
            (3, 2, [3, 3, 3], Value::Null, (True, "RolledOut")),
            (3, 1, [3, 3, 3], Value::Null, (Unknown, "Pending")),
            (3, 2, [4, 3, 3], Value::Null, (False, "RollingOut")),
            (3, 2, [3, 0, 3], Value::Null, (False, "RollingOut")),
            (3, 2, [3, 3, 2], stuck, (False, "Stuck")),
            (0, 2, [0, 0, 0], Value::Null, (False, "ScaledToZero")),
        ] {
            let status = json!({
                "observedGeneration": observed,
                "replicas": all,
                "updatedReplicas": updated,
                "availableReplicas": serving,
                "conditions": conditions,
            });
            let found =
                available(&json!({"metadata": {"generation": 2}, "spec": {"replicas": wanted}, "status": status}));
            assert_eq!((found.status, found.reason.as_str()), expected, "{status}");
        }
        assert_eq!(available(&Value::Null).status, Unknown);
    }

    #[test]
    fn a_child_is_mirrored_only_for_its_current_generation() {
        for (observed, expected) in [(json!(2), True), (json!(1), Unknown), (Value::Null, Unknown)] {
            let status = json!({"observedGeneration": observed, "conditions": [Condition::new(READY, true, "", "")]});
            let found = mirrored("APIReady", &json!({"metadata": {"generation": 2}, "status": status}));
            assert_eq!((found.type_.as_str(), found.status), ("APIReady", expected));
        }
    }

    #[test]
    fn ready_repeats_a_failure_before_a_wait() {
        let (fine, broken) = (Condition::new("A", true, "Fine", ""), Condition::new("C", false, "Broken", "why"));
        let waiting = unknown("B", "Pending", "soon");
        let ready = |conditions: &[&Condition]| {
            let ready = with_ready(conditions.iter().copied().cloned().collect()).pop().unwrap();
            (ready.status, ready.message)
        };
        assert_eq!(ready(&[&fine, &waiting, &broken]), (False, "C: why".into()));
        assert_eq!(ready(&[&fine, &waiting]), (Unknown, "B: soon".into()));
        assert_eq!(ready(&[&fine]).0, True);
    }
}
