//! A replica of Fairlead: the real passes and the real writer of copies, on caches that lag as far as they are let.

use std::sync::{
    Arc, LazyLock,
    atomic::{AtomicBool, AtomicI64, Ordering},
};

use async_trait::async_trait;
use dashmap::DashMap;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{network::Link, objects::KINDS, watch::Watch};
use crate::{
    api::{
        common::AnyObject,
        json::merge_diff,
        marks::WORK_FINALIZER,
        names::execution_namespace,
        object::{Name, ObjectKey, decode, type_of},
        resource::{BINDINGS, WORKS},
        time,
        work::{ManifestStatus, Work},
    },
    applier::{
        remover::Fate,
        writer::{CopyWriter, StoredCopy, StoredWork},
    },
    decide::{
        aggregate::WorkSummary,
        apply::{Memory, report},
        brake::Brake,
        copy::Origin,
        promises::Verdict,
        rollout::Sight,
        skip::{SkipFlags, Skips},
        step::{Timers, facts::Lookup},
    },
    interpreter::Interpreter,
    pass::{
        Host, Pass,
        cache::{self, Cache},
        cached::Cached,
        shard_label,
    },
    runtime::{
        client::Part,
        discovery::Catalog,
        error::{Error, Result},
        metrics::Metrics,
        packed::Packed,
        server::Server,
        shard::{Labelling, Shards},
        store::{Store, no_terms},
        watch::Sink,
    },
};

/// What all replicas have alike.
pub struct Shared {
    pub now_millis: AtomicI64,
    /// The promise that a write would have broken.
    pub broken: Mutex<Option<&'static str>>,
    pub brake: Mutex<Brake>,
    catalog: Catalog,
    interpreter: Interpreter,
    metrics: Metrics,
}

impl Shared {
    pub fn new(now_millis: i64) -> Arc<Self> {
        let (interpreter, metrics) = (Interpreter::of(vec![], vec![], None), Metrics::default());
        Arc::new(Self {
            now_millis: now_millis.into(),
            broken: Mutex::default(),
            brake: Mutex::default(),
            catalog: Catalog::default(),
            interpreter,
            metrics,
        })
    }

    pub fn now_millis(&self) -> i64 {
        self.now_millis.load(Ordering::Relaxed)
    }
}

pub struct Engine {
    shared: Arc<Shared>,
    hub: Link,
    cache: Cache,
    templates: [Arc<Store<Cached>>; 2],
    timers: DashMap<ObjectKey, Timers>,
    /// Stands in for the watch on a leaving cluster's Works.
    pub all_works: Arc<Store<WorkSummary>>,
    /// The last three are sharded, and so are the bindings' until a pass needs them all.
    pub watches: Vec<Watch>,
    needs_all_bindings: AtomicBool,
}

fn index_of(kind: &str) -> usize {
    usize::from(kind != KINDS[0].kind)
}

impl Engine {
    pub fn new(shared: &Arc<Shared>, hub: &Link) -> Arc<Self> {
        static SKIPS: LazyLock<Skips> = LazyLock::new(|| SkipFlags::default().parsed().unwrap());
        let cache = Cache::new(SKIPS.clone(), Shards::ALL);
        let templates = KINDS.each_ref().map(|resource| cache.templates(resource));
        let of_templates = templates.iter().map(|store| (&store.resource, store.clone() as Arc<dyn Sink>));
        let (all_works, mut sinks) = (cache::works(), cache.sinks());
        sinks.insert(0, (&WORKS, all_works.clone()));
        sinks[1..].sort_by_key(|(resource, _)| **resource == WORKS);
        let of_rollouts = cache.rollouts.sinks().map(|(selection, sink)| Watch::new(&selection.resource, None, sink));
        let watches = sinks.into_iter().chain(of_templates).map(|(kind, sink)| Watch::new(kind, None, sink));
        let watches = of_rollouts.into_iter().chain(watches).collect();
        let (shared, hub, timers) = (shared.clone(), hub.clone(), DashMap::new());
        Arc::new(Self { shared, hub, cache, templates, timers, all_works, watches, needs_all_bindings: false.into() })
    }

    pub fn watch_only(&self, shards: Shards) {
        self.watches.iter().rev().take(3).for_each(|watch| watch.watch_only(shards));
        if !self.needs_all_bindings.load(Ordering::Relaxed) {
            self.watches_of_bindings().for_each(|watch| watch.watch_only(shards));
        }
    }

    fn watches_of_bindings(&self) -> impl Iterator<Item = &Watch> {
        self.watches.iter().filter(|watch| BINDINGS.both().iter().any(|resource| resource.kind == watch.kind))
    }

    /// A template's pass. It gives whether it wants another after a while.
    pub async fn run(&self, template: &ObjectKey) -> Result<bool> {
        let mut pass = Pass::begin(self, template).await?;
        let mut timers = self.timers.remove(template).map(|(_, timers)| timers);
        let ended = pass.run(&mut timers).await;
        timers.into_iter().for_each(|timers| _ = self.timers.insert(template.clone(), timers));
        Ok(ended?.is_some() || pass.facts.is_partial)
    }

    pub async fn remove_wrong_labels(&self, template: &ObjectKey, owned: Shards) -> Result<()> {
        let (stores, hub) = (&self.templates[index_of(&template.kind)..][..1], &self.hub);
        shard_label::remove_wrong(&self.cache, stores, template, |shard| owned.contains(shard).then(|| hub.clone()))
            .await
    }
}

#[async_trait]
impl Host for Engine {
    fn hub(&self) -> &dyn Server {
        &self.hub
    }

    fn cache(&self) -> &Cache {
        &self.cache
    }

    fn interpreter(&self) -> &Interpreter {
        &self.shared.interpreter
    }

    fn now_millis(&self) -> i64 {
        self.shared.now_millis()
    }

    fn brake(&self) -> Brake {
        *self.shared.brake.lock()
    }

    fn labelling(&self) -> Labelling {
        Labelling::Add
    }

    fn sight_of_rollouts(&self) -> Sight {
        Sight::Listed
    }

    fn is_listing(&self) -> bool {
        self.watches.iter().any(Watch::is_listing)
    }

    fn has_all_bindings(&self) -> bool {
        self.watches_of_bindings().all(Watch::has_all_shards)
    }

    fn watch_all_bindings(&self) {
        if !self.needs_all_bindings.swap(true, Ordering::Relaxed) {
            self.watches_of_bindings().for_each(|watch| watch.watch_only(Shards::ALL));
        }
    }

    fn serves(&self, _: &str, _: &str) -> bool {
        true
    }

    fn find(&self, template: &ObjectKey, _: Option<&str>) -> Lookup<(Arc<Store<Cached>>, Arc<Cached>)> {
        let store = &self.templates[index_of(&template.kind)];
        let missing = if self.is_listing() { Lookup::Unknown("it is being listed".into()) } else { Lookup::Absent };
        store.get(&template.name).map_or(missing, |cached| Lookup::Present((store.clone(), cached)))
    }

    async fn verify_template(&self, template: &ObjectKey, version: Option<&str>) -> Result<()> {
        self.templates[index_of(&template.kind)].confirm(&self.hub, &template.name, version).await
    }

    fn note_verdict(&self, verdict: Verdict) {
        verdict.unwrap_or_else(|promise| *self.shared.broken.lock() = Some(promise));
    }
}

/// The applier for one member.
pub struct Applier {
    shared: Arc<Shared>,
    cluster: &'static str,
    origin: Origin,
    hub: Link,
    member: Link,
    works: Arc<Store<StoredWork>>,
    copies: [Arc<Store<StoredCopy>>; 2],
    memories: DashMap<ObjectKey, Memory>,
    finished: DashMap<ObjectKey, Packed>,
    pub watch_of_works: Watch,
    pub watches_of_copies: [Watch; 2],
}

impl Applier {
    pub fn new(shared: &Arc<Shared>, cluster: &'static str, uid: &str, hub: &Link, member: &Link) -> Arc<Self> {
        let works = Store::silent(&WORKS, StoredWork::of, no_terms);
        let copies = KINDS.each_ref().map(|resource| {
            let space = execution_namespace(cluster);
            Store::silent(resource, move |copy: &Value| Ok(StoredCopy::of(copy, &space)), no_terms)
        });
        Arc::new(Self {
            watch_of_works: Watch::new(&WORKS, Some(execution_namespace(cluster)), works.clone()),
            watches_of_copies: copies.each_ref().map(|store| Watch::new(&store.resource, None, store.clone())),
            origin: Origin { hub: "hub".into(), cluster: uid.into() },
            shared: shared.clone(),
            hub: hub.clone(),
            member: member.clone(),
            memories: DashMap::new(),
            finished: DashMap::new(),
            cluster,
            works,
            copies,
        })
    }

    fn writer(&self, kind: &str) -> CopyWriter<'_> {
        CopyWriter {
            cluster: self.cluster,
            origin: &self.origin,
            hub: &self.hub,
            member: &self.member,
            works: &self.works,
            copies: &self.copies[index_of(kind)],
            interpreter: &self.shared.interpreter,
            catalog: &self.shared.catalog,
            brake: *self.shared.brake.lock(),
            memories: &self.memories,
            finished: &self.finished,
            metrics: &self.shared.metrics,
            now_millis: self.shared.now_millis(),
        }
    }

    /// A real applier keeps nothing about a member's copies from one tenure to the next, apart from its watches.
    pub fn begin_tenure(&self) {
        self.memories.clear();
    }

    /// Whether it has a Work or a copy to look at.
    pub fn knows(&self, template: &ObjectKey, work: &Name) -> bool {
        self.works.get(work).is_some() || self.copies[index_of(&template.kind)].get(&template.name).is_some()
    }

    /// A Work's pass, without its queue, discovery, events and traces.
    pub async fn reconcile(&self, template: &ObjectKey, name: &Name) -> Result<()> {
        let writer = self.writer(&template.kind);
        let Some(stored) = self.works.get(name) else {
            let Some(stray) = writer.copies.get(&template.name).filter(|copy| copy.work.is_some()) else {
                return Ok(());
            };
            let fate = writer.remove_stray(&stray.body.unpack(), name, 0).await?;
            return if fate == Fate::Pending { Err(Error::Stale) } else { Ok(()) };
        };
        let mut work: Work = stored.body.decode()?;
        let meta = &work.metadata;
        if meta.is_deleting() {
            if writer.remove(&work, &template.name).await? == Fate::Pending {
                return Err(Error::Stale);
            }
            return self
                .works
                .set_metadata(&self.hub, meta, &meta.clone().without_finalizer(WORK_FINALIZER))
                .await
                .map(drop);
        }
        if let Some(reply) =
            self.works.set_metadata(&self.hub, meta, &meta.clone().with_finalizer(WORK_FINALIZER)).await?
        {
            work = decode(&reply)?;
        }
        let manifest = work.spec.manifests().next().ok_or(Error::Stale)?;
        let (statuses, failure) = match writer.apply(&work, manifest).await.map(|applied| applied.copy) {
            Ok(Some(copy)) => (vec![self.status_of(&copy).await?], None),
            Ok(None) => (Vec::new(), None),
            Err(error) if error.is_race() || error.is_outage() => return Err(error),
            Err(error) => (work.status.manifest_statuses.clone(), Some(error)),
        };
        let message = failure.as_ref().map(Error::to_string);
        if message.as_ref().is_some_and(|message| message.contains("promise")) {
            *self.shared.broken.lock() = Some("one of the applier's");
        }
        let status = report::status(&work, statuses, message.as_deref(), None, &time::format(writer.now_millis / 1000));
        if let Some(patch) = merge_diff(&json!(work.status), &json!(status)) {
            self.works.patch(&self.hub, &work.metadata, Part::Status, json!({"status": patch})).await?;
        }
        failure.map_or(Ok(()), Err)
    }

    async fn status_of(&self, copy: &Value) -> Result<ManifestStatus> {
        Ok(ManifestStatus {
            identifier: report::identify(0, &KINDS[index_of(type_of(copy).1)], Name::of(copy)),
            status: self.shared.interpreter.reflect_status(copy).await?.map(AnyObject),
            health: Some(self.shared.interpreter.health(copy, &Default::default()).await?),
        })
    }
}
