//! The hub's objects as the engine sees them, and which keys each change wakes.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Notify;

use super::{
    held::{Held, awaits_term, kind_term, quota_term, template_term, works_term},
    inert,
    ripple::Ripple,
};
use crate::{
    api::{
        cluster::Cluster,
        json::items,
        names::cluster_of,
        object::{Labels, Meta, Name, ObjectKey, decode, split_api_version},
        operations::Quota,
        overrides::OverridePolicy,
        policy::Policy,
        resource::{
            BINDINGS, CLUSTERS, MUTATING_WEBHOOKS, NAMESPACES, OVERRIDES, POLICIES, QUOTAS, Resource, Scoped, WORKS,
        },
    },
    decide::{
        aggregate::WorkSummary,
        quota,
        selector::terms,
        validate::{self, Checked},
    },
    runtime::{
        actors::Actors,
        client::{Client, Selection},
        queue::Lane,
        shard::Shards,
        store::{Change, Store, no_terms},
        watch::{Sink, start_watcher},
        workers::Workers,
    },
};

#[derive(Clone)]
pub struct Wakers {
    pub templates: Workers<ObjectKey>,
    pub policies: Scoped<Workers<Name>>,
    pub clusters: Workers<Name>,
    pub quotas: Workers<Name>,
    pub customizations: Workers<Name>,
    pub ripples: Workers<Ripple>,
    pub inert: Workers<ObjectKey>,
    /// The set of kinds that policies and bindings name may have changed.
    pub kinds: Arc<Notify>,
    pub kept_whole: Arc<Mutex<Shards>>,
}

pub struct Stores {
    pub policies: Scoped<Arc<Store<Checked<Policy>>>>,
    pub overrides: Scoped<Arc<Store<Checked<OverridePolicy>>>>,
    pub bindings: Scoped<Arc<Store<Held>>>,
    pub works: Arc<Store<WorkSummary>>,
    pub clusters: Arc<Store<Cluster>>,
    pub namespaces: Arc<Store<Held>>,
    pub quotas: Arc<Store<Quota>>,
    /// For each configuration, the plurals of the bindings that its webhooks see created.
    mutators: Arc<Store<Vec<String>>>,
    pub inert: Vec<Arc<Store<Meta>>>,
}

impl Stores {
    pub fn watching(actors: &Actors, hub: &Client, wakers: &Wakers) -> Self {
        let watcher = Starter { actors, hub };
        let quotas = watcher.start(quotas(wakers.clone()));
        Self {
            policies: POLICIES.map(|resource| watcher.start(policies(resource, wakers.clone()))),
            overrides: OVERRIDES.map(|resource| watcher.start(overrides(resource, wakers.clone()))),
            bindings: BINDINGS.map(|resource| watcher.start(bindings(resource, wakers.clone(), quotas.clone()))),
            works: watcher.start(works(wakers.clone())),
            clusters: watcher.start(clusters(wakers.clone())),
            namespaces: watcher.start(templates(&NAMESPACES, wakers.clone(), Lane::Replay)),
            quotas,
            mutators: watcher.start(Store::new(
                &MUTATING_WEBHOOKS,
                |all| Ok(bindings_mutated_by(all)),
                Vec::clone,
                |_| {},
            )),
            inert: inert::KINDS.iter().map(|resource| watcher.start(inert_objects(resource, wakers.clone()))).collect(),
        }
    }

    /// Waits until no store that a decision reads is being listed.
    pub async fn synced(&self) {
        for scope in 0..2 {
            self.policies.both()[scope].synced().await;
            self.overrides.both()[scope].synced().await;
            self.bindings.both()[scope].synced().await;
        }
        self.works.synced().await;
        self.clusters.synced().await;
        self.namespaces.synced().await;
        self.quotas.synced().await;
        self.mutators.synced().await;
    }

    pub fn is_mutated_on_creation(&self, bindings: &Store<Held>) -> bool {
        !self.mutators.find(&bindings.resource.plural).is_empty()
    }

    /// An object that the policy names, and cannot take effect without.
    pub fn awaited_by(&self, policy: &Policy) -> Option<String> {
        let store = self.overrides.of(&policy.metadata.key());
        let mut names = policy.spec.dependent_overrides.iter();
        let missing = names.find(|name| store.get(&Name::new(&policy.metadata.namespace, *name)).is_none())?;
        Some(format!("{} {missing}", store.resource.kind))
    }

    /// Every policy that may match, through the index, and the holder whether it does or not.
    pub fn policies_for(
        &self,
        template: &ObjectKey,
        labels: &Labels,
        holder: Option<&Name>,
    ) -> Vec<Arc<Checked<Policy>>> {
        let mut found: Vec<_> = holder.and_then(|name| self.policies.of(name).get(name)).into_iter().collect();
        for term in terms::of_object(&template.name.name, labels) {
            let term = selector_term(&template.group, &template.kind, &term);
            found.extend(self.policies.cluster.find(&term));
            if template.name.is_namespaced() {
                found.extend(self.policies.namespaced.find_within(&term, &template.name.namespace));
            }
        }
        found
    }

    pub fn overrides_for(&self, template: &ObjectKey) -> Vec<Arc<Checked<OverridePolicy>>> {
        let mut found = self.overrides.cluster.all();
        if template.name.is_namespaced() {
            found.extend(self.overrides.namespaced.within(&template.name.namespace));
        }
        found
    }

    pub fn inert_keys(&self) -> Vec<ObjectKey> {
        self.inert.iter().flat_map(|store| store.names().into_iter().map(|name| store.resource.key(name))).collect()
    }
}

struct Starter<'a> {
    actors: &'a Actors,
    hub: &'a Client,
}

impl Starter<'_> {
    fn start<T>(&self, store: Arc<Store<T>>) -> Arc<Store<T>>
    where
        Store<T>: Sink,
    {
        start_watcher(self.actors, self.hub, Selection::all(&store.resource), store.clone());
        store
    }
}

fn selector_term(group: &str, kind: &str, term: &str) -> String {
    format!("selects {kind}.{group} {term}")
}

fn policies(resource: &Resource, wakers: Wakers) -> Arc<Store<Checked<Policy>>> {
    let terms = |policy: &Checked<Policy>| {
        let mut found = Vec::new();
        for selector in &policy.object.spec.resource_selectors {
            let group = split_api_version(&selector.api_version).0;
            found.extend(terms::of_selector(selector).iter().map(|term| selector_term(group, &selector.kind, term)));
            found.push(kind_term(&selector.api_version, &selector.kind));
        }
        let overrides = OVERRIDES.of(&policy.object.metadata.key());
        found.extend(policy.object.spec.dependent_overrides.iter().map(|name| awaits_term(&overrides.kind, name)));
        found
    };
    Store::new(
        resource,
        |object| decode(object).map(validate::policy),
        terms,
        move |change| {
            wakers.kinds.notify_one();
            wakers.policies.of(change.name).add(change.name.clone(), change.lane);
        },
    )
}

fn overrides(resource: &Resource, wakers: Wakers) -> Arc<Store<Checked<OverridePolicy>>> {
    let kind = resource.kind.to_string();
    Store::new(
        resource,
        |object| decode(object).map(validate::override_policy),
        no_terms,
        move |change| {
            if change.alters(|policy| &policy.object.spec) {
                wakers.ripples.add(Ripple::Scope(change.name.namespace.clone()), change.lane);
            }
            if change.alters(|_| ()) {
                wakers.ripples.add(Ripple::Awaited { kind: kind.clone(), name: change.name.clone() }, change.lane);
            }
        },
    )
}

/// `listed` is the lane for what the first list brings: a kind that a new policy names is live work.
pub fn templates(resource: &Resource, wakers: Wakers, listed: Lane) -> Arc<Store<Held>> {
    let whole = wakers.kept_whole.clone();
    let keep = move |object: &Value| Ok(Held::template(object, *whole.lock()));
    let resource_of_keys = resource.clone();
    Store::new(resource, keep, Held::template_terms, move |change| {
        wakers.templates.add(resource_of_keys.key(change.name.clone()), change.lane.min(listed));
        if resource_of_keys == NAMESPACES
            && let Some(cluster) = cluster_of(&change.name.name)
        {
            wakers.clusters.add(Name::global(cluster), change.lane);
            wakers.ripples.add(Ripple::Scope(String::new()), Lane::Replay);
        }
    })
}

fn bindings(resource: &Resource, wakers: Wakers, quotas: Arc<Store<Quota>>) -> Arc<Store<Held>> {
    let whole = wakers.kept_whole.clone();
    let keep = move |object: &Value| Held::binding(object, *whole.lock());
    Store::echoing(resource, keep, Held::binding_terms, move |change: Change<Held>| {
        if change.alters(|binding| (&binding.api_version, &binding.template.kind, &binding.edges().dependencies)) {
            wakers.kinds.notify_one();
        }
        // A ripple finds a binding by these, and may have passed while they were being written.
        let is_findable_anew =
            change.both().any(|binding| !binding.edges().parents.is_empty() || binding.edges().waiting.is_some())
                && change.alters(|binding| (&binding.edges().parents, &binding.edges().waiting));
        if !change.is_own_write || is_findable_anew {
            change.both().for_each(|binding| wakers.templates.add(binding.template.clone(), change.lane));
        }
        let leads = change.both().any(|binding| !binding.edges().dependencies.is_empty());
        if leads && change.alters(|binding| (binding.edges(), binding.meta.is_deleting())) {
            wakers.ripples.add(Ripple::Dependencies(change.name.clone()), change.lane);
        }
        if change.name.is_namespaced() && change.alters(|binding| binding.meta.generation) {
            quotas
                .within(&change.name.namespace)
                .iter()
                .for_each(|quota| wakers.quotas.add(quota.metadata.key(), change.lane));
        }
    })
}

fn works(wakers: Wakers) -> Arc<Store<WorkSummary>> {
    let terms = |work: &WorkSummary| {
        let owners = work
            .binding()
            .as_ref()
            .map(works_term)
            .into_iter()
            .chain(quota::owner_of(&work.meta).as_ref().map(quota_term));
        owners.chain([template_term(&work.template)]).collect()
    };
    let keep = |object: &Value| decode(object).map(WorkSummary::of);
    Store::new(&WORKS, keep, terms, move |change| {
        for work in change.both() {
            wakers.templates.add(work.template.clone(), change.lane);
            quota::owner_of(&work.meta).into_iter().for_each(|quota| wakers.quotas.add(quota, change.lane));
            if let Some(parent) = work.binding().filter(|parent| change.new.is_none() && parent.is_namespaced()) {
                wakers.ripples.add(Ripple::Dependencies(parent), change.lane);
            }
        }
    })
}

fn quotas(wakers: Wakers) -> Arc<Store<Quota>> {
    Store::echoing(&QUOTAS, decode, no_terms, move |change: Change<Quota>| {
        wakers.quotas.add(change.name.clone(), change.lane);
        if change.alters(|quota| (&quota.spec.overall, &quota.status.overall_used, quota.metadata.is_deleting())) {
            wakers.ripples.add(Ripple::Quota(change.name.namespace.clone()), change.lane);
        }
    })
}

fn bindings_mutated_by(configuration: &Value) -> Vec<String> {
    let covers =
        |list: &Value, wanted: &str| items(list).iter().any(|item| item == wanted || item == "*" || item == "*/*");
    let is_mutated = |resource: &&Resource| {
        items(&configuration["webhooks"]).iter().flat_map(|webhook| items(&webhook["rules"])).any(|rule| {
            covers(&rule["operations"], "CREATE")
                && covers(&rule["apiGroups"], resource.group())
                && covers(&rule["resources"], &resource.plural)
        })
    };
    BINDINGS.both().into_iter().filter(is_mutated).map(|resource| resource.plural.to_string()).collect()
}

fn clusters(wakers: Wakers) -> Arc<Store<Cluster>> {
    Store::new(&CLUSTERS, decode, no_terms, move |change: Change<Cluster>| {
        if change.alters(|c| (&c.spec, &c.metadata.labels, &c.metadata.finalizers, c.metadata.is_deleting())) {
            wakers.clusters.add(change.name.clone(), change.lane);
        } else if !change.alters(|cluster| (&cluster.status.api_enablements, cluster.is_lost())) {
            return;
        }
        // Bulk work: a user's new object should not wait behind it.
        wakers.ripples.add(Ripple::Scope(String::new()), Lane::Replay);
    })
}

fn inert_objects(resource: &'static Resource, wakers: Wakers) -> Arc<Store<Meta>> {
    Store::new(
        resource,
        |object| Ok(Meta::of(object)),
        no_terms,
        move |change| {
            wakers.inert.add(resource.key(change.name.clone()), change.lane);
        },
    )
}
