//! kill -9 of every replica, and of one.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio::time::sleep;

use crate::{driver::pace, metrics, report::Outcome, stage::Stage};

const BEFORE_THE_KILL: Duration = Duration::from_secs(2);

async fn shell(command: Option<&str>) -> Result<()> {
    let command = command.context("no command was given")?;
    let status = tokio::process::Command::new("/bin/sh").args(["-c", command]).status().await?;
    ensure!(status.success(), "`{command}` ended with {status}");
    Ok(())
}

pub async fn restart(stage: &Stage, outcome: &mut Outcome) -> Result<()> {
    let namespace = stage.population.lock().namespaces[0].clone();
    let (hub_at_first, members_at_first) = (stage.hub.writes().await?, stage.member_writes().await?);
    stage.create(&namespace).await?;
    let (hub_before, members_before) = (stage.settle().await?, stage.member_writes().await?);
    let cost_of_one = hub_before.since(&hub_at_first).total() + members_before.saturating_sub(members_at_first);
    let versions = stage.ledger.lock().versions();
    outcome.count("templates", stage.ledger.lock().templates.values().filter(|known| !known.is_deleted).count());

    let crashed = Instant::now();
    match &stage.replicas {
        Some(replicas) => replicas.add(replicas.kill_all())?,
        None => shell(stage.options.restart_command.as_deref()).await?,
    }
    stage.create(&namespace).await?;
    if let Some(replicas) = &stage.replicas {
        replicas.await_shards(stage.options.patience).await?;
        outcome.note("crash to holding all shards", crashed.elapsed().as_secs_f64(), "s");
        stage.create(&namespace).await?;
    }
    stage.converge().await?;
    let delays = stage.delays(crashed, None);
    let [sent, millis] = delays.first().context("the new object never arrived")?;
    outcome.note("crash to a new object in all members", sent + millis / 1000.0, "s");
    if let Some([_, millis]) = delays.get(1) {
        outcome.note("holding all shards to a new object in all members", millis / 1000.0, "s");
    }

    sleep(stage.options.watch_for).await;
    let writes = stage.quiet().await?.since(&hub_before);
    let in_members = stage.member_writes().await?.saturating_sub(members_before);
    outcome.note("watched for", crashed.elapsed().as_secs_f64(), "s");
    outcome.count("new objects", delays.len());
    outcome.note("hub writes", writes.total() as f64, "");
    outcome.note("member writes", in_members as f64, "");
    let beyond = (writes.total() + in_members) as f64 - (cost_of_one * delays.len() as u64) as f64;
    outcome.note("writes beyond what new objects cost before the crash", beyond, "");
    outcome.count("old templates whose binding or copy changed", stage.ledger.lock().touched_since(&versions).len());
    if let Some(usage) = stage.usage()?.filter(|_| stage.replicas.is_some()) {
        outcome.note("controllers' CPU", usage.cpu_seconds, "s");
        outcome.note("controllers' peak memory", usage.peak_mib, "MiB");
    }
    outcome.writes.push(("after the crash".into(), writes));
    Ok(())
}

/// On its own fleet it adds a replica first, and kills the one that serves most members.
pub async fn kill(stage: &Stage, outcome: &mut Outcome) -> Result<()> {
    if let Some(replicas) = &stage.replicas {
        replicas.add(1)?;
        replicas.await_shards(stage.options.patience).await?;
        stage.quiet().await?;
    }
    let (names, began) = (stage.population.lock().templates.clone(), Instant::now());
    let edits = async {
        let mut ticks = pace(stage.options.rate);
        for name in names.iter().cycle().take_while(|_| began.elapsed() < BEFORE_THE_KILL + stage.options.watch_for) {
            ticks.tick().await;
            stage.edit(name, None).await?;
        }
        Ok(())
    };
    let kill = async {
        sleep(BEFORE_THE_KILL).await;
        let Some(replicas) = &stage.replicas else { return shell(stage.options.kill_command.as_deref()).await };
        let all = replicas.metrics().await?;
        let served = all.iter().map(|(name, text)| (metrics::sum(text, "fairlead_clusters", ""), name));
        let (members, victim) = served.max().context("no replica is running")?;
        replicas.kill(victim);
        let killed = Instant::now();
        replicas.await_shards(stage.options.patience).await?;
        outcome.count("replicas before the kill", all.len());
        if let Some(members) = members {
            outcome.count("members that the killed one served", members);
        }
        outcome.note("kill to all shards held again", killed.elapsed().as_secs_f64(), "s");
        Ok(())
    };
    tokio::try_join!(edits, kill)?;
    stage.settle().await?;
    outcome.delays("edit to all members", stage.delays(began, None));
    Ok(())
}
