//! `fairlead run`

use std::{
    cell::LazyCell,
    net::SocketAddr,
    num::{NonZeroU16, NonZeroU32},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use tokio::time::timeout;

use super::{
    interruption,
    join::cluster_name,
    kubeconfig::{self, Hub, require_installed},
    output::Format,
    skips::SkipArgs,
};
use crate::{
    api::{
        names::{APPLIER, CLUSTER_NAMESPACE, ENGINE},
        object::Name,
        resource::Scoped,
    },
    applier,
    decide::{brake::Brake, skip::Skips},
    engine,
    inspect::replicas::{Settings, Traces},
    interpreter::Interpreter,
    runtime::{
        actors::Actors,
        client::{Client, HUB, Rate},
        control,
        discovery::Catalog,
        error::Error,
        lease::{LONGEST_NOTICE, Membership},
        queue::Backoff,
        shard::Shard,
        trace::Exporter,
        workers::RetryLimits,
    },
    server::{
        self,
        page::{self, Door},
    },
};

const HUB_DEADLINE: Duration = Duration::from_secs(30);
const HUB_RETRY: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Role {
    DecisionEngine,
    Applier,
    Api,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Events {
    Notable,
    All,
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    hub: Hub,
    /// Serve the fleet page, /healthz, /readyz and /metrics here, such as 0.0.0.0:8080
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// Make the fleet page ask for a token on loopback too
    #[arg(long)]
    page_requires_token: bool,
    /// Where the fleet page and `fairlead trace` link a trace to, with {} for its id
    #[arg(long, value_name = "URL", value_parser = trace_url)]
    trace_url: Option<String>,
    /// The buffer of `fairlead up`, which sets this itself
    #[arg(long, hide = true)]
    trace_buffer: Option<SocketAddr>,
    /// The roles that this replica plays
    #[arg(long, value_delimiter = ',', default_value = "decision-engine,applier,api")]
    roles: Vec<Role>,
    /// Be the pull agent of this cluster, from inside it; needs --roles applier
    #[arg(long, value_name = "NAME", value_parser = cluster_name)]
    cluster: Option<String>,
    /// The agent's kubeconfig for its own cluster [default: the pod's service account]
    #[arg(long, value_name = "FILE")]
    cluster_kubeconfig: Option<PathBuf>,
    /// How long a replica may be silent before the others take its shards; an agent's default is 20s
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = lease_duration)]
    #[arg(default_value_if("cluster", clap::builder::ArgPredicate::IsPresent, "20s"))]
    lease_duration: Duration,
    /// How long to wait for an unjoined member to make progress before leaving its copies there
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = duration)]
    unjoin_grace_period: Duration,
    /// How often to look at each member
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = duration)]
    cluster_status_update_frequency: Duration,
    /// How long a member must fail its probes before it is not Ready
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration)]
    cluster_failure_threshold: Duration,
    /// How long it must pass them before it is Ready again
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration)]
    cluster_success_threshold: Duration,
    /// How long a pull agent may be silent before its cluster's readiness is Unknown
    #[arg(long, value_name = "DURATION", default_value = "40s", value_parser = lease_duration)]
    cluster_monitor_grace_period: Duration,
    /// Evictions a second, across all replicas
    #[arg(long, value_name = "RATE", default_value = "0.5", value_parser = rate)]
    resource_eviction_rate: f64,
    /// How long the deletion brake holds a mass removal: a duration, until-approved or off
    #[arg(long, value_name = "WAIT", default_value = "10m", value_parser = brake)]
    deletion_brake: Brake,
    /// Make the deletion brake hold the copies of deleted templates too
    #[arg(long)]
    deletion_brake_covers_templates: bool,
    /// Leave a template's replica count alone when the members' autoscalers change theirs, as GitOps needs
    #[arg(long)]
    no_replica_write_back: bool,
    /// Which events to record: "all" adds one for each routine stage
    #[arg(long, default_value = "notable")]
    events: Events,
    /// How to write logs
    #[arg(long, default_value = "text")]
    pub log_format: Format,

    #[command(flatten)]
    skips: SkipArgs,

    /// Take the label fairlead.dev/shard off everything, as is needed before going back to a release without it
    #[arg(long)]
    no_shard_labels: bool,
    /// Threads that run passes [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=64))]
    worker_threads: Option<u8>,
    /// PropagationPolicies in flight
    #[arg(long, value_name = "N", default_value = "8")]
    concurrent_propagation_policy_syncs: NonZeroU16,
    /// ClusterPropagationPolicies in flight
    #[arg(long, value_name = "N", default_value = "8")]
    concurrent_cluster_propagation_policy_syncs: NonZeroU16,
    /// Templates in flight
    #[arg(long, value_name = "N", default_value = "20")]
    concurrent_resource_template_syncs: NonZeroU16,
    /// Works in flight, for each member
    #[arg(long, value_name = "N", default_value = "16")]
    concurrent_work_syncs: NonZeroU16,

    /// The wait before a failed key's first retry, which then doubles
    #[arg(long, value_name = "DURATION", default_value = "20ms", value_parser = duration)]
    rate_limiter_base_delay: Duration,
    /// The longest wait before a retry
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration)]
    rate_limiter_max_delay: Duration,
    /// Retries a second, for each queue
    #[arg(long, value_name = "RATE", default_value = "200", value_parser = rate)]
    rate_limiter_qps: f64,
    /// Retries in a burst, for each queue
    #[arg(long, value_name = "N", default_value = "1000")]
    rate_limiter_bucket_size: NonZeroU32,
    /// Requests a second to the hub, Leases apart
    #[arg(long, value_name = "RATE", default_value = "2000", value_parser = rate)]
    kube_api_qps: f64,
    /// Requests in a burst to the hub
    #[arg(long, value_name = "N", default_value = "4000")]
    kube_api_burst: NonZeroU32,
    /// Requests a second to each member
    #[arg(long, value_name = "RATE", default_value = "500", value_parser = rate)]
    cluster_api_qps: f64,
    /// Requests in a burst to each member
    #[arg(long, value_name = "N", default_value = "1000")]
    cluster_api_burst: NonZeroU32,
}

pub fn duration(text: &str) -> Result<Duration, String> {
    let value = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    let range = Duration::from_millis(1)..=Duration::from_secs(24 * 3600);
    range.contains(&value).then_some(value).ok_or("use a duration from 1ms to 24h".into())
}

fn lease_duration(text: &str) -> Result<Duration, String> {
    let value = duration(text)?;
    (value.as_secs() >= 2 && value.subsec_nanos() == 0).then_some(value).ok_or("use whole seconds, at least 2s".into())
}

fn brake(text: &str) -> Result<Brake, String> {
    match text {
        "off" => Ok(Brake::OFF),
        "until-approved" => Ok(Brake::waiting(None)),
        _ => match duration(text).map(|wait| wait.as_secs().cast_signed()) {
            Ok(seconds @ 1..) => Ok(Brake::waiting(Some(seconds))),
            _ => Err("use a duration from 1s to 24h, until-approved or off".into()),
        },
    }
}

pub fn trace_url(text: &str) -> Result<String, String> {
    let is_web = text.starts_with("http://") || text.starts_with("https://");
    (is_web && text.contains("{}")).then(|| text.into()).ok_or("use an http or https URL with {} for the id".into())
}

fn rate(text: &str) -> Result<f64, String> {
    text.parse().ok().filter(|rate| (0.01..=1e6).contains(rate)).ok_or("use a number from 0.01 to 1000000".into())
}

impl Args {
    fn retries(&self) -> RetryLimits {
        RetryLimits {
            backoff: Backoff { base: self.rate_limiter_base_delay, max: self.rate_limiter_max_delay },
            rate: Rate { per_second: self.rate_limiter_qps, burst: self.rate_limiter_bucket_size },
        }
    }

    /// An agent serves one member, whose actors share a thread.
    fn threads(&self) -> usize {
        let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(Shard::COUNT));
        self.worker_threads.map_or(if self.cluster.is_some() { 1 } else { cores }, usize::from)
    }

    fn brake(&self) -> Brake {
        Brake { covers_deleted_templates: self.deletion_brake_covers_templates, ..self.deletion_brake }
    }

    fn traces(&self) -> Traces {
        Traces { url: self.trace_url.clone(), buffer: self.trace_buffer }
    }

    fn engine_settings(&self, skips: Skips) -> engine::Settings {
        engine::Settings {
            policy_syncs: Scoped {
                namespaced: self.concurrent_propagation_policy_syncs.get().into(),
                cluster: self.concurrent_cluster_propagation_policy_syncs.get().into(),
            },
            template_syncs: self.concurrent_resource_template_syncs.get().into(),
            retries: self.retries(),
            skips,
            brake: self.brake(),
            writes_counts_back: !self.no_replica_write_back,
            eviction_rate: self.resource_eviction_rate,
            unjoin_grace: self.unjoin_grace_period,
            agent_grace: self.cluster_monitor_grace_period,
            tells_all: self.events == Events::All,
        }
    }

    async fn agent(&self) -> Result<Option<Arc<applier::Agent>>> {
        let Some(cluster) = &self.cluster else { return Ok(None) };
        anyhow::ensure!(self.roles == [Role::Applier], "--cluster needs --roles applier, and no other role");
        let member = match &self.cluster_kubeconfig {
            Some(path) => kubeconfig::load(Some(path), None).await?,
            None => kube::Config::incluster().context("outside a pod, --cluster needs --cluster-kubeconfig")?,
        };
        Ok(Some(Arc::new(applier::Agent::new(cluster.clone(), member))))
    }

    fn applier_settings(&self, agent: Option<Arc<applier::Agent>>) -> applier::Settings {
        applier::Settings {
            agent,
            brake: self.brake(),
            work_syncs: self.concurrent_work_syncs.get().into(),
            retries: self.retries(),
            member_rate: Rate { per_second: self.cluster_api_qps, burst: self.cluster_api_burst },
            thresholds: applier::Thresholds {
                success: self.cluster_success_threshold,
                failure: self.cluster_failure_threshold,
            },
            status_period: self.cluster_status_update_frequency,
            tells_all: self.events == Events::All,
        }
    }
}

pub async fn run(args: Args) -> Result<()> {
    let mut interrupted = std::pin::pin!(interruption()?);
    let (agent, mut config) = (args.agent().await?, args.hub.config().await?);
    // Only an agent is far from the hub, whose CPU is what limits a fleet.
    config.disable_compression |= agent.is_none();
    let skip_flags = args.skips.flags();
    let (skips, exporter) = (skip_flags.parsed().map_err(anyhow::Error::msg)?, Exporter::start()?);
    let (actors, mut membership) = (Actors::with_threads(args.threads()), Membership::new());
    (0..actors.thread_count()).for_each(|thread| actors.on_thread(thread).run("memory collector", return_memory()));
    membership.takes_shard_labels = !args.no_shard_labels;
    let rate = Rate { per_second: args.kube_api_qps, burst: args.kube_api_burst };
    let hub = Client::new(config.clone(), Some(rate), HUB_DEADLINE)?.measured(&actors.metrics, HUB);
    let engine_shards = args.roles.contains(&Role::DecisionEngine).then(|| membership.add_role(ENGINE));
    let applier_shards = args.roles.contains(&Role::Applier).then(|| membership.add_role(APPLIER));
    let membership = Arc::new(membership);
    if let Some(address) = args.listen {
        let listener = server::listen(address).await?;
        let door = Door::new(config.clone(), address, args.page_requires_token);
        let page = args.roles.contains(&Role::Api).then(|| page::routes(&actors, &hub, door, args.traces()));
        server::start(&actors, listener, membership.clone(), page);
    }

    // An agent may not read Karmada's Lease, and shares one of its own with Karmada's agent.
    let needs_control = args.cluster.is_none() && (engine_shards.is_some() || applier_shards.is_some());
    let hub_id = tokio::select! {
        id = await_hub(&hub, needs_control) => id?,
        () = &mut interrupted => return Ok(()),
    };
    match &args.cluster {
        Some(name) => {
            membership.contend(&actors, config, &hub, args.lease_duration, Name::new(CLUSTER_NAMESPACE, name))
        }
        None => {
            let settings = serde_json::to_string(&Settings {
                skips: skip_flags,
                deletion_brake: args.brake(),
                traces: args.traces(),
            })?;
            membership.start(&actors, config, &hub, args.lease_duration, settings)
        }
    }
    let interpreter = LazyCell::new(|| Interpreter::watching(&actors, &hub));
    if let Some(ownership) = engine_shards {
        engine::start(&actors, &hub, interpreter.clone(), ownership, args.engine_settings(skips));
    }
    if let Some(ownership) = applier_shards {
        applier::start(&actors, &hub, hub_id, interpreter.clone(), ownership, args.applier_settings(agent));
    }

    // A replica with a dead actor hands its shards over too, and stays to fail /healthz until it is restarted.
    let mut deaths = actors.deaths();
    let is_broken = tokio::select! {
        () = &mut interrupted => false,
        () = control::lost(&hub), if needs_control => {
            tracing::info!("the hub is Karmada's now");
            false
        }
        _ = deaths.wait_for(|dead| !dead.is_empty()) => true,
    };
    tracing::info!("handing over this replica's shards");
    if timeout(LONGEST_NOTICE + args.lease_duration, membership.leave()).await.is_err() {
        tracing::warn!("could not hand over in time; the others will wait for the Lease to expire");
    }
    if let Some(exporter) = exporter {
        exporter.flush().await;
    }
    if is_broken && args.listen.is_some() {
        interrupted.await;
    }
    anyhow::ensure!(!is_broken, "an actor died");
    Ok(())
}

/// The allocator returns freed memory only while a thread goes on allocating, so an idle one would keep a list's peak.
async fn return_memory() {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        mimalloc::collect(false);
    }
}

/// A hub that is down may come back. One without the CRDs will not mend itself.
async fn await_hub(hub: &Client, needs_control: bool) -> Result<String> {
    let nothing_known = Catalog::default();
    loop {
        let look = async {
            if needs_control {
                control::require_ours(hub).await?;
            }
            tokio::try_join!(nothing_known.refreshed(hub), applier::identity_of(hub))
        };
        match look.await {
            Ok((catalog, id)) => return require_installed(&catalog).map(|()| id),
            Err(Error::Invalid(reason)) => tracing::warn!(reason, "standing by"),
            Err(error) => tracing::warn!(%error, "cannot reach the hub; still trying"),
        }
        tokio::time::sleep(HUB_RETRY).await;
    }
}
