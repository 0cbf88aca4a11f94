//! The applier: writes Works into members, and reports copies and clusters back. It alone holds member credentials.

mod agent;
mod apply;
mod capacity;
mod connect;
mod debounce;
mod health;
mod key;
mod member;
mod metrics;
mod probe;
mod queries;
mod released;
pub mod remover;
mod searchable;
mod stray;
mod tally;
mod troubles;
mod work;
pub mod writer;

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::sleep};
use tokio_util::sync::{CancellationToken, DropGuard};

pub use self::{
    agent::Agent,
    connect::{identity_of, member_config, stored_config},
    debounce::Thresholds,
    released::list_released,
    remover::list_contents,
};
use crate::{
    api::{
        cluster::{Cluster, PUSH},
        json::fingerprint,
        names::{APPLIER, PULL},
        object::{Name, decode},
        resource::CLUSTERS,
    },
    decide::brake::Brake,
    interpreter::Interpreter,
    runtime::{
        actors::Actors,
        client::{Client, Rate, Selection},
        events::Recorder,
        shard::{Fence, Ownership, Shard, ShardLoads, Shards},
        store::{Change, Store, no_terms},
        watch::start_watcher,
        workers::RetryLimits,
    },
};

/// A member that is slow or away must not keep its shard from moving.
const LONGEST_WARM_UP: Duration = Duration::from_secs(5);

/// What a member's connection, watches and probes cost, in Works.
const LOAD_OF_A_MEMBER: u32 = 10;
const REPORT_LOADS: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Settings {
    pub work_syncs: usize,
    pub retries: RetryLimits,
    pub member_rate: Rate,
    pub status_period: Duration,
    pub thresholds: Thresholds,
    pub tells_all: bool,
    pub brake: Brake,
    /// Set inside a member, where the applier serves that cluster and no other.
    pub agent: Option<Arc<Agent>>,
}

/// What every member's actors share.
#[derive(Clone)]
struct Context {
    hub: Client,
    hub_id: String,
    clusters: Arc<Store<Cluster>>,
    reports: metrics::Reports,
    interpreter: Arc<Interpreter>,
    events: Arc<Recorder>,
    settings: Settings,
    /// By cluster, the Works of the members that are served.
    works: Arc<Mutex<HashMap<String, Weak<Store<writer::StoredWork>>>>>,
}

struct Running {
    connection: u64,
    fence: Fence,
    /// Cancelled once the member has been listed.
    warm: CancellationToken,
    _stops_when_dropped: DropGuard,
}

pub fn start(
    actors: &Actors,
    hub: &Client,
    hub_id: String,
    interpreter: Arc<Interpreter>,
    ownership: Arc<Ownership>,
    settings: Settings,
) {
    let changed = Arc::new(Notify::new());
    let waker = changed.clone();
    let clusters = Store::echoing(&CLUSTERS, decode, no_terms, move |change: Change<Cluster>| {
        if change.alters(|cluster| (connection_of(cluster), cluster.is_ready())) {
            waker.notify_one();
        }
    });
    let selection = match &settings.agent {
        Some(agent) => Selection::all(&CLUSTERS).only(&Name::global(&agent.cluster)),
        None => Selection::all(&CLUSTERS),
    };
    start_watcher(actors, hub, selection, clusters.clone());
    let events = Arc::new(Recorder::new(settings.tells_all));
    let reports = metrics::Reports::watching(actors, hub, settings.agent.as_ref().map(|agent| &*agent.cluster));
    let context =
        Context { hub: hub.clone(), hub_id, clusters, reports, interpreter, events, settings, works: Arc::default() };
    if context.settings.agent.is_none() {
        queries::start(actors, &context, ownership.clone());
        actors.run("applier's loads", report_loads(context.clone(), ownership.clone()));
    }
    actors.run("applier", supervise(actors.clone(), context, ownership, changed));
}

/// Changes when the member has to be connected to afresh.
fn connection_of(Cluster { metadata, spec, .. }: &Cluster) -> u64 {
    let secret = spec.secret_ref.as_ref().map(|secret| (&secret.namespace, &secret.name));
    let route = (&spec.api_endpoint, &spec.proxy_url, spec.insecure_skip_tls_verification);
    fingerprint(&(&metadata.uid, &spec.id, &spec.sync_mode, secret, route))
}

/// Runs a group of actors for each cluster of its own mode in the shards that this replica holds or awaits.
/// An awaited one reads and watches, so that it can take over without a pause, and writes nothing.
async fn supervise(actors: Actors, context: Context, ownership: Arc<Ownership>, clusters_changed: Arc<Notify>) {
    let (mut shards_changed, mut running) = (ownership.changes(), HashMap::<String, Running>::new());
    context.clusters.synced().await;
    context.interpreter.synced().await;
    ownership.offer();
    let mode = if context.settings.agent.is_some() { PULL } else { PUSH };
    let mut started = 0;
    loop {
        let (mut next, awaited) = (HashMap::new(), ownership.awaited());
        for cluster in context.clusters.all().into_iter().filter(|cluster| cluster.spec.sync_mode == mode) {
            let (name, connection) = (cluster.metadata.name.clone(), connection_of(&cluster));
            let Some(fence) = ownership.present_or_next_fence(Shard::of(&name)) else { continue };
            let kept =
                running.remove(&name).filter(|old| old.connection == connection && old.fence.is_same_tenure(&fence));
            let member = kept.unwrap_or_else(|| {
                // All of a member's actors share a thread. The first thread has the hub's watches, so it comes last.
                started += 1;
                let (group, guard) = actors.on_thread(started).group();
                let (warm, waker) = (CancellationToken::new(), clusters_changed.clone());
                let session = connect::follow(group.clone(), context.clone(), cluster, fence.clone(), warm.clone());
                let warming = warm.clone();
                let warm_up = async move {
                    let _ = tokio::time::timeout(LONGEST_WARM_UP, warming.cancelled()).await;
                    warming.cancel();
                    waker.notify_one();
                };
                group.run(format!("member {name}"), futures::future::join(session, warm_up).map(drop));
                Running { connection, fence, warm, _stops_when_dropped: guard }
            });
            next.insert(name, member);
        }
        running = next;
        let cold: Shards =
            running.iter().filter(|(_, member)| !member.warm.is_cancelled()).map(|(name, _)| Shard::of(name)).collect();
        ownership.prepare(awaited - cold);
        // Agents would count shards and clusters that the hub's appliers count already.
        if mode == PUSH {
            measure(&actors, &context, ownership.owned());
        }
        tokio::select! {
            _ = shards_changed.changed() => {}
            () = clusters_changed.notified() => {}
        }
    }
}

/// Lets the leader even out the appliers' loads.
async fn report_loads(context: Context, ownership: Arc<Ownership>) {
    loop {
        sleep(REPORT_LOADS).await;
        let mut loads: ShardLoads = ownership.owned().iter().map(|shard| (shard.index(), 0)).collect();
        context.works.lock().retain(|cluster, works| {
            let (Some(works), shard) = (works.upgrade(), Shard::of(cluster).index()) else { return false };
            if !works.is_synced() {
                loads.remove(&shard);
            } else if let Some(load) = loads.get_mut(&shard) {
                *load =
                    load.saturating_add(LOAD_OF_A_MEMBER).saturating_add(works.count().try_into().unwrap_or(u32::MAX));
            }
            true
        });
        ownership.set_loads(loads);
    }
}

fn measure(actors: &Actors, context: &Context, held: Shards) {
    actors.metrics.set_shards_held(APPLIER, held.len());
    let mut ours = context.clusters.all();
    ours.retain(|cluster| held.contains(Shard::of(&cluster.metadata.name)));
    for (state, is_ready) in [("ready", true), ("not_ready", false)] {
        let count = ours.iter().filter(|cluster| cluster.is_ready() == is_ready).count();
        actors.metrics.clusters.of([state]).set(count as i64);
    }
}
