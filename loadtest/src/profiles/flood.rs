//! One namespace's whole backlog arrives at once, while another gets a new template now and then.

use std::time::Instant;

use anyhow::Result;

use crate::{
    driver::{in_bulk, pace},
    report::Outcome,
    stage::Stage,
};

const PROBES_A_SECOND: usize = 2;

pub async fn run(stage: &Stage, outcome: &mut Outcome) -> Result<()> {
    let (flooded, calm) = (stage.new_namespace().await?, stage.new_namespace().await?);
    stage.propagate(&calm).await?;
    let mut backlog =
        in_bulk("templates", stage.options.flood_templates, async |_| stage.create(&flooded).await).await?;
    outcome.count("templates in the flood", backlog.len());
    stage.quiet().await?;

    let began = Instant::now();
    stage.propagate(&flooded).await?;
    let probes = async {
        let mut ticks = pace(PROBES_A_SECOND);
        while !backlog.is_empty() {
            stage.create(&calm).await?;
            ticks.tick().await;
            let ledger = stage.ledger.lock();
            backlog.retain(|name| ledger.unsettled.contains(name));
        }
        Ok(())
    };
    tokio::try_join!(probes, stage.converge())?;
    outcome.note("the flood lasted", began.elapsed().as_secs_f64(), "s");
    stage.settle().await?;
    outcome.delays("create to all members, in another namespace", stage.delays(began, Some(&calm)));
    Ok(())
}
