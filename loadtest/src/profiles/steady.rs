//! Loads that last: a trickle, churn, and none at all.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::with_memory;
use crate::{driver::pace, report::Outcome, say, stage::Stage};

const PROGRESS_EVERY: Duration = Duration::from_secs(30);

pub async fn trickle(stage: &Stage, outcome: &mut Outcome) -> Result<()> {
    let namespaces = stage.population.lock().namespaces.clone();
    let (began, mut ticks) = (Instant::now(), pace(stage.options.rate));
    for namespace in namespaces.iter().cycle().take(stage.options.samples) {
        ticks.tick().await;
        stage.create(namespace).await?;
    }
    stage.settle().await?;
    outcome.delays("create to all members", stage.delays(began, None));
    Ok(())
}

/// Of four changes, two set an image, one also scales, and one replaces a template with a new one.
pub async fn churn(stage: &Stage, outcome: &mut Outcome) -> Result<()> {
    let (before, used) = (stage.hub.writes().await?, stage.usage()?);
    let (began, mut ticks, mut random) = (Instant::now(), pace(stage.options.rate), fastrand::Rng::with_seed(1));
    let changes = async {
        let (mut count, mut told) = (0, began);
        while began.elapsed() < stage.options.churn_for {
            ticks.tick().await;
            let index = random.usize(..stage.population.lock().templates.len());
            let name = stage.population.lock().templates[index].clone();
            match random.u8(..4) {
                0 => {
                    stage.delete(&name).await?;
                    let successor = stage.create(&stage.namespace_of(&name)).await?;
                    stage.population.lock().templates[index] = successor;
                }
                1 => stage.edit(&name, Some(stage.members.len() * random.usize(1..=4))).await?,
                _ => stage.edit(&name, None).await?,
            }
            count += 1;
            if told.elapsed() > PROGRESS_EVERY {
                told = Instant::now();
                say(format_args!("  {count} changes, {:.1} MiB", stage.usage()?.unwrap_or_default().resident_mib));
            }
        }
        anyhow::Ok(f64::from(count))
    };
    let (count, memory) = with_memory(stage, changes).await;
    let (count, seconds) = (count?, began.elapsed().as_secs_f64());
    let writes = stage.settle().await?.since(&before);

    outcome.note("lasted", seconds, "s");
    outcome.note("changes a second", count / seconds, "");
    outcome.note("hub writes per change", writes.total() as f64 / count, "");
    if let Some((before, after)) = used.zip(stage.usage()?) {
        outcome.note("controllers' CPU per change", 1000.0 * (after.cpu_seconds - before.cpu_seconds) / count, "ms");
    }
    if memory.len() >= 4 {
        for quarter in 0..4 {
            let samples = &memory[memory.len() * quarter / 4..memory.len() * (quarter + 1) / 4];
            outcome.note(format!("mean memory in quarter {}", quarter + 1), mean(samples)[1], "MiB");
        }
        outcome.note("memory's slope in the second half", 60.0 * slope(&memory[memory.len() / 2..]), "MiB/min");
    }
    outcome.delays("change to all members", stage.delays(began, None));
    outcome.writes.push(("churn".into(), writes));
    Ok(())
}

pub async fn idle(stage: &Stage, outcome: &mut Outcome) -> Result<()> {
    let (before, in_members) = (stage.hub.writes().await?, stage.member_writes().await?);
    let (used, period) = (stage.usage()?, stage.options.watch_for);
    tokio::time::sleep(period).await;
    outcome.note("watched for", period.as_secs_f64(), "s");
    if let Some((before, after)) = used.zip(stage.usage()?) {
        let share = (after.cpu_seconds - before.cpu_seconds) / period.as_secs_f64();
        outcome.note("controllers' CPU", 100.0 * share, "% of a core");
        outcome.note("controllers' memory", after.resident_mib, "MiB");
    }
    let writes = stage.hub.writes().await?.since(&before);
    let statuses = writes.matching("clusters/status ");
    outcome.note("Lease writes, the API server's own among them", writes.matching("leases ") as f64, "");
    outcome.note("cluster status writes", statuses as f64, "");
    outcome.note("other hub writes", (writes.total() - statuses) as f64, "");
    outcome.note("member writes", stage.member_writes().await? as f64 - in_members as f64, "");
    outcome.writes.push(("idle".into(), writes));
    Ok(())
}

fn mean(points: &[[f64; 2]]) -> [f64; 2] {
    [0, 1].map(|axis| points.iter().map(|point| point[axis]).sum::<f64>() / points.len() as f64)
}

/// By least squares.
fn slope(points: &[[f64; 2]]) -> f64 {
    let [x, y] = mean(points);
    points.iter().map(|p| (p[0] - x) * (p[1] - y)).sum::<f64>() / points.iter().map(|p| (p[0] - x).powi(2)).sum::<f64>()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_slope_tells_a_leak_from_a_wobble() {
        assert_eq!(slope(&[[0.0, 50.0], [1.0, 52.0], [2.0, 54.0]]), 2.0);
        assert_eq!(slope(&[[0.0, 50.0], [1.0, 59.0], [2.0, 50.0]]), 0.0);
    }
}
