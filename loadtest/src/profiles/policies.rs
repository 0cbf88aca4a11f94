//! Few policies against many, all in the templates' own namespace.

use anyhow::{Context, Result};
use serde_json::json;

use crate::{
    api::POLICIES,
    driver::in_bulk,
    ledger::{Placement, Source},
    objects::selector,
    report::Outcome,
    stage::Stage,
    until,
};

pub const FEW: usize = 10;
/// A template that matches nothing costs so little that it takes more of them to measure.
const UNMATCHED_PER_MATCHED: usize = 4;
const WARM_UP: usize = 50;
const KINDS: [&str; 2] = ["that matches none", "that matches, until applied"];

pub async fn run(stage: &Stage, outcome: &mut Outcome) -> Result<()> {
    let (namespace, many, count) =
        (stage.new_namespace().await?, stage.options.policies, stage.options.policy_templates);
    // The first few select the groups that templates are in. Of the others, half go by label and half by name.
    let add_policy = async |number: usize| {
        let by_name = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": format!("absent-{number}")});
        let selector = if number < FEW || number.is_multiple_of(2) { selector(Some(number)) } else { by_name };
        stage.create_policy(&namespace, &format!("policy-{number}"), selector, &stage.divided_over_all()).await
    };
    let mut first_group = Vec::new();
    in_bulk("policies", FEW, &add_policy).await?;
    // Or the first round would pay for new connections and watches, and flatter the second.
    round(stage, &namespace, WARM_UP.min(count), &mut first_group).await?;
    let among_few = round(stage, &namespace, count, &mut first_group).await?;
    in_bulk("policies", many - FEW, async |index| add_policy(FEW + index).await).await?;
    let among_many = round(stage, &namespace, count, &mut first_group).await?;
    for (kind, (few_cost, many_cost)) in KINDS.iter().zip(among_few.into_iter().zip(among_many)) {
        outcome.note(format!("CPU per template {kind}, {FEW} policies"), few_cost, "ms");
        outcome.note(format!("CPU per template {kind}, {many} policies"), many_cost, "ms");
        if few_cost > 0.0 {
            outcome.note(format!("CPU per template {kind}, many against few"), many_cost / few_cost, "×");
        }
    }
    outcome.note("controllers' peak memory", stage.usage()?.unwrap_or_default().peak_mib, "MiB");
    edit_first_policy(stage, outcome, &namespace, &first_group).await
}

/// Returns the controllers' milliseconds of CPU for a template of each of the `KINDS`.
async fn round(stage: &Stage, namespace: &str, matched: usize, first_group: &mut Vec<String>) -> Result<[f64; 2]> {
    let cpu_when_settled = async || {
        stage.settle().await?;
        anyhow::Ok(1000.0 * stage.usage()?.context("--pid is not set")?.cpu_seconds)
    };
    let (everywhere, nowhere) = (stage.divided_over_all(), Placement::default());
    let (unmatched, at_first) = (matched * UNMATCHED_PER_MATCHED, cpu_when_settled().await?);
    in_bulk("templates", unmatched, async |_| stage.create_placed(namespace, Some(usize::MAX), &nowhere).await).await?;
    let between = cpu_when_settled().await?;
    let create =
        async |index| Ok((index % FEW, stage.create_placed(namespace, Some(index % FEW), &everywhere).await?.0));
    let created = in_bulk("templates", matched, create).await?;
    first_group.extend(created.into_iter().filter(|(group, _)| *group == 0).map(|(_, name)| name));
    Ok([(between - at_first) / unmatched as f64, (cpu_when_settled().await? - between) / matched as f64])
}

/// The edit changes its templates' bindings, and moves no copy.
async fn edit_first_policy(stage: &Stage, outcome: &mut Outcome, namespace: &str, own: &[String]) -> Result<()> {
    let generations = || -> Vec<_> {
        let ledger = stage.ledger.lock();
        own.iter().map(|name| ledger.templates[name].seen.get(&Source::Binding).map(|seen| seen.generation)).collect()
    };
    let searches = async || match &stage.replicas {
        Some(replicas) => replicas.sum("fairlead_policy_matches_total").await,
        None => Ok(None),
    };
    let old_generations = generations();
    let versions = stage.ledger.lock().versions();
    let (before, old_searches) = (stage.hub.writes().await?, searches().await?);
    let edit = json!({"spec": {"placement": {"clusterTolerations": [{"key": "load-test", "operator": "Exists"}]}}});
    stage.hub.patch(POLICIES, namespace, "policy-0", &edit).await?;
    let has_spread = async || Ok(generations().iter().zip(&old_generations).all(|(new, old)| new > old));
    until("the edit to reach the policy's bindings", stage.options.patience, has_spread).await?;
    let writes = stage.settle().await?.since(&before);

    let touched = stage.ledger.lock().touched_since(&versions);
    outcome.count("editing one policy: its templates", own.len());
    outcome.count(
        "editing one policy: other templates changed",
        touched.iter().filter(|name| !own.contains(name)).count(),
    );
    outcome.note("editing one policy: hub writes", writes.total() as f64, "");
    if let Some((old, new)) = old_searches.zip(searches().await?) {
        outcome.count("editing one policy: searches for a template's policy", new - old);
    }
    outcome.writes.push(("editing one policy".into(), writes));
    Ok(())
}
