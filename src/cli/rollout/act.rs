//! `fairlead rollout approve`, `pause`, `resume`, `abort` and `retry`

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Value, json};
use uuid::Uuid;

use super::{Subject, Workload};
use crate::{
    api::{
        names::unique_name,
        object::{Meta, Name, OwnerReference, decode},
        resource::{APPROVALS, ROLLOUTS},
        rollout::{Action, Approval, ApprovalSpec, ApprovalState, Phase, Request, Rollout},
    },
    cli::{output::printable, say},
    runtime::{client::Part, despite_races, error::Error, poll},
};

/// For how long a command waits for a replica to act on it.
const PATIENCE: Duration = Duration::from_secs(20);
const UNANSWERED: &str = "it is stored, and no replica has acted on it yet; see `fairlead rollout status`";

#[derive(clap::Args)]
pub struct ApproveArgs {
    #[command(flatten)]
    workload: Workload,
    /// The stage, which may be a later one [default: the one that waits for an approval]
    #[arg(long, value_name = "NAME")]
    stage: Option<String>,
    /// Approve only if this is the target [default: whatever is]
    #[arg(long, value_name = "NAME")]
    revision: Option<String>,
}

pub async fn approve(args: ApproveArgs) -> Result<()> {
    let subject = args.workload.connect().await?;
    let (rollout, key) = (subject.rollout().await?, &subject.key);
    let (Rollout { metadata, status, .. }, hub) = (&rollout, &subject.hub);
    let target = &status.active().with_context(|| format!("no revision of {key} is being rolled out"))?.name;
    if let Some(revision) = args.revision.filter(|revision| revision != target) {
        bail!("revision {revision} is not the target; {target} is");
    }
    let waiting = status.stage.clone().filter(|_| status.phase == Some(Phase::AwaitingApproval));
    let stage = args.stage.or(waiting).context("no stage waits for an approval now; name a later one with --stage")?;
    let name = unique_name(&format!("{}-{stage}", metadata.name), &format!("{} {target} {stage}", rollout.attempt()));
    let (name, owner) = (
        Name::new(&metadata.namespace, name),
        OwnerReference::controller(&ROLLOUTS.api_version, &ROLLOUTS.kind, metadata),
    );
    let owner_references = vec![OwnerReference { controller: false, block_owner_deletion: false, ..owner }];
    let spec = ApprovalSpec { rollout: metadata.name.clone(), revision: target.clone(), stage: stage.clone() };
    let approval =
        Approval { metadata: Meta { owner_references, ..Meta::named(name.clone()) }, spec, ..Approval::default() };
    hub.ensure(&APPROVALS, json!(approval)).await.context("cannot create a RolloutApproval")?;

    let judged = async || {
        let approval: Approval =
            decode(&hub.get(&APPROVALS, &name).await?.unwrap_or_default()).map_err(anyhow::Error::msg)?;
        Some(approval.status).filter(|status| status.state.is_some()).context(UNANSWERED)
    };
    let judged = poll(PATIENCE, judged).await?;
    ensure!(
        judged.state == Some(ApprovalState::Accepted),
        "the approval does nothing: {}",
        judged.message.unwrap_or_default()
    );
    say(printable(format!("approved stage {stage} of revision {target} of {key}")));
    Ok(())
}

async fn patch_spec(subject: &Subject, rollout: &Rollout, spec: Value) -> Result<()> {
    let (hub, name) = (&subject.hub, rollout.metadata.key());
    let patch = async || {
        let seen = Meta::of(&hub.get(&ROLLOUTS, &name).await?.ok_or(Error::Stale)?);
        hub.patch(&ROLLOUTS, &seen, Part::Main, json!({"spec": spec})).await
    };
    despite_races(patch).await.map(drop).with_context(|| format!("cannot change FleetRollout {name}"))
}

pub async fn pause(subject: Subject) -> Result<()> {
    patch_spec(&subject, &subject.rollout().await?, json!({"paused": true})).await?;
    say(printable(format!(
        "{} is paused: no further cluster gets an edit, and it still scales and moves",
        subject.key
    )));
    Ok(())
}

pub async fn resume(subject: Subject) -> Result<()> {
    let rollout = subject.rollout().await?;
    let (is_paused, has_failed) = (rollout.spec.paused == Some(true), rollout.status.phase == Some(Phase::Failed));
    ensure!(is_paused || has_failed, "{} is not paused, and has not stopped at a deadline", subject.key);
    if is_paused {
        patch_spec(&subject, &rollout, json!({"paused": null})).await?;
        say(printable(format!("{} is no longer paused", subject.key)));
    }
    if has_failed { request(subject, Action::Resume).await } else { Ok(()) }
}

/// Asks for something that is done once, and says what came of it.
pub async fn request(subject: Subject, action: Action) -> Result<()> {
    let (rollout, key) = (subject.rollout().await?, &subject.key);
    let status = &rollout.status;
    let revision = match action {
        Action::Abort => status
            .active()
            .map(|it| it.name.clone())
            .with_context(|| format!("no revision of {key} is being rolled out"))?,
        _ => status
            .failure
            .as_ref()
            .and(status.target.clone())
            .with_context(|| format!("{key} has no revision that has failed or was aborted"))?,
    };
    let id = Uuid::new_v4().to_string();
    patch_spec(&subject, &rollout, json!({"request": Request { id: id.clone(), action, revision: revision.clone() }}))
        .await?;
    let handled = async || {
        let status = subject.rollout().await?.status;
        if status.handled_request.as_ref() == Some(&id) { Ok(status) } else { Err(anyhow!(UNANSWERED)) }
    };
    let status = poll(PATIENCE, handled).await?;
    let is_too_late = match action {
        Action::Abort => {
            status.phase != Some(Phase::Aborted) && status.active().is_some()
                || status.stable.as_ref() == Some(&revision)
        }
        _ => status.latest() != Some(&revision),
    };
    let (phase, message) = (status.phase.unwrap_or_default().name(), status.message.unwrap_or_default());
    ensure!(
        !is_too_late,
        "revision {revision} was no longer the target, so nothing was done; {key} is {phase}: {message}"
    );
    say(printable(format!("{key}, revision {revision}: {phase}: {message}")));
    Ok(())
}
