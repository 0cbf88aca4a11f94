//! Watches a kind of template for as long as a policy, a binding or a Work names it and the hub serves it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use parking_lot::RwLock;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, sleep_until},
};
use tokio_util::sync::DropGuard;

use super::{Engine, Lists, fan_out::FanOut};
use crate::{
    api::{
        object::{ObjectKey, split_api_version},
        resource::{API_SERVICES, CRDS, NAMESPACES, Resource},
    },
    decide::step::facts::Lookup,
    pass::cached::{Cached, KIND},
    runtime::{
        client::Selection,
        discovery::Catalog,
        queue::{Backoff, Lane},
        shard::{Shards, shard_of_template},
        store::{Store, revision},
        watch::{start_alarm, start_sharded_watcher, start_watcher},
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
    is_started: AtomicBool,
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

    pub fn catalog(&self) -> Option<Arc<Catalog>> {
        self.catalog.read().clone()
    }

    /// The shards of which every watched kind has been listed.
    pub fn listed(&self) -> Shards {
        let all = if self.is_started.load(Ordering::SeqCst) { Shards::ALL } else { Shards::NONE };
        self.stores().iter().fold(all, |listed, store| listed & store.listed())
    }
}

impl Engine {
    /// Where the hub keeps a kind, if it can propagate.
    pub(super) fn resolve(&self, api_version: &str, kind: &str) -> Option<Resource> {
        let catalog = self.kinds.catalog.read();
        let served = catalog.as_ref()?.find(api_version, kind)?;
        (served.watchable && !self.settings.skips.api(api_version, kind)).then(|| served.resource.clone())
    }

    /// A store for each version of the template's kind that is watched.
    pub(super) fn stores_of(&self, template: &ObjectKey) -> Vec<Arc<Store<Cached>>> {
        match template.is("", &NAMESPACES.kind) {
            true => vec![self.cache.namespaces.clone()],
            false => self.kinds.versions_of(&template.group, &template.kind),
        }
    }

    /// Its newest version, or the one in this apiVersion.
    pub(super) fn look_for(
        &self,
        template: &ObjectKey,
        api_version: Option<&str>,
    ) -> Lookup<(Arc<Store<Cached>>, Arc<Cached>)> {
        let mut stores = self.stores_of(template);
        stores.retain(|store| api_version.is_none_or(|version| store.resource.api_version == version));
        // Asked first: a list that ends after the search says nothing of what the search missed.
        let is_listed = stores.iter().any(|store| store.listed().contains(shard_of_template(template)));
        if let Some(fault) = stores.iter().find_map(|store| store.fault(&template.name)) {
            return Lookup::Unknown(fault);
        }
        let sightings = stores.iter().filter_map(|store| Some((store.clone(), store.get(&template.name)?)));
        if let Some(newest) = sightings.max_by_key(|(_, cached)| revision(&cached.meta.resource_version)) {
            return Lookup::Present(newest);
        }
        let is_undiscovered =
            || self.kinds.catalog.read().as_ref().is_none_or(|catalog| catalog.has_failed_in(&template.group));
        let is_wanted = || self.wanted_kinds().iter().any(|resource| template.is(resource.group(), &resource.kind));
        if is_listed {
            Lookup::Absent
        } else if is_undiscovered() || is_wanted() {
            Lookup::Unknown(format!("the hub's {} objects have not been listed yet", template.kind))
        } else {
            Lookup::Unwatched
        }
    }

    fn wanted_kinds(&self) -> BTreeSet<Resource> {
        let by_policies = self.cache.policies.both().into_iter().flat_map(|store| store.terms_after(KIND));
        let by_bindings = self.cache.bindings.both().into_iter().flat_map(|store| store.terms_after(KIND));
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
        by_policies
            .filter_map(exactly)
            .chain(by_bindings.chain(self.cache.works.terms_after(KIND)).filter_map(loosely))
            .collect()
    }

    fn watch_wanted_kinds(&self) {
        let wanted = self.wanted_kinds();
        let mut watched = self.kinds.watched.write();
        watched.retain(|resource, _| wanted.contains(resource));
        // Their store is there already, so no first list will wake them.
        if wanted.contains(&NAMESPACES) && !watched.contains_key(&NAMESPACES) {
            self.wakers.fan_outs.add(FanOut::Namespaces, Lane::Replay);
        }
        for resource in wanted {
            watched.entry(resource).or_insert_with_key(|resource| {
                let (group, guard) = self.actors.group();
                if *resource == NAMESPACES {
                    return (self.cache.namespaces.clone(), guard);
                }
                let lane = if self.shards.has_listed_any() { Lane::Live } else { Lane::Replay };
                let store = self.cache.templates(resource);
                self.wakers.listen_to_templates(&store, lane);
                start_sharded_watcher(&group, &self.hub, resource, self.shards.subscribe(), store.clone());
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

pub async fn follow(engine: Arc<Engine>) {
    let apis_changed = Arc::new(Notify::new());
    for resource in [&CRDS, &API_SERVICES] {
        start_alarm(&engine.actors, &engine.hub, resource, apis_changed.clone());
    }
    let definitions = engine.interpreter.definitions.clone();
    start_watcher(&engine.actors, &engine.hub, Selection::all(&CRDS).metadata_only(), definitions);
    engine.synced(Lists::Short).await;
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
        engine.watch_wanted_kinds();
        engine.kinds.is_started.store(engine.kinds.catalog.read().is_some(), Ordering::SeqCst);
        sleep(COALESCE).await;
    }
}
