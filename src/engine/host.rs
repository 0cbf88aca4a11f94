//! Lets a pass run against the real hub, on behalf of one shard.

use std::sync::Arc;

use async_trait::async_trait;

use super::Engine;
use crate::{
    api::{names::ENGINE, object::ObjectKey, resource::Resource},
    decide::{
        brake::Brake,
        edges::Edges,
        promises::Verdict,
        rollout::Sight,
        step::{
            Progress, Step,
            batch::{Count, Level},
            facts::{Facts, Lookup},
        },
    },
    interpreter::Interpreter,
    pass::{Heavy, Host, cache::Cache, cached::Cached},
    runtime::{
        client::Client,
        error::{Error, Result},
        events::{Event, Recorder},
        server::Server,
        shard::{Labelling, Shard},
        store::Store,
    },
};

pub struct ShardHost<'a> {
    engine: &'a Engine,
    /// It refuses to write once the shard is another replica's.
    pub hub: Client,
    /// As it was when the pass began.
    is_listing: bool,
}

impl Engine {
    /// None if the shard is another replica's.
    pub(super) fn host(&self, shard: Shard) -> Option<ShardHost<'_>> {
        self.writer(shard).map(|hub| ShardHost { engine: self, hub, is_listing: !self.listed().contains(shard) })
    }
}

#[async_trait]
impl Host for ShardHost<'_> {
    fn hub(&self) -> &dyn Server {
        &self.hub
    }

    fn cache(&self) -> &Cache {
        &self.engine.cache
    }

    fn interpreter(&self) -> &Interpreter {
        &self.engine.interpreter
    }

    fn now_millis(&self) -> i64 {
        self.hub.now_millis()
    }

    fn serves(&self, api_version: &str, kind: &str) -> bool {
        self.engine.resolve(api_version, kind).is_some()
    }

    fn resource(&self, api_version: &str, kind: &str) -> Option<Resource> {
        self.engine.resolve(api_version, kind)
    }

    fn stores_of(&self, resource: &Resource) -> Vec<Arc<Store<Cached>>> {
        self.engine.kinds.versions_of(resource.group(), &resource.kind)
    }

    fn sight_of_rollouts(&self) -> Sight {
        if self.engine.cache.rollouts.are_listed() { Sight::Listed } else { Sight::Unlisted }
    }

    fn find(&self, template: &ObjectKey, api_version: Option<&str>) -> Lookup<(Arc<Store<Cached>>, Arc<Cached>)> {
        self.engine.look_for(template, api_version)
    }

    async fn verify_template(&self, template: &ObjectKey, version: Option<&str>) -> Result<()> {
        let store = self.engine.stores_of(template).pop().ok_or(Error::Stale)?;
        store.confirm(&self.hub, &template.name, version).await
    }

    fn brake(&self) -> Brake {
        self.engine.settings.brake
    }

    fn writes_counts_back(&self) -> bool {
        self.engine.settings.writes_counts_back
    }

    fn labelling(&self) -> Labelling {
        self.engine.ownership.labelling()
    }

    fn is_listing(&self) -> bool {
        self.is_listing
    }

    fn has_all_bindings(&self) -> bool {
        self.engine.has_all_bindings()
    }

    fn watch_all_bindings(&self) {
        self.engine.bindings.widen();
    }

    async fn wait_for_watch(&self) {
        self.engine.watch_lag.wait_until_short().await;
    }

    fn has_eviction_slot(&self, template: &ObjectKey, priority: i32) -> bool {
        self.engine.has_eviction_slot(template, priority)
    }

    fn note_room_freed(&self, placement: &Edges) {
        self.engine.wakers.note_room_left_by(placement);
    }

    fn wants_events(&self, level: Level) -> bool {
        level != Level::Routine || self.engine.settings.tells_all
    }

    async fn record(&self, level: Level, event: Event) {
        match level {
            Level::Normal => Recorder::happened(&self.hub, event).await,
            Level::Routine | Level::Warning => self.engine.events.persists(&self.hub, event).await,
        }
    }

    fn count(&self, count: Count) {
        let metrics = &self.engine.metrics;
        let (series, label) = match count {
            Count::Match(result) => (&metrics.matches, result),
            Count::Apply(result) => (&metrics.applies, result),
            Count::Preemption(result) => (&metrics.preemptions, result),
            Count::Scheduling(result) => (&metrics.schedules, result),
            Count::Eviction(reason) => (&metrics.evictions, reason),
            Count::Rollout(result) => (&metrics.rollout_results, result),
        };
        series.of([label]).inc();
    }

    fn note_verdict(&self, verdict: Verdict) {
        self.engine.metrics.note_verdict(ENGINE, verdict);
    }

    /// One at a time and off the threads that run passes, so that it keeps nobody else waiting.
    async fn compute(&self, heavy: Heavy) -> Result<Box<(Facts, Progress, Step)>> {
        let _one_at_a_time = self.engine.computing.lock().await;
        match tokio::task::spawn_blocking(heavy).await {
            Ok(result) => Ok(result),
            Err(error) => std::panic::resume_unwind(error.try_into_panic().map_err(|_| Error::Fenced)?),
        }
    }
}
