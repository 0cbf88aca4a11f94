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
    local::{Binaries, Fleet, Nodes, free_port},
    runtime::{
        client::{Client, Selection},
        poll,
    },
};

const EXAMPLE: &str = include_str!("../../examples/web.yaml");
const PATIENCE: Duration = Duration::from_secs(120);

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
    tokio::select! {
        shown = demonstrate(&fleet, &binaries, args.replicas) => shown?,
        failure = fleet.processes.first_exit(|_| true) => return Err(failure),
    }
    // Killing a replica is one of the things to try, so only the servers are watched from here on.
    Err(fleet.processes.first_exit(|name| !name.starts_with("fairlead")).await)
}

async fn demonstrate(fleet: &Fleet, binaries: &Binaries, replicas: u8) -> Result<()> {
    say("Installing Fairlead and joining the members");
    let hub = Hub { kubeconfig: Some(fleet.hub().kubeconfig.clone()), context: None };
    install(&hub).await?;
    let (program, mut addresses) = (std::env::current_exe()?, Vec::new());
    for replica in 1..=replicas {
        let address = format!("127.0.0.1:{}", free_port()?);
        let flags = [format!("--kubeconfig={}", fleet.hub().kubeconfig.display()), format!("--listen={address}")];
        let command = [&["run".into(), "--context=hub".into()], &flags[..]].concat();
        fleet.processes.start(&format!("fairlead{replica}"), &program, &command)?;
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
