//! Which objects have a shard label. One that has it is watched by its shard's owner alone, and any other by all.

use serde_json::Value;

use super::{Progress, Stage, batch::Write, facts::Facts};
use crate::{
    api::{
        binding::Binding,
        json,
        marks::SHARD,
        object::{Meta, ObjectKey},
        shard::{Labelling, Shard, shard_of_template},
    },
    decide::{aggregate::WorkSummary, claim, schedule::weighs_clusters},
};

/// The reason of the event for a change to the label that the hub refuses.
pub const REFUSED: &str = "ShardLabelRefused";

/// Makes an object, or a merge patch, set or remove the label.
pub fn set(body: &mut Value, shard: Option<Shard>) {
    json::set(body, &["metadata", "labels", SHARD], shard.map(|shard| shard.to_string()));
}

pub fn patch(shard: Option<Shard>) -> Value {
    let mut patch = Value::Null;
    set(&mut patch, shard);
    patch
}

/// A patch that sets the label among other things, without it.
pub fn left_out_of(patch: &Value) -> Option<Value> {
    let shard = Shard::in_label(patch["metadata"]["labels"][SHARD].as_str())?;
    let mut rest = patch.clone();
    json::remove(&mut rest, &["metadata", "labels", SHARD]);
    (*patch != self::patch(Some(shard))).then_some(rest)
}

/// The shard that an object's label wrongly names. Only that shard's owner sees the object, so it removes the label.
/// `template` is None for an object that is no template's, such as a quota's Work.
pub fn wrong_on(object: &Meta, template: Option<&ObjectKey>) -> Option<Shard> {
    Shard::on(object).filter(|shard| Some(*shard) != template.map(shard_of_template))
}

fn differs(object: &Meta, wanted: Option<Shard>) -> bool {
    object.label(SHARD) != wanted.map(|shard| shard.to_string()).as_deref()
}

fn own_shard(facts: &Facts) -> Option<Shard> {
    (facts.labelling == Labelling::Add).then(|| shard_of_template(&facts.key))
}

/// Every replica watches all namespaces. What no policy claims is not written to.
fn for_template(facts: &Facts, is_claimed: bool) -> Option<Shard> {
    // After a rollback, the first release would take the label for an edit, and a Lazy policy would move the workload.
    let may_be_lazy = facts.policies.iter().any(|policy| policy.object.spec.activation_preference.is_some());
    // A workload's revision has the content of its dependencies.
    let is_for_all = !facts.rollouts.dependents.is_empty();
    own_shard(facts).filter(|_| is_claimed && !may_be_lazy && !is_for_all && !facts.key.is("", "Namespace"))
}

/// A workload and its dependencies may be in different shards, and each goes by the other's Works.
fn concerns_other_shards(facts: &Facts, binding: &Binding) -> bool {
    let spec = &binding.spec;
    spec.propagate_deps == Some(true) || facts.has_followers || spec.placement.is_none() || !spec.required_by.is_empty()
}

/// The others in an affinity group may be in any shard too, and a held Work would seem to them to have lost its binding.
/// One that is going is not worth a write.
fn for_binding(facts: &Facts, binding: &Binding) -> Option<Shard> {
    let is_for_all = concerns_other_shards(facts, binding)
        || binding.spec.workload_affinity_groups.is_some()
        || facts.works.iter().any(|work| work.is_held());
    let is_going = binding.metadata.is_deleting() || facts.template().is_none() || facts.is_terminating();
    let is_left_out = is_going && Shard::on(&binding.metadata).is_none();
    own_shard(facts).filter(|_| !is_for_all && !is_left_out)
}

/// Whether the next step may go by bindings that have other shards' labels. Any binding takes room, may come first in
/// the wait for room, and may be that of an object which a staged workload uses.
pub fn needs_all_bindings(facts: &Facts, progress: &Progress) -> bool {
    let Facts { rollouts, answers, works, .. } = facts;
    let binding = progress.unplaced.as_ref().or(facts.binding.as_ref());
    let goes_by_room = binding.is_some_and(|binding| weighs_clusters(&binding.spec)) || answers.rivals.is_some();
    let is_in_a_rollout = rollouts.own.is_some()
        || !rollouts.dependents.is_empty()
        || answers.found.is_some()
        || works.iter().any(|work| work.revision().is_some());
    // A partial pass writes nothing that rests on another binding.
    !facts.is_partial && (goes_by_room || is_in_a_rollout)
}

/// `current` is None for a Work that is being created.
fn for_work(facts: &Facts, binding: Option<&Binding>, current: Option<&WorkSummary>) -> Option<Shard> {
    let has_none = current.is_some_and(|work| Shard::on(&work.meta).is_none());
    let is_for_all = match binding {
        Some(binding) => concerns_other_shards(facts, binding),
        // Nothing says any more whether it had dependencies.
        None => has_none && current.is_some_and(WorkSummary::is_bound),
    };
    // One replica counts the Works that the deletion brake holds. One that is going is not worth a write.
    let is_left_out = current.is_some_and(|work| work.is_held() || (has_none && work.meta.is_deleting()));
    let rollouts = &facts.rollouts;
    let is_in_a_revision =
        !rollouts.dependents.is_empty() || rollouts.own.iter().any(|it| it.dependencies().next().is_some());
    own_shard(facts).filter(|_| !is_for_all && !is_left_out && !is_in_a_revision)
}

fn relabelled<'a>(facts: &'a Facts, binding: Option<&'a Binding>) -> impl Iterator<Item = Write> {
    facts.works.iter().filter_map(move |work| {
        let wanted = for_work(facts, binding, Some(work));
        differs(&work.meta, wanted).then(|| Write::Label(work.clone(), wanted))
    })
}

/// Puts the label into the writes that a stage makes anyway.
pub(super) fn add_to(facts: &Facts, stage: Stage, writes: &mut Vec<Write>) {
    if facts.labelling == Labelling::Leave {
        return;
    }
    let mut first = Vec::new();
    for write in writes.iter_mut() {
        match write {
            Write::PatchTemplate(patch) if stage != Stage::Done => {
                set(patch, for_template(facts, stage == Stage::Mark))
            }
            Write::Work { current, body, .. } => {
                let wanted = for_work(facts, facts.binding.as_ref(), current.as_deref());
                if current.is_some() || wanted.is_some() {
                    set(body, wanted);
                }
            }
            Write::CreateBinding(wanted) => {
                let label = for_binding(facts, wanted).map(|shard| (SHARD.into(), shard.to_string()));
                wanted.metadata.labels.extend(label);
            }
            Write::PatchBinding(wanted, patch) => set(patch, for_binding(facts, wanted)),
            _ => {}
        }
        // The other shards must see the Works before they see a binding that makes them matter.
        if let Write::CreateBinding(wanted) | Write::PatchBinding(wanted, _) = write
            && concerns_other_shards(facts, wanted)
        {
            first = relabelled(facts, Some(wanted)).collect();
        }
    }
    writes.splice(..0, first);
}

/// The writes for the labels that are still not as they should be.
pub(super) fn left_to_write(facts: &Facts) -> Vec<Write> {
    if facts.labelling == Labelling::Leave {
        return Vec::new();
    }
    let template = facts.template().map(|template| &template.meta).filter(|_| !facts.is_terminating());
    let of_template = template.and_then(|template| {
        let wanted = for_template(facts, claim::holder_of(template).is_some());
        differs(template, wanted).then(|| Write::PatchTemplate(patch(wanted)))
    });
    let of_binding = facts.binding.as_ref().and_then(|binding| {
        let wanted = for_binding(facts, binding);
        differs(&binding.metadata, wanted).then_some(Write::LabelBinding(wanted))
    });
    relabelled(facts, facts.binding.as_ref()).chain(of_binding).chain(of_template).collect()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;

    use super::*;
    use crate::{
        api::{marks::HELD, resource::Resource},
        decide::{
            aggregate::Staging,
            fixtures::{binding, deployment, work},
            schedule::tests::{aggregated, dynamic, spread, weighted},
            step::facts::{Lookup, Template},
        },
    };

    fn facts_with(binding: &Binding) -> Facts {
        let (body, resource) = (deployment(json!({})), Resource::namespaced("apps/v1", "Deployment", "deployments"));
        Facts {
            key: binding.template(),
            labelling: Labelling::Add,
            template: Lookup::Present(Template { resource, meta: Meta::of(&body), body }),
            binding: Some(binding.clone()),
            ..Facts::default()
        }
    }

    #[test]
    fn a_binding_is_labelled_unless_another_shard_goes_by_it() {
        let own = shard_of_template(&binding(json!({})).template());
        let deleting = |labels| json!({"metadata": {"deletionTimestamp": "then", "labels": labels}});
        for (change, has_followers, is_labelled) in [
            (json!({}), false, true),
            (json!({}), true, false),
            (json!({"spec": {"propagateDeps": true}}), false, false),
            (json!({"spec": {"requiredBy": [{"name": "parent"}]}}), false, false),
            (json!({"spec": {"placement": null}}), false, false),
            (json!({"spec": {"workloadAffinityGroups": {"antiAffinityGroup": "team=a"}}}), false, false),
            (deleting(json!({})), false, false),
            (deleting(json!({SHARD: own.to_string()})), false, true),
            (deleting(json!({SHARD: own.to_string()})), true, false),
        ] {
            let (binding, expected) = (binding(change.clone()), is_labelled.then_some(own));
            let facts = Facts { has_followers, ..facts_with(&binding) };
            let mut writes = vec![
                Write::CreateBinding(binding.clone().into()),
                Write::PatchBinding(binding.clone().into(), json!({})),
            ];
            add_to(&facts, Stage::Place, &mut writes);
            let [Write::CreateBinding(created), Write::PatchBinding(_, sent)] = &writes[..] else { panic!("{change}") };
            assert_eq!(*sent, patch(expected), "{change}");
            assert!(binding.metadata.is_deleting() || Shard::on(&created.metadata) == expected, "{change}");
            let alone = left_to_write(&facts).into_iter().find_map(|write| match write {
                Write::LabelBinding(shard) => Some(shard),
                _ => None,
            });
            assert_eq!(alone, (Shard::on(&binding.metadata) != expected).then_some(expected), "{change}");
        }
        let (binding, mut held) = (binding(json!({})), work("a", 1, 1));
        held.meta.annotations.insert(HELD.into(), "a cause".into());
        assert_eq!(for_binding(&Facts { works: vec![held.into()], ..facts_with(&binding) }, &binding), None);
    }

    #[test]
    fn only_room_and_rollouts_need_all_bindings() {
        let needs = |facts: &Facts| needs_all_bindings(facts, &Progress::default());
        let placed = |placement: Value| binding(json!({"spec": {"placement": placement}}));
        for (placement, expected) in [
            (json!({}), false),
            (weighted(&[("a", 1)]), false),
            (dynamic(), true),
            (aggregated(), true),
            (spread(&[("cluster", 1, 1)]), true),
        ] {
            let (binding, plain) = (placed(placement.clone()), facts_with(&placed(json!({}))));
            assert_eq!(needs(&facts_with(&binding)), expected, "{placement}");
            assert!(!needs(&Facts { is_partial: true, ..facts_with(&binding) }), "{placement}");
            let about_to_be = Progress { unplaced: Some(binding), ..Progress::default() };
            assert_eq!(needs_all_bindings(&plain, &about_to_be), expected, "{placement}");
        }
        let changes: [fn(&mut Facts); 4] = [
            |facts| facts.answers.rivals = Some(Vec::new()),
            |facts| facts.answers.found = Some(Ok(Vec::new())),
            |facts| facts.rollouts.own = Some(Arc::default()),
            |facts| {
                let mut staged = work("a", 1, 1);
                staged.staging = Some(Box::new(Staging { revision: Some("r".into()), ..Staging::default() }));
                facts.works.push(Arc::new(staged));
            },
        ];
        for (index, change) in changes.into_iter().enumerate() {
            let mut facts = facts_with(&placed(json!({})));
            change(&mut facts);
            assert!(needs(&facts), "change {index}");
        }
    }
}
