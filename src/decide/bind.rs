//! The binding that a template and its policy call for.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use uuid::Uuid;

use super::{
    claim, drift,
    interpret::{self, custom::Note},
};
use crate::api::{
    binding::{
        AffinityGroups, Binding, BindingPriority, BindingSpec, BindingSuspension, Component, ReplicaRequirements,
        TemplateReference,
    },
    interpreter::Dependency,
    json,
    marks::{BINDING_FINALIZER, BINDING_ID, BREAK_BEFORE_MAKE, MAKE_BEFORE_BREAK, MOVE_ORDER, PROFILE, STRATEGY},
    object::{Meta, OwnerReference, type_of},
    placement::WorkloadGroup,
    policy::{Policy, Suspension},
};

/// What a template runs. One that has neither replicas nor components is not a workload.
#[derive(Clone, Default)]
pub struct Workload {
    pub replicas: Option<i32>,
    pub requirements: Option<ReplicaRequirements>,
    pub components: Vec<Component>,
    /// For a custom kind.
    pub described: Option<Described>,
}

/// What comes from a kind's CRD, or from what Fairlead knows of it, and not from a script or a webhook.
#[derive(Clone, Default)]
pub struct Described {
    pub note: Note,
    /// Those of the note's places for pod specs at which the template has one.
    pub pods_in_use: BTreeSet<String>,
    pub gives_count: bool,
    /// No script or webhook puts a share into a copy.
    pub sets_count: bool,
    pub why_uncounted: String,
    pub dependencies: Option<Vec<Dependency>>,
}

impl Workload {
    pub fn built_in(template: &Value) -> Result<Self, String> {
        let (replicas, requirements) = interpret::replicas(template)?.unzip();
        Ok(Self { replicas, requirements: requirements.flatten(), ..Self::default() })
    }
}

/// The binding, tied to this template. It starts from `current`, so that whatever others wrote is kept.
pub fn tie(current: &Binding, template: &Value) -> Binding {
    let (name, template_meta, mut binding) = (current.metadata.key(), Meta::of(template), current.clone());
    let (api_version, kind) = type_of(template);
    binding.metadata = binding.metadata.with_finalizer(BINDING_FINALIZER.of(&name));
    binding.metadata.labels.entry((*BINDING_ID.of(&name)).into()).or_insert_with(|| derived_id(&template_meta.uid));
    // An owner that was there and is gone was taken off by `kubectl delete --cascade=orphan`.
    if current.template_uid() != template_meta.uid {
        binding.metadata.owner_references.retain(|owner| !owner.controller);
        binding.metadata.owner_references.push(OwnerReference::controller(api_version, kind, &template_meta));
    }
    binding.spec.resource = TemplateReference {
        api_version: api_version.into(),
        kind: kind.into(),
        namespace: name.is_namespaced().then_some(name.namespace),
        name: template_meta.name,
        uid: Some(template_meta.uid),
        resource_version: binding.spec.resource.resource_version,
    };
    binding
}

/// The binding of a template that the policy owns. Unless the policy `is_due`, it keeps what the policy said before.
pub fn claimed(
    current: &Binding,
    template: &Value,
    workload: Workload,
    policy: &Policy,
    is_due: bool,
    priority: Option<i32>,
) -> Binding {
    let mut binding = tie(current, template);
    binding.metadata = claim::marked(&binding.metadata, Some(&policy.metadata));
    describe_workload(&mut binding.spec, workload);
    if is_due {
        follow(&mut binding, policy, priority);
    } else if let Some(strategy) = policy.metadata.annotation(STRATEGY) {
        // The edit that a Lazy policy waits for is the first to be staged, and needs a stable revision by then.
        binding.metadata.annotations.insert(STRATEGY.into(), strategy.into());
    }
    join_groups(&mut binding.spec, &Meta::of(template));
    binding
}

/// Without a count, every cluster would be sent the whole of what is now divided.
pub fn require_count(current: &Binding, wanted: &Binding, is_workload: bool) -> Result<(), String> {
    let is_divided = wanted.spec.asks_to_divide();
    if is_divided && current.spec.replicas.is_some() && !is_workload && wanted.spec.components.is_empty() {
        return Err("no interpreter counts its replicas any more; bring one back, or stop dividing them".into());
    }
    Ok(())
}

/// Puts the template's choice between make before break and the reverse on its binding.
pub fn take_move_order(binding: &mut Meta, template: &Meta) -> Result<(), String> {
    match template.annotation(MOVE_ORDER) {
        None | Some(MAKE_BEFORE_BREAK) => binding.annotations.remove(MOVE_ORDER),
        Some(BREAK_BEFORE_MAKE) => binding.annotations.insert(MOVE_ORDER.into(), BREAK_BEFORE_MAKE.into()),
        Some(_) => {
            return Err(format!(
                "metadata.annotations[{MOVE_ORDER}]: must be {MAKE_BEFORE_BREAK} or {BREAK_BEFORE_MAKE}"
            ));
        }
    };
    Ok(())
}

pub fn describe_workload(spec: &mut BindingSpec, workload: Workload) {
    spec.replicas = workload.replicas.filter(|count| *count > 0);
    (spec.replica_requirements, spec.components) = (workload.requirements, workload.components);
}

/// Puts what the policy says into effect.
pub fn follow(Binding { metadata, spec, .. }: &mut Binding, policy: &Policy, priority: Option<i32>) {
    for key in drift::ANNOTATIONS.into_iter().chain([PROFILE, STRATEGY]) {
        metadata.annotations.remove(key);
        metadata.annotations.extend(policy.metadata.annotation(key).map(|value| (key.into(), value.into())));
    }
    spec.schedule_priority = priority.map(|priority| BindingPriority { priority });
    spec.placement = Some(policy.spec.placement.clone().unwrap_or_default().defaulted());
    spec.propagate_deps = policy.spec.propagate_deps.filter(|follows| *follows);
    spec.scheduler_name = Some(policy.spec.scheduler_name.clone());
    spec.failover = policy.spec.failover.clone();
    spec.conflict_resolution = policy.spec.conflict_resolution;
    spec.preserve_resources_on_deletion = policy.spec.preserve_resources_on_deletion;
    let scheduling = spec.suspension.as_ref().and_then(|suspension| suspension.scheduling);
    let dispatch: Suspension = policy.spec.suspension.clone().unwrap_or_default();
    spec.suspension = Some(BindingSuspension { dispatch, scheduling }).filter(|s| *s != BindingSuspension::default());
}

/// A group is the templates of one namespace that have the same value of a label.
pub fn join_groups(spec: &mut BindingSpec, template: &Meta) {
    let rules = spec.placement.as_ref().and_then(|placement| placement.workload_affinity.clone()).unwrap_or_default();
    let group = |rule: Option<WorkloadGroup>| {
        let key = rule.filter(|_| !template.namespace.is_empty())?.group_by_label_key;
        Some(format!("{key}={}", template.label(&key)?))
    };
    let groups =
        AffinityGroups { affinity_group: group(rules.affinity), anti_affinity_group: group(rules.anti_affinity) };
    spec.workload_affinity_groups = Some(groups).filter(|groups| *groups != AffinityGroups::default());
}

/// A permanent id that every replica, and every retry, arrives at alike.
pub fn derived_id(seed: &str) -> String {
    Uuid::new_v5(&Uuid::NAMESPACE_OID, seed.as_bytes()).to_string()
}

/// The merge patch from one binding to the other, apart from status.
pub fn changes(current: &Binding, wanted: &mut Binding, template: &Meta) -> Option<Value> {
    // Following every version of the template would cost a write for each of its status updates.
    if current.spec != wanted.spec {
        wanted.spec.resource.resource_version = Some(template.resource_version.clone());
    }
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

    fn bind(current: &Binding, template: &Value) -> Binding {
        let mut binding = tie(current, template);
        describe_workload(&mut binding.spec, Workload::built_in(template).unwrap());
        follow(&mut binding, &policy(), None);
        binding
    }

    #[test]
    fn a_new_binding_carries_the_placement_and_binding_again_changes_nothing() {
        let empty = Binding { metadata: Meta::named(Name::new("shop", "web-deployment")), ..Binding::default() };
        let first = bind(&empty, &deployment(json!({})));
        let divided = json!({"replicaSchedulingType": "Divided", "replicaDivisionPreference": "Weighted"});
        assert_eq!(json!(first.spec.placement), json!({"replicaScheduling": divided}));
        assert_eq!(first.spec.replicas, Some(6));
        assert!(first.metadata.is_owned_by("u1"));
        let touched = deployment(json!({"metadata": {"resourceVersion": "8"}}));
        assert_eq!(changes(&first, &mut bind(&first, &touched), &Meta::of(&touched)), None);
    }

    #[test]
    fn what_others_wrote_is_kept() {
        let spec = json!({"suspension": {"scheduling": true, "dispatching": true}, "requiredBy": [{"name": "x"}]});
        let current = binding(json!({"metadata": {"labels": {"queue": "q"}}, "spec": spec}));
        let bound = bind(&current, &deployment(json!({})));
        assert_eq!(bound.metadata.label("queue"), Some("q"));
        assert_eq!(json!(bound.spec.suspension), json!({"scheduling": true}));
        assert_eq!(bound.spec.required_by, current.spec.required_by);
        assert!(!bound.metadata.is_owned_by("u1"), "an orphaned binding stays so");
    }
}
