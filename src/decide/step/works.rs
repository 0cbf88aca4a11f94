//! The stage that creates and updates Works, as the table of copies says.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use serde_json::{Value, json};

use super::{
    Progress, Role, Stage, Staged,
    batch::{About, Read, Write, version},
    copies::{CopyIntent, Table, table},
    facts::{Destination, Facts, Need, Template},
    wait::Wait,
};
use crate::{
    api::{
        json,
        marks::SHARE,
        object::{Meta, Name, ObjectKey},
        resource::OVERRIDES,
        work::Work,
    },
    decide::{
        aggregate::WorkSummary,
        dependency, interpret,
        moves::breaks_before_making,
        render::{
            Renderer, Unrenderable,
            overrides::{self, Overrides},
        },
    },
};

/// In milliseconds. A dependency that is frozen never says that it stays, and must not hold its workload for ever.
const LONGEST_WAIT_FOR_DEPENDENCY: i64 = 30_000;

/// A cluster that can be sent the template.
struct Target<'a> {
    cluster: &'a str,
    share: Option<i32>,
    current: Option<&'a Arc<WorkSummary>>,
    /// For a new Work, if one is free.
    name: Option<&'a Name>,
    /// False while it waits for another cluster to stop.
    is_due: bool,
}

/// Whether this stage may compute for long enough to keep other passes waiting, if the template has this many bytes.
pub fn is_costly(facts: &Facts, size: usize) -> bool {
    let copies = facts.binding.as_ref().map_or(facts.members.len(), |it| it.spec.clusters.len().max(facts.works.len()));
    let overrides = || facts.template().map(|template| Overrides::select(&template.body, facts.overrides.clone()));
    size * copies > 1 << 20 || overrides().is_some_and(|overrides| overrides.are_costly())
}

pub fn render(facts: &Facts, progress: &mut Progress) -> Staged {
    let template = facts.whole(None)?;
    let Table { rows, grounds, .. } = table(facts, progress);
    let works: HashMap<_, _> = facts.works.iter().map(|work| (work.cluster(), work)).collect();
    let (mut targets, mut scaled) = (Vec::new(), Vec::new());
    facts.require_destinations(rows.keys().map(String::as_str))?;
    for (cluster, intent) in &rows {
        let current = works.get(cluster.as_str()).copied();
        match (intent, &facts.answers.destinations[cluster]) {
            (CopyIntent::Run { share } | CopyIntent::RunAfter { share, .. }, Destination::Open(name)) => {
                let is_due = matches!(intent, CopyIntent::Run { .. });
                targets.push(Target { cluster, share: *share, current, name: name.as_ref(), is_due });
            }
            (CopyIntent::Keep { share: Some(share) }, _) if progress.role == Role::Owned && progress.is_workload => {
                scaled.extend(current.map(|work| scale_down(facts, work, *share)).transpose()?.flatten());
            }
            _ => {}
        }
    }
    let unrevised = targets.iter().filter_map(|it| it.share).filter(|it| !facts.answers.revised.contains_key(it));
    if let Some(shares) = Some(unrevised.collect::<BTreeSet<_>>()).filter(|shares| !shares.is_empty()) {
        return Err(Need::Revised(shares));
    }

    let overrides = Overrides::select(&template.body, facts.overrides.clone());
    let renderer = Renderer::new(&template.meta, facts.binding.as_ref(), &overrides)
        .dividing_completions(&template.body, &facts.works);
    let (mut changes, mut faults) = (Vec::new(), Vec::new());
    for target in &targets {
        match render_one(facts, template, &renderer, target) {
            Ok(wanted) => {
                let write = Write::work(target.cluster, &wanted, target.share, target.current);
                changes.extend(write.map(|write| (target, wanted.metadata, write)));
            }
            Err(fault) => faults.push((target, fault)),
        }
    }
    let departing = departing(facts, progress, changes.iter().map(|(target, ..)| *target))?;

    let is_suspended = |cluster: &str| facts.binding.as_ref().is_some_and(|it| it.spec.suspends_dispatch_to(cluster));
    progress.can_send = faults.is_empty() && targets.iter().any(|target| !is_suspended(target.cluster));
    faults.into_iter().for_each(|(target, fault)| note_fault(facts, progress, target, fault));
    // A cluster that goes first gives up nothing unless the others can then be given it.
    let may_shrink = progress.can_send || !facts.binding.as_ref().is_some_and(breaks_before_making);
    let mut writes = scaled;
    for (target, wanted, write) in changes {
        let dependency =
            departing.iter().find(|(cluster, _)| *cluster == target.cluster).map(|(_, key)| (*key).clone());
        if dependency.is_some() || !target.is_due || (shrinks(&write) && !may_shrink) {
            progress.blocked.insert(target.cluster.into(), None);
            progress
                .waits
                .extend(dependency.map(|dependency| Wait::Dependency { cluster: target.cluster.into(), dependency }));
        } else {
            note_overrides(facts, progress, target, &wanted);
            writes.push(write);
        }
    }
    if writes.iter().any(shrinks) || facts.binding.as_ref().is_some_and(breaks_before_making) {
        progress.reads.extend(grounds);
    }
    if !writes.is_empty() {
        progress.events.push(About::Both.routine("SyncWorkSucceed", "its Works are up to date"));
    }
    progress.write_or_warn(writes, vec![About::Both.warning("SyncWorkFailed", "")], Stage::Evictions)
}

fn shrinks(write: &Write) -> bool {
    matches!(write, Write::Work { current: Some(current), share: Some(share), .. } if current.replicas > Some(*share))
}

fn render_one(facts: &Facts, template: &Template, renderer: &Renderer, target: &Target) -> Result<Work, Unrenderable> {
    let failure = |message: String| Unrenderable { reason: "SyncWorkFailed", message };
    let (cluster, new) = (target.cluster, target.name.cloned().map(Meta::named));
    let member = facts.member(cluster).ok_or_else(|| failure(format!("there is no cluster {cluster}")))?;
    let meta = target.current.map(|work| &work.meta).or(new.as_ref());
    let meta = meta.ok_or_else(|| failure(format!("every name that its Work for {cluster} could have is taken")))?;
    let revised = match target.share {
        Some(share) => facts.answers.revised[&share].as_ref().map_err(|cause| failure(cause.clone()))?,
        None => &template.body,
    };
    overrides::require_sound(meta, &facts.key.name.namespace, &facts.overrides).map_err(Unrenderable::by_override)?;
    renderer.render(revised, target.share, member, meta)
}

fn note_fault(facts: &Facts, progress: &mut Progress, target: &Target, Unrenderable { reason, message }: Unrenderable) {
    let (cluster, may_pass) =
        (target.cluster, target.share.is_some_and(|share| facts.answers.revised[&share].is_err()));
    let about = if reason == "SyncWorkFailed" { About::Both } else { About::Template };
    progress.events.push(about.warning(reason, &message));
    progress.blocked.insert(cluster.into(), Some(message.clone()));
    progress.waits.push(Wait::Unrenderable { cluster: cluster.into(), cause: message, may_pass });
}

/// Changes only the count in a Work. Its cluster may no longer match the overrides that shaped it.
fn scale_down(facts: &Facts, work: &Arc<WorkSummary>, share: i32) -> Result<Option<Write>, Need> {
    if work.replicas <= Some(share) || work.is_suspended {
        return Ok(None);
    }
    let answer = facts.answers.scaled.get(work.cluster()).ok_or_else(|| Need::Scaled(work.clone(), share))?;
    let has_note = work.meta.annotation(SHARE).is_some();
    // A count that Fairlead can read, and that is not the share, is an override's.
    let is_ours = |manifest: &&Value| !has_note || interpret::replica_count(manifest) == Ok(None);
    Ok(answer.as_ref().ok().filter(is_ours).map(|manifest| {
        let mut body = json!({"spec": {"workload": {"manifests": [manifest]}}});
        if has_note {
            json::set_annotation(&mut body, SHARE, &share.to_string());
        }
        Write::Work { cluster: work.cluster().into(), current: Some(work.clone()), share: Some(share), body }
    }))
}

/// The clusters where a dependency was let go and is needed again. New pods there would lose it as they start.
fn departing<'a>(
    facts: &'a Facts,
    progress: &Progress,
    changing: impl Iterator<Item = &'a Target<'a>>,
) -> Result<Vec<(&'a str, &'a ObjectKey)>, Need> {
    let Some(Ok(Some(needed))) = &facts.answers.dependencies else { return Ok(Vec::new()) };
    let named: Vec<_> = needed.iter().filter_map(|one| dependency::key(one, &facts.key.name.namespace)).collect();
    let clusters: Vec<_> = changing.filter(|it| it.is_due).map(|target| target.cluster.to_owned()).collect();
    if named.is_empty() || clusters.is_empty() || progress.polled_for(facts) > LONGEST_WAIT_FOR_DEPENDENCY {
        return Ok(Vec::new());
    }
    let departing = facts.answers.departing.as_ref().ok_or(Need::Departing(named, clusters))?;
    Ok(departing.iter().map(|(cluster, dependency)| (cluster.as_str(), dependency)).collect())
}

fn note_overrides(facts: &Facts, progress: &mut Progress, target: &Target, wanted: &Meta) {
    let recorded = |work: &Meta| overrides::recorded(work, &facts.key.name.namespace);
    let (before, after) = (target.current.map(|work| recorded(&work.meta)), recorded(wanted));
    // An override that is taken off a copy must not be one that another has replaced, unseen.
    if before.as_ref().is_some_and(|before| *before != after) {
        let member = facts.member(target.cluster).map(|member| &member.metadata);
        progress.reads.push(Read::Cluster(target.cluster.into(), version(member)));
        if !progress.reads.iter().any(|read| matches!(read, Read::AllOverrides)) {
            progress.reads.push(Read::AllOverrides);
        }
    }
    for (policy, _) in after.iter().filter(|entry| before.iter().flatten().all(|known| known != *entry)) {
        let message = format!("{} {} applies to it", OVERRIDES.of(policy).kind, policy.name);
        if progress.events.iter().all(|event| event.message != message) {
            progress.events.push(About::Template.normal("ApplyOverridePolicySucceed", message));
        }
    }
}
