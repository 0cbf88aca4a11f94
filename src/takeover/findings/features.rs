//! The parts of Karmada that a hub uses and Fairlead lacks.

use std::collections::BTreeSet;

use super::{Finding, Type};
use crate::{
    api::{
        binding::Binding,
        cluster::{Cluster, PUSH},
        names::KARMADAS_LEASE,
        object::Name,
        resource::{BINDINGS, CLUSTERS, LEASES},
        time::Seconds,
    },
    inspect::{explain::Reference, view::View},
    takeover::leases::{SCHEDULER, was_in_use},
};

/// Group and kind.
pub const LACKING: [(&str, &str); 6] = [
    ("networking.karmada.io", "MultiClusterService"),
    ("networking.karmada.io", "MultiClusterIngress"),
    ("multicluster.x-k8s.io", "ServiceExport"),
    ("multicluster.x-k8s.io", "ServiceImport"),
    ("remedy.karmada.io", "Remedy"),
    ("search.karmada.io", "ResourceRegistry"),
];
/// The groups of other projects for which Karmada has scripts built in.
const SCRIPTED: [&str; 11] = [
    "apps.kruise.io",
    "argoproj.io",
    "batch.volcano.sh",
    "flink.apache.org",
    "helm.toolkit.fluxcd.io",
    "kubeflow.org",
    "kustomize.toolkit.fluxcd.io",
    "kyverno.io",
    "ray.io",
    "source.toolkit.fluxcd.io",
    "sparkoperator.k8s.io",
];

pub fn in_use(view: &View, now: Seconds) -> Vec<Finding> {
    let mut found = Vec::new();
    let mut add = |kind: &str, name: &Name, message: &str| {
        found.push(Finding::new(&Reference::new(kind, name.clone()), Type::Feature, message));
    };
    for (key, _) in LACKING.iter().flat_map(|(group, kind)| view.packed(group, kind)) {
        add(&key.kind, &key.name, "Fairlead does not act on this kind");
    }
    for Cluster { metadata, spec, .. } in view.all(&CLUSTERS) {
        if !spec.proxy_header.is_empty() {
            add(&CLUSTERS.kind, &metadata.key(), "Fairlead does not send spec.proxyHeader");
        }
        if spec.sync_mode != PUSH {
            let message = "a takeover cannot stop Karmada's agent in it, which cannot apply Fairlead's Works; \
                stop the agent first, and afterwards run `fairlead join --mode pull`";
            add(&CLUSTERS.kind, &metadata.key(), message);
        }
    }

    let bindings: Vec<Binding> = BINDINGS.both().into_iter().flat_map(|resource| view.all(resource)).collect();
    let kinds: BTreeSet<_> = bindings
        .iter()
        .map(|it| (it.template().group, &it.spec.resource.api_version, &it.spec.resource.kind))
        .collect();
    for (group, api_version, kind) in kinds {
        if SCRIPTED.contains(&group.as_str()) {
            let message = "Karmada may have scripts built in for this kind, and Fairlead reads it in its own way; \
                check that with `fairlead interpret`, its health and retention above all";
            add(kind, &Name::global(format!("in {api_version}")), message);
        }
    }
    let was_held = |name: &str| {
        let mut leases = view.of_kind(LEASES.group(), &LEASES.kind);
        leases.find(|(key, lease)| key.name.name == name && was_in_use(lease, now)).map(|(key, _)| &key.name)
    };
    for name in [KARMADAS_LEASE, SCHEDULER].into_iter().filter(|name| was_held(name).is_none()) {
        let message = "nothing renews it, so if the component is running, a takeover cannot stop it; stop it first";
        add(&LEASES.kind, &Name::global(name), message);
    }
    found
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{api::time, runtime::control::HOLDER};

    fn object(api_version: &str, kind: &str, name: &str, rest: Value) -> Value {
        let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}});
        json_patch::merge(&mut object, &rest);
        object
    }

    #[test]
    fn each_missing_feature_is_found_only_where_it_is_used() {
        let lease =
            |name| object(&LEASES.api_version, "Lease", name, json!({"spec": {"renewTime": time::format(999)}}));
        let cluster = |spec| object(&CLUSTERS.api_version, "Cluster", "a", json!({"spec": spec}));
        let binding = &BINDINGS.cluster;
        let bound = json!({"spec": {"resource": {"apiVersion": "ray.io/v1", "kind": "RayJob", "name": "r"}}});
        let bound = object(&binding.api_version, &binding.kind, "r-rayjob", bound);
        let taken = |at| {
            let spec = json!({"holderIdentity": HOLDER, "renewTime": time::format(0), "acquireTime": time::format(at)});
            object(&LEASES.api_version, "Lease", SCHEDULER, json!({"spec": spec}))
        };
        for (objects, expected) in [
            (vec![cluster(json!({"syncMode": "Push"}))], ""),
            (vec![cluster(json!({"syncMode": "Pull"}))], "Cluster a"),
            (vec![cluster(json!({"syncMode": "Push", "proxyHeader": {"a": "b"}}))], "Cluster a"),
            (vec![object("remedy.karmada.io/v1alpha1", "Remedy", "dns", json!({}))], "Remedy dns"),
            (vec![bound], "RayJob in ray.io/v1"),
            (vec![taken(1)], ""),
            (vec![taken(500)], "Lease karmada-scheduler"),
            (vec![object("autoscaling.karmada.io/v1alpha1", "FederatedHPA", "h", json!({}))], ""),
            (vec![object(&LEASES.api_version, "Lease", SCHEDULER, json!({}))], "Lease karmada-scheduler"),
        ] {
            let mut view = View::default();
            [lease(KARMADAS_LEASE), lease(SCHEDULER)].into_iter().chain(objects).for_each(|object| view.insert(object));
            let found: Vec<_> = in_use(&view, 1000).iter().map(|finding| finding.object.to_string()).collect();
            assert_eq!(found.join(", "), expected);
        }
    }
}
