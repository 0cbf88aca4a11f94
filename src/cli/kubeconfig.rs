//! Finds a cluster the way kubectl does.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};

use crate::{
    api::resource::{BINDINGS, CLUSTERS, POLICIES, WORKS},
    runtime::{client::Client, discovery::Catalog},
};

#[derive(clap::Args, Clone, Default)]
pub struct Hub {
    /// The hub's kubeconfig [default: $KUBECONFIG, ~/.kube/config, then the pod's service account]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The context in it [default: its current context]
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
}

impl Hub {
    pub async fn config(&self) -> Result<kube::Config> {
        load(self.kubeconfig.as_deref(), self.context.clone()).await
    }

    pub async fn connect(&self) -> Result<(Client, Catalog)> {
        let config = self.config().await?;
        let url = config.cluster_url.clone();
        let client = Client::unlimited(config)?;
        let catalog =
            Catalog::default().refreshed(&client).await.with_context(|| format!("cannot reach the hub at {url}"))?;
        Ok((client, catalog))
    }

    pub async fn namespace(&self, given: Option<String>) -> String {
        match given {
            Some(namespace) => namespace,
            None => self.config().await.map_or_else(|_| "default".into(), |config| config.default_namespace),
        }
    }

    pub async fn connect_installed(&self) -> Result<Client> {
        let (client, catalog) = self.connect().await?;
        require_installed(&catalog).map(|()| client)
    }
}

pub fn require_installed(catalog: &Catalog) -> Result<()> {
    for resource in [&POLICIES.namespaced, &BINDINGS.namespaced, &WORKS, &CLUSTERS] {
        if catalog.find(&resource.api_version, &resource.kind).is_none() && !catalog.has_failed_in(resource.group()) {
            anyhow::bail!("the hub does not serve {}; run `fairlead install` first", resource.kind);
        }
    }
    Ok(())
}

pub async fn load(path: Option<&Path>, context: Option<String>) -> Result<kube::Config> {
    let kubeconfig = match path.map_or_else(Kubeconfig::read, Kubeconfig::read_from) {
        Ok(kubeconfig) => kubeconfig,
        Err(error) => {
            let is_default = path.is_none() && context.is_none() && std::env::var_os("KUBECONFIG").is_none();
            let source =
                path.map_or("the default kubeconfig (set --kubeconfig or KUBECONFIG)".into(), Path::to_string_lossy);
            let in_pod = is_default.then(kube::Config::incluster).and_then(Result::ok);
            return in_pod.ok_or_else(|| anyhow!("cannot read {source}: {}", without_content(&error)));
        }
    };
    let options = KubeConfigOptions { context, ..Default::default() };
    kube::Config::from_custom_kubeconfig(kubeconfig, &options)
        .await
        .map_err(|error| anyhow!("cannot use the kubeconfig: {error}"))
}

/// A parse error goes on to quote the lines around it, and those hold credentials.
fn without_content(error: &KubeconfigError) -> String {
    error.to_string().lines().next().unwrap_or_default().to_owned()
}
