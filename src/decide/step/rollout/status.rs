//! What a rollout means for its template's status, and so for `kubectl rollout status` on the hub.

use std::collections::HashSet;

use serde_json::Value;

use crate::{
    api::{binding::CopyStatus, json, rollout::Phase, time},
    decide::{
        interpret,
        step::{Progress, facts::Facts},
    },
};

/// The copies' reports, in which no pod counts as updated unless its cluster has the latest revision.
pub fn reports(facts: &Facts, progress: &Progress, copies: &[CopyStatus]) -> Vec<CopyStatus> {
    let mut copies = copies.to_vec();
    let Some(status) = facts.rollouts.status() else { return copies };
    let latest = progress.latest.as_ref().map(|latest| latest.name());
    let latest = latest.as_deref().or(status.latest());
    let behind: HashSet<_> = facts.works.iter().filter(|it| it.revision() != latest).map(|it| it.cluster()).collect();
    for copy in copies.iter_mut().filter(|copy| behind.contains(&*copy.cluster_name)) {
        for count in ["updatedReplicas", "updatedNumberScheduled", interpret::custom::health::GENERATION] {
            copy.status.iter_mut().for_each(|status| drop(json::remove(&mut status.0, &[count])));
        }
    }
    copies
}

/// kubectl gives up on a Deployment only for a missed deadline, and only once this generation has been observed.
pub fn show_failure(facts: &Facts, progress: &Progress, template: &Value, summed: &mut Value) {
    let is_about_latest = |target: &String| progress.latest.as_ref().is_some_and(|latest| latest.name() == *target);
    let stopped = facts.rollouts.status().filter(|it| matches!(it.phase, Some(Phase::Failed | Phase::Aborted)));
    let stopped = stopped.filter(|status| status.target.iter().any(is_about_latest));
    if let Some(status) = stopped.filter(|_| facts.key.is("apps", "Deployment")) {
        let message = format!("its rollout has stopped: {}", status.message.as_deref().unwrap_or_default());
        interpret::show_failed_rollout(template, summed, &message, &time::format(facts.now()));
    }
}
