//! The binding that a template and its policy call for.

use serde_json::{Value, json};
use uuid::Uuid;

use super::{claim, interpret};
use crate::api::{
    binding::{Binding, BindingSuspension, TemplateReference},
    json,
    marks::{BINDING_FINALIZER, BINDING_ID},
    object::{Meta, OwnerReference, type_of},
    policy::{Policy, Suspension},
};

/// Starts from `current`, so that whatever others wrote on the binding is kept.
pub fn bind(current: &Binding, template: &Value, policy: &Policy) -> Result<Binding, String> {
    let (name, template_meta) = (current.metadata.key(), Meta::of(template));
    let (api_version, kind) = type_of(template);

    let mut metadata =
        claim::marked(&current.metadata, Some(&policy.metadata)).with_finalizer(BINDING_FINALIZER.of(&name));
    metadata.labels.entry((*BINDING_ID.of(&name)).into()).or_insert_with(|| derived_id(&template_meta.uid));
    // An owner that was there and is gone was taken off by `kubectl delete --cascade=orphan`.
    if current.template_uid() != template_meta.uid {
        metadata.owner_references.retain(|owner| !owner.controller);
        metadata.owner_references.push(OwnerReference::controller(api_version, kind, &template_meta));
    }

    let mut spec = current.spec.clone();
    spec.resource = TemplateReference {
        api_version: api_version.into(),
        kind: kind.into(),
        namespace: name.is_namespaced().then_some(name.namespace),
        name: template_meta.name,
        uid: Some(template_meta.uid),
        resource_version: spec.resource.resource_version,
    };
    (spec.replicas, spec.replica_requirements) = match interpret::replicas(template)? {
        Some((count, requirements)) => (Some(count).filter(|count| *count > 0), requirements),
        None => (None, None),
    };
    spec.placement = Some(policy.spec.placement.clone().unwrap_or_default().defaulted());
    spec.propagate_deps = policy.spec.propagate_deps.filter(|follows| *follows);
    spec.scheduler_name = Some(policy.spec.scheduler_name.clone());
    spec.failover = policy.spec.failover.clone();
    spec.conflict_resolution = policy.spec.conflict_resolution;
    spec.preserve_resources_on_deletion = policy.spec.preserve_resources_on_deletion;
    let scheduling = spec.suspension.and_then(|suspension| suspension.scheduling);
    let dispatch: Suspension = policy.spec.suspension.clone().unwrap_or_default();
    spec.suspension = Some(BindingSuspension { dispatch, scheduling }).filter(|s| *s != BindingSuspension::default());
    // Following every version of the template would cost a write for each of its status updates.
    if spec != current.spec {
        spec.resource.resource_version = Some(template_meta.resource_version);
    }
    Ok(Binding { metadata, spec, status: current.status.clone() })
}

/// A permanent id that every replica, and every retry, arrives at alike.
pub fn derived_id(seed: &str) -> String {
    Uuid::new_v5(&Uuid::NAMESPACE_OID, seed.as_bytes()).to_string()
}

/// The merge patch from one binding to the other, apart from status.
pub fn changes(current: &Binding, wanted: &Binding) -> Option<Value> {
    let mut patch = current.metadata.patch_to(&wanted.metadata);
    if current.spec != wanted.spec
        && let Some(spec) = json::merge_diff(&json!(current.spec), &json!(wanted.spec))
    {
        json::set(patch.get_or_insert_default(), &["spec"], spec);
    }
    patch
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        api::object::Name,
        decide::fixtures::{binding, deployment, typed},
    };

    fn policy() -> Policy {
        let spec = json!({"resourceSelectors": [], "placement": {"replicaScheduling": {}}});
        typed(json!({"metadata": {"namespace": "shop", "name": "p"}, "spec": spec}))
    }

    #[test]
    fn a_new_binding_carries_the_placement_and_binding_again_changes_nothing() {
        let empty = Binding { metadata: Meta::named(Name::new("shop", "web-deployment")), ..Binding::default() };
        let first = bind(&empty, &deployment(json!({})), &policy()).unwrap();
        let divided = json!({"replicaSchedulingType": "Divided", "replicaDivisionPreference": "Weighted"});
        assert_eq!(json!(first.spec.placement), json!({"replicaScheduling": divided}));
        assert_eq!(first.spec.replicas, Some(6));
        assert!(first.metadata.is_owned_by("u1"));
        let touched = deployment(json!({"metadata": {"resourceVersion": "8"}}));
        assert_eq!(changes(&first, &bind(&first, &touched, &policy()).unwrap()), None);
    }

    #[test]
    fn what_others_wrote_is_kept() {
        let spec = json!({"suspension": {"scheduling": true, "dispatching": true}, "requiredBy": [{"name": "x"}]});
        let current = binding(json!({"metadata": {"labels": {"queue": "q"}}, "spec": spec}));
        let bound = bind(&current, &deployment(json!({})), &policy()).unwrap();
        assert_eq!(bound.metadata.label("queue"), Some("q"));
        assert_eq!(json!(bound.spec.suspension), json!({"scheduling": true}));
        assert_eq!(bound.spec.required_by, current.spec.required_by);
        assert!(!bound.metadata.is_owned_by("u1"), "an orphaned binding stays so");
    }
}
