//! Many staged rollouts at once, beside the same edits with no strategy.

use std::time::Instant;

use anyhow::Result;
use serde_json::{Value, json};

use super::{Profile, checked};
use crate::{
    api::{CLUSTERS, DEPLOYMENTS, JSON, POLICIES, ROLLOUTS, STRATEGIES},
    driver::in_bulk,
    ledger::Placement,
    objects::{rolled_out, selector},
    options::Options,
    report::{Outcome, Report},
    stage::{Layout, Stage},
    until,
};

pub async fn run(options: &Options, report: &mut Report) -> Result<()> {
    let options = &Options { rollouts: true, ..options.clone() };
    let stage = &Stage::start(options, Layout::simulated(options, options.rollout_members)).await?;
    let outcome = checked(stage, Profile::Rollouts, async |outcome| {
        let (namespace, count) = (stage.new_namespace().await?, options.rollout_templates);
        let everywhere = Placement { members: 0..stage.members.len(), is_divided: false };
        let names =
            in_bulk("templates", count, async |_| Ok(stage.create_placed(&namespace, None, &everywhere).await?.0))
                .await?;
        stage.create_policy(&namespace, "all", selector(None), &everywhere).await?;
        await_ready(stage, &namespace).await?;
        outcome.count("templates", count);
        let plain = edit_all(stage, outcome, &namespace, &names, "no strategy").await?;

        name_strategy(stage, &namespace).await?;
        let are_adopted = async || Ok(count_complete(stage, &namespace).await? == count);
        until("a FleetRollout for each template", options.patience, are_adopted).await?;
        stage.quiet().await?;
        let staged = edit_all(stage, outcome, &namespace, &names, "3 stages").await?;
        outcome.note("time, against no strategy", staged[0] / plain[0], "×");
        outcome.note("hub writes that a rollout adds", staged[1] - plain[1], "");
        Ok(())
    });
    report.add(outcome.await?)
}

/// A tenth of the members, then three tenths, then the rest.
async fn name_strategy(stage: &Stage, namespace: &str) -> Result<()> {
    let total = stage.members.len();
    for (index, member) in stage.members.iter().enumerate() {
        let ring = ["canary", "early", "late"][usize::from(10 * index >= total) + usize::from(10 * index >= 4 * total)];
        stage.hub.patch(CLUSTERS, "", &member.name, &json!({"metadata": {"labels": {"ring": ring}}})).await?;
    }
    let ring = |name| json!({"name": name, "clusters": {"labelSelector": {"matchLabels": {"ring": name}}}});
    let strategy =
        json!({"metadata": {"name": "rings"}, "spec": {"stages": [ring("canary"), ring("early"), ring("late")]}});
    stage.hub.create(STRATEGIES, "", strategy).await?;
    let patch = json!({"metadata": {"annotations": {"fairlead.dev/rollout-strategy": "rings"}}});
    stage.hub.patch(POLICIES, namespace, "all", &patch).await
}

async fn count_complete(stage: &Stage, namespace: &str) -> Result<usize> {
    let (rollouts, _) = stage.hub.list::<Value>(ROLLOUTS, namespace, JSON).await?;
    Ok(rollouts.iter().filter(|rollout| rollout["status"]["phase"] == "Complete").count())
}

/// Until the hub shows every template as rolled out in every member.
async fn await_ready(stage: &Stage, namespace: &str) -> Result<()> {
    stage.converge().await?;
    let is_ready =
        |template: &Value| template["status"]["observedGeneration"] == rolled_out(template)["observedGeneration"];
    let are_ready = async || {
        tokio::time::sleep(std::time::Duration::from_millis(500)).await;
        Ok(stage.hub.list::<Value>(DEPLOYMENTS, namespace, JSON).await?.0.iter().all(is_ready))
    };
    until("the templates to be Ready on the hub", stage.options.patience, are_ready).await
}

/// Returns the seconds that it took, and the hub writes for each template.
async fn edit_all(
    stage: &Stage,
    outcome: &mut Outcome,
    namespace: &str,
    names: &[String],
    how: &str,
) -> Result<[f64; 2]> {
    let (before, began) = (stage.quiet().await?, Instant::now());
    in_bulk("edits", names.len(), async |index| stage.edit(&names[index], None).await).await?;
    await_ready(stage, namespace).await?;
    let (seconds, writes) = (began.elapsed().as_secs_f64(), stage.quiet().await?.since(&before));
    let each = |count: u64| count as f64 / names.len() as f64;
    outcome.note(format!("{how}: until all are Ready"), seconds, "s");
    outcome.note(format!("{how}: hub writes per template"), each(writes.total()), "");
    let own = ["fleetrollouts", "secrets", "events"].map(|resource| writes.matching(resource)).iter().sum();
    outcome.note(format!("{how}: of those, to FleetRollouts, Secrets and events"), each(own), "");
    let total = each(writes.total());
    outcome.writes.push((how.into(), writes));
    Ok([seconds, total])
}
