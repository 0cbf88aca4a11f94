//! Deletes what a rollout has no more use for.

use super::reads_of_own;
use crate::decide::{
    rollout::Sight,
    step::{
        batch::{Batch, Read, RolloutWrite, Write},
        facts::{Facts, Lookup},
    },
};

pub fn of(facts: &Facts) -> Option<Batch> {
    let rollouts = &facts.rollouts;
    if rollouts.sight != Sight::Listed || facts.is_partial || (rollouts.own.is_none() && rollouts.stored.is_empty()) {
        return None;
    }
    let (mut verify, mut writes) = (reads_of_own(facts), Vec::new());
    // The garbage collector would do it, but takes up to half a minute to learn of a new kind.
    let is_orphan = matches!(facts.template, Lookup::Absent) && facts.works.is_empty();
    if let Some(rollout) = rollouts.own.as_ref().filter(|_| is_orphan) {
        verify.push(Read::Template(None));
        writes.push(RolloutWrite::Delete(rollout.metadata.clone()));
    }
    let is_listed = |name: &str| !is_orphan && rollouts.status().is_some_and(|status| status.revision(name).is_some());
    let is_used = |name: &str| is_listed(name) || facts.works.iter().any(|work| work.revision() == Some(name));
    let unused = rollouts.stored.iter().filter(|(name, _)| !is_used(name));
    writes.extend(unused.map(|(_, secret)| RolloutWrite::Forget(secret.clone())));
    // One that was ignored stays, since it says why.
    let spent = rollouts.approvals.iter().filter(|it| it.status.attempt.is_some() && !is_listed(&it.spec.revision));
    writes.extend(spent.map(|approval| RolloutWrite::DeleteApproval(approval.metadata.clone())));
    let writes: Vec<_> = writes.into_iter().map(Write::Rollout).collect();
    (!writes.is_empty()).then(|| Batch { verify, writes, is_optional: true, ..Batch::default() })
}
