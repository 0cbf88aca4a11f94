//! Finds etcd and the Kubernetes servers: on PATH, else from conda-forge, else from their makers.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::{Context, Result, bail, ensure};

use super::download::{self, KUBERNETES_VERSION};

/// The newest that conda-forge has.
const CONDA_ETCD_VERSION: &str = "3.4.16";
const SERVERS: [&str; 3] = ["etcd", "kube-apiserver", "kube-controller-manager"];
/// Written last, so that an interrupted install is not mistaken for a whole one.
const COMPLETE: &str = ".complete";

pub struct Binaries {
    pub(super) etcd: PathBuf,
    pub(super) api_server: PathBuf,
    pub(super) controller_manager: PathBuf,
}

impl Binaries {
    pub async fn find() -> Result<Self> {
        if let [Ok(etcd), Ok(api_server), Ok(controller_manager)] = SERVERS.map(which::which) {
            return Ok(Self { etcd, api_server, controller_manager });
        }
        let cache = cache_dir()?;
        let lock = File::create(cache.join("lock")).with_context(|| format!("cannot write in {}", cache.display()))?;
        let _held = tokio::task::spawn_blocking(move || lock.lock().map(|()| lock)).await??;
        let [from_conda, from_makers] =
            ["conda", "releases"].map(|source| cache.join(format!("{source}-{KUBERNETES_VERSION}")));
        if let Some(cached) = Self::installed_in(&from_conda).or_else(|| Self::installed_in(&from_makers)) {
            return Ok(cached);
        }

        let conda_failure = match Self::install(&from_conda, install_from_conda(&from_conda)).await {
            Ok(binaries) => return Ok(binaries),
            Err(failure) => failure,
        };
        let bin = from_makers.join("bin");
        let fetch = async { tokio::task::spawn_blocking(move || download::releases(&bin)).await? };
        match Self::install(&from_makers, fetch).await {
            Ok(binaries) => Ok(binaries),
            Err(failure) => bail!(
                "cannot get the Kubernetes servers.\n  From conda-forge: {conda_failure:#}\n  From their makers: {failure:#}\n\
                 Install micromamba (https://mamba.readthedocs.io) and try again, or put {} on PATH.",
                SERVERS.join(", ")
            ),
        }
    }

    async fn install(prefix: &Path, fill: impl Future<Output = Result<()>>) -> Result<Self> {
        let _ = fs::remove_dir_all(prefix);
        fill.await?;
        File::create(prefix.join(COMPLETE))?;
        Self::installed_in(prefix).with_context(|| format!("{} lacks some of the servers", prefix.display()))
    }

    fn installed_in(prefix: &Path) -> Option<Self> {
        let paths = SERVERS.map(|name| prefix.join("bin").join(name));
        let is_whole = prefix.join(COMPLETE).exists() && paths.iter().all(|path| path.exists());
        let [etcd, api_server, controller_manager] = paths;
        is_whole.then_some(Self { etcd, api_server, controller_manager })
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

fn cache_dir() -> Result<PathBuf> {
    let configured = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let base =
        configured.or_else(|| Some(std::env::home_dir()?.join(".cache"))).context("set HOME or XDG_CACHE_HOME")?;
    let cache = base.join("fairlead");
    fs::create_dir_all(&cache).with_context(|| format!("cannot create {}", cache.display()))?;
    Ok(cache)
}

async fn install_from_conda(prefix: &Path) -> Result<()> {
    let tool = ["micromamba", "mamba", "conda"].into_iter().find_map(|name| which::which(name).ok());
    let tool = tool.context("none of micromamba, mamba and conda is on PATH")?;
    eprintln!("Installing Kubernetes {KUBERNETES_VERSION} and etcd from conda-forge into {} (once)", prefix.display());
    let status = tokio::process::Command::new(&tool)
        .args(["create", "--yes", "--override-channels", "--channel", "conda-forge", "--prefix"])
        .arg(prefix)
        .args(["server", "client"].map(|part| format!("kubernetes-{part}={KUBERNETES_VERSION}")))
        .arg(format!("etcd={CONDA_ETCD_VERSION}"))
        .stdin(Stdio::null())
        .stdout(std::io::stderr())
        .kill_on_drop(true)
        .status()
        .await?;
    ensure!(status.success(), "{} ended with {status}", tool.display());
    Ok(())
}
