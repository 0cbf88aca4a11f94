//! Watches a kind of template for as long as a policy or a binding names it and the hub serves it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::RwLock;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, sleep_until},
};
use tokio_util::sync::DropGuard;

use super::{
    Engine,
    fan_out::FanOut,
    held::{Cached, KIND},
    wakers,
};
use crate::{
    api::{
        object::{ObjectKey, split_api_version},
        resource::{API_SERVICES, CRDS, NAMESPACES, Resource},
    },
    runtime::{
        actors::Actors,
        client::Selection,
        discovery::Catalog,
        queue::{Backoff, Lane},
        store::{Store, revision},
        watch::{start_alarm, start_watcher},
    },
};

/// Discovery trails a CRD's events by a moment, so it is read again a few times after each, and rarely otherwise.
const REDISCOVERY: Backoff = Backoff { base: Duration::from_millis(200), max: Duration::from_secs(300) };
const DISCOVERY_RETRY: Duration = Duration::from_secs(5);
const COALESCE: Duration = Duration::from_millis(20);

/// A kind's store, and what stops its watcher when dropped.
type Watched = (Arc<Store<Cached>>, DropGuard);

#[derive(Default)]
pub struct Kinds {
    catalog: RwLock<Option<Arc<Catalog>>>,
    watched: RwLock<BTreeMap<Resource, Watched>>,
    started: watch::Sender<bool>,
}

/// What is known of a template.
pub enum Sight {
    Present(Arc<Store<Cached>>, Arc<Cached>),
    /// Missing from a store that has synced. Only a live read makes it certain.
    Absent(Arc<Store<Cached>>),
    /// Its kind is skipped, or not served, or of no interest.
    Unwatched,
    /// Its kind should be watched, and has not been listed yet.
    Unknown,
}

impl Kinds {
    pub fn stores(&self) -> Vec<Arc<Store<Cached>>> {
        self.watched.read().values().map(|(store, _)| store.clone()).collect()
    }

    pub fn versions_of(&self, group: &str, kind: &str) -> Vec<Arc<Store<Cached>>> {
        let watched = self.watched.read();
        let versions = watched.iter().filter(|(resource, _)| resource.kind == kind && resource.group() == group);
        versions.map(|(_, (store, _))| store.clone()).collect()
    }

    pub async fn synced(&self) {
        let _ = self.started.subscribe().wait_for(|started| *started).await;
        for store in self.stores() {
            store.synced().await;
        }
    }
}

impl Engine {
    /// Where the hub keeps a kind, if it can propagate.
    pub(super) fn resolve(&self, api_version: &str, kind: &str) -> Option<Resource> {
        let catalog = self.kinds.catalog.read();
        let served = catalog.as_ref()?.find(api_version, kind)?;
        (served.watchable && !self.settings.skips.api(api_version, kind)).then(|| served.resource.clone())
    }

    pub(super) fn look_for(&self, template: &ObjectKey) -> Sight {
        let stores = self.kinds.versions_of(&template.group, &template.kind);
        // Asked first: a list that ends after the search says nothing of what the search missed.
        let synced = stores.iter().rfind(|store| store.is_synced());
        let sightings = stores.iter().filter_map(|store| Some((store, store.get(&template.name)?)));
        if let Some((store, held)) = sightings.max_by_key(|(_, held)| revision(&held.meta.resource_version)) {
            return Sight::Present(store.clone(), held);
        }
        if let Some(store) = synced {
            return Sight::Absent(store.clone());
        }
        let is_undiscovered =
            self.kinds.catalog.read().as_ref().is_none_or(|catalog| catalog.has_failed_in(&template.group));
        if is_undiscovered || self.wants(template) { Sight::Unknown } else { Sight::Unwatched }
    }

    /// Whether a policy or a binding names the template's kind.
    pub(super) fn wants(&self, template: &ObjectKey) -> bool {
        self.wanted_kinds().iter().any(|resource| template.is(resource.group(), &resource.kind))
    }

    fn wanted_kinds(&self) -> BTreeSet<Resource> {
        let by_policies = self.stores.policies.both().into_iter().flat_map(|store| store.terms_after(KIND));
        let by_bindings = self.stores.bindings.both().into_iter().flat_map(|store| store.terms_after(KIND));
        let exactly =
            |term: String| term.split_once(' ').and_then(|(api_version, kind)| self.resolve(api_version, kind));
        // A binding outlives the version that it names, and must still see its template go.
        let loosely = |term: String| {
            let (api_version, kind) = term.split_once(' ')?;
            let catalog = self.kinds.catalog.read().clone()?;
            let served =
                catalog.find(api_version, kind).or(catalog.find_any_version(split_api_version(api_version).0, kind))?;
            self.resolve(&served.resource.api_version, kind)
        };
        by_policies.filter_map(exactly).chain(by_bindings.filter_map(loosely)).collect()
    }

    fn watch_wanted_kinds(&self, actors: &Actors) {
        let wanted = self.wanted_kinds();
        let mut watched = self.kinds.watched.write();
        watched.retain(|resource, _| wanted.contains(resource));
        // Their store is there already, so no first list will wake them.
        if wanted.contains(&NAMESPACES) && !watched.contains_key(&NAMESPACES) {
            self.wakers.fan_outs.add(FanOut::Namespaces, Lane::Replay);
        }
        for resource in wanted {
            watched.entry(resource).or_insert_with_key(|resource| {
                let (group, guard) = actors.group();
                if *resource == NAMESPACES {
                    return (self.stores.namespaces.clone(), guard);
                }
                let lane = if self.ownership.is_offered() { Lane::Live } else { Lane::Replay };
                let store = wakers::templates(resource, self.wakers.clone(), lane);
                start_watcher(&group, &self.hub, Selection::all(resource), store.clone());
                (store, guard)
            });
        }
    }

    /// False if some of it failed.
    async fn discover(&self) -> bool {
        let known = self.kinds.catalog.read().clone().unwrap_or_default();
        match known.refreshed(&self.hub).await {
            Ok(catalog) => {
                let is_complete = catalog.failed.is_empty();
                *self.kinds.catalog.write() = Some(Arc::new(catalog));
                is_complete
            }
            Err(error) => {
                tracing::warn!(%error, "cannot discover the hub's kinds; keeping those known");
                false
            }
        }
    }
}

pub async fn follow(engine: Arc<Engine>, actors: Actors) {
    let apis_changed = Arc::new(Notify::new());
    for resource in [&CRDS, &API_SERVICES] {
        start_alarm(&actors, &engine.hub, resource, apis_changed.clone());
    }
    engine.stores.synced().await;
    let (mut rounds, mut due) = (0, Instant::now());
    loop {
        tokio::select! {
            () = sleep_until(due) => {
                rounds += 1;
                let longest = if engine.discover().await { REDISCOVERY.max } else { DISCOVERY_RETRY };
                due = Instant::now() + REDISCOVERY.delay(rounds).min(longest);
            }
            () = apis_changed.notified() => (rounds, due) = (0, due.min(Instant::now() + COALESCE)),
            () = engine.wakers.kinds.notified() => {}
        }
        engine.watch_wanted_kinds(&actors);
        engine.kinds.started.send_replace(engine.kinds.catalog.read().is_some());
        sleep(COALESCE).await;
    }
}
