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
    output::printable,
    run::duration,
    say,
};
use crate::{
    api::{
        cluster::Cluster,
        marks::{HELD, UNJOIN_FORCED},
        names::{PULL, execution_namespace},
        object::{Meta, Name, decode},
        resource::{CLUSTER_ROLES, CLUSTERS, WORKS},
    },
    applier::{identity_of, stored_config},
    decide::brake::{Hold, Ledger},
    pass::brake,
    runtime::{
        client::{Client, Part, Selection},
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
        None => stored_config(&hub, &cluster).await.map_err(Into::into),
    };

    say(format_args!("removing Fairlead's copies from {name}"));
    if args.force {
        despite_races(async || force(&hub, &name).await).await?;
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
        // It is only for the user's information, so a failure to read it is none of the unjoin's.
        if let Some((cause, hold)) = hold_on(&hub, &args.name).await.ok().flatten() {
            if !std::mem::replace(&mut has_told, true) {
                say(printable(hold.describe(&cause)));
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

async fn force(hub: &Client, name: &Name) -> error::Result<()> {
    let Some(cluster) = hub.get(&CLUSTERS, name).await? else { return Ok(()) };
    let patch = json!({"metadata": {"annotations": {UNJOIN_FORCED: "true"}}});
    hub.patch(&CLUSTERS, &Meta::of(&cluster), Part::Main, patch).await.map(drop)
}

/// A hold of the deletion brake that keeps some of the cluster's Works, whatever its cause.
async fn hold_on(hub: &Client, cluster: &str) -> Result<Option<(String, Hold)>> {
    let ledger = Ledger::on(&brake::read_lease(hub).await?);
    let holds: Vec<_> = ledger.in_force(hub.now()).filter(|(_, hold)| hold.copies() > 0).collect();
    if holds.is_empty() {
        return Ok(None);
    }
    let works = hub.list(&Selection::all(&WORKS).within(&execution_namespace(cluster)).metadata_only()).await?;
    let keeps_any =
        |(cause, _): &(&str, &Hold)| works.iter().any(|work| work["metadata"]["annotations"][HELD] == *cause);
    Ok(holds.into_iter().find(keeps_any).map(|(cause, hold)| (cause.into(), hold.clone())))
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
