//! The commands that move workloads. Each can show its plan instead.

pub mod drain;
pub mod promote;
pub mod rebalance;
pub mod taint;

use anyhow::Result;
use serde_json::Value;

use super::{
    kubeconfig::{Hub, require_installed},
    output::Output,
    plan::to_text,
};
use crate::{
    inspect::{
        manifests::Manifest,
        plan::{Command, Plan, plan},
    },
    runtime::{client::Client, discovery::Catalog},
};

#[derive(clap::Args)]
pub struct Common {
    /// Show what would move, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// With --dry-run, show every object, however many change
    #[arg(long)]
    full: bool,
    #[command(flatten)]
    hub: Hub,
    #[command(flatten)]
    output: Output,
}

/// A connection to the hub.
struct Session {
    hub: Client,
    catalog: Catalog,
}

impl Common {
    async fn connect(&self) -> Result<Session> {
        let (hub, catalog) = self.hub.connect().await?;
        require_installed(&catalog).map(|()| Session { hub, catalog })
    }

    fn show(&self, plan: &Plan) -> Result<()> {
        self.output.print(plan, |plan| to_text(plan, self.full))
    }
}

impl Session {
    async fn plan(&self, objects: impl IntoIterator<Item = Value>) -> Result<Plan> {
        let manifests: Vec<_> = objects.into_iter().map(|object| Manifest::made(object, "")).collect();
        plan(&manifests, Some((&self.hub, &self.catalog)), &Command::default()).await
    }
}
