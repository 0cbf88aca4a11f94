//! Changes to a Work that leave its content as it is: its count, and whether it is suspended.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    batch::{Read, Write, version},
    facts::{Facts, Need},
};
use crate::{
    api::{
        json,
        marks::{AUTOSCALED, HELD, SHARE, TEMPLATE_DELETED},
        object::Name,
    },
    decide::{aggregate::WorkSummary, autoscale::members, dependency::Parent, interpret},
};

fn write(work: &Arc<WorkSummary>, share: Option<i32>, body: Value) -> Write {
    Write::Work { cluster: work.cluster().into(), current: Some(work.clone()), share, body }
}

/// The patch that changes only the count. The cluster may no longer match the overrides that shaped its Work.
fn with_share(facts: &Facts, work: &Arc<WorkSummary>, share: i32) -> Result<Option<Value>, Need> {
    let answer = facts.answers.scaled.get(work.cluster()).ok_or_else(|| Need::Scaled(work.clone(), share))?;
    let has_note = work.meta.annotation(SHARE).is_some();
    // A count that Fairlead can read, and that is not the share, is an override's.
    let is_ours = |manifest: &&Value| !has_note || interpret::replica_count(manifest) == Ok(None);
    Ok(answer.as_ref().ok().filter(is_ours).map(|manifest| {
        let mut body = json!({"spec": {"workload": {"manifests": [manifest]}}});
        if has_note || work.is_uncounted() {
            json::set_annotation(&mut body, SHARE, &share.to_string());
        }
        body
    }))
}

pub fn scale(facts: &Facts, work: &Arc<WorkSummary>, share: i32) -> Result<Option<Write>, Need> {
    let body = with_share(facts, work, share)?.and_then(|body| with_echo(facts, work, Some(body)));
    Ok(body.map(|body| write(work, Some(share), body)))
}

fn with_echo(facts: &Facts, work: &WorkSummary, mut body: Option<Value>) -> Option<Value> {
    let echo = members::marks(facts.binding.as_ref())(work.cluster());
    if echo.as_deref() != work.meta.annotation(AUTOSCALED) {
        json::set(body.get_or_insert_default(), &["metadata", "annotations", AUTOSCALED], echo);
    }
    body
}

/// Brings all that a rollout does not decide in line with the binding.
pub fn follow(facts: &Facts, work: &Arc<WorkSummary>, share: Option<i32>) -> Result<Option<Write>, Need> {
    let other_share = share.filter(|share| *share != work.replicas.unwrap_or(0));
    let mut body = other_share.map(|share| with_share(facts, work, share)).transpose()?.flatten();
    let share = if body.is_some() { share } else { work.replicas };
    let preserves = facts.binding.as_ref().is_some_and(|it| it.spec.preserve_resources_on_deletion == Some(true));
    let flags = [
        ("suspendDispatching", work.is_suspended, is_suspended(facts, work.cluster())),
        ("preserveResourcesOnDeletion", work.preserves, preserves),
    ];
    for (field, _, wanted) in flags.into_iter().filter(|(_, has, wanted)| has != wanted) {
        json::set(body.get_or_insert_default(), &["spec", field], wanted.then_some(true));
    }
    for key in [TEMPLATE_DELETED, HELD].into_iter().filter(|key| work.meta.annotation(key).is_some()) {
        json::set(body.get_or_insert_default(), &["metadata", "annotations", key], Value::Null);
    }
    Ok(with_echo(facts, work, body).map(|body| write(work, share, body)))
}

/// A dependency is suspended too where no policy places it, and every workload that needs it is suspended.
pub fn is_suspended(facts: &Facts, cluster: &str) -> bool {
    let Some(spec) = facts.binding.as_ref().map(|binding| &binding.spec) else { return false };
    let is_suspended = |parent: &Parent| match parent.living() {
        Some(binding) => binding.edges.suspension.as_ref().is_some_and(|suspension| suspension.covers(cluster)),
        None => parent.works.iter().any(|work| work.cluster() == cluster && work.is_suspended),
    };
    let mut needing =
        spec.required_by.iter().filter(|it| it.clusters.iter().any(|target| target.name == cluster)).peekable();
    let is_held_by_all = needing.peek().is_some()
        && needing.all(|entry| facts.parents.iter().any(|parent| parent.name == entry.name && is_suspended(parent)));
    spec.suspends_dispatch_to(cluster) || (is_held_by_all && !spec.targets(cluster))
}

/// A lagging cache may show a workload as it was before its suspension.
pub fn grounds_of_resuming(facts: &Facts) -> Vec<Read> {
    let is_resumed = |work: &Arc<WorkSummary>| work.is_suspended && !is_suspended(facts, work.cluster());
    let parents = if facts.works.iter().any(is_resumed) { &facts.parents[..] } else { &[] };
    let read = |parent: &Parent| {
        Read::Binding(
            Name::new(&facts.key.name.namespace, &parent.name),
            version(parent.binding.as_ref().map(|it| &it.meta)),
        )
    };
    parents.iter().map(read).collect()
}
