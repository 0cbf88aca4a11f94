//! `fairlead rollout history`

use anyhow::Result;
use serde::Serialize;

use super::Workload;
use crate::{
    api::rollout::{RevisionRecord, RolloutStatus},
    cli::output::{Output, table},
    inspect::rollout::binding_of,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    workload: Workload,
    #[command(flatten)]
    output: Output,
}

/// Its JSON form is public.
#[derive(Serialize)]
struct History {
    revisions: Vec<Entry>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    name: String,
    seen_at: String,
    /// `Stable`, `Target`, `Released`, `Replaced` or `Aborted`.
    state: String,
    clusters: Vec<String>,
    dependencies: Vec<String>,
}

fn state(status: &RolloutStatus, revision: &RevisionRecord) -> String {
    match revision.outcome {
        _ if status.stable.as_ref() == Some(&revision.name) => "Stable".into(),
        None => "Target".into(),
        Some(outcome) => format!("{outcome:?}"),
    }
}

pub async fn run(args: Args) -> Result<()> {
    let subject = args.workload.connect().await?;
    let (status, binding) = (subject.rollout().await?.status, binding_of(&subject.hub, &subject.key).await?);
    let entry = |revision: &RevisionRecord| {
        let clusters = binding.iter().flat_map(|binding| binding.spec.destinations());
        let present = revision.dependencies.iter().filter(|dependency| dependency.digest.is_some());
        Entry {
            name: revision.name.clone(),
            seen_at: revision.seen_at.clone(),
            state: state(&status, revision),
            clusters: clusters.filter(|name| status.revision_for(name) == Some(revision)).map(Into::into).collect(),
            dependencies: present.map(|dependency| format!("{}/{}", dependency.kind, dependency.name)).collect(),
        }
    };
    args.output.print(&History { revisions: status.revisions.iter().map(entry).collect() }, |history| {
        let row = |it: &Entry| {
            let dependencies = if it.dependencies.is_empty() { "-".into() } else { it.dependencies.join(", ") };
            [it.name.clone(), it.seen_at.clone(), it.state.clone(), it.clusters.len().to_string(), dependencies]
        };
        table(["REVISION", "SEEN", "STATE", "CLUSTERS", "DEPENDENCIES"], history.revisions.iter().map(row))
    })
}
