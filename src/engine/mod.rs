//! The decision engine: claims, binds, schedules, renders Works, sums up status and syncs namespaces.

mod agents;
mod autoscalers;
mod bindings;
mod brake;
mod bypass;
mod checks;
mod cluster;
mod cron;
mod eviction;
mod fan_out;
mod findings;
mod host;
mod kinds;
mod policy;
mod rebalancer;
mod rollouts;
mod shards;
mod template;
mod wakers;
mod watch_lag;

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use serde_json::Value;
use tokio::sync::{Mutex, watch};

use self::{kinds::Kinds, wakers::Wakers};
use crate::{
    api::query::QuerySpec,
    api::{
        object::decode,
        operations::{Rebalancer, TaintPolicy},
        resource::{BINDINGS, REBALANCERS, Scoped, TAINT_POLICIES, WORKS},
    },
    decide::{brake::Brake, skip::Skips},
    inspect::fleet,
    interpreter::Interpreter,
    pass::{cache::Cache, cached::DRIFTED},
    runtime::queries,
    runtime::{
        actors::Actors,
        client::{Client, Selection},
        error::Result,
        events::Recorder,
        metrics::Metrics,
        queue::{Job, Key},
        shard::{Ownership, Shard, Shards, shard_of_name, shard_of_template},
        store::{Store, no_terms},
        watch::{Sink, start_sharded_watcher, start_watcher},
        workers::{RetryLimits, Revisit, Workers},
    },
};

/// The name of the templates' queue.
const TEMPLATES: &str = "template";
const RECOUNT_DRIFT: Duration = Duration::from_secs(3);
/// For the lesser passes that wait for a list.
const RECHECK_LISTS: Duration = Duration::from_millis(500);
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
    pub writes_counts_back: bool,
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
    sync_flags: Vec<(Lists, watch::Receiver<bool>)>,
    autoscalers: autoscalers::Autoscalers,
    shards: shards::Watched,
    bindings: Arc<bindings::Watched>,
    actors: Actors,
    kinds: Kinds,
    interpreter: Arc<Interpreter>,
    events: Recorder,
    metrics: Arc<Metrics>,
    pace: eviction::Pace,
    watch_lag: watch_lag::WatchLag,
    /// Held by the pass whose step is being computed on another thread.
    computing: Mutex<()>,
}

/// The lists that a pass waits for.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Lists {
    /// All but those that grow with the templates: bindings and Works.
    Short,
    All,
}

type Pass<K, S> = fn(Arc<Engine>, Job<K>, &mut Option<S>) -> BoxFuture<'_, Result<Revisit>>;

pub fn start(
    actors: &Actors,
    hub: &Client,
    interpreter: Arc<Interpreter>,
    ownership: Arc<Ownership>,
    settings: Settings,
) {
    let syncs = settings.policy_syncs;
    let cache = Cache::new(settings.skips.clone(), Shards::ALL);
    let wakers = Wakers {
        rollouts: rollouts::Links::of(&cache),
        templates: Workers::for_threads(actors.thread_count(), TEMPLATES, settings.template_syncs, shard_of_template),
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
    wakers.listen_to(&cache, hub);
    wakers.listen_to_rollouts(&cache);
    let bindings = bindings::Watched::listening_to(&cache, &wakers);
    cache.rollouts.sinks().into_iter().for_each(|(selection, sink)| start_watcher(actors, hub, selection, sink));
    start_watcher(actors, hub, Selection::all(&cache.capacities.resource), cache.capacities.clone());
    let autoscalers = autoscalers::Autoscalers::watching(actors, hub, &cache, &bindings);
    let (queue, clusters) = (wakers.clusters.clone(), cache.clusters.clone());
    let with_age = |policy: &Value| Ok((decode(&policy["metadata"]["creationTimestamp"])?, decode(policy)?));
    let taint_policies = Store::new(&TAINT_POLICIES, with_age, no_terms, move |change| {
        clusters.names().into_iter().for_each(|name| queue.add(name, change.lane));
    });
    let queue = wakers.rebalancers.clone();
    let rebalancers =
        Store::new(&REBALANCERS, decode, no_terms, move |change| queue.add(change.name.clone(), change.lane));
    let own: [(_, Arc<dyn Sink>); 2] = [(&TAINT_POLICIES, taint_policies.clone()), (&REBALANCERS, rebalancers.clone())];
    let (mut sync_flags, shards) = (Vec::new(), shards::Watched::default());
    for (resource, sink) in cache.sinks().into_iter().chain(own) {
        let by_shard = match BINDINGS.both().contains(&resource) {
            true => Some(bindings.subscribe()),
            false => (*resource == WORKS).then(|| shards.subscribe()),
        };
        let lists = if by_shard.is_some() { Lists::All } else { Lists::Short };
        sync_flags.extend(sink.sync_flag().map(|flag| (lists, flag)));
        match by_shard {
            Some(shards) => start_sharded_watcher(actors, hub, resource, shards, sink),
            None => start_watcher(actors, hub, Selection::all(resource), sink),
        }
    }
    let engine = Arc::new(Engine {
        watch_lag: watch_lag::WatchLag::of(&cache.works),
        cache,
        taint_policies,
        rebalancers,
        sync_flags,
        autoscalers,
        shards,
        bindings,
        actors: actors.clone(),
        kinds: Kinds::default(),
        hub: hub.clone(),
        interpreter,
        events: Recorder::new(settings.tells_all),
        metrics: actors.metrics.clone(),
        computing: Mutex::default(),
        pace: Default::default(),
        ownership,
        settings,
        wakers,
    });
    let Wakers { templates, policies, clusters, rebalancers, quotas, checks, fan_outs, .. } = &engine.wakers;
    engine.serve(templates, Lists::Short, |engine, job, timers| template::reconcile(engine, job, timers).boxed());
    for policies in policies.both() {
        engine.serve(policies, Lists::Short, |engine, job, release| policy::reconcile(engine, job, release).boxed());
    }
    engine.serve(clusters, Lists::Short, |engine, job, departure| cluster::reconcile(engine, job, departure).boxed());
    engine.serve::<_, ()>(rebalancers, Lists::All, |engine, job, _| rebalancer::reconcile(engine, job).boxed());
    engine.serve::<_, ()>(quotas, Lists::All, |engine, job, _| template::reconcile_quota(engine, job).boxed());
    engine.serve::<_, ()>(checks, Lists::Short, |engine, job, _| checks::check(engine, job).boxed());
    engine.serve::<_, ()>(fan_outs, Lists::All, |engine, job, _| fan_out::spread(engine, job).boxed());
    let autoscalers::Autoscalers { queue, cron_queue, .. } = &engine.autoscalers;
    engine.serve::<_, ()>(queue, Lists::All, |engine, job, _| autoscalers::reconcile(engine, job).boxed());
    engine.serve::<_, ()>(cron_queue, Lists::Short, |engine, job, _| cron::reconcile(engine, job).boxed());
    actors.run("pull agents", agents::follow(engine.clone()));
    actors.run("eviction pace", eviction::keep_pace(engine.clone()));
    actors.run("deletion brake", brake::follow(engine.clone()));
    actors.run("webhooks for members", bypass::follow(engine.clone()));
    actors.run("drift gauge", engine.clone().count_drift());
    actors.run("gauges of findings", findings::count(engine.clone()));
    let (asked, definitions) = (engine.hub.clone(), engine.interpreter.definitions.clone());
    let describe = move |query: QuerySpec| {
        fleet::describe(asked.clone(), definitions.clone(), query.within.unwrap_or_default()).boxed()
    };
    queries::answer(actors, &engine.hub, engine.ownership.clone(), queries::Duty::Hub, describe);
    actors.run("rollout gauges", rollouts::count(engine.clone()));
    actors.run("interpreters", fan_out::follow_interpreters(engine.clone()));
    actors.run("template kinds", kinds::follow(engine.clone()));
    actors.run("decision engine", shards::follow(engine));
}

impl Engine {
    fn serve<K: Key, S: Send + Unpin + 'static>(
        self: &Arc<Self>,
        workers: &Workers<K>,
        lists: Lists,
        pass: Pass<K, S>,
    ) {
        let engine = self.clone();
        workers.start_with_state(&self.actors, self.settings.retries, move |job, state| {
            let engine = engine.clone();
            Box::pin(async move {
                engine.synced(lists).await;
                engine.interpreter.synced().await;
                pass(engine, job, state).await
            })
        });
    }

    /// Waits until none of these lists is under way.
    async fn synced(&self, lists: Lists) {
        for (_, flag) in self.sync_flags.iter().filter(|(among, flag)| *among <= lists && !*flag.borrow()) {
            let _ = flag.clone().wait_for(|synced| *synced).await;
        }
    }

    /// The hub, for writing on behalf of a shard. None if it is another replica's.
    fn writer(&self, shard: Shard) -> Option<Client> {
        self.ownership.fence(shard).map(|fence| self.hub.fenced(fence))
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
}
