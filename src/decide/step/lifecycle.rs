//! The first stage: whether there is a template, and whether the binding and the Works are its own.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    Progress, Role, Stage, Staged,
    batch::{Read, Removal, Write, version},
    brake::gate,
    facts::{Facts, Lookup, Need},
    removal::deletions,
    rollout::{outlive::is_kept, source::grounds},
    wait::Wait,
};
use crate::{
    api::{
        binding::Binding,
        marks::{BINDING_FINALIZER, DEPENDENCIES_FINALIZER, TEMPLATE_DELETED},
        object::Meta,
    },
    decide::{aggregate::WorkSummary, claim},
};

pub fn begin(facts: &Facts, progress: &mut Progress) -> Staged {
    let binding = facts.binding.as_ref();
    let template = facts.template().map(|template| &template.meta);
    if let Some(Binding { metadata, .. }) = binding {
        progress.reads.push(Read::Binding(metadata.key(), version(Some(metadata))));
    }
    if matches!(facts.template, Lookup::Present(_) | Lookup::Absent) {
        progress.reads.push(Read::Template(version(template)));
        // A terminating namespace keeps its Works until it is gone, so that its workloads are dealt with first.
        let outlived =
            facts.works.iter().filter(|work| !work.is_bound() && template.is_none_or(|it| it.uid != work.template_uid));
        let mut writes = deletions(facts, outlived, reason_of_loss(template));
        // They may be the garbage collector's to delete, so they are told now that the namespace was meant to go.
        let is_untold = |work: &&Arc<WorkSummary>| {
            template.is_some_and(|it| it.is_deleting() && it.uid == work.template_uid)
                && !work.is_bound()
                && work.meta.annotation(TEMPLATE_DELETED).is_none()
        };
        let tell = |work: &Arc<WorkSummary>| Write::Annotate {
            work: work.clone(),
            key: TEMPLATE_DELETED,
            value: Some("true".into()),
        };
        writes.extend(facts.works.iter().filter(is_untold).map(tell));
        if !writes.is_empty() {
            return progress.write_and_start_over(writes);
        }
    }
    let is_owned = |binding: &Binding| binding.metadata.is_owned_by(binding.template_uid());
    let is_named = !facts.rollouts.dependents.is_empty() && !facts.is_in_terminating_namespace;
    match (&facts.template, binding) {
        (Lookup::Present(namespace), _) if facts.is_synced_namespace => sync(facts, &namespace.meta, progress),
        // The deletion brake has kept the copies of a template that is back now, so its next binding adopts them.
        (Lookup::Present(template), Some(old))
            if old.template_uid() != template.meta.uid
                && old.metadata.is_deleting()
                && !facts.is_terminating()
                && facts.works.iter().any(|work| work.is_held()) =>
        {
            step_aside(old, progress)
        }
        // The template was deleted and made again. Its copies go too: an update cannot change every field.
        (Lookup::Present(template), Some(old))
            if old.template_uid() != template.meta.uid && (old.metadata.is_deleting() || is_owned(old)) =>
        {
            progress.go_to(Stage::TearDown(Removal::TemplateReplaced))
        }
        (Lookup::Present(template), None) if template.meta.is_deleting() && is_named => progress.go_to(Stage::Outlive),
        (Lookup::Absent, None) if is_named => progress.go_to(Stage::Outlive),
        (Lookup::Present(_), _) => progress.go_to(Stage::Claim),
        (_, None) if facts.works.is_empty() => progress.go_to(Stage::Done),
        (Lookup::Unknown(cause), _) => progress.freeze(Wait::Unknown(cause.clone())),
        (Lookup::Absent, None) => {
            let writes = sweep(facts, progress, None)?;
            progress.write(writes, Stage::Done)
        }
        (Lookup::Absent, Some(binding)) if binding.metadata.is_deleting() || is_owned(binding) => {
            progress.go_to(Stage::TearDown(Removal::TemplateDeleted))
        }
        (Lookup::Unwatched, Some(binding)) if binding.metadata.is_deleting() => {
            progress.go_to(Stage::TearDown(Removal::BindingDeleted))
        }
        // It was deleted with --cascade=orphan, or nothing says whether it was deleted at all.
        _ => progress.go_to(Stage::Release),
    }
}

fn reason_of_loss(template: Option<&Meta>) -> Removal {
    if template.is_some() { Removal::TemplateReplaced } else { Removal::TemplateDeleted }
}

/// Namespaces go to every member without a policy, so that what is in them has somewhere to land.
fn sync(facts: &Facts, namespace: &Meta, progress: &mut Progress) -> Staged {
    // It was a policy's until its opt-out was lifted. The binding goes, and its Works are adopted next time.
    if let Some(binding) = &facts.binding {
        return step_aside(binding, progress);
    }
    if namespace.is_deleting() {
        return progress.go_to(Stage::Done);
    }
    let namespace = &facts.whole(None)?.meta;
    let unclaim = namespace.patch_to(&claim::marked(namespace, None)).map(Write::PatchTemplate);
    progress.role = Role::Synced;
    progress.write(unclaim.into_iter().collect(), Stage::Render)
}

/// Ends a binding and leaves its Works, for whatever comes next to adopt.
pub fn step_aside(binding: &Binding, progress: &mut Progress) -> Staged {
    match if binding.metadata.is_deleting() { let_go(binding) } else { Some(Write::DeleteBinding) } {
        Some(write) => progress.write_and_start_over(vec![write]),
        None => progress.go_to(Stage::Done),
    }
}

/// Lifts our finalizer, and Karmada's other one, from a binding that is being deleted. Its Works stay.
pub fn let_go(binding: &Binding) -> Option<Write> {
    let seen = &binding.metadata;
    let metadata =
        seen.clone().without_finalizer(BINDING_FINALIZER.of(&seen.key())).without_finalizer(DEPENDENCIES_FINALIZER);
    let patch = seen.patch_to(&metadata)?;
    Some(Write::PatchBinding(Box::new(Binding { metadata, ..binding.clone() }), patch))
}

/// For a template without a binding: deletes the Works that had one, but for those that the template with the uid
/// `spared` is to adopt: its own, and any that the deletion brake has kept. Those that a revision names stay too.
pub fn sweep(facts: &Facts, progress: &mut Progress, spared: Option<&str>) -> Result<Vec<Write>, Need> {
    let (template, mut bindings, mut writes) = (facts.template().map(|it| &it.meta), BTreeSet::new(), Vec::new());
    let is_spared = |work: &WorkSummary| spared.is_some_and(|uid| work.template_uid == uid || work.is_held());
    for work in facts.works.iter().filter(|work| !work.meta.is_deleting() && !is_spared(work)) {
        let Some(binding) = work.binding().filter(|_| !is_kept(facts, progress, work)) else { continue };
        let reason = match template.filter(|template| template.uid == work.template_uid) {
            Some(_) if facts.is_terminating() => Removal::TemplateDeleted,
            Some(_) => Removal::BindingDeleted,
            None => reason_of_loss(template),
        };
        bindings.insert(binding);
        writes.extend(deletions(facts, [work], reason));
    }
    if !writes.is_empty() {
        progress.reads.extend(grounds(facts));
    }
    progress.reads.extend(bindings.into_iter().map(|name| Read::Binding(name, None)));
    Ok(gate(facts, progress, writes)?.0)
}
