//! A hub in memory, filled from a view, on which passes run as they would on the real one.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
};

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::view::View;
use crate::{
    api::{
        json,
        marks::RESERVATIONS,
        names::execution_namespace,
        object::{Meta, ObjectKey, type_of},
        resource::*,
        time::Seconds,
    },
    decide::{brake::Brake, claim, skip::Skips, step::facts::Lookup},
    interpreter::Interpreter,
    pass::{Host, cache::Cache, cached::Cached},
    runtime::{
        error::Result,
        memory::{MemoryServer, WatchEvent},
        queue::Lane,
        server::Server,
        shard::Shards,
        store::Store,
        watch::Sink,
    },
};

/// The cluster-scoped kinds that any decision may read.
pub static FLEET_WIDE: [&Resource; 6] =
    [&POLICIES.cluster, &OVERRIDES.cluster, &CLUSTERS, &PROFILES, &CLUSTER_SCORES, &PRIORITY_CLASSES];

/// A store, and the resource whose changes it takes.
type Fed = (Resource, Arc<dyn Sink>);
type Templates = Arc<Store<Cached>>;
type Serves<'a> = Box<dyn Fn(&str, &str) -> bool + Send + Sync + 'a>;

pub struct Sandbox<'a> {
    pub server: MemoryServer,
    pub cache: Cache,
    /// By kind.
    sinks: HashMap<String, Vec<Fed>>,
    /// By group and kind. None for a kind that does not propagate.
    templates: Mutex<BTreeMap<(String, String), Option<Templates>>>,
    interpreter: Interpreter,
    serves: Serves<'a>,
    now: AtomicI64,
    /// Off at first.
    pub brake: Mutex<Brake>,
}

impl<'a> Sandbox<'a> {
    /// It has all of the view but its templates. `serves` says whether the hub serves an apiVersion and a kind.
    pub fn of(view: &View, skips: Skips, interpreter: Interpreter, serves: Serves<'a>, now: Seconds) -> Self {
        // Whole objects are read from the server when a pass needs them, so the cache keeps only outlines.
        let (cache, mut sinks) = (Cache::new(skips, Shards::NONE), HashMap::<_, Vec<_>>::new());
        let server = MemoryServer::default();
        for (resource, sink) in cache.sinks().into_iter().chain([(&CAPACITIES, cache.capacities.clone() as _)]) {
            fill(&server, &*sink, resource, view);
            sinks.entry(resource.kind.to_string()).or_default().push((resource.clone(), sink));
        }
        let templates =
            Mutex::new([((String::new(), NAMESPACES.kind.to_string()), Some(cache.namespaces.clone()))].into());
        let sandbox =
            Self { server, cache, sinks, templates, interpreter, serves, now: now.into(), brake: Brake::OFF.into() };
        sandbox.open(view.packed(CLUSTERS.group(), &CLUSTERS.kind).map(|(key, _)| key.name.name.as_str()));
        sandbox
    }

    /// Makes the namespaces for these clusters' Works.
    pub fn open<'n>(&self, clusters: impl Iterator<Item = &'n str>) {
        for name in clusters.map(execution_namespace) {
            self.server.insert(json!({"apiVersion": "v1", "kind": NAMESPACES.kind, "metadata": {"name": name}}));
        }
        self.deliver();
    }

    /// Puts a template on the hub, unless it is there. Any that is not put there counts as deleted.
    pub fn add_template(&self, template: &Value) {
        let (key, (api_version, kind)) = (ObjectKey::of(template), type_of(template));
        let resource = Resource {
            api_version: api_version.to_owned().into(),
            kind: kind.to_owned().into(),
            plural: Default::default(),
            namespaced: key.name.is_namespaced(),
        };
        let make = || self.serves(api_version, kind).then(|| self.cache.templates(&resource));
        let store = self.templates.lock().entry((key.group.clone(), key.kind.clone())).or_insert_with(make).clone();
        if let Some(store) = store.filter(|store| store.get(&key.name).is_none()) {
            let stored = self.server.object(&key).unwrap_or_else(|| self.server.insert(template.clone()));
            store.put(Value::clone(&stored), Lane::Live);
        }
    }

    /// The same, if the view has it.
    pub fn add_template_from(&self, view: &View, key: &ObjectKey) {
        let store = self.templates.lock().get(&(key.group.clone(), key.kind.clone())).cloned().flatten();
        if store.is_none_or(|store| store.get(&key.name).is_none()) {
            view.get(key).iter().for_each(|template| self.add_template(template));
        }
    }

    pub fn set_time(&self, now: Seconds) {
        self.now.store(now, Ordering::Relaxed);
    }

    /// Brings the cache up to date, as its watches would, and returns the changes.
    pub fn deliver(&self) -> Vec<WatchEvent> {
        let events = self.server.take_events();
        for event in &events {
            let of_kind = self.sinks.get(&event.key.kind).into_iter().flatten();
            of_kind
                .filter(|(resource, _)| resource.group() == event.key.group)
                .for_each(|(_, sink)| event.deliver_to(&**sink));
        }
        events
    }
}

/// Bindings and Works are most of a hub, so those that it has stored are shared with the view, and not copied.
fn fill(server: &MemoryServer, sink: &dyn Sink, resource: &Resource, view: &View) {
    for (key, packed) in view.packed(resource.group(), &resource.kind) {
        let object = packed.unpack();
        let (metadata, is_bulk) = (&object["metadata"], resource.group() == WORKS.group());
        let is_stored = ["uid", "generation"].iter().all(|field| !metadata[field].is_null());
        match metadata["resourceVersion"].as_str().filter(|_| is_bulk && is_stored) {
            Some(version) => {
                let latest = server.restore(key.clone(), packed.clone(), version);
                sink.put(object, Lane::Live);
                sink.reached(&latest.to_string());
            }
            None => {
                server.insert(settled(resource, object));
                server.take_events().iter().for_each(|event| event.deliver_to(sink));
                server.pack();
            }
        }
    }
}

/// An object as it is once the work that Fairlead has yet to do on it, apart from passes, is done.
fn settled(resource: &Resource, mut object: Value) -> Value {
    if POLICIES.both().contains(&resource) {
        let meta = Meta::of(&object);
        meta.patch_to(&claim::stamped(&meta)).into_iter().for_each(|patch| json_patch::merge(&mut object, &patch));
    } else if *resource == QUOTAS {
        json::remove(&mut object, &["metadata", "annotations", RESERVATIONS]);
    }
    object
}

#[async_trait]
impl Host for Sandbox<'_> {
    fn hub(&self) -> &dyn Server {
        &self.server
    }

    fn cache(&self) -> &Cache {
        &self.cache
    }

    fn interpreter(&self) -> &Interpreter {
        &self.interpreter
    }

    fn now_millis(&self) -> i64 {
        self.now.load(Ordering::Relaxed).saturating_mul(1000)
    }

    fn brake(&self) -> Brake {
        *self.brake.lock()
    }

    fn has_other_writers(&self) -> bool {
        false
    }

    fn serves(&self, api_version: &str, kind: &str) -> bool {
        (self.serves)(api_version, kind) && !self.cache.skips.api(api_version, kind)
    }

    fn stores_of(&self, resource: &Resource) -> Vec<Templates> {
        Vec::from_iter(
            self.templates.lock().get(&(resource.group().into(), resource.kind.to_string())).cloned().flatten(),
        )
    }

    fn find(&self, template: &ObjectKey, _: Option<&str>) -> Lookup<(Arc<Store<Cached>>, Arc<Cached>)> {
        let name = &template.name;
        match self.templates.lock().get(&(template.group.clone(), template.kind.clone())) {
            Some(Some(store)) => match (store.fault(name), store.get(name)) {
                (Some(fault), _) => Lookup::Unknown(fault),
                (None, Some(cached)) => Lookup::Present((store.clone(), cached)),
                (None, None) => Lookup::Absent,
            },
            Some(None) => Lookup::Unwatched,
            None => Lookup::Absent,
        }
    }

    /// Nothing else writes here.
    async fn verify_template(&self, _: &ObjectKey, _: Option<&str>) -> Result<()> {
        Ok(())
    }
}
