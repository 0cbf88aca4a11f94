//! A replica joins and leaves in good order: once during edits, and once while nothing changes.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use anyhow::Result;
use tokio::time::sleep;

use crate::{driver::pace, metrics, report::Outcome, stage::Stage};

/// Edits go on for this long around each step, to catch a pause that outlasts it.
const MARGIN: Duration = Duration::from_secs(2);

pub async fn run(stage: &Stage, outcome: &mut Outcome) -> Result<()> {
    during_edits(stage, outcome).await?;
    at_rest(stage, outcome).await
}

async fn during_edits(stage: &Stage, outcome: &mut Outcome) -> Result<()> {
    let names = stage.population.lock().templates.clone();
    let (began, is_over) = (Instant::now(), Cell::new(false));
    let edits = async {
        let mut ticks = pace(stage.options.rate);
        for name in names.iter().cycle().take_while(|_| !is_over.get()) {
            ticks.tick().await;
            stage.edit(name, None).await?;
        }
        anyhow::Ok(())
    };
    let steps = async {
        sleep(MARGIN).await;
        let (added, seconds) = join(stage).await?;
        outcome.note("a new replica's start to even shares", seconds, "s");
        sleep(MARGIN).await;
        // With few members it may get none, and then no applier hands anything over.
        let all = stage.own_replicas()?.metrics().await?;
        let own = all.iter().find(|(name, _)| *name == added);
        if let Some(members) = own.and_then(|(_, text)| metrics::sum(text, "fairlead_clusters", "")) {
            outcome.count("members that the new one served", members);
        }
        outcome.note("SIGTERM to all shards held again", leave(stage, &added).await?, "s");
        sleep(MARGIN).await;
        is_over.set(true);
        anyhow::Ok(())
    };
    tokio::try_join!(edits, steps)?;
    stage.settle().await?;
    outcome.delays("edit to all members", stage.delays(began, None));
    Ok(())
}

async fn at_rest(stage: &Stage, outcome: &mut Outcome) -> Result<()> {
    let before = stage.hub.writes().await?;
    let versions = stage.ledger.lock().versions();
    let (added, _) = join(stage).await?;
    stage.quiet().await?;
    leave(stage, &added).await?;
    let writes = stage.quiet().await?.since(&before);
    let touched = stage.ledger.lock().touched_since(&versions);
    outcome.note("with no edits: hub writes", writes.total() as f64, "");
    outcome.count("with no edits: templates whose binding or copy changed", touched.len());
    outcome.writes.push(("two handovers with no edits".into(), writes));
    Ok(())
}

/// Returns the new replica's name, and the seconds until it had its share.
async fn join(stage: &Stage) -> Result<(String, f64)> {
    let (replicas, began) = (stage.own_replicas()?, Instant::now());
    let name = replicas.add_one()?;
    replicas.await_shards_closely(stage.options.patience).await?;
    Ok((name, began.elapsed().as_secs_f64()))
}

/// Returns the seconds until the others held all shards.
async fn leave(stage: &Stage, name: &str) -> Result<f64> {
    let (replicas, began) = (stage.own_replicas()?, Instant::now());
    replicas.terminate(name)?;
    replicas.await_shards_closely(stage.options.patience).await?;
    let seconds = began.elapsed().as_secs_f64();
    replicas.await_end(name, stage.options.patience).await?;
    Ok(seconds)
}
