//! `fairlead unjoin`

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::json;

use super::{
    join::{pull, role_name},
    kubeconfig::{self, Hub},
    run::duration,
    say,
};
use crate::{
    api::{
        cluster::Cluster,
        marks::UNJOIN_FORCED,
        names::PULL,
        object::{Meta, Name, decode},
        resource::{CLUSTER_ROLES, CLUSTERS, SECRETS},
    },
    applier::{identity_of, member_config},
    decide::brake::{Ledger, cause},
    pass::brake,
    runtime::{
        client::{Client, Part},
        despite_races, error, poll,
    },
};

const LOOK_AT_BRAKE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    /// The member's name
    name: String,
    #[command(flatten)]
    hub: Hub,
    /// The member's kubeconfig, for removing Fairlead's account or agent there [default: use that account]
    #[arg(long, value_name = "FILE")]
    cluster_kubeconfig: Option<PathBuf>,
    /// The context in it [default: its current context]
    #[arg(long, value_name = "NAME", requires = "cluster_kubeconfig")]
    cluster_context: Option<String>,
    /// How long to wait for the member to be cleared, apart from a wait of the deletion brake that has an end
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration)]
    wait: Duration,
    /// Remove the copies without waiting for the deletion brake
    #[arg(long)]
    force: bool,
}

pub async fn run(args: Args) -> Result<()> {
    let (name, hub) = (Name::global(&args.name), args.hub.connect_installed().await?);
    let stored = hub.get(&CLUSTERS, &name).await?.with_context(|| format!("no cluster has joined as {name}"))?;
    let cluster: Cluster = decode(&stored).map_err(anyhow::Error::msg)?;
    // Read now, since the Secret goes with the Cluster.
    let has_agent = cluster.spec.sync_mode == PULL;
    let member = match &args.cluster_kubeconfig {
        Some(path) => Ok(kubeconfig::load(Some(path), args.cluster_context.clone()).await?),
        None if has_agent => Err(anyhow!("there is no --cluster-kubeconfig")),
        None => stored_config(&hub, &cluster).await,
    };

    say(format_args!("removing Fairlead's copies from {name}"));
    let cause = cause::unjoin(&args.name);
    if args.force {
        despite_races(async || force(&hub, &name, &cause).await).await?;
    }
    let is_gone = async || {
        let live = hub.get(&CLUSTERS, &name).await?.map(|live| Meta::of(&live));
        let Some(live) = live.filter(|live| live.uid == cluster.metadata.uid) else { return Ok(()) };
        if !live.is_deleting() {
            hub.delete(&CLUSTERS, &live).await?;
        }
        Err(anyhow!("cluster {name} is still leaving; `fairlead status` shows what it waits for"))
    };
    let (role, ours) = if has_agent {
        (pull::role_name(&args.name), "Fairlead's agent")
    } else {
        (role_name(&args.name), "Fairlead's account")
    };
    let unrevoked =
        || format!("run this again before it has left, or else delete ClusterRole {role} in the member afterwards");
    let (mut deadline, mut has_told) = (Instant::now() + args.wait, false);
    while let Err(error) = poll(LOOK_AT_BRAKE.min(args.wait), &is_gone).await {
        let ledger = Ledger::on(&brake::read_lease(&hub).await.unwrap_or_default());
        if let Some((_, hold)) = ledger.in_force(hub.now()).find(|(held, hold)| *held == cause && hold.copies() > 0) {
            if !std::mem::replace(&mut has_told, true) {
                say(hold.describe(&cause));
            }
            deadline = hold.until.map_or(deadline, |_| Instant::now() + args.wait);
        }
        ensure!(Instant::now() < deadline, "{error:#}. {ours} is not revoked: {}", unrevoked());
    }
    if has_agent && let Err(error) = pull::revoke(&hub, &cluster.metadata).await {
        eprintln!("warning: the agent's account is left to the hub's garbage collector: {error:#}");
    }
    if let Err(error) = async { revoke(&hub, member?, &cluster).await }.await {
        eprintln!("warning: cannot revoke {ours} in the member: {error:#}");
        eprintln!(
            "When you can reach the member, delete its ClusterRole {role}. Any copies that it still has are left running."
        );
    }
    say(format_args!("cluster {name} unjoined"));
    Ok(())
}

/// The unjoin may have begun already, and met the brake.
async fn force(hub: &Client, name: &Name, cause: &str) -> error::Result<()> {
    if let Some(cluster) = hub.get(&CLUSTERS, name).await? {
        let patch = json!({"metadata": {"annotations": {UNJOIN_FORCED: "true"}}});
        hub.patch(&CLUSTERS, &Meta::of(&cluster), Part::Main, patch).await?;
    }
    brake::edit(hub, |ledger| ledger.approve(|held| held == cause, hub.now())).await
}

pub async fn stored_config(hub: &Client, cluster: &Cluster) -> Result<kube::Config> {
    let secret = cluster.spec.secret_ref.as_ref().context("the hub has no credentials for it")?;
    let secret = hub.get(&SECRETS, &Name::new(&secret.namespace, &secret.name)).await?.unwrap_or_default();
    member_config(&cluster.spec, &secret["data"]).await.map_err(anyhow::Error::msg)
}

async fn revoke(hub: &Client, config: kube::Config, cluster: &Cluster) -> Result<()> {
    let member = Client::new(config, None, Duration::from_secs(10))?;
    ensure!(Some(identity_of(&member).await?) == cluster.spec.id, "the credentials lead to a different cluster");
    if cluster.spec.sync_mode == PULL {
        return pull::remove_agent(hub, &member, &cluster.metadata.name).await;
    }
    if let Some(role) = member.get(&CLUSTER_ROLES, &role_name(&cluster.metadata.name)).await? {
        member.delete(&CLUSTER_ROLES, &Meta::of(&role)).await?;
    }
    Ok(())
}
