//! The same burst on one replica and on several, each on a new fleet.
//!
//! On a small machine the hub saturates before one replica does, so each replica's request rate is capped.
//! Appliers share out clusters, so there have to be many more members than replicas.

use anyhow::Result;

use super::{
    Profile,
    burst::{note_writes, timed},
    checked,
};
use crate::{
    driver::in_bulk,
    ledger::Placement,
    objects::selector,
    options::Options,
    report::{Outcome, Report},
    stage::{Layout, Stage},
    usage::Usage,
};

const THROUGHPUT: &str = "throughput";
const DATA_MEMORY: &str = "data memory of the largest replica";
const CPU: &str = "CPU of the largest replica";

pub async fn run(options: &Options, report: &mut Report) -> Result<()> {
    let alone = round(options, 1).await?;
    let baseline = [THROUGHPUT, DATA_MEMORY, CPU].map(|name| (name, alone.figure(name)));
    report.add(alone)?;
    let mut together = round(options, options.scale_replicas).await?;
    for (name, alone) in baseline {
        if let Some((alone, now)) = alone.filter(|alone| *alone > 0.0).zip(together.figure(name)) {
            together.note(format!("{name}, against one replica"), now / alone, "×");
        }
    }
    report.add(together)
}

async fn round(options: &Options, replicas: usize) -> Result<Outcome> {
    let (pairs, count, cap) = (options.scale_pairs, options.scale_templates, options.scale_qps);
    let mut layout = Layout { replicas, ..Layout::simulated(options, 2 * pairs) };
    layout.flags.extend([format!("--kube-api-qps={cap}"), format!("--kube-api-burst={}", cap.div_ceil(10))]);
    let stage = &Stage::start(options, layout).await?;
    checked(stage, Profile::ScaleOut, async |outcome| {
        outcome.count("replicas", replicas);
        outcome.note("cap on each one's requests to the hub", cap as f64, "a second");
        let namespace = stage.new_namespace().await?;
        let pair = |group: usize| Placement { members: 2 * group..2 * group + 2, is_divided: true };
        let create = async |index| stage.create_placed(&namespace, Some(index % pairs), &pair(index % pairs)).await;
        stage.quiet().await?;
        let usages = || -> Result<Vec<_>> { stage.own_replicas()?.ids()?.into_iter().map(Usage::of).collect() };
        let empty = usages()?;
        in_bulk("templates", count, create).await?;
        let policy = async |group: usize| {
            stage.create_policy(&namespace, &format!("pair-{group}"), selector(Some(group)), &pair(group)).await
        };
        let (seconds, writes) =
            timed(stage, outcome, async { in_bulk("policies", pairs, policy).await.map(drop) }).await?;
        note_writes(outcome, count, writes);
        outcome.note(THROUGHPUT, count as f64 / seconds, "templates a second");
        let full = usages()?;
        let largest_gain = |of: fn(&Usage) -> f64| {
            full.iter().zip(&empty).map(|(full, empty)| of(full) - of(empty)).fold(0.0, f64::max)
        };
        outcome.note(DATA_MEMORY, largest_gain(|usage| usage.heap_mib), "MiB");
        outcome.note(CPU, largest_gain(|usage| usage.cpu_seconds), "s");
        Ok(())
    })
    .await
}
