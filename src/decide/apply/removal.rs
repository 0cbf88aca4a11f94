//! What becomes of a copy whose Work is being deleted, or is gone.

use std::fmt;

use serde_json::Value;

use super::data::{self, Contents};
use crate::{
    api::{
        json,
        marks::{
            APPLIED_OVERRIDES, BINDING_NAME, BREAK_BEFORE_MAKE, DELETION_PROTECTED, MANAGED_LABELS, MOVE_ORDER,
            TEMPLATE_DELETED,
        },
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
    /// The inner None means that they cannot be listed.
    pub contents: Option<Option<Vec<Value>>>,
    pub is_permitted: Option<bool>,
}

#[derive(Debug, PartialEq)]
pub enum Need {
    /// That the Work is at this very version, or for a stray, that there is none.
    VerifiedWork,
    ExecutionNamespace,
    Cluster,
    Contents(Contents),
    /// The deletion brake's leave. A Work's deletion has had it already.
    Permit,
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
    /// It loses our marks, and goes on running. With a reason, it is listed, and a later Work adopts it.
    Release(Option<&'static str>),
    /// The deletion brake holds it.
    Wait,
    Refuse(String),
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

pub fn is_protected(object: &Value) -> bool {
    object["metadata"]["labels"][DELETION_PROTECTED] == "Always"
}

/// The built-in API groups whose names could be a CRD's.
const DOTTED_GROUPS: [&str; 4] =
    ["networking.k8s.io", "rbac.authorization.k8s.io", "scheduling.k8s.io", "storage.k8s.io"];

/// Whether the hub took the protecting label off, and the Work was deleted before that edit reached the copy.
fn is_protection_lifted(copy: &Value, work: &Work) -> bool {
    let key = ObjectKey::of(copy);
    let Some(manifest) = work.spec.manifests().find(|manifest| ObjectKey::of(manifest) == key) else { return false };
    let mut sent_labels = json::annotation(copy, MANAGED_LABELS).unwrap_or_default().split(',');
    let mut overrides = APPLIED_OVERRIDES.both().into_iter().filter_map(|name| work.metadata.annotation(name));
    // The hub deletes no template that has the label, unless it goes with its CRD, which passes no admission.
    let was_off_when_deleted = work.metadata.annotation(TEMPLATE_DELETED).is_some()
        && (!key.group.contains('.') || DOTTED_GROUPS.contains(&key.group.as_str()))
        && !overrides.any(|applied| applied.contains("deletion-protected"));
    sent_labels.any(|label| label == DELETION_PROTECTED) && (!is_protected(manifest) || was_off_when_deleted)
}

/// Whoever deletes any other Work means its copy to go.
fn is_of_a_template(work: &Meta) -> bool {
    BINDING_NAME.both().iter().any(|key| work.annotation(key).is_some())
        || work.owner_references.iter().any(|owner| owner.kind == "Namespace")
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
    let preserves = match work {
        Some(work) => work.spec.preserve_resources_on_deletion == Some(true),
        None => Stamp::on(copy).is_some_and(|stamp| stamp.preserve),
    };
    // Nobody asked for this copy to go: its placement changed, its cluster is leaving, or its Work was lost.
    let is_side_effect = || match work.map(|work| &work.metadata) {
        Some(work) if !is_of_a_template(work) => is_leaving(),
        Some(work) => Ok(work.annotation(TEMPLATE_DELETED).is_none()),
        None => Ok(true),
    };
    let after_pods = work.is_some() && json::annotation(copy, MOVE_ORDER) == Some(BREAK_BEFORE_MAKE);
    let reason = if work.is_some() { Reason::WorkDeleted } else { Reason::Stray };
    let kept = if Meta::of(copy).is_deleting() {
        None
    } else if preserves {
        return Ok(Step::Release(is_side_effect()?.then_some("it is to be preserved")));
    } else if is_protected(copy) && !work.is_some_and(|work| is_protection_lifted(copy, work)) {
        Some("it is protected from deletion")
    // Works vanish in bulk when a member is given up on, and a namespace holds more than we put there.
    } else if (work.is_none() || key.is("", "Namespace")) && is_leaving()? {
        Some("its cluster left the fleet")
    } else if work.is_none() && key.is("", "Namespace") {
        Some("its Work was lost")
    } else if data::may_hold_data(&key) && is_side_effect()? {
        data::reason_to_keep(copy, answers.contents.as_ref()).map_err(Need::Contents)?
    } else {
        None
    };
    Ok(match kept {
        Some(why) if after_pods => {
            let remedy = "delete it in the member, or set preserveResourcesOnDeletion on its Work";
            Step::Refuse(format!("it must stop before it starts elsewhere, but {why}; {remedy}"))
        }
        Some(why) => Step::Release(Some(why)),
        None if work.is_none() && !answers.is_permitted.ok_or(Need::Permit)? => Step::Wait,
        None => Step::Delete { reason, after_pods },
    })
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
        let (preserved, left, lost) = ("it is to be preserved", "its cluster left the fleet", "its Work was lost");
        let [placed, ended] = [json!({}), json!({TEMPLATE_DELETED: "true"})]
            .map(|more| json!({"metadata": {"annotations": merged(json!({BINDING_NAME.cluster: "b"}), more)}}));
        let synced = json!({"metadata": {"ownerReferences": [{"kind": "Namespace"}]}});
        let ended_preserving = merged(ended.clone(), preserving.clone());
        let claim = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "spec": {"volumeName": "v"}});
        let claim = copy::desired(&claim, &work(json!({})), &origin());
        let protected =
            |copy: &Value| merged(copy.clone(), json!({"metadata": {"labels": {DELETION_PROTECTED: "Always"}}}));
        let (release, bound) = (|why| Step::Release(Some(why)), "it is bound");
        let refusal = "it must stop before it starts elsewhere, but it is protected from deletion; \
            delete it in the member, or set preserveResourcesOnDeletion on its Work";
        let delete = |reason, after_pods| Step::Delete { reason, after_pods };
        for (patch, copy, has_namespace, is_leaving, expected) in [
            (Some(&plain), written(json!({})), true, false, delete(Reason::WorkDeleted, false)),
            (Some(&plain), written(json!({})), false, true, delete(Reason::WorkDeleted, false)),
            (Some(&placed), protected(&once), true, false, Step::Refuse(refusal.into())),
            (Some(&ended), protected(&claim), true, false, release("it is protected from deletion")),
            (Some(&placed), claim.clone(), true, false, release(bound)),
            (Some(&plain), claim.clone(), true, true, release(bound)),
            (None, claim.clone(), true, false, release(bound)),
            (Some(&plain), claim.clone(), true, false, delete(Reason::WorkDeleted, false)),
            (Some(&ended), claim, true, false, delete(Reason::WorkDeleted, false)),
            (Some(&ended_preserving), written(json!({})), true, false, Step::Release(None)),
            (Some(&placed), namespace.clone(), true, false, Step::Need(Need::Contents(Contents::Namespace("".into())))),
            (Some(&synced), namespace.clone(), true, false, Step::Need(Need::Contents(Contents::Namespace("".into())))),
            (Some(&plain), once, true, false, delete(Reason::WorkDeleted, true)),
            (Some(&plain), written(json!({})), false, false, Step::SetAside),
            (Some(&plain), deployment(json!({})), true, false, Step::Leave),
            (Some(&plain), written(json!({"metadata": {"uid": "later"}})), true, false, Step::Need(Need::VerifiedWork)),
            (Some(&plain), namespace.clone(), true, true, release(left)),
            (Some(&plain), namespace.clone(), true, false, delete(Reason::WorkDeleted, false)),
            (Some(&preserving), written(json!({})), true, true, release(preserved)),
            (None, written(json!({})), true, false, delete(Reason::Stray, false)),
            (None, written(json!({})), true, true, release(left)),
            (None, written(preserving.clone()), true, false, release(preserved)),
            (None, namespace, true, false, release(lost)),
            (None, deployment(json!({})), true, false, Step::Leave),
        ] {
            let work = patch.cloned().map(work);
            let answers = Answers {
                is_work_verified: work.is_none(),
                has_execution_namespace: Some(has_namespace),
                is_cluster_leaving: Some(is_leaving),
                contents: None,
                is_permitted: Some(true),
            };
            let facts = Facts { work: work.as_ref(), origin: &origin(), copy: &copy, answers };
            assert_eq!(step(&facts), expected, "{patch:?} {copy} {has_namespace} {is_leaving}");
        }
    }

    #[test]
    fn a_label_that_was_taken_off_the_template_just_before_its_deletion_does_not_protect_the_copy() {
        let label = json!({"metadata": {"labels": {DELETION_PROTECTED: "Always"}}});
        let (plain, labelled) = (deployment(json!({})), deployment(label.clone()));
        let of_kind = |api_version| merged(labelled.clone(), json!({"apiVersion": api_version}));
        let (custom, role) = (of_kind("gateway.networking.k8s.io/v1"), of_kind("rbac.authorization.k8s.io/v1"));
        let (moved, deleted) = (json!({}), json!({TEMPLATE_DELETED: "true"}));
        let by_override = json!({APPLIED_OVERRIDES.cluster: json!([{"overriders": label}]).to_string()});
        let overridden = merged(deleted.clone(), by_override);
        for (applied, wanted, annotations, is_deleted) in [
            (&labelled, &labelled, &deleted, true),
            (&role, &role, &deleted, true),
            (&labelled, &plain, &moved, true),
            (&labelled, &labelled, &moved, false),
            (&labelled, &labelled, &overridden, false),
            (&custom, &custom, &deleted, false),
            // The label is the member's.
            (&plain, &plain, &deleted, false),
        ] {
            let spec = json!({"workload": {"manifests": [wanted]}});
            let work = work(json!({"metadata": {"annotations": annotations}, "spec": spec}));
            let copy = merged(copy::desired(applied, &work, &origin()), label.clone());
            let answers = Answers { has_execution_namespace: Some(true), ..Answers::default() };
            let expected = match is_deleted {
                true => Step::Delete { reason: Reason::WorkDeleted, after_pods: false },
                false => Step::Release(Some("it is protected from deletion")),
            };
            let facts = Facts { work: Some(&work), origin: &origin(), copy: &copy, answers };
            assert_eq!(step(&facts), expected, "{applied} {wanted} {annotations}");
        }
    }
}
