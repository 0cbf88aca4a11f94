//! The replicas of Fairlead on a fleet of the load test's own.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use fairlead::local::{Fleet, free_port};
use parking_lot::Mutex;

use crate::usage::Usage;
use crate::{POLL_EVERY, api::Api, metrics, poll, until};

const SHARDS: usize = 64;
/// Each look costs the replicas CPU, so this is only for short waits that are timed.
const POLL_CLOSELY_EVERY: Duration = Duration::from_millis(10);

pub struct Replicas {
    pub fleet: Fleet,
    program: PathBuf,
    flags: Vec<String>,
    started: AtomicUsize,
    /// By the name of its process, where each serves its metrics.
    running: Mutex<BTreeMap<String, Api>>,
}

impl Replicas {
    pub fn new(fleet: Fleet, program: PathBuf, flags: Vec<String>) -> Self {
        Self { fleet, program, flags, started: AtomicUsize::new(0), running: Mutex::default() }
    }

    /// Runs a command of Fairlead's against the hub.
    pub async fn command(&self, args: &[&str]) -> Result<()> {
        let mut command = tokio::process::Command::new(&self.program);
        command.args(args).arg("--kubeconfig").arg(&self.fleet.hub().kubeconfig).arg("--context=hub");
        let output = command.kill_on_drop(true).output().await;
        let output = output.with_context(|| format!("cannot run {}", self.program.display()))?;
        ensure!(output.status.success(), "fairlead {}: {}", args.join(" "), String::from_utf8_lossy(&output.stderr));
        Ok(())
    }

    /// Returns a command's seconds, what it had used at the last of the samples every 10 ms, and its lines of output.
    pub async fn measure(&self, args: &[&str], code: i32) -> Result<(f64, Usage, usize)> {
        let mut command = tokio::process::Command::new(&self.program);
        command.args(args).arg("--kubeconfig").arg(&self.fleet.hub().kubeconfig).arg("--context=hub");
        let (began, mut usage) = (std::time::Instant::now(), Usage::default());
        let child = command.stdout(std::process::Stdio::piped()).kill_on_drop(true).spawn()?;
        let (id, mut ended) = (child.id().unwrap_or(0), std::pin::pin!(child.wait_with_output()));
        let output = loop {
            usage = Usage::of(id).unwrap_or(usage);
            if let Ok(output) = tokio::time::timeout(Duration::from_millis(10), &mut ended).await {
                break output?;
            }
        };
        ensure!(output.status.code() == Some(code), "fairlead {} ended with {}", args[0], output.status);
        Ok((began.elapsed().as_secs_f64(), usage, String::from_utf8_lossy(&output.stdout).lines().count()))
    }

    pub fn add(&self, count: usize) -> Result<()> {
        (0..count).try_for_each(|_| self.add_one().map(drop))
    }

    /// Returns its name.
    pub fn add_one(&self) -> Result<String> {
        let name = format!("fairlead{}", self.started.fetch_add(1, Ordering::Relaxed) + 1);
        let address = format!("127.0.0.1:{}", free_port()?);
        let fixed = ["run", "--kubeconfig=hub.kubeconfig", "--context=hub", "--listen", &address].map(String::from);
        self.fleet.processes.start(&name, &self.program, &[&fixed[..], &self.flags].concat())?;
        let api = Api::new(&name, kube::Config::new(format!("http://{address}").parse()?))?;
        self.running.lock().insert(name.clone(), api);
        Ok(name)
    }

    /// Sends SIGTERM. From then on the replica does not count as running.
    pub fn terminate(&self, name: &str) -> Result<()> {
        let id = self.id_of(name)?;
        self.running.lock().remove(name);
        // The standard library sends only SIGKILL.
        let status = std::process::Command::new("/bin/sh").arg("-c").arg(format!("kill -s TERM {id}")).status();
        ensure!(status.context("cannot run /bin/sh")?.success(), "cannot send SIGTERM to {name}");
        Ok(())
    }

    pub async fn await_end(&self, name: &str, patience: Duration) -> Result<()> {
        until(&format!("{name} to end"), patience, async || Ok(self.fleet.processes.id(name).is_none())).await
    }

    /// Sends SIGTERM to all at once, and waits until they have ended. Returns how many there were.
    pub async fn stop_all(&self, patience: Duration) -> Result<usize> {
        let names: Vec<_> = self.running.lock().keys().cloned().collect();
        names.iter().try_for_each(|name| self.terminate(name))?;
        for name in &names {
            self.await_end(name, patience).await?;
        }
        Ok(names.len())
    }

    pub fn kill(&self, name: &str) {
        self.running.lock().remove(name);
        self.fleet.processes.kill(name);
    }

    /// Returns how many there were.
    pub fn kill_all(&self) -> usize {
        let running = std::mem::take(&mut *self.running.lock());
        running.keys().for_each(|name| self.fleet.processes.kill(name));
        running.len()
    }

    pub fn id_of(&self, name: &str) -> Result<u32> {
        let processes = &self.fleet.processes;
        processes.id(name).with_context(|| format!("{name} has ended. {}", processes.log_tail(name)))
    }

    pub fn ids(&self) -> Result<Vec<u32>> {
        self.running.lock().keys().map(|name| self.id_of(name)).collect()
    }

    pub fn log_tails(&self) -> String {
        self.running.lock().keys().map(|name| format!("\n{}", self.fleet.processes.log_tail(name))).collect()
    }

    /// A view of the fleet page, from the first replica.
    pub async fn view(&self, path: &str) -> Result<bytes::Bytes> {
        let api = self.running.lock().values().next().cloned().context("no replica is running")?;
        api.read(&format!("/view/{path}"), "text/html").await
    }

    /// Each replica's name and metrics.
    pub async fn metrics(&self) -> Result<Vec<(String, String)>> {
        let (running, mut all) = (self.running.lock().clone(), Vec::new());
        for (name, api) in running {
            all.push((name, api.metrics().await?));
        }
        Ok(all)
    }

    pub async fn sum(&self, metric: &str) -> Result<Option<usize>> {
        Ok(self.metrics().await?.iter().map(|(_, text)| metrics::sum(text, metric, "")).sum())
    }

    /// Waits until the running replicas hold every shard, in even shares.
    pub async fn await_shards(&self, patience: Duration) -> Result<()> {
        self.poll_shards(POLL_EVERY, patience).await
    }

    pub async fn await_shards_closely(&self, patience: Duration) -> Result<()> {
        self.poll_shards(POLL_CLOSELY_EVERY, patience).await
    }

    async fn poll_shards(&self, every: Duration, patience: Duration) -> Result<()> {
        poll(every, "the replicas to hold all shards", patience, async || {
            self.ids()?;
            // A replica that has just started does not listen yet.
            let Ok(all) = self.metrics().await else { return Ok(false) };
            Ok(["decision-engine", "applier"].iter().all(|role| {
                let held: Vec<_> =
                    all.iter().map(|(_, text)| metrics::sum(text, "fairlead_shards_held", role).unwrap_or(0)).collect();
                held.iter().sum::<usize>() == SHARDS && held.iter().all(|share| *share >= SHARDS / held.len())
            }))
        })
        .await
    }
}
