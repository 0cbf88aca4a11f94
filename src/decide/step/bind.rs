//! The stages that make a binding say what the template, its policy and its parents call for.

use std::{borrow::Cow, collections::BTreeSet};

use super::{
    Progress, Role, Stage, Staged,
    batch::{About, Count, Read, Removal, Write, version},
    brake::mark_cut_off,
    claim::{priority_of, refusals},
    facts::{Facts, Need, Template},
    rollout::{restored, source::grounds},
    wait::Wait,
};
use crate::{
    api::{
        binding::{Binding, BindingSpec},
        interpreter::Dependency,
        marks::{DEPENDENCIES, INTERPRET},
        object::{Meta, Name},
        placement::Placement,
        resource::BINDINGS,
        rollout::DependencyRecord,
    },
    decide::{
        aggregate::WorkSummary,
        autoscale::members,
        bind, claim, dependency,
        failover::tasks,
        interpret::{self, custom::Note},
        moves::{self, Move, living},
        render::overrides::Overrides,
        running::{self, Situation},
        schedule,
    },
};

const NO_NAME: &str = "every name that its binding could have is taken";

/// The binding, or a blank one with a free name. None if there is no such name.
fn current(facts: &Facts) -> Result<Option<Cow<'_, Binding>>, Need> {
    if let Some(binding) = &facts.binding {
        return Ok(Some(Cow::Borrowed(binding)));
    }
    let name = facts.answers.binding_name.clone().ok_or(Need::BindingName)?;
    Ok(name.map(|name| Cow::Owned(Binding { metadata: Meta::named(name), ..Binding::default() })))
}

/// Freezes the template, with a warning.
fn fail(facts: &Facts, progress: &mut Progress, reason: &'static str, cause: &str) -> Staged {
    progress.events.push(About::Template.warning(reason, cause));
    progress.claim = facts.template().and_then(|template| claim::recorded(&template.meta, facts.binding.as_ref()));
    progress.freeze(Wait::Failure(cause.into()))
}

pub fn bind(facts: &Facts, progress: &mut Progress) -> Staged {
    let template = facts.whole(None)?;
    let Some(owner) = &progress.owner else { return progress.go_to(Stage::Remove) };
    let mut workload = match facts.answers.workload.clone().ok_or(Need::Workload)? {
        Ok(workload) => workload,
        Err(cause) => return fail(facts, progress, "GetReplicasFailed", &cause),
    };
    // Git may keep an aborted edit for long, and its requests must not stop the stable revision from scaling or moving.
    if let Some(stable) = restored(facts)?
        && let Ok(runs) = facts.answers.restored.clone().ok_or_else(|| Need::Restored(stable.workload.clone()))?
    {
        progress.is_bound_as_stable =
            runs.requirements != workload.requirements || runs.components != workload.components;
        (workload.requirements, workload.components) = (runs.requirements, runs.components);
    }
    let Some(current) = current(facts)? else { return fail(facts, progress, "ApplyPolicyFailed", NO_NAME) };
    let policy = &owner.policy.object;
    let mut wanted =
        bind::claimed(&current, &template.body, workload.clone(), policy, owner.is_due, priority_of(facts, policy));
    let now = situation(facts, template, &policy.metadata, &workload);
    let outcome = match running::settle(&now, &workload, &mut wanted) {
        Ok(outcome) => outcome,
        Err(cause) => return fail(facts, progress, "GetReplicasFailed", &cause),
    };
    progress.is_newly_measured =
        workload.described.is_some() && running::is_newly_measured(&now, &wanted, template.meta.generation);
    let is_workload = outcome.is_counted;
    (progress.keeps_dependencies, progress.unmet) = (outcome.keeps_dependencies, Some(outcome.unmet));
    if let Err(cause) = bind::require_count(&current, &wanted, is_workload) {
        return fail(facts, progress, "GetReplicasFailed", &cause);
    }
    let count = wanted.spec.replicas;
    members::choose_count(&current, &mut wanted, &facts.works, facts.has_autoscaler && is_workload);
    // A write of its own, since no quota or lack of room can refuse what runs already.
    let is_steady = count.is_some() && wanted.spec.replicas == current.spec.replicas;
    if is_steady
        && members::Memory::on(&wanted.metadata) == members::Memory::on(&current.metadata)
        && !std::mem::replace(&mut progress.has_followed_counts, true)
        && let Some(followed) = members::with_reported(&current, &facts.works)
    {
        let writes = store(facts, progress, template, followed);
        progress.revisit_after(0);
        return progress.write(writes, Stage::Bind);
    }
    if let Err(cause) = bind::take_move_order(&mut wanted.metadata, &template.meta) {
        return fail(facts, progress, "ApplyPolicyFailed", &cause);
    }
    let is_described = workload.described.is_some_and(|it| it.dependencies.is_some());
    let noted = if is_described { Note::on(&wanted.metadata).dependencies_of(&template.body) } else { Vec::new() };
    if let Err(cause) = list_dependencies(facts, progress, template, noted, &mut wanted)? {
        return fail(facts, progress, "GetDependenciesFailed", &cause);
    }
    attach(facts, progress, &mut wanted);
    if is_workload && wanted.spec.replicas != current.spec.replicas {
        let message = format!("it has {} replicas", wanted.spec.replicas.unwrap_or(0));
        progress.events.push(About::Template.routine("GetReplicasSucceed", message));
    }
    progress.is_workload = is_workload;
    if facts.binding.is_none() {
        schedule::recover(&mut wanted, &facts.works, &facts.members);
    }
    running::count_clusters(&mut wanted, &facts.works);
    // A queueing system's webhook suspends a binding as it is created, so it must see it unscheduled.
    if facts.binding.is_none() && facts.is_binding_mutated {
        Move::among(&facts.works).note_on(&mut wanted.metadata);
        let writes = store(facts, progress, template, wanted);
        return progress.write_or_warn(writes, refusals(progress), Stage::Place);
    }
    progress.unplaced = Some(wanted);
    progress.go_to(Stage::Place)
}

fn situation<'a>(facts: &'a Facts, template: &Template, policy: &Meta, workload: &bind::Workload) -> Situation<'a> {
    Situation {
        current: facts.binding.as_ref(),
        works: &facts.works,
        is_asked: [&template.meta, policy].iter().any(|meta| meta.annotation(INTERPRET) == Some("true")),
        edits_containers: workload.described.is_some()
            && Overrides::select(&template.body, facts.overrides.clone()).edit_containers(),
        has_pods: interpret::pod_spec_pointer(&template.body).is_some(),
    }
}

/// What the binding listed before it was lost, by what the dependencies' own bindings and Works say.
fn followers<'a>(facts: &'a Facts, binding: &Binding) -> Result<&'a [Dependency], Need> {
    facts.answers.followers.as_deref().ok_or_else(|| Need::Followers(binding.metadata.key()))
}

/// Lists what the template needs now, and keeps what it needed before while any cluster may still run pods from then.
fn list_dependencies(
    facts: &Facts,
    progress: &mut Progress,
    template: &Template,
    noted: Vec<Dependency>,
    binding: &mut Binding,
) -> Result<Result<(), String>, Need> {
    if binding.spec.propagate_deps != Some(true) || !facts.key.name.is_namespaced() {
        binding.metadata.annotations.remove(DEPENDENCIES);
        return Ok(Ok(()));
    }
    let found = facts.answers.dependencies.clone().ok_or(Need::Dependencies)?;
    let earlier = match dependency::try_recorded(binding).filter(|_| facts.binding.is_some()) {
        Some(recorded) => recorded,
        None if facts.works.is_empty() => Vec::new(),
        None => followers(facts, binding)?.to_vec(),
    };
    // A rollout's status says which revisions may still run. A generation cannot, since an abort goes back.
    let is_recorded = |work: &WorkSummary| {
        work.revision().zip(facts.rollouts.status()).is_some_and(|(name, status)| status.revision(name).is_some())
    };
    let is_unlisted = |work: &WorkSummary| work.revision().is_some() && facts.rollouts.status().is_none();
    let runs_older = facts
        .works
        .iter()
        .any(|work| is_unlisted(work) || (!is_recorded(work) && work.may_run_older_than(template.meta.generation)));
    let found = if progress.keeps_dependencies { Ok(Some(earlier.clone())) } else { found };
    let kept = if runs_older { earlier.clone() } else { Vec::new() };
    let listed = found.and_then(|found| dependency::require_answer(binding, found)).and_then(|found| {
        dependency::record(binding, [found, noted].concat(), [kept, named_by_revisions(facts)].concat())
    });
    let foreign = match listed {
        Ok(foreign) => foreign,
        Err(cause) => return Ok(Err(cause)),
    };
    if let Some(Dependency { kind, namespace, .. }) = foreign.first() {
        let namespace = namespace.as_deref().unwrap_or_default();
        let message = format!("a {kind} in namespace {namespace} is out of its reach, and does not follow it");
        progress.events.push(About::Template.warning("GetDependenciesFailed", message));
    }
    let kept = dependency::recorded(binding);
    if earlier.iter().any(|needed| !kept.contains(needed)) {
        progress.reads.extend(grounds(facts));
        let moving = Move::on(&binding.metadata).unwrap_or_default();
        let mut clusters = binding.spec.destinations();
        clusters.extend(facts.works.iter().map(|work| work.cluster()).chain(moving.from.keys().map(String::as_str)));
        progress.reads.extend(clusters.into_iter().map(|cluster| facts.read_of_work_in(cluster)));
    }
    Ok(Ok(()))
}

fn named_by_revisions(facts: &Facts) -> Vec<Dependency> {
    let revisions = facts.rollouts.status().into_iter().flat_map(|status| &status.revisions);
    let named = revisions.filter(|revision| !revision.is_retired()).flat_map(|revision| revision.dependencies.clone());
    let dependency = |DependencyRecord { api_version, kind, name, .. }| Dependency {
        api_version,
        kind,
        name: Some(name),
        ..Dependency::default()
    };
    named.map(dependency).collect()
}

/// Brings `requiredBy` up to date, and says whether the parents disagree. What it drops is verified first.
fn attach(facts: &Facts, progress: &mut Progress, binding: &mut Binding) -> bool {
    let Some(template) = facts.template().filter(|_| !facts.parents.is_empty()) else { return false };
    let before = binding.spec.required_by.clone();
    let labels = &template.meta.labels;
    let disagree = dependency::attach(binding, labels, &facts.parents, &facts.works, |name| facts.is_leaving(name));
    let after = dependency::required_by(&binding.spec.required_by);
    for (name, clusters) in dependency::required_by(&before) {
        let left: Vec<_> = clusters.difference(after.get(name).unwrap_or(&BTreeSet::new())).copied().collect();
        let parent = facts.parents.iter().find(|parent| parent.name == name).and_then(|it| it.binding.as_ref());
        if !left.is_empty() {
            let name = Name::new(&facts.key.name.namespace, name);
            progress.reads.push(Read::Binding(name, version(parent.map(|parent| &parent.meta))));
        }
        // Another replica may have made this parent's Work, and our watch lags.
        if let Some(parent) = parent.filter(|parent| parent.meta.is_deleting() || parent.lists(&facts.key, labels)) {
            let absence = |cluster: &str| Read::NoWork { template: parent.template.clone(), cluster: cluster.into() };
            progress.reads.extend(left.into_iter().map(absence));
        }
    }
    disagree
}

/// For a template that no policy is acting on: it still goes to wherever a workload needs it.
pub fn follow_parents(facts: &Facts, progress: &mut Progress) -> Staged {
    let Some(template) = facts.template() else { return progress.go_to(Stage::Remove) };
    // Made for its parents alone, a claimed template's binding would disown the Works that its policy placed.
    let is_lost = facts.binding.is_none() && claim::holder_of(&template.meta).is_some();
    let had_parents = facts.binding.as_ref().is_some_and(|binding| !binding.spec.required_by.is_empty());
    if facts.is_terminating() || is_lost || (!had_parents && facts.living_parents().next().is_none()) {
        return progress.go_to(Stage::Remove);
    }
    let template = facts.whole(None)?;
    // The parents' owners may never look at a dependency's own events.
    let warn_parents = |cause: &str| {
        let message = format!("{} {} cannot follow it: {cause}", facts.key.kind, facts.key.name.name);
        let parents = facts.living_parents().filter_map(|parent| parent.living());
        let about = parents.map(|parent| About::other(&BINDINGS.namespaced, &parent.meta));
        about.map(|about| about.warning("SyncScheduleResultToDependenciesFailed", &message)).collect::<Vec<_>>()
    };
    let Some(current) = current(facts)? else {
        progress.events.extend(warn_parents(NO_NAME));
        return progress.freeze(Wait::Failure(NO_NAME.into()));
    };
    let mut wanted = bind::tie(&current, &template.body);
    if attach(facts, progress, &mut wanted) {
        let message = "the workloads that need it differ on conflictResolution or preserveResourcesOnDeletion; \
            Overwrite and true prevail";
        progress.events.push(About::Binding.warning("DependencyPolicyConflict", message));
    }
    let is_unneeded = wanted.spec.destinations().is_empty() && wanted.spec.placement.is_none();
    if is_unneeded && claim::holder_of(&wanted.metadata).is_none() {
        return progress.go_to(Stage::TearDown(Removal::ParentLeft));
    }
    progress.role = Role::Dependency;
    progress.is_workload = wanted.spec.replicas.is_some();
    let writes = store(facts, progress, template, wanted);
    let if_refused = if writes.is_empty() { Vec::new() } else { [refusals(progress), warn_parents("")].concat() };
    progress.write_or_warn(writes, if_refused, Stage::Rollout)
}

/// A binding without a claim that records the template's Works as they are, if it has any.
pub fn rebuilt(facts: &Facts, template: &Template) -> Result<Option<Binding>, Need> {
    let Some(blank) = current(facts)?.filter(|_| living(&facts.works).next().is_some()) else { return Ok(None) };
    let (mut binding, needed) = (bind::tie(&blank, &template.body), followers(facts, &blank)?.to_vec());
    binding.spec = BindingSpec {
        placement: Some(Placement::default()),
        propagate_deps: (!needed.is_empty()).then_some(true),
        preserve_resources_on_deletion: facts.works.iter().any(|work| work.preserves).then_some(true),
        ..binding.spec
    };
    schedule::recover(&mut binding, &facts.works, &facts.members);
    Ok(dependency::record(&mut binding, needed, Vec::new()).ok().map(|_| binding))
}

/// The writes that make the binding what is `wanted`: none if it is that already.
pub fn store(facts: &Facts, progress: &mut Progress, template: &Template, mut wanted: Binding) -> Vec<Write> {
    let blank = Binding::default();
    let current = facts.binding.as_ref().unwrap_or(&blank);
    let Some(patch) = bind::changes(current, &mut wanted, &template.meta) else { return Vec::new() };
    announce_dependencies(facts, progress, current, &wanted);
    announce_evictions(progress, &current.spec, &wanted.spec);
    let mut writes: Vec<_> =
        moves::taken_back(current, &wanted, &facts.works).into_iter().map(Write::TakeBack).collect();
    writes.extend(mark_cut_off(facts, current, &wanted));
    progress.counts.push(Count::Apply(if facts.binding.is_some() { "updated" } else { "created" }));
    writes.push(match facts.binding {
        Some(_) => Write::PatchBinding(Box::new(wanted), patch),
        None => Write::CreateBinding(Box::new(wanted)),
    });
    writes
}

fn announce_dependencies(facts: &Facts, progress: &mut Progress, before: &Binding, after: &Binding) {
    let listed = dependency::recorded(after);
    if !listed.is_empty() && listed != dependency::recorded(before) {
        let names = listed.iter().map(|one| format!("{} {}", one.kind, one.name.as_deref().unwrap_or("by label")));
        let message = format!("it needs {}", names.collect::<Vec<_>>().join(", "));
        progress.events.push(About::Template.normal("GetDependenciesSucceed", message));
    }
    let [before, after] = [before, after].map(|binding| dependency::required_by(&binding.spec.required_by));
    for parent in
        facts.parents.iter().filter(|it| after.get(&*it.name).is_some_and(|to| before.get(&*it.name) != Some(to)))
    {
        let Some(parent) = &parent.binding else { continue };
        let message = format!("{} {} follows it", facts.key.kind, facts.key.name.name);
        let about = About::other(&BINDINGS.namespaced, &parent.meta);
        progress.events.push(about.normal("SyncScheduleResultToDependenciesSucceed", message));
    }
}

fn announce_evictions(progress: &mut Progress, before: &BindingSpec, after: &BindingSpec) {
    for task in after.graceful_eviction_tasks.iter().filter(|task| !before.is_leaving(&task.from_cluster)) {
        let message = format!("it is leaving {}: {}", task.from_cluster, task.message.as_ref().unwrap_or(&task.reason));
        progress.events.push(About::Both.normal("EvictWorkloadFromClusterSucceed", message));
        progress.counts.push(Count::Eviction(tasks::label(&task.reason)));
    }
    for task in before.graceful_eviction_tasks.iter().filter(|task| !after.is_leaving(&task.from_cluster)) {
        let name = &task.from_cluster;
        progress.events.push(match after.targets(name) {
            true => About::Both.normal("EvictionCancelled", format!("it stays in {name}, which has recovered")),
            false => About::Both.normal("EvictWorkloadFromClusterSucceed", format!("it has left {name}")),
        });
    }
}
