//! Each condition of a template is the worst of its copies', and names the clusters that it is from.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::status::Sum;
use crate::api::{
    common::abridge,
    json::{self, condition, items},
};

const FROM: &str = "in ";
/// A condition with one of these in its type is bad news when it is True.
const TROUBLE: [&str; 13] = [
    "Stall",
    "Reconciling",
    "Fail",
    "Error",
    "Degraded",
    "Pressure",
    "Limited",
    "Invalid",
    "Unavailable",
    "Restarting",
    "Suspend",
    "Paused",
    "InProgress",
];

/// Lower is worse. A copy that lacks a condition has no such trouble, and has not reached such a state.
fn rank(type_: &str, condition: &Value) -> u8 {
    match (TROUBLE.iter().any(|word| type_.contains(word)), condition["status"].as_str()) {
        (true, Some("True")) | (false, Some("False")) => 0,
        (true, Some("False")) | (false, Some("True")) => 3,
        (true, None) => 4,
        (false, None) => 2,
        _ => 1,
    }
}

/// False if no copy has conditions, and none were merged before.
pub(super) fn merge(sum: &mut Sum) -> bool {
    let all = || sum.reports.iter().flat_map(|report| items(&report["conditions"]));
    let mut types: BTreeSet<_> = all().filter_map(|it| it["type"].as_str()).collect();
    let shown = condition(&sum.status, "Ready");
    types.extend(is_merged(shown).then_some("Ready"));
    let merged = |type_: &str| {
        let worst = sum.reports.iter().map(|report| condition(report, type_)).min_by_key(|it| rank(type_, it));
        let worst = worst.unwrap_or(&Value::Null);
        let clusters = sum.clusters_where(|report| condition(report, type_)["status"] == worst["status"]);
        let clusters = clusters.unwrap_or_else(|| "any cluster".into());
        let mut merged = worst.clone();
        if merged.is_null() {
            merged = all().find(|it| it["type"] == type_).unwrap_or(shown).clone();
            json_patch::merge(
                &mut merged,
                &json!({"status": "Unknown", "reason": "NotReported", "message": "not reported"}),
            );
        }
        let message = merged["message"].as_str().filter(|it| !it.is_empty()).map(|it| format!(": {it}"));
        merged["message"] = abridge(&format!("{FROM}{clusters}{}", message.unwrap_or_default())).into();
        let before = condition(&sum.status, type_);
        let since = before["lastTransitionTime"].as_str().filter(|_| before["status"] == merged["status"]);
        merged["lastTransitionTime"] = since.unwrap_or(sum.now).into();
        merged
    };
    let conditions: Vec<_> = types.into_iter().map(merged).collect();
    let is_ours = !conditions.is_empty() || sum.has_merged_conditions();
    if is_ours {
        json::set(&mut sum.status, &["conditions"], conditions);
    }
    is_ours
}

fn is_merged(condition: &Value) -> bool {
    condition["message"].as_str().is_some_and(|message| message.starts_with(FROM))
}

impl Sum<'_> {
    pub(super) fn has_merged_conditions(&self) -> bool {
        items(&self.status["conditions"]).iter().any(is_merged)
    }
}

/// Of a built-in kind's copy, without the times and messages that change more often than is worth a write.
pub(super) fn in_brief(status: &Value) -> Option<Value> {
    let brief = |it: &Value| json!({"type": it["type"], "status": it["status"], "reason": it["reason"]});
    Some(items(&status["conditions"])).filter(|all| !all.is_empty()).map(|all| all.iter().map(brief).collect())
}
