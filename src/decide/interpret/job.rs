//! A Job's status. The API server checks every step that it takes, and lets it take none back.

use serde_json::Value;

use super::status::Sum;
use crate::api::json::{self, condition, number};

pub const REFLECTED: [&str; 7] =
    ["active", "ready", "succeeded", "failed", "conditions", "startTime", "completionTime"];

pub fn is(status: &Value, type_: &str) -> bool {
    condition(status, type_)["status"] == "True"
}

pub fn has_finished(status: &Value) -> bool {
    is(status, "Complete") || is(status, "Failed")
}

pub fn aggregate(sum: &mut Sum) {
    let before = &sum.template["status"];
    if has_finished(before) {
        return;
    }
    sum.add_up(&["active", "ready", "succeeded", "failed"]);
    for counter in ["succeeded", "failed"] {
        if number(&sum.status[counter]) < number(&before[counter]) {
            json::copy(before, &mut sum.status, &[counter]);
        }
    }
    let failed_in = sum.clusters_where(|report| is(report, "Failed"));
    let is_complete = !sum.reports.is_empty() && sum.reports.iter().all(|report| is(report, "Complete"));
    let has_ended = is_complete || failed_in.is_some();
    // It cannot be corrected later, so it waits until no earlier one can come.
    let starts: Vec<_> = sum.reports.iter().filter_map(|report| report["startTime"].as_str()).collect();
    if before["startTime"].is_null() && !sum.reports.is_empty() && (has_ended || starts.len() == sum.reports.len()) {
        json::set(&mut sum.status, &["startTime"], starts.into_iter().min().unwrap_or(sum.now));
    }
    if sum.reports.iter().any(|report| !condition(report, "Suspended").is_null()) {
        match sum.clusters_where(|report| !is(report, "Suspended")) {
            None => sum.record("Suspended", true, "JobSuspended", "suspended in every cluster"),
            Some(names) => sum.record("Suspended", false, "JobResumed", &format!("not in {names}")),
        }
    }
    if has_ended {
        ["active", "ready"].iter().for_each(|count| drop(json::remove(&mut sum.status, &[count])));
    }
    if let Some(names) = failed_in {
        for type_ in ["FailureTarget", "Failed"] {
            sum.record(type_, true, "JobFailed", &format!("failed in {names}"));
        }
    } else if is_complete {
        sum.record("SuccessCriteriaMet", true, "CompletionsReached", "complete in every cluster");
        sum.record("Complete", true, "Completed", "complete in every cluster");
        let ends = sum.reports.iter().map(|report| &report["completionTime"]).chain([&sum.status["startTime"]]);
        let end = ends.filter_map(Value::as_str).max().unwrap_or(sum.now).to_owned();
        json::set(&mut sum.status, &["completionTime"], end);
    }
}

/// What to send in place of a status patch that the hub refused. Newer hubs demand `SuccessCriteriaMet` beside `Complete`,
/// and 1.30 refuses it on a Job with no success policy.
pub fn for_older_hub(mut patch: Value, refusal: &str) -> Option<Value> {
    let conditions = patch.pointer_mut("/status/conditions")?.as_array_mut()?;
    let position = conditions.iter().position(|it| it["type"] == "SuccessCriteriaMet")?;
    conditions.remove(position);
    refusal.contains("cannot set SuccessCriteriaMet").then_some(patch)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::decide::interpret::status::tests::summed;

    fn job(status: Value) -> Value {
        json!({"apiVersion": "batch/v1", "kind": "Job", "status": status})
    }

    fn ended(type_: &str, start: &str, end: &str) -> Value {
        let conditions = json!([{"type": type_, "status": "True"}]);
        job(json!({"succeeded": 2, "startTime": start, "completionTime": end, "conditions": conditions}))
    }

    #[test]
    fn success_criteria_are_left_out_only_for_a_hub_that_refuses_them() {
        let patch = |types: &[&str]| json!({"status": {"conditions": Value::from_iter(types.iter().map(|it| json!({"type": it})))}});
        let (both, old) = (["SuccessCriteriaMet", "Complete"], "cannot set SuccessCriteriaMet to NonIndexed Job");
        assert_eq!(for_older_hub(patch(&both), old), Some(patch(&["Complete"])));
        assert_eq!(for_older_hub(patch(&both), "startTime is required"), None);
        assert_eq!(for_older_hub(patch(&["Failed"]), old), None);
    }

    #[test]
    fn it_is_suspended_only_while_every_copy_is() {
        let suspended = |status| job(json!({"conditions": [{"type": "Suspended", "status": status}]}));
        for (second, expected) in
            [(suspended("True"), "True"), (suspended("False"), "False"), (job(json!({})), "False")]
        {
            assert_eq!(
                condition(&summed(&job(json!({})), &[suspended("True"), second]), "Suspended")["status"],
                expected
            );
        }
    }

    #[test]
    fn it_starts_with_the_first_and_ends_with_the_last_or_with_any_failure() {
        let running = job(json!({"active": 1, "startTime": "1"}));
        for (second, start, end, active, conditions) in [
            (job(json!({})), json!(null), json!(null), json!(null), vec![]),
            (running.clone(), json!("1"), json!(null), json!(1), vec![]),
            (ended("Complete", "3", "9"), json!("2"), json!("9"), json!(null), vec!["SuccessCriteriaMet", "Complete"]),
            (ended("Failed", "3", "9"), json!("2"), json!(null), json!(null), vec!["FailureTarget", "Failed"]),
        ] {
            let status = summed(&job(json!({})), &[ended("Complete", "2", "5"), second]);
            assert_eq!([&status["startTime"], &status["completionTime"], &status["active"]], [&start, &end, &active]);
            assert_eq!(json::items(&status["conditions"]).iter().map(|c| &c["type"]).collect::<Vec<_>>(), conditions);
        }
        assert_eq!(summed(&job(json!({})), &[running, ended("Failed", "3", "9")])["active"], json!(null));
    }

    #[test]
    fn nothing_is_taken_back() {
        let fresh = [job(json!({"active": 1, "startTime": "0"}))];
        let (begun, done) = (job(json!({"succeeded": 3, "startTime": "4"})), ended("Complete", "2", "5"));
        assert_eq!(summed(&begun, &fresh), json!({"active": 1, "succeeded": 3, "startTime": "4"}));
        assert_eq!(summed(&done, &fresh), done["status"]);
    }
}
