//! Reads from the hub all that the explanation of one object rests on.

use std::{collections::HashMap, sync::Arc};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use serde_json::Value;

use super::Reference;
use crate::{
    api::{
        binding::{Binding, MOVE_HELD},
        change::Change,
        common::Condition,
        marks::{BINDING_ID, MOVE, STRATEGY},
        names::{binding_names, is_label_value, work_names},
        object::{Meta, Name, ObjectKey},
        policy::Policy,
        resource::{
            AUTOSCALERS, BINDINGS, CAPACITIES, CLUSTER_SCORES, CLUSTERS, CRON_AUTOSCALERS, EVENTS, LEASES, NAMESPACES,
            OVERRIDES, POLICIES, ROLLOUTS, Resource, STRATEGIES, Scoped, WORKS,
        },
        rollout::namespace_of,
        scoring::ClusterScore,
    },
    decide::{
        brake::Ledger,
        dependency,
        schedule::{
            fleet::{ClusterInfo, Loads},
            weighs_clusters,
        },
        skip::Skips,
        validate::Checked,
    },
    inspect::{
        replicas::Replicas,
        sandbox::FLEET_WIDE,
        view::{View, unless_forbidden},
    },
    pass::{brake, cache::Cache},
    runtime::{
        client::{Client, Selection},
        lease::read_leases,
        store::Store,
    },
};

/// More objects than this are read sooner by a list than one by one.
const MOST_READ_BY_NAME: usize = 64;
const FEW_CLUSTERS: usize = 8;

/// What a server that watches the hub has already, of what the user may list. The rest is listed.
#[derive(Default)]
pub struct Watched {
    pub policies: Scoped<Option<Arc<Store<Checked<Policy>>>>>,
    pub clusters: Option<Arc<Store<ClusterInfo>>>,
    pub scores: Option<Arc<Store<ClusterScore>>>,
    /// Of every binding, with the members' reports of their nodes.
    pub loads: Option<Arc<Mutex<Loads>>>,
    /// By plural, the only objects of that kind that can bear on the one that is explained.
    pub related: HashMap<String, Vec<Name>>,
    /// Works are read by name, or from the hub's watch cache. Otherwise it may read all of them from etcd to find a few.
    pub spares_the_hub: bool,
}

impl Watched {
    /// What is left to list of a selection.
    fn rest_of(&self, all: Selection) -> Vec<Selection> {
        let held = [
            (&POLICIES.namespaced, self.policies.namespaced.is_some()),
            (&POLICIES.cluster, self.policies.cluster.is_some()),
            (&CLUSTERS, self.clusters.is_some()),
            (&CLUSTER_SCORES, self.scores.is_some()),
        ];
        match self.related.get(&*all.resource.plural) {
            _ if held.contains(&(&all.resource, true)) => Vec::new(),
            Some(names) if names.len() <= MOST_READ_BY_NAME => {
                names.iter().map(|name| Selection::all(&all.resource).only(name)).collect()
            }
            _ => vec![all],
        }
    }

    /// Nothing may write to the cache afterwards, since the stores are shared.
    pub(super) fn lend_to(&self, cache: &mut Cache) {
        fn lend<T: Clone>(ours: &Option<T>, theirs: &mut T) {
            ours.iter().for_each(|ours| theirs.clone_from(ours));
        }
        lend(&self.policies.namespaced, &mut cache.policies.namespaced);
        lend(&self.policies.cluster, &mut cache.policies.cluster);
        lend(&self.clusters, &mut cache.clusters);
        lend(&self.scores, &mut cache.scores);
        if let Some(loads) = &self.loads {
            cache.loads = Arc::new(Mutex::new(loads.lock().clone()));
        }
    }
}

pub(super) struct Reading {
    pub view: View,
    pub binding: Option<Binding>,
    /// None if the Leases cannot be read.
    pub replicas: Option<Replicas>,
    pub skips: Skips,
    /// None if it has none, or it cannot be read.
    pub namespace: Option<Meta>,
    /// Empty if it cannot be read.
    pub brake: Ledger,
}

pub async fn template(hub: &Client, resource: &Resource, name: &Name) -> Result<Value> {
    let object = Reference::new(&resource.kind, name.clone());
    let template = hub.get(resource, name).await.with_context(|| format!("cannot read {object}"))?;
    template.with_context(|| format!("the hub has no {object}"))
}

pub(super) async fn all_about(hub: &Client, key: &ObjectKey, template: &Value, watched: &Watched) -> Result<Reading> {
    let (name, meta, mut view) = (&key.name, Meta::of(template), View::default());
    let rest_of = |all: Vec<Selection>| all.into_iter().flat_map(|selection| watched.rest_of(selection)).collect();
    let mut kinds = [&[BINDINGS.of(name)], &FLEET_WIDE[..]].concat();
    if name.is_namespaced() {
        kinds.extend([&POLICIES.namespaced, &OVERRIDES.namespaced]);
        kinds
            .extend([&AUTOSCALERS, &CRON_AUTOSCALERS].into_iter().filter(|_| template["spec"]["replicas"].is_number()));
    }
    let near = kinds.into_iter().map(|resource| Selection::all(resource).within(&name.namespace));
    let namespace = async {
        if name.is_namespaced() { hub.get(&NAMESPACES, &Name::global(&name.namespace)).await } else { Ok(None) }
    };
    let (listed, leases, namespace, brake) = tokio::join!(
        view.load_all(hub, rest_of(near.chain([warnings_about(&meta)]).collect())),
        read_leases(hub),
        namespace,
        brake::read_lease(hub)
    );
    listed?;
    let replicas = view.if_allowed(&LEASES, leases)?.map(|it| Replicas::of(it).alive_at(hub.now()));
    let namespace = unless_forbidden(namespace).context("cannot read its namespace")?.flatten();
    let brake = unless_forbidden(brake).context("cannot read the deletion brake")?;
    let skips = replicas.as_ref().and_then(|replicas| replicas.settings.skips.parsed().ok()).unwrap_or_default();

    let binding = binding_in(&view, key);
    let mut more = works_of(key, binding.as_ref(), key.is("", "Namespace") && skips.syncs_namespace(&meta));
    if watched.spares_the_hub {
        let by_name = binding.as_ref().and_then(named_works).filter(|_| more.len() == 1);
        more = by_name.unwrap_or_else(|| more.into_iter().map(Selection::cached).collect());
    }
    // The watch that named the dependencies' bindings may lag behind the binding that was just read.
    if watched.related.contains_key(&*BINDINGS.of(name).plural) {
        let needed = binding.iter().flat_map(dependency::recorded);
        let needed = needed.filter_map(|it| dependency::key(&it, &name.namespace));
        more.extend(needed.filter(|key| binding_in(&view, key).is_none()).flat_map(|key| bindings_of(&key)));
    }
    // Room and Balance count every binding, which is a long list to read where neither decides anything.
    if watched.loads.is_none() && binding.as_ref().is_some_and(|binding| weighs_clusters(&binding.spec)) {
        view.load_all(hub, BINDINGS.both().into_iter().chain([&CAPACITIES]).map(Selection::all).collect()).await?;
        // A tenant has listed its namespace's, though it may not list all.
        view.forbidden.remove(&*BINDINGS.of(name).plural);
    }
    // An object that no rollout has touched needs no right to read them.
    if view.all(BINDINGS.of(name)).any(|it: Binding| it.metadata.annotation(STRATEGY).is_some()) {
        more.extend(watched.rest_of(Selection::all(&ROLLOUTS).within(namespace_of(key))));
        more.push(Selection::all(&STRATEGIES));
    }
    view.load_all(hub, more).await?;
    let (namespace, brake) = (namespace.as_ref().map(Meta::of), Ledger::on(&brake.unwrap_or_default()));
    Ok(Reading { view, binding, replicas, skips, namespace, brake })
}

/// Whether the object has a binding, and the id of the trace of its last change.
pub async fn last_trace(hub: &Client, key: &ObjectKey) -> Result<(bool, Option<String>)> {
    let (mut view, bindings) = (View::default(), BINDINGS.of(&key.name));
    view.load_all(hub, bindings_of(key)).await?;
    anyhow::ensure!(view.may_list(bindings), "a trace needs the right to list {}", bindings.plural);
    let binding = binding_in(&view, key);
    view.load_all(hub, works_of(key, binding.as_ref(), key.is("", "Namespace") && binding.is_none())).await?;
    Ok((binding.is_some(), trace_id(&view, binding.as_ref())))
}

pub(super) fn trace_id(view: &View, binding: Option<&Binding>) -> Option<String> {
    let works: Vec<_> = view.of_kind(WORKS.group(), &WORKS.kind).map(|(_, work)| Meta::of(&work)).collect();
    let change = Change::latest(works.iter().chain(binding.map(|binding| &binding.metadata)))?;
    change.trace_id().map(Into::into)
}

/// Under each name that its binding could have.
fn bindings_of(template: &ObjectKey) -> Vec<Selection> {
    binding_names(template).iter().map(|name| Selection::all(BINDINGS.of(name)).only(name)).collect()
}

fn binding_in(view: &View, key: &ObjectKey) -> Option<Binding> {
    let names = binding_names(key).into_iter().map(|name| BINDINGS.of(&name).key(name));
    names.filter_map(|name| view.decode::<Binding>(&name)).find(|it| it.template() == *key)
}

/// Those of a namespace that is synced have no binding, and are found by their name.
fn works_of(key: &ObjectKey, binding: Option<&Binding>, is_synced: bool) -> Vec<Selection> {
    let bound = binding.and_then(|Binding { metadata, .. }| {
        let label = BINDING_ID.of(&metadata.key());
        Some(Selection::all(&WORKS).labelled(label, metadata.label(label).filter(|id| is_label_value(id))?))
    });
    let names = work_names(key, "").into_iter().filter(|_| is_synced);
    names.map(|work| Selection::all(&WORKS).only(&Name::global(work.name))).chain(bound).collect()
}

/// The Works of a binding that is on few clusters and leaves none. Even from its cache, the hub is slow to go through all.
fn named_works(binding: &Binding) -> Option<Vec<Selection>> {
    let (key, clusters) = (binding.template(), binding.spec.destinations());
    let leaves_none = binding.metadata.annotation(MOVE).is_none()
        && !binding.metadata.is_deleting()
        && binding.spec.graceful_eviction_tasks.is_empty()
        && Condition::find(&binding.status.conditions, MOVE_HELD).is_none()
        && binding.status.aggregated_status.iter().all(|copy| clusters.contains(&*copy.cluster_name));
    let bound = works_of(&key, Some(binding), false).pop()?;
    let names = clusters.iter().flat_map(|cluster| work_names(&key, cluster));
    (leaves_none && (1..=FEW_CLUSTERS).contains(&clusters.len()))
        .then(|| names.map(|name| bound.clone().only(&name)).collect())
}

/// Where the events about an object are.
pub fn events_namespace(object: &Meta) -> &str {
    if object.namespace.is_empty() { "default" } else { &object.namespace }
}

fn warnings_about(object: &Meta) -> Selection {
    let fields = format!("involvedObject.uid={},type=Warning", object.uid);
    Selection::all(&EVENTS).within(events_namespace(object)).with_fields(&fields)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn works_are_read_by_name_only_if_the_binding_says_where_all_of_them_are() {
        let eviction = json!({"fromCluster": "west", "reason": "", "producer": ""});
        let many: Vec<_> = (0..9).map(|number| json!({"name": number.to_string()})).collect();
        for (change, is_by_name) in [
            (json!({}), true),
            (json!({"spec": {"clusters": many}}), false),
            (json!({"spec": {"clusters": []}}), false),
            (json!({"spec": {"gracefulEvictionTasks": [eviction]}}), false),
            (json!({"metadata": {"annotations": {MOVE: "{}"}}}), false),
            (json!({"metadata": {"deletionTimestamp": "now"}}), false),
            (json!({"status": {"conditions": [Condition::new(MOVE_HELD, true, "DeletionBrake", "")]}}), false),
            (json!({"status": {"aggregatedStatus": [{"clusterName": "west"}]}}), false),
        ] {
            let mut binding = json!({
                "metadata": {"namespace": "shop", "name": "web-pod", "labels": {BINDING_ID.namespaced: "id"}},
                "spec": {"resource": {"apiVersion": "v1", "kind": "Pod", "name": "web"}, "clusters": [{"name": "east"}]},
            });
            json_patch::merge(&mut binding, &change);
            assert_eq!(named_works(&serde_json::from_value(binding).unwrap()).is_some(), is_by_name, "{change}");
        }
    }
}
