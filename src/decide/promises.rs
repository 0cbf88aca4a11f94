//! The promises, checked against every write before it is sent.
//!
//! It reads the same facts as the steps, and calls none of their code, so that one mistake cannot pass both.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;

use super::{
    aggregate::WorkSummary,
    apply::{self, removal},
    step::{
        batch::{Batch, Read, Removal, Write},
        facts::{Facts, Lookup},
    },
};
use crate::api::{
    binding::Binding,
    common::Health,
    interpreter::Dependency,
    json, marks,
    object::{Meta, ObjectKey},
    work::Work,
};

/// The error is the promise that would be broken.
pub type Verdict = Result<(), &'static str>;

fn require(holds: bool, promise: &'static str) -> Verdict {
    if holds { Ok(()) } else { Err(promise) }
}

pub fn check(facts: &Facts, batch: &Batch) -> Verdict {
    // By cluster: the Work, and the replicas that it is left with. None if it is deleted.
    let mut losses = BTreeMap::new();
    for write in &batch.writes {
        match write {
            Write::Work { current, share, body, cluster } => {
                require(!matches!(facts.template, Lookup::Unknown(_)), "what cannot be read freezes")?;
                let manifests = json::items(&body["spec"]["workload"]["manifests"]);
                let is_own = manifests.iter().all(|manifest| ObjectKey::of(manifest) == facts.key);
                require(is_own, "a Work holds its own template and no other object")?;
                if let Some(work) = current.as_ref().filter(|work| share.is_some() && work.replicas > *share) {
                    losses.insert(cluster.as_str(), (&**work, *share));
                }
            }
            Write::DeleteWork { work, reason, preserve } => {
                require(work.template == facts.key, "a pass deletes only its own template's Works")?;
                let binding = facts.binding.as_ref();
                let is_asked = binding.is_some_and(|it| it.spec.preserve_resources_on_deletion == Some(true));
                require(work.preserves || *preserve || !is_asked, "a copy that is to be preserved is not deleted")?;
                has_grounds(facts, batch, work, *reason)?;
                if [Removal::Unplaced, Removal::Evicted, Removal::ClusterLeft].contains(reason) {
                    losses.insert(work.cluster(), (&**work, None));
                }
            }
            _ => {}
        }
    }
    facts
        .binding
        .iter()
        .filter(|_| !losses.is_empty())
        .try_for_each(|binding| makes_before_breaking(facts, binding, &losses))
}

/// Whether the facts bear out the reason that is given for deleting a Work.
fn has_grounds(facts: &Facts, batch: &Batch, work: &WorkSummary, reason: Removal) -> Verdict {
    let was_read = |is_it: fn(&Read) -> bool| facts.verified.iter().chain(&batch.verify).any(is_it);
    let (cluster, binding) = (work.cluster(), facts.binding.as_ref());
    let template = if let Lookup::Present(template) = &facts.template { Some(&template.meta) } else { None };
    let is_terminating = template.is_some_and(Meta::is_deleting) || facts.is_in_terminating_namespace;
    let is_unbound = binding.is_none_or(|binding| binding.metadata.is_deleting());
    let is_leaving = facts.members.iter().any(|it| it.metadata.name == cluster && it.metadata.is_deleting());
    let is_true = match reason {
        Removal::TemplateDeleted => is_unbound && (is_terminating || was_read(|it| matches!(it, Read::Template(None)))),
        Removal::TemplateReplaced => {
            template.is_some_and(|template| template.uid != work.template_uid)
                || binding.zip(template).is_some_and(|(binding, template)| binding.template_uid() != template.uid)
        }
        Removal::BindingDeleted => {
            let is_claimed = |meta: &Meta| marks::POLICY_NAME.both().iter().any(|key| meta.annotation(key).is_some());
            is_unbound && !template.is_some_and(is_claimed) && was_read(|it| matches!(it, Read::Binding(..)))
        }
        Removal::ClusterLeft => is_leaving,
        Removal::Unassigned => was_read(|it| matches!(it, Read::Quota(..))),
        Removal::Unplaced | Removal::Evicted | Removal::ParentLeft => {
            binding.is_some_and(|binding| binding.spec.clusters.iter().all(|target| target.name != cluster))
                && was_read(|it| matches!(it, Read::Binding(_, Some(_))))
        }
    };
    require(is_true, "nothing is deleted on absence, or for a reason that does not hold")?;
    if is_terminating || [Removal::TemplateDeleted, Removal::TemplateReplaced, Removal::Unassigned].contains(&reason) {
        return Ok(());
    }

    let names_it =
        |needed: &Dependency| needed.kind == facts.key.kind && needed.name.as_ref() == Some(&facts.key.name.name);
    let is_needed = facts.parents.iter().any(|parent| {
        let binding = parent.binding.as_ref().filter(|it| !it.meta.is_deleting() && it.template != facts.key);
        binding.is_some_and(|binding| binding.edges.dependencies.iter().any(names_it))
            && parent.works.iter().any(|work| work.cluster() == cluster)
    });
    require(template.is_none() || !is_needed, "a dependency stays while a workload in its cluster needs it")?;
    let is_suspended = !is_unbound && binding.is_some_and(|binding| binding.spec.suspends_dispatch_to(cluster));
    require(is_leaving || !is_suspended, "a new placement does not remove a suspended copy")
}

fn makes_before_breaking(
    facts: &Facts,
    Binding { metadata, spec, .. }: &Binding,
    losses: &BTreeMap<&str, (&WorkSummary, Option<i32>)>,
) -> Verdict {
    if metadata.annotation(marks::MOVE_ORDER) == Some(marks::BREAK_BEFORE_MAKE) {
        return Ok(());
    }
    let moving: Value = metadata.annotation(marks::MOVE).and_then(|text| text.parse().ok()).unwrap_or_default();
    let works: BTreeMap<_, _> =
        facts.works.iter().filter(|work| !work.meta.is_deleting()).map(|work| (work.cluster(), work)).collect();
    let shares: BTreeMap<_, _> = spec.clusters.iter().map(|it| (it.name.as_str(), it.replicas.unwrap_or(0))).collect();
    // A copy that has run to its end is not made again, so no Work shows that it was there.
    let may_finish = facts.key.is("batch", "Job") || facts.key.is("", "Pod");

    // The clusters that gain and do not serve yet: each one's share, and whether it has at least applied that.
    let mut lacking = BTreeMap::new();
    for (name, share) in json::items(&moving["to"]).iter().filter_map(|name| shares.get_key_value(name.as_str()?)) {
        let work = works.get(name).filter(|work| work.replicas.unwrap_or(0) >= *share);
        let work = work.filter(|work| work.outcome == Some(Ok(())) || (work.is_suspended && work.has_copy));
        if work.is_none_or(|work| work.health != Health::Healthy) && !may_finish {
            lacking.insert(*name, (i64::from(*share), work.is_some()));
        }
    }
    let spare = |(cluster, work): (&&str, &&Arc<WorkSummary>)| {
        let left = losses.get(cluster).map_or(work.replicas, |(_, left)| *left).unwrap_or(0);
        i64::from(left.saturating_sub(shares.get(cluster).copied().unwrap_or(0)).max(0))
    };
    let spare: i64 = works.iter().map(spare).sum();
    for (cluster, (work, left)) in losses {
        let is_purged = spec.graceful_eviction_tasks.iter().any(|it| it.from_cluster == *cluster && it.is_direct());
        let has_nowhere_to_go = left.is_none() && shares.contains_key(cluster);
        if is_purged || has_nowhere_to_go || moving["from"].get(cluster).is_none() || lacking.contains_key(cluster) {
            continue;
        }
        let serves = work.health == Health::Healthy || work.reported("readyReplicas") > 0;
        let mut awaited = lacking.values().filter(|(_, is_applied)| serves || !is_applied);
        let is_covered = match spec.is_divided() {
            true => spare >= awaited.map(|(share, _)| share).sum(),
            false => left.is_some() || awaited.next().is_none(),
        };
        require(is_covered, "a cluster gives up nothing before the one that gains it serves")?;
    }
    Ok(())
}

/// Whether a copy's marks name the Work.
fn is_marked_for(copy: &Value, work: &Work) -> bool {
    let stamp: Value = json::annotation(copy, marks::STAMP).and_then(|text| text.parse().ok()).unwrap_or_default();
    stamp["work"] == work.metadata.uid || json::annotation(copy, marks::WORK_NAME) == Some(&work.metadata.name)
}

/// For the applier's write of a copy.
pub fn check_apply(facts: &apply::Facts, step: &apply::Step) -> Verdict {
    let sent = match step {
        apply::Step::Create => Some(&facts.desired),
        apply::Step::Update { .. } => facts.answers.update.as_ref(),
        _ => return Ok(()),
    };
    require(facts.work.spec.suspend_dispatching != Some(true), "a suspended copy is not written")?;
    require(
        sent.map(ObjectKey::of) == Some(ObjectKey::of(&facts.desired)),
        "a write goes to the manifest's own object",
    )?;
    let resolutions = [
        json::annotation(&facts.desired, marks::CONFLICT_RESOLUTION),
        facts.work.metadata.annotation(marks::CONFLICT_RESOLUTION),
    ];
    let may_write = |copy: &Value| {
        is_marked_for(copy, facts.work)
            || resolutions.contains(&Some("overwrite"))
            || facts.answers.other_work_exists == Some(false)
    };
    require(facts.copy.iter().all(may_write), "what is not ours is overwritten only on request")
}

/// For the applier's deletion of a copy.
pub fn check_removal(facts: &removal::Facts, step: &removal::Step) -> Verdict {
    if !matches!(step, removal::Step::Delete { .. }) {
        return Ok(());
    }
    let stamp: Value =
        json::annotation(facts.copy, marks::STAMP).and_then(|text| text.parse().ok()).unwrap_or_default();
    let (is_meant, is_preserved) = match facts.work {
        Some(work) => (
            work.metadata.is_deleting() && is_marked_for(facts.copy, work),
            work.spec.preserve_resources_on_deletion == Some(true),
        ),
        None => (facts.answers.is_work_verified && stamp["cluster"] == facts.origin.cluster, stamp["preserve"] == true),
    };
    require(is_meant, "a copy is deleted only on its own Work's deletion, or a live read of that Work's absence")?;
    require(!is_preserved, "a copy that is to be preserved is not deleted")
}
