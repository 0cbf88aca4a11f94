//! A template's counts for tools that wait until it is ready, such as Helm, Flux and Argo CD.
//!
//! They compare its status with its spec, so 6 ready of 2 never passes, and 2 ready of the fleet's 6 may.

use serde_json::Value;

use crate::api::{
    json::{self, number},
    marks::STATUS_COUNTS,
};

const TOOLS_ANNOTATIONS: [&str; 3] =
    ["meta.helm.sh/release-name", "argocd.argoproj.io/tracking-id", "config.k8s.io/owning-inventory"];
const TOOLS_LABELS: [&str; 3] =
    ["argocd.argoproj.io/instance", "kustomize.toolkit.fluxcd.io/name", "helm.toolkit.fluxcd.io/name"];

pub fn is_for_a_tool(template: &Value) -> bool {
    match json::annotation(template, STATUS_COUNTS) {
        Some("Scaled") => true,
        Some("Summed") => false,
        _ => {
            let has = |field, key: &&str| template["metadata"][field][key].is_string();
            TOOLS_ANNOTATIONS.iter().any(|key| has("annotations", key))
                || TOOLS_LABELS.iter().any(|key| has("labels", key))
        }
    }
}

/// Scales the sums in `status` down to the template's own count, which they reach only once it `has_rolled_out`.
pub fn scale(kind: &str, template: &Value, status: &mut Value, has_rolled_out: bool) {
    let sums = status.clone();
    let sum = |count: &str| number(&sums[count]);
    let (wanted, all, serving, others): (_, _, [_; 2], &[_]) = match kind {
        "DaemonSet" => (sum("desiredNumberScheduled"), 0, ["numberReady", "numberAvailable"], &[]),
        _ => {
            let others = match kind {
                "Deployment" => &["replicas", "updatedReplicas"][..],
                "StatefulSet" => &["replicas", "updatedReplicas", "currentReplicas"],
                _ => &["replicas"],
            };
            let wanted = template["spec"]["replicas"].as_i64().unwrap_or(1);
            (wanted, sum("replicas"), ["readyReplicas", "availableReplicas"], others)
        }
    };
    // Copies can all be ready and still too few, as when a raise fits nowhere.
    let share = |count| sum(count).saturating_mul(wanted) / all.max(wanted).max(1);
    // An earlier observedGeneration tells every tool to wait. A missing one does not.
    let is_behind = (1..number(&template["metadata"]["generation"])).contains(&sum("observedGeneration"));
    let most_serving = if has_rolled_out || is_behind { wanted } else { (wanted - 1).max(0) };
    let mut counts: Vec<_> = others.iter().map(|count| (*count, share(count))).collect();
    counts.extend(serving.map(|count| (count, share(count).min(most_serving))));
    let unavailable = wanted - share(serving[1]).min(most_serving);
    counts.extend(match kind {
        "Deployment" => Some(("unavailableReplicas", unavailable)),
        "DaemonSet" => Some(("numberUnavailable", unavailable)),
        "ReplicaSet" => Some(("fullyLabeledReplicas", share("replicas"))),
        _ => None,
    });
    for (count, value) in counts {
        // The server shows some zeros and leaves out others, so a zero is written only over something else.
        if value == 0 && template["status"][count].is_null() {
            json::remove(status, &[count]);
        } else {
            json::set(status, &[count], value);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        api::marks::TEMPLATE_GENERATION,
        decide::{fixtures::merged, interpret::status::tests::summed},
    };

    fn workload(kind: &str, replicas: i64, fields: Value) -> Value {
        let metadata = json!({"name": "web", "generation": 2});
        merged(
            json!({"apiVersion": "apps/v1", "kind": kind, "metadata": metadata, "spec": {"replicas": replicas}}),
            fields,
        )
    }

    #[test]
    fn a_tools_mark_asks_for_scaled_counts_and_the_annotation_overrules_it() {
        for (metadata, expected) in [
            (json!({"labels": {"app.kubernetes.io/instance": "web"}}), false),
            (json!({"annotations": {"meta.helm.sh/release-name": "web"}}), true),
            (json!({"labels": {"kustomize.toolkit.fluxcd.io/name": "apps"}}), true),
            (json!({"annotations": {"argocd.argoproj.io/tracking-id": "a", STATUS_COUNTS: "Summed"}}), false),
            (json!({"annotations": {STATUS_COUNTS: "Scaled"}}), true),
        ] {
            assert_eq!(is_for_a_tool(&json!({"metadata": metadata})), expected, "{metadata}");
        }
    }

    /// What kstatus and Argo CD make of a workload's counts, by their documented rules. Neither program runs here.
    fn pass(kind: &str, wanted: i64, status: &Value) -> [bool; 2] {
        let count = |field: &str| number(&status[field]);
        let are_wanted = |fields: &[&str]| fields.iter().all(|field| count(field) == wanted);
        let (is_observed, is_unsaid) = (count("observedGeneration") == 2, status["observedGeneration"].is_null());
        let desired = count("desiredNumberScheduled");
        let (kstatus, argo) = match kind {
            "Deployment" => (
                are_wanted(&["replicas", "updatedReplicas", "readyReplicas", "availableReplicas"]),
                count("updatedReplicas") >= wanted.max(count("replicas"))
                    && count("availableReplicas") >= count("updatedReplicas"),
            ),
            "StatefulSet" => {
                (are_wanted(&["replicas", "readyReplicas", "currentReplicas"]), count("readyReplicas") >= wanted)
            }
            "ReplicaSet" => (
                are_wanted(&["replicas", "fullyLabeledReplicas", "readyReplicas", "availableReplicas"]),
                count("availableReplicas") >= wanted,
            ),
            _ => (is_observed && count("numberReady") >= desired, count("numberAvailable") >= desired),
        };
        [kstatus && (is_observed || is_unsaid), argo && is_observed]
    }

    #[test]
    fn tools_pass_a_workload_exactly_when_it_has_enough_replicas_and_all_are_ready() {
        for seed in 0..3000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let kind = random.choice(["Deployment", "StatefulSet", "ReplicaSet", "DaemonSet"]).unwrap();
            let (wanted, mut are_ready) = (random.i64(1..6), true);
            let mut total = 0;
            let copies = (0..random.usize(1..5)).map(|_| {
                let (share, state) = (random.i64(1..=wanted), random.u8(..8));
                are_ready &= state > 2;
                total += share;
                let (ready, rendered_from) = (share - i64::from(state == 0), if state == 1 { "1" } else { "2" });
                let status = json!({
                    "observedGeneration": 2, "replicas": share, "updatedReplicas": share, "currentReplicas": share,
                    "readyReplicas": ready, "availableReplicas": ready, "desiredNumberScheduled": share,
                    "updatedNumberScheduled": share, "numberReady": ready, "numberAvailable": ready,
                });
                let metadata = json!({"annotations": {TEMPLATE_GENERATION: rendered_from}});
                workload(kind, share, json!({"metadata": metadata, "status": (state != 2).then_some(status)}))
            });
            let copies: Vec<_> = copies.collect();
            are_ready &= kind == "DaemonSet" || total >= wanted;
            let before = json!({"observedGeneration": random.choice([None, Some(1), Some(2)]).unwrap()});
            let fields = json!({"metadata": {"annotations": {STATUS_COUNTS: "Scaled"}}, "status": before});
            let status = summed(&workload(kind, wanted, fields), &copies);
            // A DaemonSet none of whose copies has reported wants no pods, and so has none to hold back.
            if kind != "DaemonSet" || number(&status["desiredNumberScheduled"]) > 0 {
                assert_eq!(pass(kind, wanted, &status), [are_ready; 2], "seed {seed}: {kind} of {wanted}, {status}");
            }
            let ordered = ["availableReplicas", "readyReplicas", "replicas"].map(|count| number(&status[count]));
            assert!(ordered.is_sorted(), "seed {seed}: the server would refuse {status}");
        }
    }
}
