//! When a copy that its binding no longer names may go.

use super::aggregate::finished_copy;
use crate::api::{binding::Binding, marks::APPLIED_PLACEMENT};

/// The binding must record a decision, since an empty list may only mean that none was made, and every cluster that it
/// names must be served.
pub fn may_remove_any(binding: &Binding, is_served: impl Fn(&str) -> bool) -> bool {
    let spec = &binding.spec;
    let is_decided = !spec.clusters.is_empty()
        || binding.metadata.annotation(APPLIED_PLACEMENT).is_some()
        || (spec.placement.is_none() && !spec.required_by.is_empty());
    is_decided && spec.destinations().iter().all(|name| is_served(name) || finished_copy(binding, name).is_some())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::decide::fixtures::binding;

    #[test]
    fn a_copy_goes_only_after_a_decision_whose_clusters_are_all_served() {
        let (on_a, on_b) = (json!([{"name": "a"}]), json!([{"name": "b"}]));
        let job = json!({"apiVersion": "batch/v1", "kind": "Job"});
        let done = json!([{"clusterName": "b", "status": {"conditions": [{"type": "Complete", "status": "True"}]}}]);
        for (patch, expected) in [
            (json!({}), false),
            (json!({"metadata": {"annotations": {APPLIED_PLACEMENT: "{}"}}}), true),
            (json!({"spec": {"clusters": on_a}}), true),
            (json!({"spec": {"clusters": on_b}}), false),
            (json!({"spec": {"clusters": on_b, "resource": job}, "status": {"aggregatedStatus": done}}), true),
            (json!({"spec": {"placement": null}}), false),
            (json!({"spec": {"placement": null, "requiredBy": [{"name": "x", "clusters": on_a}]}}), true),
        ] {
            assert_eq!(may_remove_any(&binding(patch.clone()), |name| name == "a"), expected, "{patch}");
        }
    }
}
