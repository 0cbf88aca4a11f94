//! The writes that a template costs from create to Ready, for an update, and for its deletion.

use anyhow::Result;
use serde_json::Value;

use crate::{
    api::{DEPLOYMENTS, JSON},
    driver::in_bulk,
    objects::rolled_out,
    report::Outcome,
    stage::Stage,
    until,
};

pub async fn run(stage: &Stage, outcome: &mut Outcome) -> Result<()> {
    let (namespace, count) = (stage.new_namespace().await?, stage.options.samples);
    stage.propagate(&namespace).await?;
    outcome.count("templates", count);
    let mut before = (stage.quiet().await?, stage.member_writes().await?);
    let mut note = async |phase: &str| {
        let after = (stage.settle().await?, stage.member_writes().await?);
        let (hub, members) = (after.0.since(&before.0), after.1.saturating_sub(before.1));
        outcome.note(format!("{phase}: hub writes per template"), hub.total() as f64 / count as f64, "");
        outcome.note(format!("{phase}: member writes per template"), members as f64 / count as f64, "");
        outcome.writes.push((phase.into(), hub));
        before = after;
        anyhow::Ok(())
    };

    let names = in_bulk("templates", count, async |_| stage.create(&namespace).await).await?;
    roll_out(stage, &namespace, &names).await?;
    note("create to Ready").await?;
    in_bulk("edits", count, async |index| stage.edit(&names[index], None).await).await?;
    roll_out(stage, &namespace, &names).await?;
    note("update to Ready").await?;
    in_bulk("deletes", count, async |index| stage.delete(&names[index]).await).await?;
    note("delete").await
}

/// Stands in for the members' controllers, with a rollout of one step, and waits until the hub shows it.
async fn roll_out(stage: &Stage, namespace: &str, names: &[String]) -> Result<()> {
    // Otherwise the count would depend on whether "applied" and "ready" happen to share a write.
    stage.settle().await?;
    for member in &stage.members {
        let (copies, _) = member.list::<Value>(DEPLOYMENTS, namespace, JSON).await?;
        let finish = async |index: usize| {
            let name = copies[index]["metadata"]["name"].as_str().unwrap_or_default();
            member.set_status(DEPLOYMENTS, namespace, name, &rolled_out(&copies[index])).await
        };
        in_bulk("statuses", copies.len(), finish).await?;
    }
    for name in names {
        let is_ready = async || {
            let template = stage.hub.get(DEPLOYMENTS, namespace, name).await?;
            let wanted = rolled_out(&template);
            Ok(["observedGeneration", "readyReplicas"].iter().all(|field| template["status"][field] == wanted[field]))
        };
        until(&format!("{namespace}/{name} to be Ready on the hub"), stage.options.patience, is_ready).await?;
    }
    Ok(())
}
