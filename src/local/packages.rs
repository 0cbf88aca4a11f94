//! Programs from conda-forge, fetched without conda. A list in the format of `sha256sum` pins each package.

use std::{
    fs::{self, File},
    io::{BufReader, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use super::download::Downloader;
use crate::api::names::digest;

/// Written last, so that an interrupted install is not mistaken for a whole one.
const COMPLETE: &str = ".complete";

/// Returns the folder that has the packages' `bin` and `lib`. They are fetched the first time.
pub fn packages(name: &str, list: &str) -> Result<PathBuf> {
    let platform = (std::env::consts::OS, std::env::consts::ARCH);
    ensure!(platform == ("linux", "x86_64"), "the packages of {name} are for Linux on x86-64");
    // Conda's own variable for a mirror.
    let host = std::env::var("CONDA_CHANNEL_ALIAS").unwrap_or_else(|_| "https://conda.anaconda.org".into());
    let channel = format!("{}/conda-forge", host.trim_end_matches('/'));
    cached(&format!("{name}-{}", digest(list.as_bytes())), |prefix| install(&channel, list, prefix))
}

/// A folder in the user's cache, which `fill` has filled, now or earlier.
pub(super) fn cached(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let prefix = cache_dir()?.join(name);
    if !is_cached(name) {
        let path = prefix.with_added_extension("lock");
        let lock = File::create(&path).with_context(|| format!("cannot create {}", path.display()))?;
        lock.lock()?;
        if !is_cached(name) {
            let _ = fs::remove_dir_all(&prefix);
            fill(&prefix)?;
            File::create(prefix.join(COMPLETE))?;
        }
    }
    Ok(prefix)
}

pub(super) fn is_cached(name: &str) -> bool {
    cache_dir().is_ok_and(|cache| cache.join(name).join(COMPLETE).exists())
}

fn cache_dir() -> Result<PathBuf> {
    let configured = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let base =
        configured.or_else(|| Some(std::env::home_dir()?.join(".cache"))).context("set HOME or XDG_CACHE_HOME")?;
    let cache = base.join("fairlead");
    fs::create_dir_all(&cache).with_context(|| format!("cannot create {}", cache.display()))?;
    Ok(cache)
}

fn install(channel: &str, list: &str, prefix: &Path) -> Result<()> {
    let downloader = Downloader::new();
    for line in list.lines().filter(|line| !line.starts_with('#')) {
        let (sum, path) = line.split_once("  ").with_context(|| format!("{line:?} is no checksum and path"))?;
        let package = downloader.fetch(channel, path, sum)?;
        unpack(path, package, prefix).with_context(|| format!("cannot unpack {path} into {}", prefix.display()))?;
    }
    Ok(())
}

fn unpack(path: &str, package: File, prefix: &Path) -> Result<()> {
    let untar = |files: &mut dyn Read| Ok(tar::Archive::new(files).unpack(prefix)?);
    let Some(stem) = path.rsplit('/').next().and_then(|name| name.strip_suffix(".conda")) else {
        return untar(&mut bzip2::read::MultiBzDecoder::new(package));
    };
    let mut package = zip::ZipArchive::new(BufReader::new(package))?;
    untar(&mut ruzstd::decoding::StreamingDecoder::new(package.by_name(&format!("pkg-{stem}.tar.zst"))?)?)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::{
        super::download::tests::{serve, sum, tar_of},
        *,
    };

    #[tokio::test]
    async fn a_package_is_unpacked_only_if_it_has_the_pinned_checksum() {
        let mut package = bzip2::write::BzEncoder::new(Vec::new(), Default::default());
        package.write_all(&tar_of(&["bin/tool"])).unwrap();
        let package = package.finish().unwrap();
        let channel = serve([("tool.tar.bz2".into(), package.clone())].into()).await;
        for (pinned, is_installed) in [(sum(&package), true), (sum(b"another"), false)] {
            let (channel, list) = (channel.clone(), format!("# A tool.\n{pinned}  tool.tar.bz2\n"));
            let prefix = tempfile::tempdir().unwrap();
            let path = prefix.path().to_owned();
            let outcome = tokio::task::spawn_blocking(move || install(&channel, &list, &path)).await.unwrap();
            assert_eq!([outcome.is_ok(), prefix.path().join("bin/tool").exists()], [is_installed; 2]);
        }
    }
}
