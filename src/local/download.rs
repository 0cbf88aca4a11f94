//! Downloads that are checked against a SHA-256, and the makers' own releases of the servers.

use std::{
    fs::{self, File, Permissions},
    io::{self, Read, Seek, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use sha2::{Digest, Sha256};

use crate::runtime::tls;

pub const KUBERNETES_VERSION: &str = "1.34.3";
const ETCD_VERSION: &str = "3.6.5";
const PROGRESS_STEP: usize = 4 << 20;

/// Each is checked against the sum that its maker publishes.
pub fn releases(bin: &Path) -> Result<()> {
    let architecture = match (std::env::consts::OS, std::env::consts::ARCH) {
        ("linux", "x86_64") => "amd64",
        ("linux", "aarch64") => "arm64",
        (os, architecture) => bail!("Kubernetes releases no servers for {os} on {architecture}"),
    };
    let kubernetes = format!("https://dl.k8s.io/release/v{KUBERNETES_VERSION}/bin/linux/{architecture}");
    let etcd = format!("https://github.com/etcd-io/etcd/releases/download/v{ETCD_VERSION}");
    install(bin, &kubernetes, &etcd, &format!("etcd-v{ETCD_VERSION}-linux-{architecture}.tar.gz"))
}

fn install(bin: &Path, kubernetes: &str, etcd: &str, etcd_archive: &str) -> Result<()> {
    let downloader = Downloader::new();
    fs::create_dir_all(bin)?;
    for name in ["kube-apiserver", "kube-controller-manager", "kubectl"] {
        save(downloader.fetch_published(kubernetes, name, &format!("{name}.sha256"))?, &bin.join(name))?;
    }
    let archive = downloader.fetch_published(etcd, etcd_archive, "SHA256SUMS")?;
    for entry in tar::Archive::new(flate2::read::GzDecoder::new(archive)).entries()? {
        let entry = entry?;
        if entry.header().entry_type().is_file() && entry.path()?.ends_with("etcd") {
            return save(entry, &bin.join("etcd"));
        }
    }
    bail!("{etcd_archive} has no etcd in it")
}

fn save(mut content: impl Read, path: &Path) -> Result<()> {
    io::copy(&mut content, &mut File::create(path)?)?;
    Ok(fs::set_permissions(path, Permissions::from_mode(0o755))?)
}

pub struct Downloader(ureq::Agent);

impl Downloader {
    pub fn new() -> Self {
        let config = ureq::Agent::config_builder().timeout_connect(Some(Duration::from_secs(15)));
        let tls = ureq::tls::TlsConfig::builder().root_certs(tls::for_ureq(&tls::usual_roots())).build();
        Self(config.timeout_global(Some(Duration::from_secs(1800))).tls_config(tls).build().into())
    }

    fn get(&self, base: &str, name: &str) -> Result<ureq::Body> {
        let reply = self.0.get(format!("{base}/{name}")).call();
        reply.map(http::Response::into_body).with_context(|| format!("cannot fetch {base}/{name}"))
    }

    fn fetch_published(&self, base: &str, name: &str, sums: &str) -> Result<File> {
        let published = self.get(base, sums)?.read_to_string()?;
        // A line is a sum, and then the file's name unless it is the only one.
        let line = published.lines().find(|line| line.split_whitespace().nth(1).is_none_or(|file| file == name));
        let sum = line.and_then(|line| line.split_whitespace().next());
        self.fetch(base, name, sum.with_context(|| format!("{sums} does not list {name}"))?)
    }

    pub fn fetch(&self, base: &str, name: &str, sum: &str) -> Result<File> {
        // Not eprint, whose output a test would hold back.
        let show = |progress: &str| drop(io::stderr().write_all(progress.as_bytes()));
        let (mut body, mut file) = (self.get(base, name)?.into_reader(), tempfile::tempfile()?);
        show(&format!("Downloading {name} "));
        let (mut hash, mut chunk) = (Sha256::new(), Vec::new());
        while body.by_ref().take(PROGRESS_STEP as u64).read_to_end(&mut chunk)? > 0 {
            hash.update(&chunk);
            file.write_all(&chunk)?;
            chunk.clear();
            show(".");
        }
        show(&format!(" {} MiB\n", file.stream_position()?.div_ceil(1 << 20)));
        ensure!(hex::encode(hash.finalize()) == sum, "{name} does not match its published SHA-256");
        file.rewind()?;
        Ok(file)
    }
}

#[cfg(test)]
pub(super) mod tests {
    use std::collections::HashMap;

    use axum::{Router, extract::Path as Route, routing::get};

    use super::*;

    pub fn sum(bytes: &[u8]) -> String {
        hex::encode(Sha256::digest(bytes))
    }

    /// Each file's content is its own name.
    pub fn tar_of(paths: &[&str]) -> Vec<u8> {
        let mut archive = tar::Builder::new(Vec::new());
        for path in paths {
            let (name, mut header) = (path.rsplit('/').next().unwrap(), tar::Header::new_gnu());
            header.set_size(name.len() as u64);
            header.set_mode(0o644);
            archive.append_data(&mut header, path, name.as_bytes()).unwrap();
        }
        archive.into_inner().unwrap()
    }

    /// Returns the URL of their folder, on loopback.
    pub async fn serve(files: HashMap<String, Vec<u8>>) -> String {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let base = format!("http://{}", listener.local_addr().unwrap());
        let routes = Router::new().route("/{file}", get(async move |Route(file): Route<String>| files[&file].clone()));
        tokio::spawn(axum::serve(listener, routes).into_future());
        base
    }

    /// Serves a release of made-up files, with one of them altered after its sum was taken.
    async fn install_from_mock(tampered: &str) -> (Result<()>, tempfile::TempDir) {
        let mut archive = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        archive.write_all(&tar_of(&["release/etcdctl", "release/etcd"])).unwrap();
        let archive = archive.finish().unwrap();
        let sums = format!("{}  other.tar.gz\n{}  etcd.tar.gz\n", sum(b"other"), sum(&archive));
        let mut files = HashMap::from([("SHA256SUMS".to_owned(), sums.into_bytes()), ("etcd.tar.gz".into(), archive)]);
        for name in ["kube-apiserver", "kube-controller-manager", "kubectl"] {
            files.extend([(format!("{name}.sha256"), sum(name.as_bytes()).into_bytes()), (name.into(), name.into())]);
        }
        files.entry(tampered.into()).or_default().push(0);

        let base = serve(files).await;
        let bin = tempfile::tempdir().unwrap();
        tokio::task::spawn_blocking(move || (install(bin.path(), &base, &base, "etcd.tar.gz"), bin)).await.unwrap()
    }

    #[tokio::test]
    async fn a_release_is_installed_only_if_its_checksums_match() {
        let (outcome, bin) = install_from_mock("unused").await;
        outcome.unwrap();
        assert_eq!(fs::read(which::which(bin.path().join("etcd")).unwrap()).unwrap(), b"etcd");
        for (tampered, binary) in [("kube-apiserver", "kube-apiserver"), ("etcd.tar.gz", "etcd")] {
            let (outcome, bin) = install_from_mock(tampered).await;
            assert_eq!(outcome.unwrap_err().to_string(), format!("{tampered} does not match its published SHA-256"));
            assert!(!bin.path().join(binary).exists());
        }
    }
}
