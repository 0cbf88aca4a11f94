//! `fairlead rollout`

mod act;
mod history;
mod status;

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use super::{examples, kubeconfig::Hub, target::Target};
use crate::{
    api::{
        object::ObjectKey,
        resource::ROLLOUTS,
        rollout::{Action, Rollout},
    },
    inspect::rollout::find,
    runtime::{client::Client, discovery::Catalog},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show how far the latest edit has come. Exits with 0 if it is everywhere, 1 if it has stopped, 3 if it is under way
    #[command(after_help = examples(&["rollout status deploy/web -n shop", "rollout status deploy/web --watch --timeout 1h"]))]
    Status(status::Args),
    /// List the stored revisions
    #[command(after_help = examples(&["rollout history deploy/web -n shop"]))]
    History(history::Args),
    /// Let the target begin a stage that needs an approval
    #[command(after_help = examples(&["rollout approve deploy/web -n shop", "rollout approve deploy/web --stage production"]))]
    Approve(act::ApproveArgs),
    /// Admit no further cluster, to this edit or a later one
    Pause(Workload),
    /// Go on after a pause, or after a stage has missed its deadline
    Resume(Workload),
    /// Reject the target, and restore the stable revision
    Abort(Workload),
    /// Roll a target that has failed or was aborted out again, from the first stage
    Retry(Workload),
}

#[derive(clap::Args)]
pub struct Workload {
    /// KIND/NAME, with the kind spelt in any way that kubectl accepts
    #[arg(value_name = "KIND/NAME")]
    object: String,
    /// The name, if it is given apart from the kind
    name: Option<String>,
    /// The workload's namespace [default: the context's]
    #[arg(long, short)]
    namespace: Option<String>,
    #[command(flatten)]
    hub: Hub,
}

/// A workload on a hub.
struct Subject {
    hub: Client,
    catalog: Catalog,

    key: ObjectKey,
}

impl Workload {
    async fn connect(self) -> Result<Subject> {
        let target = Target::named(&self.object, self.name.as_deref())?;
        let (hub, catalog) = self.hub.connect().await?;
        let is_served = catalog.find(&ROLLOUTS.api_version, &ROLLOUTS.kind).is_some();
        ensure!(is_served, "the hub does not serve FleetRollout; run `fairlead install` first");
        let (kind, name) = target.find(&catalog, "the hub", self.hub.namespace(self.namespace.clone()).await)?;
        Ok(Subject { key: kind.key(name), hub, catalog })
    }
}

impl Subject {
    fn lacks_rollout(&self) -> String {
        format!(
            "{} has no FleetRollout; its policy names a strategy in the annotation fairlead.dev/rollout-strategy",
            self.key
        )
    }

    async fn rollout(&self) -> Result<Rollout> {
        find(&self.hub, &self.key).await?.with_context(|| self.lacks_rollout())
    }
}

pub async fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Status(args) => return status::run(args).await,
        Command::History(args) => history::run(args).await,
        Command::Approve(args) => act::approve(args).await,
        Command::Pause(workload) => act::pause(workload.connect().await?).await,
        Command::Resume(workload) => act::resume(workload.connect().await?).await,
        Command::Abort(workload) => act::request(workload.connect().await?, Action::Abort).await,
        Command::Retry(workload) => act::request(workload.connect().await?, Action::Retry).await,
    }
    .map(|()| ExitCode::SUCCESS)
}
