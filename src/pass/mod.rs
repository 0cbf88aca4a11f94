//! One pass over one template: gather the facts, step, carry out what the step asks for, and step again.
//!
//! The engine runs it against the hub. `plan`, `explain` and the simulation run it against one in memory.

pub mod brake;
pub mod cache;
pub mod cached;
mod execute;
pub mod gather;
pub mod live;
mod needs;
pub mod quota;
mod revisions;
pub mod rollouts;
pub mod shard_label;
mod traces;
pub mod unjoin;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use tokio::sync::MutexGuard;

use self::{
    cache::{Assumed, Cache},
    cached::Cached,
};
use crate::{
    api::{binding::Binding, object::ObjectKey, resource::Resource, shard::Labelling},
    decide::{
        brake::Brake,
        edges::Edges,
        promises::Verdict,
        rollout::Sight,
        schedule::fleet::Loads,
        step::{
            self, Progress, Stage, Step, Timers,
            batch::{Count, Level, Removal, Write},
            facts::{Facts, Lookup},
            wait::Wait,
        },
    },
    interpreter::Interpreter,
    runtime::{
        error::{Error, Result},
        events::Event,
        server::Server,
        store::Store,
        workers::Revisit,
    },
};

/// A computation that may take long, and what it gives back.
pub type Heavy = Box<dyn FnOnce() -> Box<(Facts, Progress, Step)> + Send>;

/// All that differs between a real hub and one in memory.
#[async_trait]
pub trait Host: Sync {
    fn hub(&self) -> &dyn Server;
    fn cache(&self) -> &Cache;
    fn interpreter(&self) -> &Interpreter;
    /// On the hub's clock.
    fn now_millis(&self) -> i64;
    /// Whether the hub serves this kind in this version, and it is not skipped.
    fn serves(&self, api_version: &str, kind: &str) -> bool;
    /// Where it keeps such a kind. A hub in memory needs no plural.
    fn resource(&self, api_version: &str, kind: &str) -> Option<Resource> {
        let (plural, namespaced) = (Default::default(), true);
        let resource =
            Resource { api_version: api_version.to_owned().into(), kind: kind.to_owned().into(), plural, namespaced };
        self.serves(api_version, kind).then_some(resource)
    }
    /// The stores of a kind of template, if it is watched.
    fn stores_of(&self, _resource: &Resource) -> Vec<Arc<Store<Cached>>> {
        Vec::new()
    }
    /// A template, and the store that has it. Given an apiVersion, it is the template in that version.
    fn find(&self, template: &ObjectKey, api_version: Option<&str>) -> Lookup<(Arc<Store<Cached>>, Arc<Cached>)>;
    /// Whether a live read shows the template at this resourceVersion, or absent if that is None.
    async fn verify_template(&self, template: &ObjectKey, version: Option<&str>) -> Result<()>;

    fn brake(&self) -> Brake;

    /// Whether anything but its passes writes to the hub, so that its cache may lag.
    fn has_other_writers(&self) -> bool {
        true
    }
    fn sight_of_rollouts(&self) -> Sight {
        Sight::Ignored
    }
    /// Whether a template gets the total that its members' autoscalers have come to.
    fn writes_counts_back(&self) -> bool {
        false
    }
    fn labelling(&self) -> Labelling {
        Labelling::Leave
    }
    /// Whether the cache may lack bindings or Works of the pass's shard.
    fn is_listing(&self) -> bool {
        false
    }
    /// Whether the cache has the bindings of every shard.
    fn has_all_bindings(&self) -> bool {
        true
    }
    /// Makes it so, once they have been listed, and keeps it so.
    fn watch_all_bindings(&self) {}
    /// Waits while the hub's watch is far behind the writes to Works.
    async fn wait_for_watch(&self) {}
    fn has_eviction_slot(&self, _template: &ObjectKey, _priority: i32) -> bool {
        true
    }
    /// A placement that was being written no longer counts against its clusters, other than through its binding.
    fn note_room_freed(&self, _placement: &Edges) {}
    /// Whether events of this level are worth making.
    fn wants_events(&self, _level: Level) -> bool {
        false
    }
    async fn record(&self, _level: Level, _event: Event) {}
    fn count(&self, _count: Count) {}
    /// Hears the verdict on every batch that has writes, before any is sent.
    fn note_verdict(&self, _verdict: Verdict) {}
    async fn compute(&self, heavy: Heavy) -> Result<Box<(Facts, Progress, Step)>> {
        Ok(heavy())
    }
}

/// Fails unless what was just read of other shards' bindings is complete. `had_all` is the host's word from before the read.
fn require_all_bindings(host: &dyn Host, had_all: bool) -> Result<()> {
    host.watch_all_bindings();
    if had_all && host.has_all_bindings() { Ok(()) } else { Err(Error::Stale) }
}

/// A Work that a pass has deleted.
pub struct Removed {
    pub cluster: String,
    pub reason: Removal,
    /// Its copy is left running.
    pub preserve: bool,
}

/// A pass, and what it has learnt and decided so far.
pub struct Pass<'a> {
    host: &'a dyn Host,
    pub facts: Facts,
    pub progress: Progress,
    pub removals: Vec<Removed>,
    /// The store that the template came from.
    templates: Option<Arc<Store<Cached>>>,
    /// Before the facts were gathered.
    had_all_bindings: bool,
    /// Of the template's text, once it has been read.
    size: usize,
    /// Held from reading a namespace's quotas until the reservations are written.
    quota_lock: Option<MutexGuard<'a, ()>>,
    /// The first write to a Work that failed. The pass goes on for the other clusters.
    failure: Option<Error>,
}

impl<'a> Pass<'a> {
    pub async fn begin(host: &'a dyn Host, template: &ObjectKey) -> Result<Self> {
        let had_all_bindings = host.has_all_bindings();
        let (facts, templates) = gather::facts(host, template).await?;
        Ok(Self { templates, had_all_bindings, ..Self::of(host, facts) })
    }

    /// For carrying out a batch that was decided elsewhere.
    fn of(host: &'a dyn Host, facts: Facts) -> Self {
        let (progress, removals, templates, had_all_bindings, size, quota_lock, failure) = Default::default();
        Self { host, facts, progress, removals, templates, had_all_bindings, size, quota_lock, failure }
    }

    /// Runs the pass to its end. `timers` are what the template's last pass left, and this one leaves its own there.
    pub async fn run(&mut self, timers: &mut Option<Timers>) -> Result<Revisit> {
        self.progress.timers = timers.unwrap_or_default();
        let ended = self.run_until(|_| false).await;
        *timers = Some(self.progress.timers).filter(|timers| *timers != Timers::default());
        let revisit = ended?;
        for wait in &self.progress.waits {
            tracing::debug!(%wait, "the template waits");
        }
        // These may pass by themselves, so the template is tried again with a backoff.
        let retry = self.progress.waits.iter().find_map(|wait| match wait {
            Wait::Unknown(cause) | Wait::Failure(cause) | Wait::Unrenderable { cause, may_pass: true, .. } => {
                Some(Error::Invalid(cause.clone()))
            }
            Wait::ParentsBinding | Wait::QuotaCount => Some(Error::Stale),
            _ => None,
        });
        self.failure.take().or(retry).map_or(Ok(revisit), Err)
    }

    /// Runs stages up to the first that `is_last` says not to, and returns when the pass wants another if it ended.
    pub async fn run_until(&mut self, is_last: impl Fn(Stage) -> bool) -> Result<Revisit> {
        while !is_last(self.progress.stage) {
            self.facts.now_millis = self.host.now_millis();
            let (step, assumed) = self.step().await?;
            match step {
                Step::Need(need) => self.meet(need).await?,
                Step::Write(batch) => self.execute(batch, assumed).await?,
                Step::Next => self.quota_lock = None,
                Step::Rest(millis) => return Ok(millis.map(|millis| Duration::from_millis(millis.unsigned_abs()))),
            }
        }
        Ok(None)
    }

    /// Like `run_until`, but it writes nothing, and stops early if it cannot go on. Returns the binding that it would write.
    pub async fn preview(&mut self, last: Stage) -> Option<Binding> {
        let mut wanted = None;
        while self.progress.stage != last {
            match self.step().await.ok()?.0 {
                Step::Need(need) => self.meet(need).await.ok()?,
                Step::Write(mut batch) => {
                    if let Some(Write::CreateBinding(binding) | Write::PatchBinding(binding, _)) = batch.writes.pop() {
                        wanted = Some(*binding);
                    }
                }
                Step::Next => {}
                Step::Rest(_) => break,
            }
            // A template that no policy acts on may never come to `last`.
            if matches!(self.progress.stage, Stage::TearDown(_) | Stage::BindingStatus | Stage::Done) {
                break;
            }
        }
        wanted
    }

    /// One step, and for a new placement, its claim on the clusters' room.
    async fn step(&mut self) -> Result<(Step, Option<Assumed<'a>>)> {
        let (host, stage) = (self.host, self.progress.stage);
        let _span = traces::begin_stage(&self.facts, stage);
        self.require_bindings()?;
        step::count_works(&mut self.facts, &self.progress);
        if stage == Stage::Render && step::is_costly(&self.facts, self.size) {
            let (facts, mut progress) = (std::mem::take(&mut self.facts), std::mem::take(&mut self.progress));
            (self.facts.key, self.progress.timers) = (facts.key.clone(), progress.timers);
            let heavy = move || {
                let step = step::step(&facts, &Loads::default(), &mut progress);
                Box::new((facts, progress, step))
            };
            let step;
            (self.facts, self.progress, step) = *host.compute(Box::new(heavy)).await?;
            return Ok((step, None));
        }
        if stage != Stage::Place {
            let step = step::step(&self.facts, &Loads::default(), &mut self.progress);
            let assumed = Assumed::count(host, &mut host.cache().loads.lock(), self.facts.binding.as_ref(), &step);
            return Ok((step, assumed));
        }
        // Locked throughout, so that each of a burst's decisions sees the ones before it.
        let mut loads = host.cache().loads.lock();
        // Again, since bindings that stop being watched leave the loads only under this lock.
        self.require_bindings()?;
        let step = step::step(&self.facts, &loads, &mut self.progress);
        let assumed = Assumed::count(host, &mut loads, self.facts.binding.as_ref(), &step);
        Ok((step, assumed))
    }

    fn require_bindings(&self) -> Result<()> {
        match step::shard_label::needs_all_bindings(&self.facts, &self.progress) {
            true => require_all_bindings(self.host, self.had_all_bindings),
            false => Ok(()),
        }
    }
}
