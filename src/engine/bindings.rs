//! Which shards' bindings this replica watches: its own, until it meets something that goes by all of them.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use tokio::sync::watch;

use super::{Engine, fan_out::FanOut, wakers::Wakers};
use crate::{
    api::object::Name,
    pass::{
        cache::Cache,
        cached::{Cached, parent_term},
    },
    runtime::{
        shard::{Shard, Shards},
        store::{Change, Store},
    },
};

#[derive(Default)]
pub struct Watched {
    shards: watch::Sender<Shards>,
    /// It is never unset, so that the watch cannot shrink under a pass that relies on it.
    needs_all: AtomicBool,
}

impl Watched {
    /// A pass asks for all bindings itself. Asking as soon as the cause is listed has them there before a handover.
    pub fn listening_to(cache: &Cache, wakers: &Wakers) -> Arc<Self> {
        let watched = Arc::<Self>::default();
        for store in cache.bindings.both() {
            watched.widen_for(store, |binding| binding.edges().weighs_clusters);
        }
        watched.widen_for(&cache.quotas, |_| true);
        watched.widen_for(&cache.rollouts.rollouts, |_| true);
        let (wakers, bindings) = (wakers.clone(), cache.bindings.namespaced.clone());
        cache.bindings.namespaced.on_any_change(move |change| wake_for_labels(&wakers, &bindings, &change));
        watched
    }

    pub fn widen_for<T: Send + Sync + 'static>(self: &Arc<Self>, store: &Store<T>, needs_all: fn(&T) -> bool) {
        let watched = self.clone();
        store.on_any_change(move |change| {
            if change.new.is_some_and(needs_all) {
                watched.widen();
            }
        });
    }

    pub fn widen(&self) {
        if !self.needs_all.swap(true, Ordering::SeqCst) {
            tracing::info!("watching all shards' bindings, for room, a quota, a rollout or a FederatedHPA");
            self.follow(Shards::ALL);
        }
    }

    /// `ours` are the shards that it needs in any case.
    pub fn follow(&self, ours: Shards) {
        self.shards.send_if_modified(|watched| {
            let wanted = if self.needs_all.load(Ordering::SeqCst) { Shards::ALL } else { ours };
            std::mem::replace(watched, wanted) != wanted
        });
    }

    pub fn subscribe(&self) -> watch::Receiver<Shards> {
        self.shards.subscribe()
    }
}

/// A label hides a workload's binding from its dependencies' replicas, which could then never let go of it.
/// So its own replica is woken to remove the label, and theirs when they see it again.
fn wake_for_labels(wakers: &Wakers, bindings: &Store<Cached>, change: &Change<Cached>) {
    let is_news = change.alters(|binding| (Shard::on(&binding.meta), &binding.edges().parents));
    let (Some(changed), namespace) = (change.new.filter(|_| is_news), &change.name.namespace) else { return };
    let has_followers = |name: &str| bindings.has_within(&parent_term(name), namespace);
    if change.old.is_none() && has_followers(&change.name.name) {
        wakers.fan_outs.add(FanOut::Dependencies(change.name.clone()), change.lane);
    }
    for name in changed.edges().parents.iter().chain([&change.name.name]) {
        if let Some(parent) = bindings.get(&Name::new(namespace, name))
            && Shard::on(&parent.meta).is_some()
            && has_followers(name)
        {
            wakers.templates.add(parent.template.clone(), change.lane);
        }
    }
}

impl Engine {
    /// The shards for which the cache has every binding.
    pub(super) fn with_listed_bindings(&self) -> Shards {
        self.cache.bindings.both().iter().fold(Shards::ALL, |listed, store| listed & store.listed())
    }

    pub(super) fn has_all_bindings(&self) -> bool {
        self.with_listed_bindings() == Shards::ALL
    }

    /// Whether something needs all shards' bindings, and they have yet to be listed.
    pub(super) fn awaits_all_bindings(&self) -> bool {
        self.bindings.needs_all.load(Ordering::SeqCst) && !self.has_all_bindings()
    }
}
