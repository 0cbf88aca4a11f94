//! The time and the size of the fleet page's views, on a fleet that is at rest.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::{report::Outcome, stage::Stage, until};

const SAMPLES: usize = 21;
const PATIENCE: Duration = Duration::from_secs(300);

pub async fn measure(stage: &Stage, outcome: &mut Outcome) -> Result<()> {
    let replicas = stage.own_replicas()?;
    let any = stage.ledger.lock().templates.iter().next().map(|(name, it)| (name.clone(), it.namespace.clone()));
    let (name, namespace) = any.context("there is no template")?;
    let began = Instant::now();
    until("the page's first view", PATIENCE, async || Ok(replicas.view("fleet").await.is_ok())).await?;
    outcome.note("page: wait for the first view", began.elapsed().as_secs_f64(), "s");
    let cluster = &stage.members.last().context("there is no member")?.name;
    for (view, path) in [
        ("the fleet", "fleet".to_owned()),
        ("a search", format!("fleet?q={name}")),
        ("one cluster", format!("fleet?cluster={cluster}")),
        ("one object", format!("explain?kind=deployment&namespace={namespace}&name={name}")),
    ] {
        let (mut times, mut bytes) = (Vec::new(), 0);
        for _ in 0..SAMPLES {
            let began = Instant::now();
            bytes = replicas.view(&path).await?.len();
            times.push(began.elapsed());
        }
        times.sort();
        outcome.note(format!("page, {view}: median time"), times[SAMPLES / 2].as_secs_f64() * 1e3, "ms");
        outcome.note(format!("page, {view}: size"), bytes as f64 / 1e3, "KB");
    }
    Ok(())
}
