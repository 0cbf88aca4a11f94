//! The states that Fairlead holds steady and Karmada would not.

use std::collections::HashMap;

use serde_json::json;

use super::{Finding, Type};
use crate::{
    api::{
        binding::{Binding, SCHEDULED},
        cluster::{Cluster, PUSH},
        common::Condition,
        json::items,
        marks::{AUTOSCALING, PROFILE, STRATEGY, WORK_ID},
        names::plain_binding_name,
        object::Name,
        policy::Policy,
        resource::{BINDINGS, CLUSTERS, OVERRIDES, POLICIES, WORKS},
        work::Work,
    },
    decide::{
        aggregate::{WorkSummary, finished_copy},
        bypass, claim,
        interpret::custom::Note,
        render::work_id,
        schedule::NO_CLUSTER_FIT,
    },
    inspect::{explain::Reference, view::View},
};

pub fn risks(view: &View) -> Vec<Finding> {
    let (mut found, mut served) = (Vec::new(), HashMap::<_, Vec<_>>::new());
    for work in view.all::<Work>(&WORKS).filter(|work| !work.metadata.is_deleting()) {
        let summary = WorkSummary::of(work.clone());
        served.entry(summary.binding()).or_default().push(summary.cluster().to_owned());
        found.extend(summary.configuration().map(|_| {
            let message = format!("Karmada would restart its pods in {}, to take off a digest", summary.cluster());
            Finding::new(&Reference::new(&summary.template.kind, summary.template.name.clone()), Type::Copy, message)
        }));
        found.extend(of_work(work));
    }
    for binding in BINDINGS.both().into_iter().flat_map(|resource| view.all::<Binding>(resource)) {
        let holder = claim::holder_of(&binding.metadata);
        let policy: Option<Policy> = holder.and_then(|name| view.decode(&POLICIES.of(&name).key(name)));
        let has_override = |name: &Name| view.objects.contains_key(&OVERRIDES.of(name).key(name.clone()));
        let lacks_override =
            policy.as_ref().is_some_and(|policy| claim::awaited(policy, Some(0), has_override).is_some());
        let served = served.get(&Some(binding.metadata.key())).map_or(&[][..], Vec::as_slice);
        found.extend(of_binding(&binding, Around { policy, lacks_override, served }));
    }
    for (key, stored) in bypass::KINDS.iter().flat_map(|resource| view.of_kind(resource.group(), &resource.kind)) {
        if bypass::wanted(&stored, &[]) != stored {
            let message = "the hub will call it again, and fail; if it covers Leases, Karmada cannot start";
            found.push(Finding::new(&Reference::new(&key.kind, key.name.clone()), Type::Feature, message));
        }
    }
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

#[derive(Default)]
struct Around<'a> {
    policy: Option<Policy>,
    lacks_override: bool,
    /// The clusters where the binding has a Work.
    served: &'a [String],
}

fn of_binding(binding: &Binding, Around { policy, lacks_override, served }: Around) -> Vec<Finding> {
    let (template, Binding { metadata, spec, status }) = (binding.template(), binding);
    let fits_nowhere = Condition::find(&status.conditions, SCHEDULED).is_some_and(|it| it.reason == NO_CLUSTER_FIT);
    let is_pending = policy.is_some_and(|Policy { spec: wanted, .. }| {
        wanted.activation_preference.is_some()
            && spec.placement != Some(wanted.placement.unwrap_or_default().defaulted())
    });
    let destinations = spec.destinations();
    let lingers = served.iter().any(|name| !destinations.contains(name.as_str()) && !spec.is_leaving(name));
    let would_rerun =
        destinations.iter().any(|name| finished_copy(binding, name).is_some() && !served.iter().any(|it| it == name));
    let spreads_further = spec.placement.iter().flat_map(|placement| &placement.spread_constraints).any(|it| {
        it.spread_by_label.is_some() || !["cluster", "region"].iter().any(|field| json!(it.spread_by_field) == *field)
    });
    let note = Note::on(metadata);
    let risks = [
        (lingers, Type::Copy, "it still has a copy in a cluster that it has left, which Karmada would DELETE at once"),
        (would_rerun, Type::Copy, "it has finished and lost its Work, so Karmada would run it again"),
        (lacks_override, Type::Copy, "one of its dependentOverrides is missing, and Karmada would render it without"),
        (spreads_further, Type::Placement, "Karmada does not enforce its spread by zone, provider or label"),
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
        (
            metadata.annotation(AUTOSCALING).is_some(),
            Type::Copy,
            "its copies have autoscalers, whose counts Karmada overwrites unless its retain-replicas label is set",
        ),
        (
            note.pods.is_some() || note.replicas.is_some(),
            Type::Copy,
            "Karmada reads no CRD, so without a script for its kind it would lose its division, container overrides and dependencies",
        ),
        (metadata.annotation(PROFILE).is_some(), Type::Feature, "Karmada takes no notice of its scheduling profile"),
        (metadata.annotation(STRATEGY).is_some(), Type::Feature, "Karmada takes no notice of its rollout strategy"),
        (metadata.name != plain_binding_name(&template), Type::Frozen, "Karmada cannot use the name of its binding"),
    ];
    let object = Reference::new(&template.kind, template.name.clone());
    risks.into_iter().filter(|risk| risk.0).map(|(_, type_, message)| Finding::new(&object, type_, message)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decide::fixtures::{binding, typed};

    #[test]
    fn what_karmada_would_delete_or_lose_is_found() {
        let unfit = json!({"conditions": [Condition::new(SCHEDULED, false, NO_CLUSTER_FIT, "")]});
        let (task, on_a) = (json!({"fromCluster": "a", "producer": "p", "reason": "r"}), json!([{"name": "a"}]));
        let done = json!([{"clusterName": "a", "status": {"conditions": [{"type": "Complete", "status": "True"}]}}]);
        let job = json!({
            "metadata": {"name": "web-job"},
            "spec": {"clusters": on_a, "resource": {"apiVersion": "batch/v1", "kind": "Job"}},
            "status": {"aggregatedStatus": done},
        });
        let spread = |field| json!({"spec": {"placement": {"spreadConstraints": [{"spreadByField": field}]}}});
        for (patch, served, expected) in [
            (json!({"spec": {"clusters": on_a}}), "a", ""),
            (json!({"spec": {"clusters": on_a}}), "a b", "it still has a copy"),
            (json!({"status": unfit}), "", ""),
            (json!({"spec": {"clusters": on_a}, "status": unfit}), "a", "no cluster fits"),
            (json!({"spec": {"gracefulEvictionTasks": [task]}}), "a", "it is being evicted"),
            (job.clone(), "a", ""),
            (job, "", "it has finished"),
            (spread("region"), "", ""),
            (spread("zone"), "", "Karmada does not enforce"),
            (
                json!({"metadata": {"annotations": {"fairlead.dev/interpretation": r#"{"pods":[]}"#}}}),
                "",
                "Karmada reads no CRD",
            ),
            (json!({"metadata": {"annotations": {PROFILE: "p"}}}), "", "Karmada takes no notice"),
            (json!({"metadata": {"name": "web-deployment-0123456789abcdef"}}), "", "Karmada cannot use"),
        ] {
            let served: Vec<_> = served.split_whitespace().map(String::from).collect();
            let found = of_binding(&binding(patch.clone()), Around { served: &served, ..Around::default() });
            assert_eq!(found.len(), usize::from(!expected.is_empty()), "{patch}");
            assert!(found.iter().all(|finding| finding.message.starts_with(expected)), "{patch}");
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
            let around = Around { policy: Some(typed(json!({"metadata": {}, "spec": spec}))), ..Around::default() };
            assert_eq!(of_binding(&binding(json!({})), around).len(), expected);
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
