//! The stage that creates and updates Works, as the table of copies says.

use std::{collections::HashMap, sync::Arc};

use serde_json::Value;

use super::{
    Progress, Role, Stage, Staged,
    batch::{About, Read, Write, version},
    copies::{CopyIntent, Table, table},
    facts::{Destination, Facts, Need, Template},
    in_place,
    rollout::source::{self, Source, Sources},
    wait::Wait,
};
use crate::{
    api::{
        marks::{AUTOSCALED, RESTART_ON_CHANGE},
        object::{Meta, Name, ObjectKey},
        resource::OVERRIDES,
        work::Work,
    },
    decide::{
        aggregate::WorkSummary,
        autoscale::members,
        dependency,
        moves::{Move, breaks_before_making},
        render::{
            Renderer, Unrenderable,
            overrides::{self, Overrides},
        },
        rollout::revision::set_configuration,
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
    source: Source,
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
    let (mut targets, mut scaled, mut sources) = (Vec::new(), Vec::new(), Sources::new(facts, progress));
    facts.require_destinations(rows.keys().map(String::as_str))?;
    for (cluster, intent) in &rows {
        let current = works.get(cluster.as_str()).copied();
        match (intent, &facts.answers.destinations[cluster]) {
            (CopyIntent::Run { share } | CopyIntent::RunAfter { share, .. }, Destination::Open(name)) => {
                let is_due = matches!(intent, CopyIntent::Run { .. });
                let source = sources.of(progress, cluster, current.map(|work| &**work))?;
                targets.push(Target { cluster, share: *share, current, name: name.as_ref(), is_due, source });
            }
            (CopyIntent::Keep { share: Some(share) }, _) if progress.role == Role::Owned && progress.is_workload => {
                let larger = current.filter(|work| work.replicas > Some(*share) && !work.is_suspended);
                scaled.extend(larger.map(|work| in_place::scale(facts, work, *share)).transpose()?.flatten());
            }
            _ => {}
        }
    }
    require_revised(facts, &targets)?;

    let overrides = Overrides::select(&template.body, facts.overrides.clone());
    let renderer = Renderer::new(&template.meta, facts.binding.as_ref(), &overrides)
        .dividing_completions(&template.body, &facts.works);
    let (mut changes, mut faults, echo_of) = (Vec::new(), Vec::new(), members::marks(facts.binding.as_ref()));
    for target in &targets {
        match render_one(facts, template, &renderer, target) {
            Ok(Some(mut wanted)) => {
                wanted.metadata.annotations.remove(AUTOSCALED);
                wanted.metadata.annotations.extend(echo_of(target.cluster).map(|echo| (AUTOSCALED.into(), echo)));
                let write = Write::work(target.cluster, &wanted, target.share, target.current);
                changes.extend(write.map(|write| (target, Some(wanted.metadata), write)));
                continue;
            }
            Ok(None) => {}
            Err(fault) => faults.push((target, fault)),
        }
        // A cluster that cannot have its revision yet still scales, at the one that it has.
        if let Some(work) = target.current.filter(|_| !matches!(target.source, Source::Template)) {
            changes.extend(in_place::follow(facts, work, target.share)?.map(|write| (target, None, write)));
        }
    }
    let departing = departing(facts, progress, changes.iter().map(|(target, ..)| *target))?;

    let is_suspended = |cluster: &str| facts.binding.as_ref().is_some_and(|it| it.spec.suspends_dispatch_to(cluster));
    let is_unsent = |target: &Target| target.current.is_none() && matches!(target.source, Source::AsItIs(_));
    progress.can_send = faults.is_empty()
        && !targets.iter().any(is_unsent)
        && targets.iter().any(|target| !is_suspended(target.cluster));
    sources.finish(progress);
    faults.into_iter().for_each(|(target, fault)| note_fault(facts, progress, target, fault));
    // A cluster that goes first gives up nothing unless the others can then be given it.
    let held = facts.binding.as_ref().filter(|it| !progress.can_send && breaks_before_making(it));
    let held = held.map(|binding| Move::on(&binding.metadata));
    let may_shrink =
        |cluster: &str| held.iter().all(|moving| moving.as_ref().is_some_and(|it| !it.from.contains_key(cluster)));
    let mut writes = scaled;
    for (target, wanted, write) in changes {
        let dependency =
            departing.iter().find(|(cluster, _)| *cluster == target.cluster).map(|(_, key)| (*key).clone());
        if dependency.is_some() || !target.is_due || (shrinks(&write) && !may_shrink(target.cluster)) {
            progress.blocked.insert(target.cluster.into(), None);
            progress
                .waits
                .extend(dependency.map(|dependency| Wait::Dependency { cluster: target.cluster.into(), dependency }));
        } else {
            wanted.iter().for_each(|wanted| note_overrides(facts, progress, target, wanted));
            writes.push(write);
        }
    }
    for target in targets {
        progress.blocked.extend(is_unsent(&target).then(|| (target.cluster.into(), None)));
        if let Source::AsItIs(wait) = target.source
            && (wait != Wait::Rollouts || !progress.waits.contains(&wait))
        {
            progress.waits.push(wait);
        }
    }
    if writes.iter().any(shrinks) || facts.binding.as_ref().is_some_and(breaks_before_making) {
        progress.reads.extend(grounds);
    }
    if !writes.is_empty() {
        progress.reads.extend(source::grounds(facts).into_iter().chain(in_place::grounds_of_resuming(facts)));
        progress.events.push(About::Both.routine("SyncWorkSucceed", "its Works are up to date"));
    }
    progress.write_or_warn(writes, vec![About::Both.warning("SyncWorkFailed", "")], Stage::Evictions)
}

fn shrinks(write: &Write) -> bool {
    matches!(write, Write::Work { current: Some(current), share: Some(share), .. } if current.replicas > Some(*share))
}

/// Asks for the template, or for the revisions' templates, with each share.
fn require_revised(facts: &Facts, targets: &[Target]) -> Result<(), Need> {
    let mut unrevised =
        targets.iter().filter(|it| !matches!(it.source, Source::AsItIs(_)) && revised(facts, it).is_none());
    let Some(first) = unrevised.find(|it| it.share.is_some()) else { return Ok(()) };
    let content =
        |target: &Target| if let Source::Stored(stored) = &target.source { Some(stored.content.clone()) } else { None };
    let digest = |target: &Target| content(target).map(|content| content.digest.clone());
    let shares = unrevised.filter(|it| digest(it) == digest(first)).chain([first]).filter_map(|it| it.share).collect();
    Err(match content(first) {
        Some(content) => Need::RevisedContent(content, shares),
        None => Need::Revised(shares),
    })
}

/// None for a target without a share, and until the interpreter has answered.
fn revised<'a>(facts: &'a Facts, target: &Target) -> Option<&'a Result<Value, String>> {
    match &target.source {
        Source::Stored(stored) => facts.answers.revised_contents.get(&(stored.content.digest.clone(), target.share?)),
        _ => facts.answers.revised.get(&target.share?),
    }
}

/// None if its content stays as it is.
fn render_one(
    facts: &Facts,
    template: &Template,
    renderer: &Renderer,
    target: &Target,
) -> Result<Option<Work>, Unrenderable> {
    let failure = |message: String| Unrenderable { reason: "SyncWorkFailed", message };
    let (cluster, new, current) =
        (target.cluster, target.name.cloned().map(Meta::named), target.current.map(|it| &**it));
    let member = facts.member(cluster).ok_or_else(|| failure(format!("there is no cluster {cluster}")))?;
    let meta = current.map(|work| &work.meta).or(new.as_ref());
    let meta = meta.ok_or_else(|| failure(format!("every name that its Work for {cluster} could have is taken")))?;
    let revised = || revised(facts, target).map(Result::as_ref).transpose().map_err(|cause| failure(cause.clone()));
    let mut work = match (&target.source, &facts.binding) {
        (Source::AsItIs(_), _) => return Ok(None),
        (Source::Stored(stored), Some(binding)) => {
            let revised = revised()?.unwrap_or(&stored.content.template);
            stored.render(facts, (&template.meta, binding), (revised, target.share), (member, current, meta))?
        }
        _ => {
            let revised = revised()?.unwrap_or(&template.body);
            overrides::require_sound(meta, &facts.key.name.namespace, &facts.overrides)
                .map_err(Unrenderable::by_override)?;
            let mut work = match current {
                Some(sent) => renderer.render_again(revised, target.share, member, sent)?,
                None => renderer.render(revised, target.share, member, meta)?,
            };
            // To take it off when the strategy goes would restart the pods of every cluster at once.
            let digest = current.and_then(WorkSummary::configuration);
            if let Some(digest) = digest.filter(|_| template.meta.annotation(RESTART_ON_CHANGE) == Some("true")) {
                work.spec.manifests_mut().for_each(|manifest| set_configuration(manifest, digest));
            }
            work
        }
    };
    work.spec.suspend_dispatching = in_place::is_suspended(facts, cluster).then_some(true);
    Ok(Some(work))
}

/// Whether a Work holds what the template and its overrides are now.
pub(super) fn is_up_to_date(facts: &Facts, progress: &Progress, work: &Arc<WorkSummary>) -> Result<bool, Need> {
    let (template, share) = (facts.whole(None)?, progress.is_workload.then(|| work.replicas.unwrap_or(0)));
    let target = Target {
        cluster: work.cluster(),
        share,
        current: Some(work),
        name: None,
        is_due: true,
        source: Source::Template,
    };
    require_revised(facts, std::slice::from_ref(&target))?;
    let overrides = Overrides::select(&template.body, facts.overrides.clone());
    let renderer = Renderer::new(&template.meta, facts.binding.as_ref(), &overrides)
        .dividing_completions(&template.body, &facts.works);
    let Ok(Some(wanted)) = render_one(facts, template, &renderer, &target) else { return Ok(false) };
    // A new policy changes the marks in a manifest, and nothing that runs.
    let recorded = |work: &Meta| overrides::recorded(work, &facts.key.name.namespace);
    let is_same_generation = template.meta.generation > 0 && work.template_generation == template.meta.generation;
    Ok(work.has_spec(&wanted.spec) || (is_same_generation && recorded(&work.meta) == recorded(&wanted.metadata)))
}

fn note_fault(facts: &Facts, progress: &mut Progress, target: &Target, Unrenderable { reason, message }: Unrenderable) {
    let (cluster, may_pass) = (target.cluster, revised(facts, target).is_some_and(Result::is_err));
    let about = if reason == "SyncWorkFailed" { About::Both } else { About::Template };
    progress.events.push(about.warning(reason, &message));
    progress.blocked.insert(cluster.into(), Some(message.clone()));
    progress.waits.push(Wait::Unrenderable { cluster: cluster.into(), cause: message, may_pass });
}

/// The clusters where a dependency was let go and is needed again. New pods there would lose it as they start.
fn departing<'a>(
    facts: &'a Facts,
    progress: &Progress,
    changing: impl Iterator<Item = &'a Target<'a>>,
) -> Result<Vec<(&'a str, &'a ObjectKey)>, Need> {
    let Some(Ok(Some(needed))) = &facts.answers.dependencies else { return Ok(Vec::new()) };
    let mut named: Vec<_> = needed.iter().filter_map(|one| dependency::key(one, &facts.key.name.namespace)).collect();
    // One that is gone from the hub has no binding to say that it stays. Its workload's revisions do.
    let is_gone = |key: &ObjectKey| progress.latest.as_ref().is_some_and(|latest| latest.content_of(key).is_none());
    named.retain(|key| !is_gone(key) && facts.binding.iter().all(|it| it.spec.propagate_deps == Some(true)));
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
    if matches!(target.source, Source::Template) && before.as_ref().is_some_and(|before| *before != after) {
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
