//! Whether an approval counts.

use crate::api::rollout::{Approval, ApprovalState, ApprovalStatus, Rollout, StrategySpec};

/// Each is judged once, so that one which was given for an earlier attempt does not come back to life with its revision.
pub fn judge(approval: &Approval, rollout: &Rollout, strategy: &StrategySpec) -> ApprovalStatus {
    let (revision, stage, status) = (&approval.spec.revision, &approval.spec.stage, &rollout.status);
    let objection = match status.active() {
        Some(target) if target.name != *revision => {
            Some(format!("revision {revision} is not the target; {} is", target.name))
        }
        None => Some(format!("revision {revision} is not being rolled out, nor is any other")),
        Some(_) if strategy.stages.iter().all(|it| it.name != *stage) => {
            Some(format!("the strategy has no stage {stage}"))
        }
        Some(_) => None,
    };
    let state = if objection.is_some() { ApprovalState::Ignored } else { ApprovalState::Accepted };
    ApprovalStatus { state: Some(state), attempt: objection.is_none().then(|| rollout.attempt()), message: objection }
}

/// The stage that it lets the rollout's present attempt begin.
pub fn stage_of<'a>(approval: &'a Approval, rollout: &Rollout) -> Option<&'a str> {
    let holds = approval.status.attempt == Some(rollout.attempt()) && !approval.metadata.is_deleting();
    holds.then_some(&approval.spec.stage)
}
