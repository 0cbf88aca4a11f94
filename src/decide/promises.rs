//! The promises, checked against every write before it is sent.
//!
//! It reads the same facts as the steps, and calls none of their code, so that one mistake cannot pass both.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;

use super::{
    aggregate::WorkSummary,
    apply::{self, removal},
    rollout::Sight,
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
    rollout::{RevisionRecord, RolloutStatus},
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
        let deletes = matches!(write, Write::DeleteWork { .. } | Write::DeleteBinding);
        require(!facts.is_partial || !deletes, "nothing is deleted before the lists have ended")?;
        match write {
            Write::Work { current, share, body, cluster } => {
                require(!matches!(facts.template, Lookup::Unknown(_)), "what cannot be read freezes")?;
                let manifests = json::items(&body["spec"]["workload"]["manifests"]);
                let is_own = manifests.iter().all(|manifest| ObjectKey::of(manifest) == facts.key);
                require(is_own, "a Work holds its own template and no other object")?;
                manifests.iter().try_for_each(|it| is_admitted(facts, batch, cluster, current.as_deref(), it))?;
                if let Some(work) = current.as_ref().filter(|work| share.is_some() && work.replicas > *share) {
                    losses.insert(cluster.as_str(), (&**work, *share));
                }
            }
            Write::DeleteWork { work, reason, preserve, with_data } => {
                let is_gone = [Removal::TemplateDeleted, Removal::TemplateReplaced].contains(reason);
                require(is_gone || !with_data, "data is not deleted as a side effect")?;
                require(work.template == facts.key, "a pass deletes only its own template's Works")?;
                let binding = facts.binding.as_ref();
                let is_asked = binding.is_some_and(|it| it.spec.preserve_resources_on_deletion == Some(true));
                require(work.preserves || *preserve || !is_asked, "a copy that is to be preserved is not deleted")?;
                has_grounds(facts, batch, work, *reason)?;
                let is_named = is_gone
                    && !facts.is_in_terminating_namespace
                    && named_in(facts, work.cluster()).any(|it| it.is_some());
                require(!is_named, "a dependency stays while its cluster's revision has it")?;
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

/// The revision that a FleetRollout's status gives a cluster.
fn admitted_to<'a>(status: &'a RolloutStatus, cluster: &str) -> Option<&'a RevisionRecord> {
    let listing = status.revisions.iter().find(|revision| revision.clusters.iter().any(|name| name == cluster));
    listing.or_else(|| status.revisions.iter().find(|revision| Some(&revision.name) == status.stable.as_ref()))
}

/// The template's digest in the revision of each workload in the cluster that names it.
fn named_in<'a>(facts: &'a Facts, cluster: &'a str) -> impl Iterator<Item = Option<&'a str>> {
    let there = facts.rollouts.dependents.iter().filter(move |dependent| dependent.clusters.contains(cluster));
    let named = there.filter_map(move |it| admitted_to(&it.rollout.status, cluster)).flat_map(|it| &it.dependencies);
    named.filter(|it| it.key(&facts.key.name.namespace) == facts.key).map(|it| it.digest.as_deref())
}

/// A manifest has the revision that its Work had, or one that a FleetRollout gives its cluster, by a live read.
fn is_admitted(
    facts: &Facts,
    batch: &Batch,
    cluster: &str,
    current: Option<&WorkSummary>,
    manifest: &Value,
) -> Verdict {
    let revision = json::annotation(manifest, marks::REVISION);
    if facts.rollouts.sight == Sight::Ignored
        || (revision.is_some() && revision == current.and_then(WorkSummary::revision))
    {
        return Ok(());
    }
    let is_staged =
        facts.binding.as_ref().is_some_and(|binding| binding.metadata.annotation(marks::STRATEGY).is_some());
    let mut allowed: Vec<_> = named_in(facts, cluster).collect();
    if allowed.is_empty() && is_staged {
        allowed.push(facts.rollouts.own.as_ref().and_then(|it| admitted_to(&it.status, cluster)).map(|it| &*it.name));
    }
    // A Work from before its workload's first revision has no mark, and is only scaled.
    let is_scaled = |work: &WorkSummary| {
        work.revision().is_none() && facts.answers.scaled.get(cluster).is_some_and(|it| it.as_ref() == Ok(manifest))
    };
    let was_read = || facts.verified.iter().chain(&batch.verify).any(|read| matches!(read, Read::Rollout(..)));
    let holds = allowed.is_empty()
        || current.is_some_and(is_scaled)
        || (revision.is_some() && allowed.contains(&revision) && was_read());
    require(holds, "no cluster runs a revision that it was not admitted to")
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
    let may_finish = super::interpret::may_finish(&facts.key);

    // The clusters that gain and do not serve yet: each one's share, and whether it has at least applied that.
    let mut lacking = BTreeMap::new();
    for (name, share) in json::items(&moving["to"]).iter().filter_map(|name| shares.get_key_value(name.as_str()?)) {
        let work = works.get(name).filter(|work| work.replicas.unwrap_or(0) >= *share);
        let runs_share =
            |work: &WorkSummary| work.has_copy && !(1..i64::from(*share)).contains(&work.reported("replicas"));
        let work = work.filter(|work| work.outcome == Some(Ok(())) || (work.is_suspended && runs_share(work)));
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
        apply::Step::Create(write) | apply::Step::Update(write) => &write.object,
        _ => return Ok(()),
    };
    require(facts.work.spec.suspend_dispatching != Some(true), "a suspended copy is not written")?;
    require(ObjectKey::of(sent) == ObjectKey::of(&facts.desired), "a write goes to the manifest's own object")?;
    let resolutions = [
        json::annotation(&facts.desired, marks::CONFLICT_RESOLUTION),
        facts.work.metadata.annotation(marks::CONFLICT_RESOLUTION),
    ];
    let may_write = |copy: &Value| {
        is_marked_for(copy, facts.work)
            || json::annotation(copy, marks::RELEASED).is_some_and(|release| release.contains(&facts.origin.hub))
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
    require(!is_preserved, "a copy that is to be preserved is not deleted")?;
    let is_placed = |work: &Work| marks::BINDING_NAME.both().iter().any(|key| work.metadata.annotation(key).is_some());
    let is_asked =
        facts.work.is_some_and(|it| !is_placed(it) || it.metadata.annotation(marks::TEMPLATE_DELETED).is_some());
    let is_bound = facts.copy["kind"].as_str().is_some_and(|kind| kind.starts_with("PersistentVolume"))
        && facts.copy["apiVersion"] == "v1"
        && facts.copy["status"]["phase"] == "Bound";
    require(is_asked || !is_bound || Meta::of(facts.copy).is_deleting(), "data is not deleted as a side effect")
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    use crate::{
        api::{object::Name, resource::NAMESPACES, rollout::Rollout},
        decide::{
            copy::Origin,
            dependency::{Parent, ParentBinding},
            edges::Edges,
            fixtures::{deployment, divided, typed, work},
            step::facts::Template,
        },
    };

    /// A move of four replicas from a to b, where they are ready, and the deletion that ends it.
    fn finished_move() -> (Facts, Batch) {
        let (body, mut binding) = (deployment(json!({})), divided(&[("b", 4)]));
        binding.metadata.annotations.insert(marks::MOVE.into(), r#"{"from":{"a":null},"to":["b"]}"#.into());
        let works = [work("a", 4, 4), work("b", 4, 4)].map(Arc::new).to_vec();
        let writes = vec![Write::DeleteWork {
            work: works[0].clone(),
            reason: Removal::Unplaced,
            preserve: false,
            with_data: false,
        }];
        let batch =
            Batch { verify: vec![Read::Binding(Name::default(), Some("1".into()))], writes, ..Batch::default() };
        let (key, template) =
            (ObjectKey::of(&body), Template { resource: NAMESPACES.clone(), meta: Meta::of(&body), body });
        (Facts { key, template: Lookup::Present(template), binding: Some(binding), works, ..Facts::default() }, batch)
    }

    fn give_reason(batch: &mut Batch, given: Removal) {
        if let Write::DeleteWork { reason, .. } = &mut batch.writes[0] {
            *reason = given;
        }
    }

    fn scale_down(facts: &Facts, batch: &mut Batch) {
        let current = Some(facts.works[0].clone());
        batch.writes = vec![Write::Work { cluster: "a".into(), current, share: Some(1), body: json!({}) }];
    }

    fn add_parent(facts: &mut Facts) {
        let needed = typed(json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}));
        let edges = Arc::new(Edges { dependencies: vec![needed], ..Edges::default() });
        let binding = Some(ParentBinding { meta: Meta::default(), template: ObjectKey::default(), edges });
        facts.parents.push(Parent { binding, works: vec![Arc::new(work("a", 1, 1))], ..Parent::default() });
    }

    #[test]
    fn a_work_gets_only_the_revision_that_its_cluster_was_admitted_to() {
        let revisions = json!([{"name": "old", "seenAt": ""}, {"name": "new", "seenAt": "", "clusters": ["a"]}]);
        let rollout = Rollout { status: typed(json!({"stable": "old", "revisions": revisions})), ..Rollout::default() };
        for (cluster, revision, is_read, is_allowed) in [
            ("a", Some("new"), true, true),
            ("b", Some("old"), true, true),
            ("b", Some("new"), true, false),
            ("b", None, true, false),
            ("a", Some("new"), false, false),
        ] {
            let (mut facts, _) = finished_move();
            facts.binding.as_mut().unwrap().metadata.annotations.insert(marks::STRATEGY.into(), "careful".into());
            (facts.rollouts.sight, facts.rollouts.own) = (Sight::Listed, Some(Arc::new(rollout.clone())));
            let manifest = deployment(json!({"metadata": {"annotations": {marks::REVISION: revision}}}));
            let body = json!({"spec": {"workload": {"manifests": [manifest]}}});
            let writes = vec![Write::Work { cluster: cluster.into(), current: None, share: None, body }];
            let verify = Vec::from_iter(is_read.then(|| Read::Rollout(Name::default(), None)));
            let verdict = check(&facts, &Batch { verify, writes, ..Batch::default() });
            assert_eq!(verdict.is_ok(), is_allowed, "{cluster} {revision:?} {is_read}");
        }
    }

    #[test]
    fn each_promise_stops_the_write_that_would_break_it() {
        type Change = fn(&mut Facts, &mut Batch);
        let cases: [(Change, Option<&str>); 14] = [
            (|_, _| {}, None),
            (|facts, _| facts.works[1] = Arc::new(work("b", 4, 3)), Some("gives up nothing")),
            (|facts, _| drop(facts.works.pop()), Some("gives up nothing")),
            (|facts, batch| scale_down(facts, batch), None),
            (|facts, batch| (facts.works.pop(), scale_down(facts, batch)).1, Some("gives up nothing")),
            (
                |facts, batch| (facts.template = Lookup::Unknown("deep".into()), scale_down(facts, batch)).1,
                Some("freezes"),
            ),
            (|facts, _| facts.binding = Some(divided(&[("a", 2), ("b", 2)])), Some("does not hold")),
            (|_, batch| batch.verify.clear(), Some("does not hold")),
            (|_, batch| give_reason(batch, Removal::TemplateDeleted), Some("does not hold")),
            (|_, batch| give_reason(batch, Removal::TemplateReplaced), Some("does not hold")),
            (|_, batch| give_reason(batch, Removal::ClusterLeft), Some("does not hold")),
            (
                |facts, _| facts.binding.as_mut().unwrap().spec.preserve_resources_on_deletion = Some(true),
                Some("preserved"),
            ),
            (
                |facts, _| facts.binding.as_mut().unwrap().spec.suspension = typed(json!({"dispatching": true})),
                Some("suspended"),
            ),
            (|facts, _| add_parent(facts), Some("a dependency stays")),
        ];
        for (index, (change, expected)) in cases.into_iter().enumerate() {
            let (mut facts, mut batch) = finished_move();
            change(&mut facts, &mut batch);
            let broken = check(&facts, &batch).err();
            assert_eq!(
                broken.map(|it| expected.is_some_and(|words| it.contains(words))),
                expected.map(|_| true),
                "{index}: {broken:?}"
            );
        }
    }

    #[test]
    fn the_applier_deletes_only_its_own_works_copy_and_none_that_is_preserved() {
        let origin = Origin { hub: "hub".into(), cluster: "c1".into() };
        let delete = removal::Step::Delete { reason: removal::Reason::WorkDeleted, after_pods: false };
        for (marked_for, is_deleting, preserves, is_allowed) in [
            ("w", true, false, true),
            ("other", true, false, false),
            ("w", false, false, false),
            ("w", true, true, false),
        ] {
            let metadata = json!({"name": "w", "uid": "w1", "deletionTimestamp": is_deleting.then_some("now")});
            let work = typed(json!({"metadata": metadata, "spec": {"preserveResourcesOnDeletion": preserves}}));
            let copy = deployment(json!({"metadata": {"annotations": {marks::WORK_NAME: marked_for}}}));
            let facts = removal::Facts { work: Some(&work), origin: &origin, copy: &copy, answers: Default::default() };
            assert_eq!(check_removal(&facts, &delete).is_ok(), is_allowed, "{marked_for} {is_deleting} {preserves}");
        }
    }
}
