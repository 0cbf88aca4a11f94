//! The states that Fairlead holds steady and Karmada would not.

use super::{Finding, Type};
use crate::{
    api::{
        binding::{Binding, SCHEDULED},
        cluster::{Cluster, PUSH},
        common::Condition,
        json::items,
        marks::{PROFILE, WORK_ID},
        names::plain_binding_name,
        object::decode,
        policy::Policy,
        resource::{BINDINGS, CLUSTERS, POLICIES, WORKS},
        work::Work,
    },
    decide::{aggregate::WorkSummary, claim, render::work_id, schedule::NO_CLUSTER_FIT},
    inspect::{explain::Reference, view::View},
};

pub fn risks(view: &View) -> Vec<Finding> {
    let bindings = BINDINGS.both().into_iter().flat_map(|resource| view.all(resource));
    let policy_of = |binding: &Binding| {
        let name = claim::holder_of(&binding.metadata)?;
        decode(view.objects.get(&POLICIES.of(&name).key(name))?).ok()
    };
    let mut found: Vec<_> = bindings.flat_map(|binding| of_binding(&binding, policy_of(&binding))).collect();
    found.extend(view.all(&WORKS).filter_map(of_work));
    for Cluster { metadata, .. } in view.all::<Cluster>(&CLUSTERS).filter(|cluster| cluster.spec.sync_mode != PUSH) {
        let message = "a handback cannot stop Fairlead's agent in it; replace that with Karmada's";
        found.push(Finding::new(&Reference::new(&CLUSTERS.kind, metadata.key()), Type::Feature, message));
    }
    found
}

/// A Service that Karmada sent has the hub's node ports already.
fn of_work(work: Work) -> Option<Finding> {
    let spec = &work.spec.manifests().next()?["spec"];
    let has_members_ports = ["NodePort", "LoadBalancer"].iter().any(|type_| spec["type"] == *type_)
        && spec["allocateLoadBalancerNodePorts"] != false
        && items(&spec["ports"]).iter().any(|port| port["nodePort"].is_null());
    let work = WorkSummary::of(work);
    let is_ours = work.meta.label(WORK_ID) == Some(&work_id(&work.template_uid, work.cluster()));
    (work.template.is("", "Service") && has_members_ports && is_ours).then(|| {
        let message = format!("Karmada would change its node ports in {} to the hub's", work.cluster());
        Finding::new(&Reference::new(&work.template.kind, work.template.name.clone()), Type::Copy, message)
    })
}

fn of_binding(binding: &Binding, policy: Option<Policy>) -> Vec<Finding> {
    let (template, Binding { metadata, spec, status }) = (binding.template(), binding);
    let fits_nowhere = Condition::find(&status.conditions, SCHEDULED).is_some_and(|it| it.reason == NO_CLUSTER_FIT);
    let is_pending = policy.is_some_and(|Policy { spec: wanted, .. }| {
        wanted.activation_preference.is_some()
            && spec.placement != Some(wanted.placement.unwrap_or_default().defaulted())
    });
    let risks = [
        (is_pending, Type::Placement, "its Lazy policy has a new placement, which Karmada applies as it starts"),
        (
            fits_nowhere && !spec.clusters.is_empty(),
            Type::Copy,
            "no cluster fits it, so Karmada would DELETE its copies",
        ),
        (
            !spec.graceful_eviction_tasks.is_empty(),
            Type::Copy,
            "it is being evicted, and Karmada would DELETE the old copy without waiting for a healthy one",
        ),
        (metadata.annotation(PROFILE).is_some(), Type::Feature, "Karmada takes no notice of its scheduling profile"),
        (metadata.name != plain_binding_name(&template), Type::Frozen, "Karmada cannot use the name of its binding"),
    ];
    let object = Reference::new(&template.kind, template.name.clone());
    risks.into_iter().filter(|risk| risk.0).map(|(_, type_, message)| Finding::new(&object, type_, message)).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::decide::fixtures::{binding, typed};

    #[test]
    fn what_karmada_would_delete_or_lose_is_found() {
        let unfit = json!({"conditions": [Condition::new(SCHEDULED, false, NO_CLUSTER_FIT, "")]});
        let task = json!({"fromCluster": "a", "producer": "p", "reason": "r"});
        for (patch, expected) in [
            (json!({"spec": {"clusters": [{"name": "a"}]}}), None),
            (json!({"status": unfit}), None),
            (json!({"spec": {"clusters": [{"name": "a"}]}, "status": unfit}), Some(Type::Copy)),
            (json!({"spec": {"gracefulEvictionTasks": [task]}}), Some(Type::Copy)),
            (json!({"metadata": {"annotations": {PROFILE: "p"}}}), Some(Type::Feature)),
            (json!({"metadata": {"name": "web-deployment-0123456789abcdef"}}), Some(Type::Frozen)),
        ] {
            assert_eq!(
                of_binding(&binding(patch.clone()), None).first().map(|finding| finding.type_),
                expected,
                "{patch}"
            );
        }
    }

    #[test]
    fn a_lazy_placement_that_has_not_taken_effect_is_found() {
        for (preference, placement, expected) in [
            (json!("Lazy"), json!({}), 0),
            (json!("Lazy"), json!({"replicaScheduling": {}}), 1),
            (json!(null), json!({"replicaScheduling": {}}), 0),
        ] {
            let spec = json!({"resourceSelectors": [], "activationPreference": preference, "placement": placement});
            assert_eq!(
                of_binding(&binding(json!({})), Some(typed(json!({"metadata": {}, "spec": spec})))).len(),
                expected
            );
        }
    }

    #[test]
    fn only_node_ports_that_a_member_chose_are_found() {
        for (id, type_, port, expected) in [
            (work_id("", "a"), "NodePort", json!({}), true),
            (work_id("", "a"), "NodePort", json!({"nodePort": 30080}), false),
            (work_id("", "a"), "ClusterIP", json!({}), false),
            ("karmadas".into(), "NodePort", json!({}), false),
        ] {
            let service = json!({"apiVersion": "v1", "kind": "Service", "spec": {"type": type_, "ports": [port]}});
            let metadata = json!({"namespace": "karmada-es-a", "labels": {WORK_ID: id}});
            let work = typed(json!({"metadata": metadata, "spec": {"workload": {"manifests": [service]}}}));
            assert_eq!(of_work(work).is_some(), expected, "{id} {type_} {port}");
        }
    }
}
