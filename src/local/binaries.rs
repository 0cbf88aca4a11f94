//! Finds etcd and the Kubernetes servers: on PATH, else from conda-forge, else from their makers.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};

use super::{
    download::{self, KUBERNETES_VERSION},
    packages::{cached, is_cached, packages},
};

const SERVERS: [&str; 3] = ["etcd", "kube-apiserver", "kube-controller-manager"];

#[derive(Clone)]
pub struct Binaries {
    pub(super) etcd: PathBuf,
    pub(super) api_server: PathBuf,
    pub(super) controller_manager: PathBuf,
}

impl Binaries {
    pub async fn find() -> Result<Self> {
        let [etcd, api_server, controller_manager] = match SERVERS.map(which::which) {
            [Ok(etcd), Ok(api_server), Ok(controller_manager)] => [etcd, api_server, controller_manager],
            _ => {
                let prefix = tokio::task::spawn_blocking(Self::fetch).await??;
                SERVERS.map(|name| prefix.join("bin").join(name))
            }
        };
        Ok(Self { etcd, api_server, controller_manager })
    }

    /// Returns the folder whose `bin` has the servers and kubectl.
    pub fn fetch() -> Result<PathBuf> {
        let releases = format!("releases-{KUBERNETES_VERSION}");
        let from_makers = || cached(&releases, |prefix| download::releases(&prefix.join("bin")));
        if is_cached(&releases) {
            return from_makers();
        }
        packages("servers", include_str!("servers.sha256")).or_else(|first| {
            from_makers().map_err(|second| {
                anyhow!(
                    "cannot get the Kubernetes servers.\n  From conda-forge: {first:#}\n  From their makers: {second:#}\n\
                     Set CONDA_CHANNEL_ALIAS to a mirror and try again, or put {} on PATH.",
                    SERVERS.join(", ")
                )
            })
        })
    }

    /// The same etcd, with the Kubernetes servers in another folder.
    pub fn with_kubernetes_in(&self, bin: &Path) -> Self {
        let [_, api_server, controller_manager] = SERVERS.map(|name| bin.join(name));
        Self { etcd: self.etcd.clone(), api_server, controller_manager }
    }

    /// How to call kubectl: by name if it is on PATH, or else the one that came with the servers.
    pub fn kubectl(&self) -> String {
        let bundled = self.api_server.with_file_name("kubectl");
        if which::which("kubectl").is_err() && bundled.exists() {
            bundled.display().to_string()
        } else {
            "kubectl".into()
        }
    }
}
