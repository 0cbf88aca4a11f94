//! Templates wait unmatched, and are timed from their policies until all are applied.

use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::{driver::in_bulk, metrics::Writes, report::Outcome, say, stage::Stage, usage::Usage};

pub const UNTIL_APPLIED: &str = "until all are applied";

/// What bursts have left on a stage, for other profiles to work on.
#[derive(Default)]
pub struct Population {
    pub namespaces: Vec<String>,
    pub templates: Vec<String>,
    /// In the first burst.
    seconds_each: Option<f64>,
}

pub async fn run(stage: &Stage, outcome: &mut Outcome) -> Result<()> {
    add(stage, outcome, stage.options.templates).await.map(drop)
}

pub async fn populate(stage: &Stage) -> Result<()> {
    if stage.population.lock().templates.is_empty() {
        say("a burst, to fill the fleet");
        run(stage, &mut Outcome::default()).await?;
    }
    Ok(())
}

pub async fn grow(stage: &Stage, outcome: &mut Outcome) -> Result<()> {
    let (present, first) = {
        let population = stage.population.lock();
        (population.templates.len(), population.seconds_each.context("there was no first burst")?)
    };
    ensure!(stage.options.grow_to > present, "the fleet has {present} templates already; raise --grow-to");
    let seconds_each = add(stage, outcome, stage.options.grow_to - present).await?;
    outcome.count("templates in all", stage.options.grow_to);
    outcome.note("time per template, against the first burst", seconds_each / first, "×");
    Ok(())
}

/// Returns the seconds per template.
async fn add(stage: &Stage, outcome: &mut Outcome, count: usize) -> Result<f64> {
    let namespaces = stage.new_namespaces(stage.options.namespaces).await?;
    let names =
        in_bulk("templates", count, async |index| stage.create(&namespaces[index % namespaces.len()]).await).await?;
    let policies = async {
        for namespace in &namespaces {
            stage.propagate(namespace).await?;
        }
        Ok(())
    };
    let (seconds, writes) = timed(stage, outcome, policies).await?;
    note_writes(outcome, count, writes);
    let mut population = stage.population.lock();
    population.namespaces.extend(namespaces);
    population.templates.extend(names);
    population.seconds_each.get_or_insert(seconds / count as f64);
    Ok(seconds / count as f64)
}

/// Times the waiting templates from the start of `release`. Returns the seconds, and the control plane's writes.
pub async fn timed(
    stage: &Stage,
    outcome: &mut Outcome,
    release: impl Future<Output = Result<()>>,
) -> Result<(f64, Writes)> {
    let before = stage.quiet().await?;
    let (count, used, began) = (stage.ledger.lock().unsettled.len(), cpu_seconds(stage)?, Instant::now());
    stage.ledger.lock().settlements.clear();
    tokio::try_join!(release, stage.converge())?;
    let settled = stage.ledger.lock().settlements.clone();
    let progress: Vec<_> = (1..).zip(settled).map(|(done, at)| [(at - began).as_secs_f64(), f64::from(done)]).collect();
    let [seconds, _] = *progress.last().context("no template was waiting; does another policy select them?")?;
    let writes = stage.quiet().await?.since(&before);

    outcome.count("templates", count);
    outcome.note(UNTIL_APPLIED, seconds, "s");
    outcome.note("time per template", 1000.0 * seconds / count as f64, "ms");
    for ((whose, after), (_, before)) in cpu_seconds(stage)?.into_iter().zip(used) {
        outcome.note(format!("{whose} CPU"), after - before, "s");
    }
    if let Some(usage) = stage.usage()? {
        outcome.note("controllers' peak memory", usage.peak_mib, "MiB");
    }
    outcome.plot("templates applied", progress);
    Ok((seconds, writes))
}

pub fn note_writes(outcome: &mut Outcome, templates: usize, writes: Writes) {
    outcome.note("hub writes per template", writes.total() as f64 / templates as f64, "");
    let conflicts = writes.0.iter().filter(|(key, _)| key.ends_with(" 409") && !key.starts_with("leases "));
    outcome.note(
        "conflicts per template",
        conflicts.map(|(_, count)| count).sum::<u64>() as f64 / templates as f64,
        "",
    );
    outcome.writes.push((format!("{templates} templates"), writes));
}

fn cpu_seconds(stage: &Stage) -> Result<Vec<(&'static str, f64)>> {
    let mut all: Vec<_> = stage.usage()?.map(|usage| ("controllers'", usage)).into_iter().collect();
    if let Some(replicas) = &stage.replicas {
        all.extend([("hub's", Usage::of(replicas.id_of("hub")?)?), ("etcd's", Usage::of(replicas.id_of("etcd")?)?)]);
    }
    let whose = if stage.simulator.is_some() { "load test's and simulated members'" } else { "load test's" };
    all.push((whose, Usage::of(std::process::id())?));
    Ok(all.into_iter().map(|(whose, usage)| (whose, usage.cpu_seconds)).collect())
}
