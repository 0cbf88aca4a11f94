//! A start on a full hub after an orderly stop, so that no Lease has to expire first.

use std::time::Instant;

use anyhow::{Context, Result};
use tokio::time::sleep;

use crate::{report::Outcome, stage::Stage};

pub async fn run(stage: &Stage, outcome: &mut Outcome) -> Result<()> {
    let (replicas, patience) = (stage.own_replicas()?, stage.options.patience);
    let edited = stage.population.lock().templates[0].clone();
    let namespace = stage.namespace_of(&edited);
    let change = async || tokio::try_join!(stage.edit(&edited, None), stage.create(&namespace));
    // A rehearsal, to learn what the two changes cost on warm replicas.
    let at_first = stage.quiet().await?;
    change().await?;
    let usual_cost = stage.settle().await?.since(&at_first).total();
    outcome.count("templates", stage.ledger.lock().templates.values().filter(|known| !known.is_deleted).count());

    let count = replicas.stop_all(patience).await?;
    let before = stage.quiet().await?;
    let versions = stage.ledger.lock().versions();
    let started = Instant::now();
    replicas.add(count)?;
    replicas.await_shards_closely(patience).await?;
    outcome.note("start to holding all shards", started.elapsed().as_secs_f64(), "s");
    let ((), created) = change().await?;
    stage.converge().await?;
    for (what, name) in [("an edit", &edited), ("a new object", &created)] {
        let arrived = stage.ledger.lock().last_arrival(name).with_context(|| format!("{name} never arrived"))?;
        outcome.note(format!("start to {what} in all members"), (arrived - started).as_secs_f64(), "s");
    }

    // A replica that is still reading writes nothing, so a quiet hub alone does not show that it is done.
    sleep(stage.options.watch_for).await;
    let writes = stage.quiet().await?.since(&before);
    let mut touched = stage.ledger.lock().touched_since(&versions);
    touched.remove(&edited);
    let usage = stage.usage()?.unwrap_or_default();
    outcome.note("watched for", started.elapsed().as_secs_f64(), "s");
    outcome.note("hub writes", writes.total() as f64, "");
    outcome.note("hub writes beyond what the two changes cost before", writes.total() as f64 - usual_cost as f64, "");
    outcome.count("other templates whose binding or copy changed", touched.len());
    outcome.note("controllers' CPU", usage.cpu_seconds, "s");
    outcome.note("controllers' peak memory", usage.peak_mib, "MiB");
    outcome.writes.push(("after the start".into(), writes));
    Ok(())
}
