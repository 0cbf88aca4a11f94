//! `fairlead drift`

use anyhow::{Context, Result};
use serde::Serialize;

use super::{
    join::cluster_name,
    kubeconfig::Hub,
    output::{Output, table},
};
use crate::{
    api::{
        names::execution_namespace,
        object::{Name, ObjectKey, decode},
        resource::{CLUSTERS, WORKS},
        work::Work,
    },
    decide::drift::{self, Drift},
    inspect::explain::Reference,
    runtime::client::Selection,
};

#[derive(clap::Args)]
pub struct Args {
    /// Only the copies in this namespace [default: all]
    #[arg(long, short)]
    namespace: Option<String>,
    /// Only the copies in this cluster
    #[arg(long, value_name = "NAME", value_parser = cluster_name)]
    cluster: Option<String>,
    #[command(flatten)]
    hub: Hub,
    #[command(flatten)]
    output: Output,
}

#[derive(Default, Serialize)]
struct Report {
    drift: Vec<Row>,
    /// The clusters that are not ready, and whose reports may therefore be out of date.
    unknown: Vec<String>,
}

#[derive(Serialize)]
struct Row {
    cluster: String,
    object: Reference,
    #[serde(flatten)]
    drift: Drift,
}

pub async fn run(args: Args) -> Result<()> {
    let (hub, mut report) = (args.hub.connect_installed().await?, Report::default());
    let clusters = match &args.cluster {
        Some(name) => vec![
            hub.get(&CLUSTERS, &Name::global(name))
                .await?
                .with_context(|| format!("no cluster has joined as {name}"))?,
        ],
        None => hub.list(&Selection::all(&CLUSTERS)).await?,
    };
    for cluster in &clusters {
        let cluster: crate::api::cluster::Cluster = decode(cluster).map_err(anyhow::Error::msg)?;
        let name = &cluster.metadata.name;
        report.unknown.extend((!cluster.is_ready()).then(|| name.clone()));
        for work in hub.list(&Selection::all(&WORKS).within(&execution_namespace(name))).await? {
            let Ok(work) = decode::<Work>(&work) else { continue };
            let key = work.spec.manifests().next().map(ObjectKey::of).unwrap_or_default();
            if args.namespace.as_ref().is_none_or(|namespace| *namespace == key.name.namespace) {
                let row =
                    |drift| Row { cluster: name.clone(), object: Reference::new(&key.kind, key.name.clone()), drift };
                report.drift.extend(drift::reported(&work.status.conditions).into_iter().map(row));
            }
        }
    }
    args.output.print(&report, to_text)
}

fn to_text(report: &Report) -> String {
    let row = |Row { cluster, object, drift }: &Row| {
        let Drift { path, change, manager, time, outcome } = drift.clone();
        let (change, manager) = (format!("{change:?}").to_lowercase(), manager.unwrap_or("-".into()));
        [cluster.clone(), object.to_string(), path, change, manager, time, format!("{outcome:?}")]
    };
    let header = ["CLUSTER", "OBJECT", "PATH", "CHANGE", "MANAGER", "TIME", "OUTCOME"];
    let found = if report.drift.is_empty() {
        "No drift is reported.".into()
    } else {
        table(header, report.drift.iter().map(row))
    };
    match report.unknown.join(", ") {
        none if none.is_empty() => found,
        names => format!("{found}\n\nNot ready, so there may be more: {names}"),
    }
}
