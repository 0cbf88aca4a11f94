//! The decision engine: claims, binds, schedules, renders Works, sums up status and syncs namespaces.

mod agents;
mod brake;
mod checks;
mod cluster;
mod eviction;
mod fan_out;
mod host;
mod kinds;
mod policy;
mod rebalancer;
mod template;
mod wakers;

use std::{cmp::Reverse, sync::Arc, time::Duration};

use dashmap::DashMap;
use serde_json::Value;
use tokio::sync::{Mutex, watch};

use self::{kinds::Kinds, wakers::Wakers};
use crate::{
    api::{
        object::{Name, decode},
        operations::{Rebalancer, TaintPolicy},
        resource::{REBALANCERS, Scoped, TAINT_POLICIES},
    },
    decide::{brake::Brake, quota::owner_of, skip::Skips},
    interpreter::Interpreter,
    pass::{cache::Cache, cached::DRIFTED},
    runtime::{
        actors::Actors,
        client::{Client, Selection},
        error::Result,
        events::Recorder,
        metrics::Metrics,
        queue::{Job, Key, Lane},
        shard::{Ownership, Shard, Shards, shard_of_name, shard_of_template},
        store::{Store, no_terms, revision},
        watch::{Sink, start_watcher},
        workers::{RetryLimits, Revisit, Workers},
    },
};

/// One kind that cannot be listed must not keep the replica from serving all the others.
const WAIT_FOR_KINDS: Duration = Duration::from_secs(10);
const RECOUNT_DRIFT: Duration = Duration::from_secs(3);
const CHORE_SYNCS: usize = 8;
const FAN_OUTS: usize = 16;

#[derive(Clone)]
pub struct Settings {
    pub policy_syncs: Scoped<usize>,
    pub template_syncs: usize,
    pub retries: RetryLimits,
    pub skips: Skips,
    pub brake: Brake,
    pub unjoin_grace: Duration,
    /// How long a pull agent may be silent.
    pub agent_grace: Duration,
    pub tells_all: bool,
    /// A second, across the fleet.
    pub eviction_rate: f64,
}

struct Engine {
    hub: Client,
    ownership: Arc<Ownership>,
    settings: Settings,
    wakers: Wakers,
    cache: Cache,
    /// Each with its creation time.
    taint_policies: Arc<Store<(String, Arc<TaintPolicy>)>>,
    rebalancers: Arc<Store<Rebalancer>>,
    /// For each of the stores above, whether no list is under way.
    sync_flags: Vec<watch::Receiver<bool>>,
    kinds: Kinds,
    interpreter: Arc<Interpreter>,
    events: Recorder,
    metrics: Arc<Metrics>,
    pace: eviction::Pace,
    /// Held by the pass whose step is being computed on another thread.
    computing: Mutex<()>,
    departures: DashMap<String, cluster::Departure>,
    /// For each policy that is being deleted, its uid and how often we have looked whether its claims are gone.
    releases: DashMap<Name, (String, u32)>,
}

pub fn start(
    actors: &Actors,
    hub: &Client,
    interpreter: Arc<Interpreter>,
    ownership: Arc<Ownership>,
    settings: Settings,
) {
    let syncs = settings.policy_syncs;
    let wakers = Wakers {
        templates: Workers::new("template", settings.template_syncs, shard_of_template),
        policies: Scoped {
            namespaced: Workers::new("propagation-policy", syncs.namespaced, shard_of_name),
            cluster: Workers::new("cluster-propagation-policy", syncs.cluster, shard_of_name),
        },
        clusters: Workers::new("cluster", CHORE_SYNCS, shard_of_name),
        quotas: Workers::new("quota", CHORE_SYNCS, shard_of_name),
        rebalancers: Workers::new("rebalancer", CHORE_SYNCS, shard_of_name),
        checks: Workers::new("check", 1, shard_of_name),
        // The name is a label of the metrics.
        fan_outs: Workers::new("ripple", FAN_OUTS, fan_out::any_shard),
        resting: Arc::default(),
        roomier: Arc::default(),
        kinds: Arc::default(),
    };
    let cache = Cache::new(settings.skips.clone(), Shards::ALL);
    wakers.listen_to(&cache, hub);
    let (queue, clusters) = (wakers.clusters.clone(), cache.clusters.clone());
    let with_age = |policy: &Value| Ok((decode(&policy["metadata"]["creationTimestamp"])?, decode(policy)?));
    let taint_policies = Store::new(&TAINT_POLICIES, with_age, no_terms, move |change| {
        clusters.names().into_iter().for_each(|name| queue.add(name, change.lane));
    });
    let queue = wakers.rebalancers.clone();
    let rebalancers =
        Store::new(&REBALANCERS, decode, no_terms, move |change| queue.add(change.name.clone(), change.lane));
    let own: [(_, Arc<dyn Sink>); 2] = [(&TAINT_POLICIES, taint_policies.clone()), (&REBALANCERS, rebalancers.clone())];
    let mut sync_flags = Vec::new();
    for (resource, sink) in cache.sinks().into_iter().chain(own) {
        sync_flags.extend(sink.sync_flag());
        start_watcher(actors, hub, Selection::all(resource), sink);
    }
    let engine = Arc::new(Engine {
        cache,
        taint_policies,
        rebalancers,
        sync_flags,
        kinds: Kinds::default(),
        hub: hub.clone(),
        interpreter,
        events: Recorder::new(settings.tells_all),
        metrics: actors.metrics.clone(),
        computing: Mutex::default(),
        pace: Default::default(),
        departures: DashMap::new(),
        releases: DashMap::new(),
        ownership,
        settings,
        wakers,
    });
    engine.serve(actors, &engine.wakers.templates, template::reconcile);
    engine.serve(actors, &engine.wakers.policies.namespaced, policy::reconcile);
    engine.serve(actors, &engine.wakers.policies.cluster, policy::reconcile);
    engine.serve(actors, &engine.wakers.clusters, cluster::reconcile);
    engine.serve(actors, &engine.wakers.rebalancers, rebalancer::reconcile);
    engine.serve(actors, &engine.wakers.quotas, template::reconcile_quota);
    engine.serve(actors, &engine.wakers.checks, checks::check);
    engine.serve(actors, &engine.wakers.fan_outs, fan_out::spread);
    actors.run("pull agents", agents::follow(engine.clone()));
    actors.run("eviction pace", eviction::keep_pace(engine.clone()));
    actors.run("deletion brake", brake::follow(engine.clone()));
    actors.run("drift gauge", engine.clone().count_drift());
    actors.run("interpreters", fan_out::follow_interpreters(engine.clone()));
    actors.run("template kinds", kinds::follow(engine.clone(), actors.clone()));
    actors.run("decision engine", engine.follow_shards());
}

impl Engine {
    fn serve<K: Key, F: Future<Output = Result<Revisit>> + Send + 'static>(
        self: &Arc<Self>,
        actors: &Actors,
        workers: &Workers<K>,
        pass: fn(Arc<Self>, Job<K>) -> F,
    ) {
        let engine = self.clone();
        workers.start(actors, self.settings.retries, move |job| {
            let engine = engine.clone();
            async move {
                engine.synced().await;
                engine.interpreter.synced().await;
                pass(engine, job).await
            }
        });
    }

    /// Waits until no store that a decision reads is being listed.
    async fn synced(&self) {
        for flag in self.sync_flags.iter().filter(|flag| !*flag.borrow()) {
            let _ = flag.clone().wait_for(|synced| *synced).await;
        }
    }

    /// The hub, for writing on behalf of a shard. None if it is another replica's.
    fn writer(&self, shard: Shard) -> Option<Client> {
        self.ownership.fence(shard).map(|fence| self.hub.fenced(fence))
    }

    async fn follow_shards(self: Arc<Self>) {
        let (mut changes, mut resyncs) = (self.ownership.changes(), self.hub.resyncs());
        self.synced().await;
        self.interpreter.synced().await;
        let _ = tokio::time::timeout(WAIT_FOR_KINDS, self.kinds.synced()).await;
        self.ownership.prepare(Shards::ALL);
        self.ownership.offer();
        loop {
            let shards = tokio::select! {
                _ = changes.changed() => self.ownership.take_gained(),
                // Keys that failed during an outage need not sit out their backoff.
                _ = resyncs.changed() => self.ownership.owned(),
            };
            self.keep_only_ours_whole();
            if !shards.is_empty() {
                self.replay(shards);
            }
            self.metrics.set_shards_held(crate::api::names::ENGINE, self.ownership.owned().len());
        }
    }

    /// It counts pull members' copies too, whose agents the hub's monitoring may not reach.
    async fn count_drift(self: Arc<Self>) {
        loop {
            tokio::time::sleep(RECOUNT_DRIFT).await;
            let (drifted, owned) = (self.cache.works.find(DRIFTED), self.ownership.owned());
            let ours = drifted.iter().filter(|work| owned.contains(shard_of_template(&work.template)));
            self.metrics.drifted_copies.set(ours.count() as i64);
        }
    }

    fn keep_only_ours_whole(&self) {
        let owned = self.ownership.owned();
        if !owned.is_empty() {
            *self.cache.kept_whole.lock() = owned;
            for store in self.kinds.stores().iter().chain(self.cache.bindings.both()) {
                store.shrink(|item| item.outline_unless_in(owned));
            }
        }
    }

    fn replay(&self, shards: Shards) {
        let Wakers { templates, policies, clusters, rebalancers, .. } = &self.wakers;
        let stores = self.kinds.stores().into_iter().chain(self.cache.bindings.both().map(Arc::clone));
        let cached: Vec<_> = stores.chain([self.cache.namespaces.clone()]).flat_map(|store| store.all()).collect();
        let works = self.cache.works.all();
        let seen = cached
            .iter()
            .map(|item| (&item.meta, &item.template, item.edges().priority))
            .chain(works.iter().map(|work| (&work.meta, &work.template, 0)));
        let mut ours: Vec<_> = seen.filter(|(_, key, _)| shards.contains(shard_of_template(key))).collect();
        // What changed last is what the previous owner is likeliest to have left undone.
        ours.sort_by_cached_key(|(meta, _, priority)| Reverse((*priority, revision(&meta.resource_version))));
        ours.into_iter().for_each(|(_, key, _)| templates.add(key.clone(), Lane::Replay));

        let names = self.cache.policies.both().into_iter().flat_map(|store| store.names());
        for name in names.filter(|name| shards.contains(shard_of_name(name))) {
            policies.of(&name).add(name, Lane::Replay);
        }
        self.cache.clusters.names().into_iter().for_each(|name| clusters.add(name, Lane::Replay));
        self.rebalancers.names().into_iter().for_each(|name| rebalancers.add(name, Lane::Replay));
        let assigned = works.iter().filter_map(|work| owner_of(&work.meta));
        self.cache
            .quotas
            .names()
            .into_iter()
            .chain(assigned)
            .for_each(|name| self.wakers.quotas.add(name, Lane::Replay));
        self.wake_checks();
    }
}
