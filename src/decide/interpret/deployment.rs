//! A Deployment's status, on its way from the members to the template.

use serde_json::{Value, json};

use crate::api::{binding::CopyStatus, json, marks::TEMPLATE_GENERATION};

const COUNTS: [&str; 5] = ["replicas", "updatedReplicas", "readyReplicas", "availableReplicas", "unavailableReplicas"];

fn number(value: &Value) -> i64 {
    value.as_i64().unwrap_or(0)
}

pub fn reflect(copy: &Value) -> Value {
    let rendered_from = json::annotation(copy, TEMPLATE_GENERATION).and_then(|text| text.parse::<i64>().ok());
    let mut status = json!({
        "generation": number(&copy["metadata"]["generation"]),
        "resourceTemplateGeneration": rendered_from.unwrap_or(0),
    });
    for field in COUNTS.into_iter().chain(["observedGeneration"]) {
        json::copy(&copy["status"], &mut status, &[field]);
    }
    status
}

pub fn has_rolled_out(copy: &Value) -> bool {
    let status = |field| number(&copy["status"][field]);
    status("observedGeneration") == number(&copy["metadata"]["generation"])
        && status("updatedReplicas") >= number(&copy["spec"]["replicas"])
        && status("availableReplicas") >= status("updatedReplicas")
}

pub fn aggregate(template: &Value, copies: &[CopyStatus]) -> Value {
    let reports: Vec<&Value> = copies.iter().map(|copy| copy.status.as_ref().map_or(&Value::Null, |s| &s.0)).collect();
    let mut status = Some(template["status"].clone()).filter(Value::is_object).unwrap_or_else(|| json!({}));
    for field in COUNTS {
        let sum = reports.iter().fold(0i64, |sum, report| sum.saturating_add(number(&report[field])));
        json::remove(&mut status, &[field]);
        if sum > 0 {
            json::set(&mut status, &[field], sum.min(i32::MAX.into()));
        }
    }
    let generation = number(&template["metadata"]["generation"]);
    let is_current = |report: &&Value| {
        number(&report["resourceTemplateGeneration"]) >= generation
            && number(&report["observedGeneration"]) >= number(&report["generation"])
    };
    if !reports.is_empty() && reports.iter().all(is_current) {
        json::set(&mut status, &["observedGeneration"], generation);
    }
    status
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decide::fixtures::{deployment, typed};

    fn copy(rendered_from: &str, status: Value) -> Value {
        deployment(json!({"metadata": {"annotations": {TEMPLATE_GENERATION: rendered_from}}, "status": status}))
    }

    fn summed(copies: &[Value]) -> Value {
        let item = |copy| typed(json!({"clusterName": "c", "status": reflect(copy)}));
        let template = deployment(json!({"status": {"observedGeneration": 2, "unavailableReplicas": 9}}));
        aggregate(&template, &copies.iter().map(item).collect::<Vec<_>>())
    }

    #[test]
    fn counts_add_up_and_the_generation_waits_for_every_copy() {
        let done = copy("3", json!({"observedGeneration": 3, "replicas": 2}));
        let unobserved = copy("3", json!({"observedGeneration": 2, "replicas": 4}));
        let outdated = copy("2", json!({"observedGeneration": 3, "replicas": 4}));
        assert_eq!(summed(&[done.clone(), done.clone()]), json!({"observedGeneration": 3, "replicas": 4}));
        assert_eq!(summed(&[done.clone(), unobserved]), json!({"observedGeneration": 2, "replicas": 6}));
        assert_eq!(summed(&[done, outdated]), json!({"observedGeneration": 2, "replicas": 6}));
        assert_eq!(summed(&[]), json!({"observedGeneration": 2}));
    }

    #[test]
    fn healthy_means_all_replicas_updated_and_available() {
        for (observed, updated, available, expected) in
            [(3, 6, 6, true), (2, 6, 6, false), (3, 5, 6, false), (3, 6, 5, false)]
        {
            let status =
                json!({"observedGeneration": observed, "updatedReplicas": updated, "availableReplicas": available});
            assert_eq!(has_rolled_out(&copy("3", status)), expected);
        }
    }
}
