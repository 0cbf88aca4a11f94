//! `fairlead status`

use std::process::ExitCode;

use anyhow::Result;

use super::{
    kubeconfig::Hub,
    output::{Output, table},
};
use crate::{
    api::names::ROLES,
    inspect::status::{Entry, Pause, Status, status},
};

const ENTRIES_SHOWN: usize = 30;
/// An error is 1.
const STUCK: u8 = 3;

#[derive(clap::Args)]
pub struct Args {
    /// Only this namespace, and the clusters that it uses [default: the whole hub]
    #[arg(long, short)]
    namespace: Option<String>,
    /// Exit with 3 if anything is stuck
    #[arg(long)]
    exit_code: bool,
    #[command(flatten)]
    hub: Hub,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let status = status(&args.hub.connect_installed().await?, &args.namespace.unwrap_or_default()).await?;
    args.output.print(&status, to_text)?;
    Ok(if args.exit_code && !status.stuck.is_empty() { STUCK.into() } else { ExitCode::SUCCESS })
}

fn entries(title: &str, all: &[Entry]) -> Option<String> {
    let rows = all.iter().take(ENTRIES_SHOWN).map(|it| [format!("{} {}", it.kind, it.name), it.reason.clone()]);
    let more =
        all.len().checked_sub(ENTRIES_SHOWN + 1).map(|more| format!("\nand {} more; -o json lists all", more + 1));
    (!all.is_empty()).then(|| table([title, "WHY"], rows) + &more.unwrap_or_default())
}

fn to_text(status: &Status) -> String {
    let or_dash = |text: Option<String>| text.unwrap_or_else(|| "-".into());
    let replicas = status.control.replicas.iter().map(|replica| {
        let [engine, applier] =
            ROLES.map(|role| or_dash(replica.shards.get(role).map(|shards| shards.len().to_string())));
        let is_leader = status.control.leader.as_ref() == Some(&replica.name);
        let state = if replica.leaving { Some("leaving") } else { is_leader.then_some("leader") };
        let renewed = format!("{}s ago", status.seconds_since(&replica.renew_time));
        [replica.name.clone(), or_dash(state.map(Into::into)), engine, applier, renewed]
    });
    let clusters = status
        .clusters
        .iter()
        .map(|it| [it.name.clone(), it.ready.to_string(), or_dash(it.version.clone()), or_dash(it.applier.clone())]);
    let pause = |it: &Pause| [it.cluster.clone(), it.object.clone().unwrap_or("every copy".into()), it.until.clone()];
    let released = status.clusters.iter().filter_map(|it| Some([it.name.clone(), it.released.clone()?]));
    let tables = [
        table(["REPLICA", "STATE", "ENGINE SHARDS", "APPLIER SHARDS", "RENEWED"], replicas),
        table(["CLUSTER", "READY", "VERSION", "APPLIER"], clusters),
        table(["REPAIR IS PAUSED IN", "FOR", "UNTIL"], status.pauses.iter().map(pause)),
        table(["RELEASED IN", "COPIES"], released),
    ];
    let mut sections: Vec<_> = tables.into_iter().filter(|table| table.contains('\n')).collect();
    sections.extend(entries("WAITING BY CHOICE", &status.suspended));
    let unreadable = Vec::from_iter(status.unreadable.clone()).join(", ");
    sections.extend((!unreadable.is_empty()).then(|| format!("Not readable by you: {unreadable}")));
    sections.push(entries("STUCK", &status.stuck).unwrap_or_else(|| "Nothing is stuck.".into()));
    sections.join("\n\n")
}
