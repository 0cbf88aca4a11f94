//! What the hub and Fairlead would do to other objects because of those in the files.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::{Value, json};

use crate::{
    api::{
        binding::Binding,
        cluster::Cluster,
        json,
        names::binding_names,
        object::{Name, ObjectKey, decode},
        operations::{Rebalancer, TaintPolicy, WorkloadReference},
        resource::{BINDINGS, CLUSTERS, CRDS, REBALANCERS, TAINT_POLICIES},
        time::{self, Seconds},
    },
    decide::{rebalance, taints},
    inspect::{sandbox::Sandbox, view::View},
};

/// Gives each Cluster the taints that the ClusterTaintPolicies call for.
pub fn taint_clusters(view: &mut View, now: Seconds) {
    let mut aged: Vec<_> =
        view.of_kind(TAINT_POLICIES.group(), &TAINT_POLICIES.kind).map(|(_, policy)| policy).collect();
    aged.sort_by_cached_key(|policy| {
        let created = policy["metadata"]["creationTimestamp"].as_str();
        (created.is_none(), created.map(String::from))
    });
    let policies: Vec<Arc<TaintPolicy>> = aged.iter().filter_map(|policy| decode(policy).ok()).collect();
    for cluster in view.all::<Cluster>(&CLUSTERS).collect::<Vec<_>>() {
        let taints = json!(taints::wanted(&cluster, &policies, now));
        view.edit(&CLUSTERS.key(cluster.metadata.key()), |object| json::set(object, &["spec", "taints"], taints));
    }
}

/// Marks the bindings that WorkloadRebalancers have yet to reach, and returns their templates.
pub fn rebalance(view: &mut View, now: Seconds) -> BTreeSet<ObjectKey> {
    let mut templates = BTreeSet::new();
    for rebalancer in view.all::<Rebalancer>(&REBALANCERS) {
        templates.extend(rebalance::pending(&rebalancer).into_iter().map(WorkloadReference::key));
    }
    for name in templates.iter().flat_map(binding_names) {
        let key = BINDINGS.of(&name).key(name);
        if view.decode::<Binding>(&key).is_some_and(|it| templates.contains(&it.template())) {
            view.edit(&key, |binding| json::set(binding, &["spec", "rescheduleTriggeredAt"], time::format(now)));
        }
    }
    templates
}

pub fn has_contents(key: &ObjectKey) -> bool {
    key.is("", "Namespace") || key.is(CRDS.group(), &CRDS.kind)
}

/// A namespace takes along what is in it, and a CRD every object of its kind.
pub fn goes_with(deleted: &Value, other: &ObjectKey) -> bool {
    let (key, spec) = (ObjectKey::of(deleted), &deleted["spec"]);
    (key.is("", "Namespace") && other.name.namespace == key.name.name)
        || (key.is(CRDS.group(), &CRDS.kind) && spec["group"] == *other.group && spec["names"]["kind"] == *other.kind)
}

/// The clusters that are sent a CRD come to serve its kind.
pub fn serve(sandbox: &Sandbox, definition: &Value) {
    let spec = &definition["spec"];
    let api = |version: &Value| {
        let [group, version] = [&spec["group"], &version["name"]].map(|part| part.as_str().unwrap_or_default());
        let resource = json!({"name": spec["names"]["plural"], "kind": spec["names"]["kind"]});
        json!({"groupVersion": format!("{group}/{version}"), "resources": [resource]})
    };
    for work in sandbox.cache.works_of(&ObjectKey::of(definition)).iter().filter(|work| !work.is_suspended) {
        let _ = sandbox.server.update(&CLUSTERS.key(Name::global(work.cluster())), None, |cluster| {
            let known = json::items(&cluster["status"]["apiEnablements"]).iter().cloned();
            let all: Vec<_> = known.chain(json::items(&spec["versions"]).iter().map(api)).collect();
            json::set(cluster, &["status", "apiEnablements"], all);
        });
    }
    sandbox.deliver();
}
