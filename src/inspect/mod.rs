//! Reads a hub and says what Fairlead makes of it, or would. It writes nothing, and runs the engine's own passes in memory.

pub mod explain;
pub mod manifests;
pub mod plan;
pub mod replicas;
pub mod rollout;
mod sandbox;
pub mod view;

use crate::api::{
    binding::{BindingStatus, FULLY_APPLIED, SCHEDULED},
    common::Condition,
};

/// What keeps a binding from being placed and applied everywhere.
pub fn obstacle(status: &BindingStatus) -> Option<String> {
    let failure = |type_| Condition::find(&status.conditions, type_).filter(|c| !c.holds()).map(|c| c.message.clone());
    let mut copies = status.aggregated_status.iter();
    let refusal = copies.find_map(|copy| Some(format!("{}: {}", copy.cluster_name, copy.applied_message.as_ref()?)));
    // One that is meant to be nowhere, like the binding that Karmada leaves of a former dependency, is never FullyApplied.
    let has_copies = !status.aggregated_status.is_empty();
    failure(SCHEDULED).or(refusal).or_else(|| failure(FULLY_APPLIED).filter(|_| has_copies))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::decide::fixtures::typed;

    #[test]
    fn a_binding_is_stuck_if_it_finds_no_place_or_a_copy_is_not_applied() {
        for (failed, copies, expected) in [
            (&[][..], json!([{"clusterName": "a", "applied": true}]), None),
            (&[FULLY_APPLIED], json!([]), None),
            (&[FULLY_APPLIED, SCHEDULED], json!([]), Some(SCHEDULED)),
            (&[FULLY_APPLIED], json!([{"clusterName": "a"}]), Some(FULLY_APPLIED)),
            (&[FULLY_APPLIED], json!([{"clusterName": "a", "appliedMessage": "refused"}]), Some("a: refused")),
        ] {
            let conditions: Vec<_> = failed.iter().map(|type_| Condition::new(type_, false, "Failed", type_)).collect();
            let status = BindingStatus { conditions, ..typed(json!({"aggregatedStatus": copies})) };
            assert_eq!(obstacle(&status).as_deref(), expected, "{failed:?} {copies}");
        }
    }
}
