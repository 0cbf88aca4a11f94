//! What becomes of the Works of a cluster that is leaving the fleet.

use std::sync::Arc;

use super::aggregate::WorkSummary;

#[derive(Debug, PartialEq)]
pub enum Departure {
    /// Its template's pass deletes it once the replicas serve elsewhere, or the member is removing its copy.
    Wait,
    Delete,
    /// The member does not respond. The Work loses its finalizer, so that its copy is left running.
    Abandon,
}

/// Whether the unjoin waits for the member, and not for the hub.
pub fn is_awaited(works: &[Arc<WorkSummary>], is_ready: bool) -> bool {
    !is_ready || works.iter().any(|work| work.meta.is_deleting())
}

/// `has_stalled` if no Work of the cluster has gone for the whole grace period.
pub fn of(work: &WorkSummary, is_ready: bool, has_stalled: bool) -> Departure {
    match (work.meta.is_deleting(), work.is_bound()) {
        (false, false) => Departure::Delete,
        (true, _) if has_stalled => Departure::Abandon,
        (false, true) if has_stalled && !is_ready => Departure::Abandon,
        _ => Departure::Wait,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::marks::BINDING_NAME;

    #[test]
    fn a_workloads_copy_is_left_to_its_own_pass_unless_the_member_is_gone_for_good() {
        for (is_bound, is_deleting, is_ready, has_stalled, expected) in [
            (false, false, true, false, Departure::Delete),
            (false, true, true, false, Departure::Wait),
            (false, true, true, true, Departure::Abandon),
            (true, false, false, false, Departure::Wait),
            (true, false, true, true, Departure::Wait),
            (true, false, false, true, Departure::Abandon),
            (true, true, true, true, Departure::Abandon),
        ] {
            let mut work = WorkSummary::default();
            work.meta.annotations.extend(is_bound.then(|| (BINDING_NAME.cluster.into(), "b".into())));
            work.meta.deletion_timestamp = is_deleting.then(String::new);
            assert_eq!(of(&work, is_ready, has_stalled), expected, "{is_bound} {is_deleting} {is_ready} {has_stalled}");
        }
    }
}
