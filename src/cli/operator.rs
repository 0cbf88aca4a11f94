//! `fairlead operator`

use std::{net::SocketAddr, path::PathBuf, sync::Arc};

use anyhow::{Result, ensure};

use super::{interruption, kubeconfig};
use crate::{
    operator,
    runtime::{actors::Actors, lease::Membership},
    server,
};

#[derive(clap::Args)]
pub struct Args {
    /// For the cluster that runs the pods [default: $KUBECONFIG, ~/.kube/config, then the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The context in it [default: its current context]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The namespace whose Fairlead resources it serves [default: the context's, or the pod's]
    #[arg(long, short, value_name = "NAME")]
    namespace: Option<String>,
    /// Serve /healthz, /readyz and /metrics here, such as 0.0.0.0:8080
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
}

pub async fn run(args: Args) -> Result<()> {
    let interrupted = interruption()?;
    let config = kubeconfig::load(args.kubeconfig.as_deref(), args.context).await?;
    let namespace = args.namespace.unwrap_or_else(|| config.default_namespace.clone());
    ensure!(crate::api::names::is_dns_label(&namespace), "--namespace: {namespace:?} is no legal name");
    let actors = Actors::new();
    if let Some(address) = args.listen {
        let listener = server::listen(address).await?;
        // With no shards it is always ready, as an operator that stands by must be for a rollout to go on.
        server::start(&actors, listener, Arc::new(Membership::new()), None);
    }
    let mut deaths = actors.deaths();
    let stop = async {
        tokio::select! {
            () = interrupted => {}
            _ = deaths.wait_for(|dead| !dead.is_empty()) => {}
        }
    };
    operator::run(&actors, config, &namespace, stop).await?;
    ensure!(actors.deaths().borrow().is_empty(), "an actor died");
    Ok(())
}
