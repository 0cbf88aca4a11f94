//! Drives a control plane with Karmada's API and measures it from outside. See docs/design/performance.md.

pub mod api;
pub mod check;
mod driver;
mod ledger;
mod metrics;
mod objects;
pub mod options;
mod plot;
pub mod profiles;
mod replicas;
pub mod report;
mod simulated;
pub mod stage;
mod unlike;
mod usage;
mod watch;

use std::{
    fmt::Display,
    sync::LazyLock,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};

const POLL_EVERY: Duration = Duration::from_millis(100);

/// A line of progress.
pub fn say(line: impl Display) {
    static BEGAN: LazyLock<Instant> = LazyLock::new(Instant::now);
    eprintln!("{:>6.1}s  {line}", BEGAN.elapsed().as_secs_f64());
}

/// For conditions that are cheap to look at.
async fn until(what: &str, patience: Duration, holds: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    poll(POLL_EVERY, what, patience, holds).await
}

async fn poll(
    every: Duration,
    what: &str,
    patience: Duration,
    mut holds: impl AsyncFnMut() -> Result<bool>,
) -> Result<()> {
    let began = Instant::now();
    while !holds().await? {
        ensure!(began.elapsed() < patience, "waited {} for {what}", humantime::format_duration(patience));
        tokio::time::sleep(every).await;
    }
    Ok(())
}

/// Runs `width` of the jobs at a time, and returns their results in no particular order.
async fn in_parallel<T>(
    width: usize,
    jobs: impl IntoIterator<Item = impl Future<Output = Result<T>>>,
) -> Result<Vec<T>> {
    stream::iter(jobs).buffer_unordered(width).try_collect().await
}
