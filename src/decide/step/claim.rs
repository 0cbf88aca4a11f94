//! The stages that decide which policy owns a template, and put its marks on or take them off.

use std::sync::Arc;

use super::{
    Owner, Progress, Role, Stage, Staged,
    batch::{About, Count, Event, Read, Removal, Write, version},
    bind::rebuilt,
    facts::Facts,
    lifecycle::{step_aside, sweep},
    wait::Wait,
};
use crate::{
    api::{
        binding::Binding,
        marks::ACTIVATED,
        object::{Meta, Name},
        policy::Policy,
        resource::POLICIES,
    },
    decide::{
        activation,
        claim::{self, Claim},
        moves::living,
        schedule, skip,
        validate::Checked,
    },
};

/// In milliseconds. The policy's own pass wakes the template sooner, unless the policy changes first.
const RECHECK_UNSTAMPED: i64 = 1000;

pub fn choose(facts: &Facts, progress: &mut Progress) -> Staged {
    let Some(meta) = facts.template().map(|template| &template.meta) else { return progress.go_to(Stage::Done) };
    let (binding, is_marked) = (facts.binding.as_ref(), claim::holder_of(meta).is_some());
    let holder = claim::recorded(meta, binding);
    let policy_named = |name: &Name| facts.policies.iter().find(|policy| policy.object.metadata.key() == *name);
    if let Some(name) = holder.as_ref().filter(|_| !facts.is_skipped) {
        progress.reads.push(Read::Policy(name.clone(), version(policy_named(name).map(|it| &it.object.metadata))));
    }
    let policies = if facts.is_skipped { &[][..] } else { &facts.policies };
    let is_served = |api_version: &str| facts.served_versions.contains(api_version);
    let claim = claim::choose(&facts.key, &meta.labels, holder.as_ref(), policies, is_served);
    progress.counts.push(Count::Match(if claim == Claim::Nobody { "unmatched" } else { "matched" }));

    if let Claim::Owner { policy, .. } = claim {
        progress.winner = Some(policy.object.metadata.key());
    }

    let is_wanted = claim != Claim::Nobody || is_marked || facts.living_parents().next().is_some();
    let keeps_copies = is_wanted && !facts.is_terminating();
    if !facts.is_terminating() && awaits_a_parents_binding(facts) {
        progress.waits.push(Wait::ParentsBinding);
        return progress.go_to(Stage::Done);
    }
    match binding {
        // The next binding adopts the Works, so deleting one by hand restarts nothing.
        Some(binding) if binding.metadata.is_deleting() && keeps_copies => return step_aside(binding, progress),
        Some(binding) if binding.metadata.is_deleting() => {
            return progress.go_to(Stage::TearDown(match binding.spec.placement {
                _ if facts.is_terminating() => Removal::TemplateDeleted,
                None if !binding.spec.required_by.is_empty() => Removal::ParentLeft,
                _ => Removal::BindingDeleted,
            }));
        }
        Some(_) => {}
        None => {
            let orphans = sweep(facts, progress, keeps_copies.then_some(&meta.uid))?;
            if !orphans.is_empty() {
                return progress.write_and_start_over(orphans);
            }
            if !keeps_copies && holder.is_none() {
                return progress.go_to(Stage::Done);
            }
        }
    }

    match claim {
        Claim::Pending => {
            progress.revisit_after(RECHECK_UNSTAMPED);
            progress.waits.push(Wait::UnstampedPolicy);
            progress.go_to(Stage::Done)
        }
        Claim::Frozen(fault) => {
            progress.waits.push(Wait::InvalidPolicy(fault.into()));
            progress.claim = holder;
            progress.go_to(Stage::Follow)
        }
        Claim::Owner { policy, api_version, preempts } => {
            let name = policy.object.metadata.key();
            if !facts.is_terminating() && !skip::is_service_account_token(&facts.whole(Some(api_version))?.body) {
                act(facts, progress, policy, holder, preempts)
            } else if holder.as_ref() == Some(&name) {
                progress.claim = holder;
                progress.go_to(Stage::Follow)
            } else {
                progress.go_to(Stage::Release)
            }
        }
        Claim::Nobody => progress.go_to(Stage::Release),
    }
}

/// A parent that is between two bindings lists no dependencies, and its copies still need them.
fn awaits_a_parents_binding(facts: &Facts) -> bool {
    match &facts.binding {
        Some(binding) => {
            let is_listed = |name: &str| binding.spec.required_by.iter().any(|parent| parent.name == name);
            binding.metadata.is_deleting()
                && facts.parents.iter().any(|parent| {
                    parent.living().is_none() && is_listed(&parent.name) && living(&parent.works).next().is_some()
                })
        }
        None => facts.has_unbound_neighbour,
    }
}

fn act(
    facts: &Facts,
    progress: &mut Progress,
    checked: &Arc<Checked<Policy>>,
    holder: Option<Name>,
    preempts: bool,
) -> Staged {
    let (policy, name) = (&checked.object, checked.object.metadata.key());
    let has_override = |name: &Name| facts.overrides.iter().any(|it| it.object.metadata.key() == *name);
    if let Some((resource, missing)) = claim::awaited(policy, priority_of(facts, policy), has_override) {
        let message = format!("{} is waiting for {} {missing}", describe(&name), resource.kind);
        progress.events.push(About::Template.warning("ApplyPolicyFailed", message));
        progress.claim = holder;
        return progress.freeze(Wait::Missing(resource, missing));
    }
    let activation = activation::of(&facts.whole(None)?.body, policy, facts.binding.as_ref());
    if holder.is_none() && facts.binding.is_none() && facts.works.is_empty() {
        // The template has nothing yet, so the precondition of the write that marks it is check enough.
        progress.reads.clear();
    } else if holder.as_ref() != Some(&name) {
        progress.reads.push(Read::AllPolicies);
    }
    progress.owner = Some(Owner {
        policy: checked.clone(),
        was_holder: facts.binding.as_ref().and_then(|it| claim::holder_of(&it.metadata)).as_ref() == Some(&name),
        preempted: holder.filter(|_| preempts),
        is_due: activation.is_due,
        activated_for: activation.content,
    });
    progress.claim = Some(name);
    progress.role = Role::Owned;
    progress.go_to(Stage::Bind)
}

pub fn priority_of(facts: &Facts, policy: &Policy) -> Option<i32> {
    facts.priorities.get(&policy.spec.schedule_priority.as_ref()?.priority_class_name).copied()
}

fn describe(policy: &Name) -> String {
    format!("{} {}", POLICIES.of(policy).kind, policy.name)
}

/// The warnings for a claim whose binding or marks the hub refuses.
pub fn refusals(progress: &Progress) -> Vec<Event> {
    let preemption = progress.owner.iter().filter_map(|owner| {
        let (winner, loser) = (describe(&owner.policy.object.metadata.key()), describe(owner.preempted.as_ref()?));
        Some(About::Template.warning("PreemptPolicyFailed", format!("{winner} cannot take it from {loser}: ")))
    });
    preemption.chain([About::Template.warning("ApplyPolicyFailed", "")]).collect()
}

/// It comes after the binding, so that marks never exist without something that leads back to them.
pub fn mark(facts: &Facts, progress: &mut Progress) -> Staged {
    let template = &facts.whole(None)?.meta;
    let Some(owner) = &progress.owner else { return progress.go_to(Stage::Rollout) };
    let mut marks = claim::marked(template, Some(&owner.policy.object.metadata));
    marks.annotations.extend(owner.activated_for.clone().map(|digest| (ACTIVATED.into(), digest)));
    if let Some(loser) = &owner.preempted {
        let message = format!("{} took it from {}", describe(&owner.policy.object.metadata.key()), describe(loser));
        progress.events.push(About::Template.normal("PreemptPolicySucceed", message));
        progress.counts.push(Count::Preemption("success"));
    }
    let writes = template.patch_to(&marks).map(Write::PatchTemplate).into_iter().collect();
    progress.write_or_warn(writes, refusals(progress), Stage::Rollout)
}

/// Says who claimed the template and where it went. It is noted late, so that no Work waits for an event.
pub fn announce(binding: &Binding, progress: &mut Progress) {
    let Some(owner) = &progress.owner else { return };
    let placed = progress.has_moved.then(|| format!("placed on {}", schedule::describe(&binding.spec.clusters)));
    let lazily = if owner.is_due { "" } else { ", which takes effect when the template next changes" };
    let policy = describe(&owner.policy.object.metadata.key());
    let claimed = (!owner.was_holder).then(|| format!("claimed by {policy}{lazily}"));
    let message = claimed.into_iter().chain(placed.clone()).collect::<Vec<_>>().join("; ");
    if !message.is_empty() {
        let reason = if owner.was_holder { "ScheduleBindingSucceed" } else { "ApplyPolicySucceed" };
        progress.events.push(About::Template.normal(reason, message));
    }
    progress.events.extend(placed.map(|placed| About::Both.routine("ScheduleBindingSucceed", placed)));
}

/// Takes the claim's marks off. The copies stay as they are until another policy claims the template.
pub fn release(facts: &Facts, progress: &mut Progress) -> Staged {
    let unmarked = |seen: &Meta| claim::marked(seen, None);
    let mut writes = Vec::new();
    if facts.template().is_some() {
        let template = facts.whole(None)?;
        // Its binding was deleted while the policy still owned it. Without one, its copies would be taken for orphans.
        if facts.binding.is_none() && !facts.is_terminating() && claim::holder_of(&template.meta).is_some() {
            writes.extend(rebuilt(facts, template)?.map(Box::new).map(Write::CreateBinding));
        }
        // The template goes before its binding: as long as it has marks, the binding keeps its kind watched.
        if let Some(patch) = template.meta.patch_to(&unmarked(&template.meta)) {
            let message = "no policy selects it any more, so its copies stay as they are";
            progress.events.push(About::Template.normal("PolicyReleased", message));
            writes.push(Write::PatchTemplate(patch));
        }
    }
    if let Some(binding) = &facts.binding
        && let Some(patch) = binding.metadata.patch_to(&unmarked(&binding.metadata))
    {
        let released = Binding { metadata: unmarked(&binding.metadata), ..binding.clone() };
        writes.push(Write::PatchBinding(Box::new(released), patch));
    }
    progress.write_or_warn(writes, refusals(progress), Stage::Follow)
}
