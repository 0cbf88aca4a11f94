//! The status of a custom kind's template: that of its worst copy, with sums for counts and the worst of each condition.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{Description, crd, health, pointers};
use crate::{
    api::{
        binding::CopyStatus,
        common::Health,
        json::{self, items, number},
        object::ObjectKey,
    },
    decide::interpret::{
        conditions,
        status::{Sum, has_finished, out_of_touch},
    },
};

const OBSERVED: &str = "observedGeneration";

/// Without what Fairlead added to it. Null if that is all.
fn own_part(report: &Value) -> Value {
    let fields = report.as_object().into_iter().flatten().filter(|(key, _)| !key.starts_with("fairlead.dev/"));
    let own: serde_json::Map<_, _> = fields.map(|(key, value)| (key.clone(), value.clone())).collect();
    if own.is_empty() { Value::Null } else { own.into() }
}

impl Description {
    /// None leaves it as it is.
    pub fn aggregate_status(&self, template: &Value, copies: &[CopyStatus], now: &str) -> Option<Value> {
        let (schema, key) = (self.version.as_ref()?.status.as_ref()?, ObjectKey::of(template));
        let mut sum = Sum::of(template, copies, now);
        let is_done = |at: usize| has_finished(&key, sum.reports[at]);
        let is = |at: usize, health| copies[at].health == Some(health) || (health == Health::Healthy && is_done(at));
        let speaking = (0..copies.len()).filter(|at| !own_part(sum.reports[*at]).is_null());
        let worst = speaking.min_by_key(|at| (!is(*at, Health::Unhealthy), is(*at, Health::Healthy), is_done(*at)));
        let mut status = match worst {
            Some(at) => own_part(sum.reports[at]),
            // No copy ever reported, or the status is that of a controller on the hub.
            None if !sum.has_merged_conditions() && self.counts(&sum).is_empty() => return None,
            None => sum.status.clone(),
        };
        // One copy's phase must not speak for others that are silent or out of touch.
        let is_doubtful = |at: usize| copies.len() > 1 && !is(at, Health::Unhealthy) && !sum.is_paused(at);
        if worst.is_none_or(|at| is_doubtful(at) && !(0..copies.len()).all(|at| is(at, Health::Healthy))) {
            let is_needed =
                |field: &String| field == "conditions" || items(&schema["required"]).iter().any(|it| it == field);
            status.as_object_mut()?.retain(|field, _| is_needed(field));
        }
        for count in self.counts(&sum) {
            let total =
                sum.reports.iter().fold(0i64, |total, it| total.saturating_add(number(pointers::get(it, &count))));
            pointers::set(&mut status, &count, total.clamp(0, i32::MAX.into()));
        }
        let observed = observed(&sum);
        if conditions::merge(&mut sum) {
            json::copy(&sum.status, &mut status, &["conditions"]);
        } else if worst.is_none() {
            out_of_touch(&mut status);
        }
        show_observed(&mut status, &sum, observed);
        crd::prune(&mut status, schema);
        Some(json::without_nulls(&status))
    }

    /// The pointers to the counts that a copy has, or the hub still shows.
    fn counts(&self, sum: &Sum) -> BTreeSet<String> {
        let scale = self.version.iter().flat_map(|version| &version.scale).map(|(_, status)| status);
        let patterns: Vec<_> = scale.chain(self.known.iter().flat_map(|known| &known.sums)).collect();
        let mut counts = BTreeSet::new();
        for status in sum.reports.iter().copied().chain([&sum.status]) {
            let mut found = pointers::find(status, "/*");
            found.retain(|(at, _)| at.to_lowercase().ends_with("replicas") && !at.starts_with("/fairlead.dev"));
            found.extend(patterns.iter().flat_map(|pattern| pointers::find(status, pattern)));
            counts.extend(found.into_iter().filter(|(_, value)| value.is_i64()).map(|(at, _)| at));
        }
        counts
    }
}

impl Sum<'_> {
    fn is_paused(&self, at: usize) -> bool {
        let key = ObjectKey::of(self.template);
        let known = super::known::find(&key.group, &key.kind);
        known.is_some_and(|known| known.paused.shown(&Value::Null, self.reports[at]).is_some())
    }
}

/// The template's generation once every copy is healthy at it, so that a tool that waits sees no earlier health.
fn observed(sum: &Sum) -> i64 {
    let generation = number(&sum.template["metadata"]["generation"]);
    let has_seen = sum.reports.iter().all(|report| number(&report[health::GENERATION]) >= generation);
    let before = health::observed_generation(&sum.status).unwrap_or(0);
    if has_seen && sum.are_all_healthy() { generation } else { before }
}

/// A copy's own generations mean nothing on the hub.
fn show_observed(status: &mut Value, sum: &Sum, observed: i64) {
    let like = |given: &Value, number: i64| if given.is_string() { json!(number.to_string()) } else { json!(number) };
    if let Some(given) = sum.reports.iter().copied().chain([&sum.status]).find_map(|status| status.get(OBSERVED)) {
        json::set(status, &[OBSERVED], like(given, observed));
    }
    // A status's own may default to -1, which the schema of a condition refuses.
    for given in json::items_mut(status, "/conditions").iter_mut().filter_map(|it| it.get_mut(OBSERVED)) {
        *given = like(given, observed.max(0));
    }
}
