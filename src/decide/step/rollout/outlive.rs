//! A dependency that was deleted on the hub while a revision still names it, as a ConfigMap with a hashed name is.
//!
//! Its binding goes, so that nothing on the hub waits for the rollout. Its Works stay, marked as those of a deleted template.

use std::{collections::BTreeSet, sync::Arc};

use super::source::{Source, Stored, grounds, lacks_record};
use crate::{
    api::{
        binding::{Binding, BindingSpec},
        marks::{BINDING_ID, CONFLICT_RESOLUTION, TEMPLATE_DELETED},
        names::binding_names,
        object::Meta,
        policy::ConflictResolution,
    },
    decide::{
        aggregate::WorkSummary,
        bind::derived_id,
        moves::living,
        rollout::{
            dependency::{Wanted, is_kept_in, wanted},
            is_never_rolled_back,
        },
        step::{
            Progress, Stage, Staged,
            batch::Write,
            facts::{Destination, Facts, Need},
            lifecycle::sweep,
            wait::Wait,
        },
    },
};

/// Whether a Work stays though its template is gone.
pub fn is_kept(facts: &Facts, progress: &mut Progress, work: &WorkSummary) -> bool {
    if facts.is_in_terminating_namespace {
        return false;
    }
    let is_unsure = lacks_record(facts, work.cluster(), Some(work));
    if is_unsure && !progress.waits.contains(&Wait::Rollouts) {
        progress.waits.push(Wait::Rollouts);
    }
    is_unsure || is_kept_in(&facts.rollouts.dependents, &facts.key, work.cluster())
}

/// Once the binding is gone, only this mark says that the deletion was meant.
pub fn tell(work: &Arc<WorkSummary>) -> Option<Write> {
    let is_untold = !work.meta.is_deleting() && work.meta.annotation(TEMPLATE_DELETED).is_none();
    is_untold.then(|| Write::Annotate { work: work.clone(), key: TEMPLATE_DELETED, value: Some("true".into()) })
}

/// Deletes the Works that no revision needs any more, and gives each other cluster what its revision has.
pub fn outlive(facts: &Facts, progress: &mut Progress) -> Staged {
    let dependents = &facts.rollouts.dependents;
    let clusters: BTreeSet<_> = dependents.iter().flat_map(|it| &it.clusters).map(String::as_str).collect();
    facts.require_destinations(clusters.iter().copied())?;
    let mut writes = sweep(facts, progress, None)?;
    for cluster in clusters.into_iter().filter(|_| !is_never_rolled_back(&facts.key)) {
        writes.extend(restore(facts, cluster)?);
    }
    progress.reads.extend(grounds(facts));
    progress.write(writes, Stage::Done)
}

fn restore(facts: &Facts, cluster: &str) -> Result<Option<Write>, Need> {
    let (current, destination) = (facts.work_in(cluster), &facts.answers.destinations[cluster]);
    let (Wanted::Content { digest, workload, revision }, Destination::Open(name), Some(member)) =
        (wanted(&facts.rollouts.dependents, &facts.key, cluster), destination, facts.member(cluster))
    else {
        return Ok(None);
    };
    // Without propagateDeps, a cluster that has no copy was never meant to have one.
    let there = facts.rollouts.dependents.iter().filter(|it| it.clusters.contains(cluster));
    let followed: Vec<_> = there.filter_map(|dependent| dependent.edges.as_ref()).collect();
    let new = name.clone().filter(|_| !followed.is_empty()).map(Meta::named);
    let is_suspended = match followed.is_empty() {
        true => current.is_some_and(|work| work.is_suspended),
        false => followed.iter().all(|edges| edges.suspension.as_ref().is_some_and(|it| it.covers(cluster))),
    };
    let differs = |work: &WorkSummary| work.revision() != Some(digest) || work.is_suspended != is_suspended;
    let is_due = current.is_none_or(|work| !work.meta.is_deleting() && differs(work));
    let Some(meta) = current.map(|work| &work.meta).or(new.as_ref()).filter(|_| is_due) else { return Ok(None) };
    let content = facts.revision(&workload, revision)?.and_then(|revision| revision.content_of(&facts.key));
    let Some(Source::Stored(stored)) = content.map(|content| Stored::of(content, false)) else { return Ok(None) };

    let sibling = current.or_else(|| living(&facts.works).next().map(|(_, work)| work));
    let owner = Meta { uid: sibling.map(|work| work.template_uid.clone()).unwrap_or_default(), ..Meta::default() };
    let (binding, template) = (lost_binding(facts, sibling, current.is_some()), &stored.content.template);
    let rendered = stored.render(facts, (&owner, &binding), (template, None), (member, current.map(|it| &**it), meta));
    Ok(rendered.ok().and_then(|mut work| {
        let told = sibling.and_then(|work| work.meta.annotation(TEMPLATE_DELETED));
        work.metadata.annotations.extend(told.map(|text| (TEMPLATE_DELETED.into(), text.into())));
        work.spec.suspend_dispatching = is_suspended.then_some(true);
        Write::work(cluster, &work, None, current)
    }))
}

/// As much of the binding as one of its Works shows. Nothing says whether a copy in a new cluster may overwrite.
fn lost_binding(facts: &Facts, work: Option<&Arc<WorkSummary>>, is_same_cluster: bool) -> Binding {
    let name = work.and_then(|work| work.binding()).or_else(|| binding_names(&facts.key).into_iter().next());
    let (mut metadata, label) = (Meta::named(name.unwrap_or_default()), *BINDING_ID.of(&facts.key.name));
    let id =
        work.and_then(|work| work.meta.label(label)).map_or_else(|| derived_id(&facts.key.to_string()), Into::into);
    metadata.labels.insert(label.into(), id);
    let overwrites =
        is_same_cluster && work.is_some_and(|it| it.meta.annotation(CONFLICT_RESOLUTION) == Some("overwrite"));
    let spec = BindingSpec {
        conflict_resolution: if overwrites { ConflictResolution::Overwrite } else { ConflictResolution::Abort },
        preserve_resources_on_deletion: work.map(|work| work.preserves),
        ..BindingSpec::default()
    };
    Binding { metadata, spec, ..Binding::default() }
}
