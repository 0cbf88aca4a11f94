//! Reads a hub and says what Fairlead makes of it, or would. It writes nothing, and decides with the controller's own code.

pub mod explain;
mod inputs;
pub mod manifests;
pub mod plan;
pub mod replicas;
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
    failure(SCHEDULED).or(refusal).or_else(|| failure(FULLY_APPLIED))
}
