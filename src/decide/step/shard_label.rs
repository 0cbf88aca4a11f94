//! Which objects have a shard label. One that has it is watched by its shard's owner alone, and any other by all.

use serde_json::Value;

use super::{Stage, batch::Write, facts::Facts};
use crate::{
    api::{
        binding::Binding,
        json,
        marks::SHARD,
        object::{Meta, ObjectKey},
        shard::{Labelling, Shard, shard_of_template},
    },
    decide::{aggregate::WorkSummary, claim},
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
/// `template` is None for a Work that is no template's, such as a quota's.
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
            // The other shards must see the Works before they see a binding that makes them matter.
            Write::CreateBinding(wanted) | Write::PatchBinding(wanted, _) if concerns_other_shards(facts, wanted) => {
                first = relabelled(facts, Some(wanted)).collect();
            }
            _ => {}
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
    relabelled(facts, facts.binding.as_ref()).chain(of_template).collect()
}
