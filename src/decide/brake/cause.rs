//! What a removal is put down to. The words are the cause's identity in the ledger, and what people are shown.

use crate::{
    api::{
        binding::Binding,
        marks::APPLIED_PLACEMENT,
        object::{Meta, ObjectKey},
        resource::POLICIES,
    },
    decide::schedule::memory::Memory,
};

pub const MANY: &str = "many changes at once";
pub const NO_WORK: &str = "copies have no Work, as after a restore of the hub";
pub const NO_BINDING: &str = "Works have no binding, as after a restore of the hub";
pub const DELETED_TEMPLATES: &str = "templates were deleted";
pub const DELETED_BINDINGS: &str = "bindings were deleted while no policy owned them";
pub const NO_DEPENDENCIES: &str = "dependencies no longer follow their workloads";

pub fn unjoin(cluster: &str) -> String {
    format!("Cluster {cluster} is being unjoined")
}

/// A template that was relabelled from one policy to another moves on its own account, and not that policy's.
pub fn relabelled(template: &ObjectKey) -> String {
    format!("{template} passed to another policy")
}

/// Why a new placement drops a cluster. None for what is ordinary: a scale-down, or a rebalance that was asked for.
pub fn of_dropping(
    cluster: &str,
    is_allowed: bool,
    before: &Binding,
    after: &Binding,
    policy: &Meta,
) -> Option<String> {
    let [rebalanced_before, rebalanced] = [before, after].map(|it| Memory::of(&it.metadata).rescheduled_for);
    if before.metadata.annotation(APPLIED_PLACEMENT) != after.metadata.annotation(APPLIED_PLACEMENT) {
        let name = policy.key();
        Some(format!("generation {} of {} {name} changed the placement", policy.generation, POLICIES.of(&name).kind))
    } else if is_allowed && (before.spec.replicas != after.spec.replicas || rebalanced_before != rebalanced) {
        None
    } else {
        Some(format!("the labels or other traits of Cluster {cluster} changed"))
    }
}
