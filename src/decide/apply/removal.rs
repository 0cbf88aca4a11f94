//! What becomes of a copy whose Work is being deleted, or is gone.

use std::fmt;

use serde_json::Value;

use crate::{
    api::{
        json,
        marks::{BREAK_BEFORE_MAKE, MOVE_ORDER},
        object::{Meta, ObjectKey},
        work::Work,
    },
    decide::copy::{self, Origin, Owner, Stamp},
};

pub struct Facts<'a> {
    /// The Work that is being deleted, which is the recorded intent. None for a stray: a copy whose Work is gone.
    pub work: Option<&'a Work>,
    pub origin: &'a Origin,
    /// Read live, before any of the answers. It is changed only at this version.
    pub copy: &'a Value,
    pub answers: Answers,
}

/// The answer to each `Need`, all read live.
#[derive(Default)]
pub struct Answers {
    pub is_work_verified: bool,
    pub has_execution_namespace: Option<bool>,
    pub is_cluster_leaving: Option<bool>,
}

#[derive(Debug, PartialEq)]
pub enum Need {
    /// That the Work is at this very version, or for a stray, that there is none.
    VerifiedWork,
    ExecutionNamespace,
    Cluster,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason {
    WorkDeleted,
    /// A stalled replica's create landed after the Work, and its copy, were removed.
    Stray,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::WorkDeleted => "its Work was deleted",
            Self::Stray => "it was created after its Work had gone",
        })
    }
}

#[derive(Debug, PartialEq)]
pub enum Step {
    Need(Need),
    /// It is not this Work's.
    Leave,
    /// It loses its stamp, for the next Work of its name to adopt.
    SetAside,
    /// It loses all our marks, and goes on running.
    Release,
    /// With `after_pods`, the Work stays until the copy is gone, which is only when its pods are.
    Delete {
        reason: Reason,
        after_pods: bool,
    },
}

/// Whether a copy is left running when its Work goes. A member that leaves keeps its namespaces, since deleting one
/// would take the member's own objects with it.
pub fn is_released(object: &ObjectKey, preserves: bool, is_cluster_leaving: bool) -> bool {
    preserves || (is_cluster_leaving && object.is("", "Namespace"))
}

pub fn step(facts: &Facts) -> Step {
    decide(facts).unwrap_or_else(Step::Need)
}

fn decide(Facts { work, origin, copy, answers }: &Facts) -> Result<Step, Need> {
    let (is_ours, is_certain) = match work.map(|work| copy::owner(copy, &work.metadata, origin)) {
        Some(Owner::Current | Owner::Earlier) => (true, true),
        Some(owner) => (owner == Owner::Namesake, false),
        None => (copy::is_from(copy, origin) && !Meta::of(copy).is_deleting(), false),
    };
    if !is_ours {
        return Ok(Step::Leave);
    }
    if !is_certain && !answers.is_work_verified {
        return Err(Need::VerifiedWork);
    }
    let is_leaving = || answers.is_cluster_leaving.ok_or(Need::Cluster);
    // Works that go with their namespace are no intent: the engine is about to make them all again.
    if !answers.has_execution_namespace.ok_or(Need::ExecutionNamespace)? && !is_leaving()? {
        return Ok(Step::SetAside);
    }
    let key = ObjectKey::of(copy);
    let (is_released, reason) = match work {
        Some(work) => {
            let preserves = work.spec.preserve_resources_on_deletion == Some(true);
            (is_released(&key, preserves, key.is("", "Namespace") && is_leaving()?), Reason::WorkDeleted)
        }
        // Works vanish in bulk when a member is given up on, and a namespace holds more than we put there.
        None => {
            let preserves = Stamp::on(copy).is_some_and(|stamp| stamp.preserve);
            (preserves || key.is("", "Namespace") || is_leaving()?, Reason::Stray)
        }
    };
    let after_pods = work.is_some() && json::annotation(copy, MOVE_ORDER) == Some(BREAK_BEFORE_MAKE);
    Ok(if is_released { Step::Release } else { Step::Delete { reason, after_pods } })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::decide::{
        apply::tests::{origin, work, written},
        fixtures::{deployment, merged},
    };

    #[test]
    fn only_a_works_own_copy_is_deleted_and_only_if_nothing_asks_to_keep_it() {
        let (plain, preserving) = (json!({}), json!({"spec": {"preserveResourcesOnDeletion": true}}));
        let namespace = copy::desired(&json!({"apiVersion": "v1", "kind": "Namespace"}), &work(json!({})), &origin());
        let once = merged(written(json!({})), json!({"metadata": {"annotations": {MOVE_ORDER: BREAK_BEFORE_MAKE}}}));
        let delete = |reason, after_pods| Step::Delete { reason, after_pods };
        for (patch, copy, has_namespace, is_leaving, expected) in [
            (Some(&plain), written(json!({})), true, false, delete(Reason::WorkDeleted, false)),
            (Some(&plain), written(json!({})), false, true, delete(Reason::WorkDeleted, false)),
            (Some(&plain), once, true, false, delete(Reason::WorkDeleted, true)),
            (Some(&plain), written(json!({})), false, false, Step::SetAside),
            (Some(&plain), deployment(json!({})), true, false, Step::Leave),
            (Some(&plain), written(json!({"metadata": {"uid": "later"}})), true, false, Step::Need(Need::VerifiedWork)),
            (Some(&plain), namespace.clone(), true, true, Step::Release),
            (Some(&plain), namespace.clone(), true, false, delete(Reason::WorkDeleted, false)),
            (Some(&preserving), written(json!({})), true, true, Step::Release),
            (None, written(json!({})), true, false, delete(Reason::Stray, false)),
            (None, written(json!({})), true, true, Step::Release),
            (None, written(preserving.clone()), true, false, Step::Release),
            (None, namespace, true, false, Step::Release),
            (None, deployment(json!({})), true, false, Step::Leave),
        ] {
            let work = patch.cloned().map(work);
            let answers = Answers {
                is_work_verified: work.is_none(),
                has_execution_namespace: Some(has_namespace),
                is_cluster_leaving: Some(is_leaving),
            };
            let facts = Facts { work: work.as_ref(), origin: &origin(), copy: &copy, answers };
            assert_eq!(step(&facts), expected, "{patch:?} {copy} {has_namespace} {is_leaving}");
        }
    }
}
