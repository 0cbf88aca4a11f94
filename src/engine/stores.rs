//! The hub's objects as the engine sees them.

use std::{cell::RefCell, sync::Arc};

use tokio::sync::watch;

use super::{
    held::Cached,
    wakers::{self, Wakers, selector_term},
};
use crate::{
    api::{
        object::{Labels, Name, ObjectKey},
        operations::{Quota, Rebalancer, TaintPolicy},
        overrides::OverridePolicy,
        policy::Policy,
        resource::{BINDINGS, MUTATING_WEBHOOKS, NAMESPACES, OVERRIDES, POLICIES, Scoped},
        scoring::{ClusterScore, Profile},
    },
    decide::{aggregate::WorkSummary, schedule::fleet::ClusterInfo, selector::terms, validate::Checked},
    runtime::{
        actors::Actors,
        client::{Client, Selection},
        queue::Lane,
        store::Store,
        watch::start_watcher,
    },
};

pub struct Stores {
    pub policies: Scoped<Arc<Store<Checked<Policy>>>>,
    pub overrides: Scoped<Arc<Store<Checked<OverridePolicy>>>>,
    pub bindings: Scoped<Arc<Store<Cached>>>,
    pub works: Arc<Store<WorkSummary>>,
    pub clusters: Arc<Store<ClusterInfo>>,
    pub namespaces: Arc<Store<Cached>>,
    pub quotas: Arc<Store<Quota>>,
    /// For each configuration, the plurals of the bindings that its webhooks see created.
    mutators: Arc<Store<Vec<String>>>,
    pub taint_policies: Arc<Store<(String, Arc<TaintPolicy>)>>,
    pub rebalancers: Arc<Store<Rebalancer>>,
    priority_classes: Arc<Store<i32>>,
    pub profiles: Arc<Store<Profile>>,
    pub scores: Arc<Store<ClusterScore>>,
    sync_flags: Vec<watch::Receiver<bool>>,
}

impl Stores {
    pub fn watching(actors: &Actors, hub: &Client, wakers: &Wakers) -> Self {
        let watcher = Starter { actors, hub, sync_flags: RefCell::default() };
        let (w, clock) = (|| wakers.clone(), hub.clone());
        let (quotas, clusters, profiles) = (
            watcher.start(wakers::quotas(w())),
            watcher.start(wakers::clusters(w())),
            watcher.start(wakers::profiles(w())),
        );
        let mutators = Store::new(&MUTATING_WEBHOOKS, |all| Ok(wakers::bindings_mutated_by(all)), Vec::clone, |_| {});
        Self {
            policies: POLICIES.map(|resource| watcher.start(wakers::policies(resource, w()))),
            overrides: OVERRIDES.map(|resource| watcher.start(wakers::overrides(resource, w()))),
            bindings: BINDINGS.map(|resource| watcher.start(wakers::bindings(resource, w(), quotas.clone()))),
            works: watcher.start(wakers::works(w())),
            namespaces: watcher.start(wakers::templates(&NAMESPACES, w(), Lane::Replay)),
            mutators: watcher.start(mutators),
            taint_policies: watcher.start(wakers::taint_policies(w(), clusters.clone())),
            rebalancers: watcher.start(wakers::rebalancers(w())),
            priority_classes: watcher.start(wakers::priority_classes(w())),
            scores: watcher.start(wakers::scores(w(), profiles.clone(), move || clock.now())),
            quotas,
            clusters,
            profiles,
            sync_flags: watcher.sync_flags.into_inner(),
        }
    }

    /// Waits until no store that a decision reads is being listed.
    pub async fn synced(&self) {
        for flag in self.sync_flags.iter().filter(|flag| !*flag.borrow()) {
            let _ = flag.clone().wait_for(|synced| *synced).await;
        }
    }

    pub fn priority_of(&self, policy: &Policy) -> Option<i32> {
        self.priority_classes
            .get(&Name::global(&policy.spec.schedule_priority.as_ref()?.priority_class_name))
            .map(|value| *value)
    }

    pub fn is_mutated_on_creation(&self, bindings: &Store<Cached>) -> bool {
        !self.mutators.find(&bindings.resource.plural).is_empty()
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
}

struct Starter<'a> {
    actors: &'a Actors,
    hub: &'a Client,
    sync_flags: RefCell<Vec<watch::Receiver<bool>>>,
}

impl Starter<'_> {
    fn start<T: Send + Sync + 'static>(&self, store: Arc<Store<T>>) -> Arc<Store<T>> {
        self.sync_flags.borrow_mut().push(store.sync_flag());
        start_watcher(self.actors, self.hub, Selection::all(&store.resource), store.clone());
        store
    }
}
