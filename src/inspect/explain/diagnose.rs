//! The causes that keep an object from where its owner wants it, each with its fix.

use std::collections::BTreeMap;

use super::{Case, Explanation, NOT_FOLLOWING, Problem, Reference};
use crate::{
    api::{
        binding::{Binding, MOVE_HELD, POLICY_UNMET, SCHEDULED},
        cluster::Cluster,
        common::Condition,
        marks::HELD,
        names::is_reserved_namespace,
        policy::Policy,
        resource::{BINDINGS, OVERRIDES, POLICIES, WORKS},
        time,
    },
    decide::{
        bind,
        brake::{self, Hold},
        claim,
        interpret::custom::Note,
        quota,
        render::overrides::Overrides,
        rollout::stages::some_of,
        schedule::{self, UNSCHEDULABLE},
        skip,
        step::wait::Wait,
        verdict,
    },
};

fn problem(cause: impl Into<String>, fix: impl Into<String>) -> Problem {
    Problem { cause: cause.into(), fix: fix.into() }
}

/// The problems, and one line that sums it all up.
pub(super) fn diagnose(case: &Case, found: &Explanation) -> (Vec<Problem>, String) {
    let mut problems = match case.is_synced_namespace() {
        true => of_copies(found),
        false => barred(case).or_else(|| of_claim(case, found)).into_iter().collect(),
    };
    if let Some(binding) = case.binding {
        problems.extend(of_scheduling(binding).into_iter().chain(of_copies(found)).chain(of_move(case, binding)));
        let missing = found
            .dependencies
            .iter()
            .filter(|needed| needed.state == NOT_FOLLOWING && !binding.spec.clusters.is_empty());
        problems.extend(missing.map(|needed| {
            let object = format!("{} {}", needed.kind, needed.name.as_deref().unwrap_or_default());
            problem(
                format!("it needs {object}, which is not following it"),
                format!("create {object} on the hub, unless each member has its own"),
            )
        }));
    }
    let terminating = case.namespace.as_ref().and_then(verdict::of_namespace);
    problems.extend(terminating.map(|it| problem(it.message, "wait until it is gone, and then make it again")));
    problems.extend(of_brake(case));
    let stopped = found.rollouts.iter().filter(|rollout| rollout.has_stopped);
    let slow = "see why its stage is not healthy, or use `fairlead rollout abort`";
    problems.extend(stopped.map(|rollout| problem(rollout.headline(), rollout.remedy().unwrap_or(slow))));
    if case.has_engine == Some(false) {
        problems.push(problem(
            "no replica of Fairlead is serving it",
            "start one with `fairlead run`, and see `fairlead status`",
        ));
    }
    let count = |test: fn(Option<&str>) -> bool| found.clusters.iter().filter(|row| test(row.state)).count();
    let summary =
        match (count(|state| state == Some("applied")), count(|state| state.is_some_and(|state| state != "leaving"))) {
            _ if case.is_synced_namespace() => "goes to every member, like every namespace that is not skipped".into(),
            _ if !case.view.may_list(BINDINGS.of(&case.key.name)) => {
                "cannot be followed without the right to list its namespace's bindings".into()
            }
            (_, 0) => "goes nowhere".into(),
            (1, 1) => "is applied in its one cluster".into(),
            (applied, all) if applied == all => format!("is applied in all {all} of its clusters"),
            (applied, all) => format!("is applied in {applied} of its {all} clusters"),
        };
    let ill = found.clusters.iter().filter(|row| row.trouble.is_some()).count();
    let summary = if ill > 0 { format!("{summary}, but not healthy in {ill}") } else { summary };
    let behind = found.clusters.iter().filter(|row| row.waits_because.is_some()).count();
    (
        problems,
        if behind > 0 { format!("{summary}, and a rollout keeps its latest edit from {behind}") } else { summary },
    )
}

pub(super) fn by_choice(case: &Case, found: &Explanation) -> Vec<String> {
    let (mut alike, now) = (BTreeMap::<_, Vec<_>>::new(), case.facts.now());
    for row in found.clusters.iter().filter(|row| row.state.is_some()) {
        let of_cluster =
            case.facts.member(&row.name).map(|member| verdict::of_cluster(member, now)).unwrap_or_default();
        let of_work = case.facts.work_in(&row.name).and_then(|work| verdict::of_pause(&work.meta, now));
        let of_copy = verdict::of_copy(None, row.state == Some("suspended"), false);
        for finding in of_cluster.into_iter().chain(of_work).chain(of_copy).filter(|it| it.cause.is_by_choice()) {
            alike.entry(finding.message).or_default().push(row.name.as_str());
        }
    }
    let waiting = found.rollouts.iter().filter(|rollout| !rollout.has_stopped);
    let waiting = waiting.filter_map(|rollout| Some(format!("{}; {}", rollout.headline(), rollout.remedy()?)));
    alike.into_iter().map(|(message, names)| format!("in {}: {message}", some_of(&names))).chain(waiting).collect()
}

/// What has no effect, though someone asked for it.
pub(super) fn notes(case: &Case) -> Vec<String> {
    let destinations = case.binding.iter().flat_map(|binding| binding.spec.destinations());
    let clusters: Vec<&Cluster> = destinations.filter_map(|name| Some(&***case.facts.member(name)?)).collect();
    let note = case.binding.map(|binding| Note::on(&binding.metadata)).unwrap_or_default();
    let unmet = case.binding.and_then(|binding| Condition::find(&binding.status.conditions, POLICY_UNMET));
    let idle = Overrides::select(case.template, case.facts.overrides.clone()).idle(case.template, &note, &clusters);
    idle.into_iter()
        .map(|(name, why)| format!("{} {} selects it, and {why}", OVERRIDES.of(&name).kind, name.name))
        .chain(unmet.map(|unmet| unmet.message.clone()))
        .collect()
}

fn barred(case: &Case) -> Option<Problem> {
    let Case { key, resource, skips, .. } = case;
    let namespace = if key.name.is_namespaced() { &key.name.namespace } else { &key.name.name };
    if skips.object(key) {
        let flag = if is_reserved_namespace(namespace) {
            ""
        } else {
            ", or take this one out of --skipped-propagating-namespaces"
        };
        Some(problem(format!("nothing propagates from namespace {namespace}"), format!("use another namespace{flag}")))
    } else if skips.api(&resource.api_version, &resource.kind) {
        let fix =
            "take it out of --skipped-propagating-apis; Events, Leases and the control plane's own kinds never do";
        Some(problem(format!("no {} propagates", resource.kind), fix))
    } else if case.meta.is_deleting() {
        Some(problem("it is being deleted", format!("wait for its finalizers: {}", case.meta.finalizers.join(", "))))
    } else {
        let is_token = skip::is_service_account_token(case.template) && case.binding.is_none();
        is_token.then(|| {
            problem(
                "it holds a token that the hub signed",
                "propagate the ServiceAccount, and let each member make its own",
            )
        })
    }
}

fn of_claim(case: &Case, found: &Explanation) -> Option<Problem> {
    let fault = case.progress.waits.iter().find_map(|wait| match wait {
        Wait::InvalidPolicy(fault) => Some(fault),
        _ => None,
    });
    match (case.owner(), fault.zip(found.policy.as_ref())) {
        (Some(policy), _) => of_owner(case, policy),
        (_, Some((fault, holder))) => {
            Some(problem(format!("it is frozen, since {holder} is invalid: {fault}"), "correct the policy"))
        }
        _ if found.policy.is_some() || !found.required_by.is_empty() => None,
        _ => {
            let seen = if POLICIES.both().iter().all(|resource| case.view.may_list(resource)) {
                ""
            } else {
                " that you may read"
            };
            let rest = if case.binding.is_some() { ", so its copies stay as they are" } else { "" };
            let (kind, api_version) = (&case.resource.kind, &case.resource.api_version);
            let anew = format!(
                "create a {} that selects apiVersion {api_version}, kind {kind}",
                POLICIES.of(&case.key.name).kind
            );
            let mended =
                found.near_misses.iter().find_map(|miss| Some(format!("for {}, {}", miss.policy, miss.fix.as_ref()?)));
            Some(problem(format!("no policy{seen} selects it{rest}"), mended.unwrap_or(anew)))
        }
    }
}

fn of_owner(case: &Case, policy: &Policy) -> Option<Problem> {
    let owner = Reference::to_policy(policy.metadata.key());
    let missing = case.progress.waits.iter().find_map(|wait| match wait {
        Wait::Missing(kind, name) if case.view.may_list(kind) => Some((kind, name)),
        _ => None,
    });
    if let Some((kind, name)) = missing {
        return Some(problem(
            format!("{owner} is waiting for {} {name}", kind.kind),
            "create it, or take it off the policy",
        ));
    }
    let unfinished =
        || problem(format!("{owner} has not taken effect on it"), "see its warnings, or ask again in a moment");
    let Some(binding) =
        case.binding.filter(|binding| claim::holder_of(&binding.metadata) == Some(policy.metadata.key()))
    else {
        return case.view.may_list(BINDINGS.of(&case.key.name)).then(unfinished);
    };
    let mut following = binding.clone();
    bind::follow(&mut following, policy, binding.spec.schedule_priority.as_ref().map(|rank| rank.priority));
    (following != *binding).then(|| match policy.spec.activation_preference {
        Some(_) => problem(
            format!("{owner} is Lazy, and waits for the object to change"),
            "edit the object, or take off activationPreference",
        ),
        None => unfinished(),
    })
}

/// What a move waits for. A user who may not read Works is told what the binding last said of it.
fn of_move(case: &Case, binding: &Binding) -> Vec<Problem> {
    let causes = if case.view.may_list(&WORKS) {
        case.progress.waits.iter().filter(|wait| wait.is_of_a_move()).map(ToString::to_string).collect()
    } else {
        Vec::from_iter(Condition::find(&binding.status.conditions, MOVE_HELD).map(|held| held.message.clone()))
    };
    let fix = "wait, mend the cluster that it waits for, or change the placement back";
    causes.into_iter().map(|cause| problem(format!("its move is held: {cause}"), fix)).collect()
}

fn of_brake(case: &Case) -> Vec<Problem> {
    let mut held = BTreeMap::<_, Vec<_>>::new();
    for work in case.facts.works.iter().filter(|work| work.is_held()) {
        held.entry(work.meta.annotation(HELD).unwrap_or_default()).or_default().push(work.cluster());
    }
    let describe = |(cause, clusters): (&str, Vec<&str>)| {
        let hold = case.brake.holds().find(|(held, _)| *held == cause).map(|(_, hold)| hold);
        let until = |hold: &Hold| hold.until.map_or("approved".into(), time::format);
        let all =
            hold.map(|hold| format!(", among {} in all, until {}", hold.copies(), until(hold))).unwrap_or_default();
        let cause_and_count =
            format!("the deletion brake keeps its copy in {}{all}. Cause: {cause}", some_of(&clusters));
        hold.is_none_or(|hold| !hold.is_over(case.facts.now())).then(|| problem(cause_and_count, brake::remedy(cause)))
    };
    held.into_iter().filter_map(describe).collect()
}

fn of_scheduling(binding: &Binding) -> Option<Problem> {
    let spec = &binding.spec;
    if spec.suspension.as_ref().is_some_and(|suspension| suspension.scheduling == Some(true)) {
        return Some(problem(
            "its scheduling is suspended, as by a queueing system",
            "wait, or unset spec.suspension.scheduling on its binding",
        ));
    }
    if spec.placement.is_some() && schedule::our_placement(spec).is_none() && spec.clusters.is_empty() {
        let scheduler = spec.scheduler_name.as_deref().unwrap_or_default();
        return Some(problem(
            format!("it is left to scheduler {scheduler}, which has not placed it"),
            "check that scheduler",
        ));
    }
    let failed = Condition::find(&binding.status.conditions, SCHEDULED).filter(|scheduled| !scheduled.holds())?;
    let fix = match failed.reason.as_str() {
        UNSCHEDULABLE => "ask for less, add nodes, or let the policy use more clusters",
        quota::EXCEEDED => "ask for less, or raise the quota",
        _ => "widen the policy's placement, or clear the objections listed for the clusters",
    };
    Some(problem(&failed.message, fix))
}

/// Clusters with the same trouble share a problem.
fn of_copies(found: &Explanation) -> Vec<Problem> {
    let mut troubles = BTreeMap::<_, Vec<_>>::new();
    for row in &found.clusters {
        let trouble = match (row.state, row.error.as_deref()) {
            (Some("unreachable"), _) => ("the cluster is not Ready", "see `fairlead status`"),
            (_, Some(error)) if error.contains("conflictResolution") => {
                (error, "set conflictResolution to Overwrite in the policy, or delete the member's object")
            }
            (_, Some(error)) if error.contains("keeps changing it back") => {
                (error, "stop that writer, or have the policy ignore its field or its manager")
            }
            (_, Some(error)) if error.contains("OverridePolicy ") => (error, "correct the override"),
            (_, Some(error)) => (error, "correct the object, or what the member objects to"),
            _ => match &row.trouble {
                Some(trouble) => {
                    (trouble.as_str(), "look into the member with `fairlead describe`, `events` and `logs`")
                }
                None => continue,
            },
        };
        troubles.entry(trouble).or_default().push(row.name.as_str());
    }
    let describe =
        |((cause, fix), names): ((&str, &str), Vec<&str>)| problem(format!("in {}: {cause}", some_of(&names)), fix);
    troubles.into_iter().map(describe).collect()
}
