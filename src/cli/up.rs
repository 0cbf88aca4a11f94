//! `fairlead up`

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{install::install, interruption, join, kubeconfig::Hub, output::table, say};
use crate::{
    api::{
        binding::Binding,
        cluster::Cluster,
        object::{Name, decode, type_of},
        resource::{BINDINGS, CLUSTERS, DEPLOYMENTS},
    },
    local::{Binaries, Fleet, Nodes, TraceBuffer, faults, free_port},
    runtime::{
        client::{Client, Selection},
        poll,
    },
};

const EXAMPLE: &str = include_str!("../../examples/web.yaml");
const PATIENCE: Duration = Duration::from_secs(120);
/// So that a failure shows while someone watches. The user's own environment prevails.
const HASTE: [(&str, &str); 3] = [
    ("FAIRLEAD_CLUSTER_STATUS_UPDATE_FREQUENCY", "2s"),
    ("FAIRLEAD_CLUSTER_FAILURE_THRESHOLD", "5s"),
    ("FAIRLEAD_CLUSTER_SUCCESS_THRESHOLD", "3s"),
];

#[derive(clap::Args)]
pub struct Args {
    /// How many member clusters to start
    #[arg(long, value_name = "N", default_value = "3", value_parser = clap::value_parser!(u8).range(1..=32))]
    members: u8,
    /// How many replicas of Fairlead to run
    #[arg(long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u8).range(1..=16))]
    replicas: u8,
}

/// Whichever way this returns, dropping the fleet ends its processes and removes its files.
pub async fn run(args: Args) -> Result<()> {
    let interrupted = interruption()?;
    tokio::select! {
        failure = host(args) => failure,
        () = interrupted => {
            say("\nStopped, and cleaned up.");
            Ok(())
        }
    }
}

async fn host(args: Args) -> Result<()> {
    let binaries = Binaries::find().await?;
    say(format_args!("Starting etcd, a hub and {} members", args.members));
    let fleet = Fleet::start(&binaries, args.members.into(), Nodes::Several).await?;
    let traces = TraceBuffer::start().await.context("cannot listen for traces")?;
    let (processes, listener) = (&fleet.processes, faults::listen(&fleet.processes));
    let replicas: Vec<_> = (1..=args.replicas).map(|number| format!("fairlead{number}")).collect();
    tokio::select! {
        shown = demonstrate(&fleet, &binaries, &replicas, &traces) => shown?,
        failure = processes.first_exit(|_| true) => return Err(failure),
    }
    // Killing these is one of the things to try.
    let servers = [fleet.hub()].into_iter().chain(fleet.members());
    let names: Vec<_> =
        servers.flat_map(|it| [it.name.clone(), format!("{}-controllers", it.name)]).chain(replicas).collect();
    let tell = |name: &str| say(format_args!("{name} has ended. `fairlead local start {name}` brings it back."));
    let serve = async {
        match listener {
            Ok(listener) => faults::serve(listener, processes, &names, tell).await,
            Err(error) => say(format_args!("`fairlead local` will not work: {error:#}")),
        }
        std::future::pending().await
    };
    tokio::select! {
        never = serve => never,
        failure = processes.first_exit(|name| !names.iter().any(|known| known == name)) => Err(failure),
    }
}

/// With a collector of the user's own, the spans go there and not to the buffer.
fn variables(replica: &str, traces: &TraceBuffer) -> Vec<(&'static str, String)> {
    let is_unset = |name: &str| std::env::var_os(name).is_none();
    let has_no_collector =
        ["OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"].into_iter().all(is_unset);
    let haste = HASTE.into_iter().filter(|(name, _)| is_unset(name)).map(|(name, value)| (name, value.into()));
    haste.chain(traces.variables(replica).into_iter().filter(|_| has_no_collector)).collect()
}

async fn demonstrate(fleet: &Fleet, binaries: &Binaries, replicas: &[String], traces: &TraceBuffer) -> Result<()> {
    say("Installing Fairlead and joining the members");
    let hub = Hub { kubeconfig: Some(fleet.hub().kubeconfig.clone()), context: None };
    install(&hub).await?;
    let (program, mut addresses) = (std::env::current_exe()?, Vec::new());
    for replica in replicas {
        let address = format!("127.0.0.1:{}", free_port()?);
        let flags = [format!("--kubeconfig={}", fleet.hub().kubeconfig.display()), format!("--listen={address}")];
        let command = [&["run".into(), "--context=hub".into()], &flags[..]].concat();
        let variables = variables(replica, traces);
        let variables: Vec<_> = variables.iter().map(|(name, value)| (*name, value.as_str())).collect();
        fleet.processes.start_with(replica, &program, &command, &variables)?;
        addresses.push(address);
    }
    for member in fleet.members() {
        let (name, cluster_kubeconfig) = (member.name.clone(), member.kubeconfig.clone());
        let args =
            join::Args { name, hub: hub.clone(), cluster_kubeconfig, cluster_context: None, how: Default::default() };
        join::join(&args, std::future::pending()).await?;
    }
    let (client, catalog) = hub.connect().await?;
    poll(PATIENCE, async || all_ready(&client).await).await?;

    say("Applying the example: Deployment shop/web, and a policy that divides its replicas by weight\n");
    for object in serde_saphyr::from_multiple::<Value>(EXAMPLE)? {
        let (api_version, kind) = type_of(&object);
        let served = catalog.find(api_version, kind).with_context(|| format!("the hub does not serve {kind}"))?;
        client.create(&served.resource, object).await?;
    }
    say(poll(PATIENCE, async || rollout(&client).await).await?);

    let kubectl = binaries.kubectl();
    say(format_args!(
        "
The API servers are real. The members' nodes and metrics are simulated: pods turn Ready, and no container runs.

Try this in another terminal:

  export KUBECONFIG={kubeconfig}
  {kubectl} get clusters
  {kubectl} -n shop scale deployment web --replicas 12
  {kubectl} -n shop get deployments,resourcebindings
  {kubectl} -n shop get pods --context member1
  {program} explain deployment/web -n shop
  {program} trace deployment/web -n shop
  {program} local stop member1
  {program} status

The fleet page is at http://{address}/
Logs are beside the kubeconfig, and metrics at http://{address}/metrics.
Ctrl-C stops everything and deletes its data.",
        kubeconfig = fleet.kubeconfig().display(),
        program = program.display(),
        address = addresses[0],
    ));
    Ok(())
}

async fn all_ready(hub: &Client) -> Result<()> {
    for cluster in hub.list(&Selection::all(&CLUSTERS)).await? {
        let cluster: Cluster = decode(&cluster).map_err(anyhow::Error::msg)?;
        ensure!(cluster.is_ready(), "{} did not become Ready", cluster.metadata.name);
    }
    Ok(())
}

/// Where the example's replicas are, once all are ready.
async fn rollout(hub: &Client) -> Result<String> {
    let web = hub.get(&DEPLOYMENTS, &Name::new("shop", "web")).await?.unwrap_or_default();
    ensure!(web["status"]["readyReplicas"] == web["spec"]["replicas"], "the example did not become ready");
    let binding = hub.get(&BINDINGS.namespaced, &Name::new("shop", "web-deployment")).await?.unwrap_or_default();
    let binding: Binding = decode(&binding).map_err(anyhow::Error::msg)?;
    let rows = binding.status.aggregated_status.into_iter().map(|copy| {
        let status = copy.status.unwrap_or_default().0;
        [copy.cluster_name, status["replicas"].to_string(), status["readyReplicas"].to_string()]
    });
    Ok(table(["CLUSTER", "REPLICAS", "READY"], rows))
}
