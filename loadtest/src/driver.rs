//! The changes that profiles make, and the ways that they wait.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};
use tokio::time::{Interval, MissedTickBehavior, sleep};

use crate::{
    api::{DEPLOYMENTS, NAMESPACES, POLICIES},
    in_parallel,
    ledger::Placement,
    metrics::Writes,
    objects, say,
    stage::Stage,
    until,
};

const WRITERS: usize = 8;
const PROGRESS_EVERY: Duration = Duration::from_secs(5);
const WRITES_WHILE_QUIET: u64 = 5;

/// Runs `job` for each number below `count`, a few at a time, and says how far it is.
pub async fn in_bulk<T>(what: &str, count: usize, job: impl AsyncFn(usize) -> Result<T>) -> Result<Vec<T>> {
    let (job, mut told) = (&job, Instant::now());
    let jobs = (0..count).map(|index| {
        if told.elapsed() > PROGRESS_EVERY {
            told = Instant::now();
            say(format_args!("  {index} of {count} {what} written"));
        }
        job(index)
    });
    in_parallel(WRITERS, jobs).await
}

pub fn pace(per_second: usize) -> Interval {
    let mut ticks = tokio::time::interval(Duration::from_secs(1).div_f64(per_second as f64));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}

impl Stage {
    pub(crate) fn divided_over_all(&self) -> Placement {
        Placement { members: 0..self.members.len(), is_divided: true }
    }

    /// Returns once every member has them.
    pub(crate) async fn new_namespaces(&self, count: usize) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for _ in 0..count {
            let name = format!("load-{}-{}", self.run_id, self.namespaces.lock().len());
            ensure!(self.hub.get(NAMESPACES, "", &name).await?.is_null(), "the hub has a namespace {name} already");
            // Noted first, so that it is cleaned up even if the reply never comes.
            self.namespaces.lock().push(name.clone());
            self.hub.create(NAMESPACES, "", json!({"metadata": {"name": name}})).await?;
            names.push(name);
        }
        for member in &self.members {
            for name in &names {
                let has_it = async || Ok(!member.get(NAMESPACES, "", name).await?.is_null());
                until(&format!("namespace {name} to reach {}", member.name), self.options.patience, has_it).await?;
            }
        }
        Ok(names)
    }

    pub(crate) async fn new_namespace(&self) -> Result<String> {
        Ok(self.new_namespaces(1).await?.remove(0))
    }

    pub(crate) async fn create_policy(
        &self,
        namespace: &str,
        name: &str,
        selector: Value,
        to: &Placement,
    ) -> Result<()> {
        let clusters: Vec<_> = self.members[to.members.clone()].iter().map(|member| member.name.as_str()).collect();
        self.hub.create(POLICIES, namespace, objects::policy(name, selector, &clusters, to.is_divided)).await.map(drop)
    }

    /// A policy that divides all the namespace's Deployments over all members.
    pub(crate) async fn propagate(&self, namespace: &str) -> Result<()> {
        self.create_policy(namespace, "all", objects::selector(None), &self.divided_over_all()).await
    }

    /// A Deployment for `propagate`. Returns its name.
    pub(crate) async fn create(&self, namespace: &str) -> Result<String> {
        Ok(self.create_placed(namespace, None, &self.divided_over_all()).await?.0)
    }

    /// A Deployment with two replicas for each member. Returns its name and uid.
    pub(crate) async fn create_placed(
        &self,
        namespace: &str,
        group: Option<usize>,
        placement: &Placement,
    ) -> Result<(String, String)> {
        let name = self.ledger.lock().create(namespace, placement, Instant::now());
        let replicas = 2 * if placement.is_divided { placement.members.len() } else { 1 };
        let deployment = objects::deployment(&name, group, replicas, self.options.unlike);
        let uid = self.hub.create(DEPLOYMENTS, namespace, deployment).await?;
        Ok((name, uid))
    }

    pub(crate) fn namespace_of(&self, name: &str) -> String {
        self.ledger.lock().templates[name].namespace.clone()
    }

    pub(crate) async fn edit(&self, name: &str, replicas: Option<usize>) -> Result<()> {
        let revision = self.ledger.lock().edit(name, Instant::now());
        let patch = objects::edit(name, revision, replicas, self.options.unlike);
        self.hub.patch(DEPLOYMENTS, &self.namespace_of(name), name, &patch).await
    }

    pub(crate) async fn delete(&self, name: &str) -> Result<()> {
        self.ledger.lock().delete(name, Instant::now());
        self.hub.delete(DEPLOYMENTS, &self.namespace_of(name), name).await
    }

    /// Waits until every change has reached its members and every binding is FullyApplied.
    pub(crate) async fn converge(&self) -> Result<()> {
        let (mut fewest, mut progressed, mut told) = (usize::MAX, Instant::now(), Instant::now());
        while !self.ledger.lock().unsettled.is_empty() {
            sleep(Duration::from_millis(50)).await;
            if told.elapsed() < PROGRESS_EVERY {
                continue;
            }
            let ledger = self.ledger.lock();
            let (steps, templates) = (ledger.steps_left(), ledger.unsettled.len());
            told = Instant::now();
            say(format_args!("  waiting for {steps} copies and bindings of {templates} templates"));
            if steps < fewest {
                (fewest, progressed) = (steps, told);
            } else if progressed.elapsed() > self.options.patience {
                let some = ledger.unsettled.iter().take(5);
                let some: Vec<_> = some.map(|name| format!("{}/{name}", ledger.templates[name].namespace)).collect();
                let logs = self.replicas.as_ref().map(|replicas| replicas.log_tails()).unwrap_or_default();
                bail!("{templates} templates make no progress, among them {}.{logs}", some.join(", "));
            }
            self.replicas.as_ref().map(|replicas| replicas.ids()).transpose()?;
        }
        Ok(())
    }

    /// Waits until the hub takes next to no writes, and returns its count of them.
    pub(crate) async fn quiet(&self) -> Result<Writes> {
        let (began, mut before) = (Instant::now(), self.hub.writes().await?);
        loop {
            sleep(self.options.quiet_for).await;
            let after = self.hub.writes().await?;
            let more = after.since(&before);
            if more.total() < WRITES_WHILE_QUIET {
                return Ok(after);
            }
            ensure!(began.elapsed() < self.options.patience, "the hub does not go quiet: {:?}", more.0);
            say(format_args!("  the hub took {} more writes", more.total()));
            before = after;
        }
    }

    pub(crate) async fn settle(&self) -> Result<Writes> {
        self.converge().await?;
        self.quiet().await
    }

    /// All that the real members have been sent.
    pub(crate) async fn member_writes(&self) -> Result<u64> {
        let counts =
            in_parallel(WRITERS, self.members[..self.real_members].iter().map(|member| member.writes())).await?;
        Ok(counts.iter().map(Writes::total).sum())
    }

    /// For the changes sent since `began`: the second at which each was sent, and the milliseconds that it took.
    pub(crate) fn delays(&self, began: Instant, namespace: Option<&str>) -> Vec<[f64; 2]> {
        let ledger = self.ledger.lock();
        let ours = ledger.deliveries.iter().filter(|d| d.sent >= began && namespace.is_none_or(|n| n == d.namespace));
        let mut delays: Vec<_> =
            ours.map(|d| [(d.sent - began).as_secs_f64(), (d.arrived - d.sent).as_secs_f64() * 1000.0]).collect();
        delays.sort_by(|a, b| a[0].total_cmp(&b[0]));
        delays
    }
}
