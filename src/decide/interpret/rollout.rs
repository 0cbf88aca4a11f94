//! The status of the kinds that roll out pods: Deployment, StatefulSet, DaemonSet and ReplicaSet.

use serde_json::{Value, json};

use super::{conditions, scaled, status::Sum};
use crate::api::{
    json::{self, condition, number},
    marks::TEMPLATE_GENERATION,
};

fn counts(kind: &str) -> &'static [&'static str] {
    match kind {
        "Deployment" => &["replicas", "updatedReplicas", "readyReplicas", "availableReplicas", "unavailableReplicas"],
        "StatefulSet" => &["replicas", "updatedReplicas", "readyReplicas", "availableReplicas", "currentReplicas"],
        "DaemonSet" => &[
            "desiredNumberScheduled",
            "currentNumberScheduled",
            "updatedNumberScheduled",
            "numberMisscheduled",
            "numberReady",
            "numberAvailable",
            "numberUnavailable",
        ],
        _ => &["replicas", "readyReplicas", "availableReplicas"],
    }
}

pub fn reflect(kind: &str, copy: &Value) -> Value {
    let rendered_from = json::annotation(copy, TEMPLATE_GENERATION).and_then(|text| text.parse::<i64>().ok());
    let mut status = json!({
        "generation": number(&copy["metadata"]["generation"]),
        "resourceTemplateGeneration": rendered_from.unwrap_or(0),
    });
    for field in counts(kind).iter().chain(&["observedGeneration"]) {
        json::copy(&copy["status"], &mut status, &[field]);
    }
    // Without their times and messages, which change more often than is worth a write.
    let conditions = ["Available", "Progressing"].map(|type_| condition(&copy["status"], type_));
    let brief = conditions.iter().filter(|c| !c.is_null()).map(|c| json!({"type": c["type"], "status": c["status"]}));
    if let Some(brief) = Some(brief.collect::<Vec<_>>()).filter(|brief| !brief.is_empty()) {
        json::set(&mut status, &["conditions"], brief);
    }
    if let Some(brief) = conditions::in_brief(&copy["status"]).filter(|_| kind == "ReplicaSet") {
        json::set(&mut status, &["conditions"], brief);
    }
    status
}

pub fn is_healthy(kind: &str, copy: &Value) -> bool {
    let (status, strategy) = (|field| number(&copy["status"][field]), &copy["spec"]["updateStrategy"]);
    let (wanted, updated, available) = match kind {
        "DaemonSet" => (status("desiredNumberScheduled"), status("updatedNumberScheduled"), status("numberAvailable")),
        _ => (number(&copy["spec"]["replicas"]), status("updatedReplicas"), status("availableReplicas")),
    };
    let updates_nothing = kind == "ReplicaSet" || strategy["type"] == "OnDelete";
    let to_update = wanted.saturating_sub(number(&strategy["rollingUpdate"]["partition"]));
    // The counts do not say which pods are available, so every pod that is on its way out is taken to be.
    let outgoing = status("replicas").saturating_sub(updated.max(wanted)).max(0);
    status("observedGeneration") == number(&copy["metadata"]["generation"])
        && (updates_nothing || updated >= to_update)
        && available.saturating_sub(outgoing) >= updated.max(wanted)
}

pub fn aggregate(kind: &str, sum: &mut Sum) {
    sum.add_up(counts(kind));
    let generation = number(&sum.template["metadata"]["generation"]);
    let has_rolled_out = sum.are_all_healthy()
        && sum.reports.iter().all(|report| {
            let count = |field| number(&report[field]);
            count("resourceTemplateGeneration") >= generation
                && count("observedGeneration") >= count("generation")
                && (kind != "Deployment" || count("replicas") <= count("updatedReplicas"))
        });
    if has_rolled_out {
        json::set(&mut sum.status, &["observedGeneration"], generation);
    }
    if scaled::is_for_a_tool(sum.template) {
        scaled::scale(kind, sum.template, &mut sum.status, has_rolled_out);
    } else {
        // It is never summed, and the server refuses one that is above `replicas`.
        json::remove(&mut sum.status, &["fullyLabeledReplicas"]);
    }
    if kind == "ReplicaSet" {
        conditions::merge(sum);
    }
    let has_news = |status: &Value| !status["conditions"].is_null();
    if kind != "Deployment" || !(has_news(&sum.status) || sum.reports.iter().any(|report| has_news(report))) {
        return;
    }
    match sum.clusters_where(|report| condition(report, "Available")["status"] != "True") {
        None => sum.record("Available", true, "MinimumReplicasAvailable", "available in every cluster"),
        Some(names) => sum.record("Available", false, "MinimumReplicasUnavailable", &format!("not in {names}")),
    }
    match sum.clusters_where(|report| condition(report, "Progressing")["status"] == "False") {
        Some(names) => sum.record("Progressing", false, "ProgressDeadlineExceeded", &format!("stuck in {names}")),
        None if has_rolled_out => sum.record("Progressing", true, "NewReplicaSetAvailable", "rolled out everywhere"),
        None => sum.record("Progressing", true, "ReplicaSetUpdated", "rolling out"),
    }
}

/// Makes a Deployment's summed `status` say that this generation will not be rolled out.
pub fn show_failed_rollout(template: &Value, status: &mut Value, message: &str, now: &str) {
    let shown = condition(&template["status"], "Progressing");
    let since = shown["lastTransitionTime"].as_str().filter(|_| shown["status"] == "False").unwrap_or(now);
    let failed = json!({
        "type": "Progressing",
        "status": "False",
        "reason": "ProgressDeadlineExceeded",
        "message": message,
        "lastTransitionTime": since,
    });
    let mut conditions = json::items(&status["conditions"]).to_vec();
    match conditions.iter_mut().find(|it| it["type"] == "Progressing") {
        Some(progressing) => json_patch::merge(progressing, &failed),
        None => conditions.push(failed),
    }
    json::set(status, &["conditions"], conditions);
    json::set(status, &["observedGeneration"], number(&template["metadata"]["generation"]));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decide::{fixtures::deployment, interpret::status::tests::summed};

    fn copy(rendered_from: &str, status: Value) -> Value {
        let done = json!({"observedGeneration": 3, "replicas": 6, "updatedReplicas": 6, "availableReplicas": 6});
        let metadata = json!({"annotations": {TEMPLATE_GENERATION: rendered_from}});
        deployment(json!({"metadata": metadata, "status": crate::decide::fixtures::merged(done, status)}))
    }

    #[test]
    fn the_generation_waits_until_every_copy_has_rolled_it_out() {
        let template = deployment(json!({"status": {"observedGeneration": 2}}));
        for (second, observed) in [
            (copy("3", json!({})), 3),
            (copy("2", json!({})), 2),
            (copy("3", json!({"observedGeneration": 2})), 2),
            (copy("3", json!({"replicas": 0, "updatedReplicas": 0, "availableReplicas": 0})), 2),
            (copy("3", json!({"replicas": 7})), 2),
            (crate::decide::fixtures::merged(copy("3", json!({})), json!({"unapplied": true})), 2),
            (copy("3", json!({"availableReplicas": 5})), 2),
        ] {
            let status = summed(&template, &[copy("3", json!({})), second.clone()]);
            assert_eq!(status["observedGeneration"], observed, "{second}");
            assert_eq!(status["replicas"], 6 + number(&second["status"]["replicas"]));
        }
        assert_eq!(summed(&template, &[]), json!({"observedGeneration": 2}));
    }

    #[test]
    fn conditions_name_the_clusters_that_hold_them_back() {
        let with = |holds: &str| {
            let conditions = ["Available", "Progressing"].map(|type_| json!({"type": type_, "status": holds}));
            copy("3", json!({"conditions": conditions}))
        };
        let said = |second: &str| {
            let status = summed(&deployment(json!({})), &[with("True"), with(second)]);
            ["Available", "Progressing"].map(|type_| condition(&status, type_)["message"].clone())
        };
        assert_eq!(said("True"), ["available in every cluster", "rolled out everywhere"]);
        assert_eq!(said("False"), ["not in c1", "stuck in c1"]);
    }

    #[test]
    fn healthy_means_updated_as_far_as_the_strategy_goes_and_available() {
        let partial = json!({"observedGeneration": 3, "updatedReplicas": 2, "availableReplicas": 6});
        let daemons = |available| json!({"observedGeneration": 3, "desiredNumberScheduled": 2, "updatedNumberScheduled": 2, "numberAvailable": available});
        for (kind, strategy, status, expected) in [
            ("Deployment", json!(null), &partial, false),
            ("ReplicaSet", json!(null), &partial, true),
            ("StatefulSet", json!({"rollingUpdate": {"partition": 4}}), &partial, true),
            ("StatefulSet", json!({"rollingUpdate": {"partition": 3}}), &partial, false),
            ("StatefulSet", json!({"type": "OnDelete"}), &partial, true),
            ("DaemonSet", json!(null), &daemons(2), true),
            ("DaemonSet", json!(null), &daemons(1), false),
        ] {
            let copy = deployment(json!({"spec": {"updateStrategy": strategy}, "status": status}));
            assert_eq!(is_healthy(kind, &copy), expected, "{kind} {strategy}");
        }
    }

    #[test]
    fn old_pods_that_are_still_available_do_not_make_a_copy_healthy() {
        for (wanted, replicas, updated, available, expected) in
            [(1, 2, 1, 1, false), (1, 2, 1, 2, true), (4, 5, 4, 4, false), (4, 4, 4, 4, true), (2, 5, 5, 5, true)]
        {
            let status = json!({
                "observedGeneration": 3, "replicas": replicas, "updatedReplicas": updated, "availableReplicas": available,
            });
            let copy = deployment(json!({"spec": {"replicas": wanted}, "status": status}));
            for kind in ["Deployment", "StatefulSet"] {
                assert_eq!(is_healthy(kind, &copy), expected, "{kind} {wanted} {status}");
            }
        }
    }
}
