//! `fairlead local`

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::say;
use crate::local::faults::{self, Action};

#[derive(clap::Args)]
pub struct Args {
    action: Action,
    /// The API server of hub or of a member such as member1, or a replica such as fairlead1
    name: String,
    /// The kubeconfig that `up` printed [default: $KUBECONFIG]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

pub async fn run(Args { action, name, kubeconfig }: Args) -> Result<()> {
    let path = kubeconfig.or_else(|| std::env::split_paths(&std::env::var_os("KUBECONFIG")?).next());
    let path = path.context("set --kubeconfig or KUBECONFIG to the file that `fairlead up` printed")?;
    let path = path.canonicalize().with_context(|| format!("cannot find {}", path.display()))?;
    faults::ask(path.parent().unwrap_or(&path), action, &name).await?;
    match action {
        Action::Stop => say(format_args!("{name} is stopped.")),
        Action::Freeze => say(format_args!("{name} is frozen.")),
        Action::Start => say(format_args!("{name} is started.")),
    }
    Ok(())
}
