//! A workload whose copies have autoscalers of their own. Its binding follows their counts, so a move takes what runs.
//!
//! A count goes from the copy to the binding, and from there back into the Work. The Work says that its count is only
//! such an echo, so that the applier does not put it over a later one.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    api::{
        autoscaling::TargetReference,
        binding::Binding,
        json,
        marks::{AUTOSCALED, AUTOSCALING},
        object::{Meta, ObjectKey, decode},
    },
    decide::{
        aggregate::WorkSummary,
        claim,
        merge::record,
        moves::{self, living},
        schedule,
    },
};

/// Where a copy's reported status has its `spec.replicas`.
pub const COUNT: &str = "fairlead.dev/replicas";
const REPLICAS: [&str; 2] = ["spec", "replicas"];

/// On a binding. A stored format.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    /// The template's count when it was last looked at.
    template: i32,
    /// By cluster, the shares that came from the members.
    echoes: BTreeMap<String, i32>,
}

impl Memory {
    pub fn on(binding: &Meta) -> Option<Self> {
        serde_json::from_str(binding.annotation(AUTOSCALING)?).ok()
    }

    fn note_on(&self, binding: &mut Meta) {
        binding.annotations.insert(AUTOSCALING.into(), json!(self).to_string());
    }
}

/// The workload that a HorizontalPodAutoscaler on the hub scales in the members. None if no policy sends it there.
pub fn target_of(autoscaler: &Value) -> Option<ObjectKey> {
    let meta = Meta::of(autoscaler);
    let target = decode::<TargetReference>(&autoscaler["spec"]["scaleTargetRef"]).ok()?.key(&meta.namespace);
    let is_built_in = ["Deployment", "StatefulSet", "ReplicaSet"].iter().any(|kind| target.is("apps", kind));
    claim::holder_of(&meta).filter(|_| is_built_in).map(|_| target)
}

/// `wanted` has the template's count, and gets the one to place. Without its autoscaler, a workload stays as large as
/// it is until the template's count is changed.
pub fn choose_count(current: &Binding, wanted: &mut Binding, works: &[Arc<WorkSummary>], has_autoscaler: bool) {
    let (template, known) = (wanted.spec.replicas.unwrap_or(0), Memory::on(&current.metadata));
    if !has_autoscaler && known.as_ref().is_none_or(|known| known.template != template) {
        wanted.metadata.annotations.remove(AUTOSCALING);
        return;
    }
    // A binding that was made again has only its Works to go by.
    let mut shares: Vec<_> = current.spec.clusters.iter().filter_map(|target| target.replicas).collect();
    if current.spec.clusters.is_empty() {
        shares.extend(living(works).filter_map(|(_, work)| work.replicas));
    }
    let is_divided = |binding: &Binding| binding.spec.asks_to_divide();
    let combine = if is_divided(wanted) { i32::saturating_add } else { i32::max };
    let running = shares.into_iter().fold(0, combine);
    let asked = current.spec.replicas.filter(|_| is_divided(current) == is_divided(wanted));
    let mut memory = known.unwrap_or(Memory { template: -1, ..Memory::default() });
    let count = match template {
        0 => 0,
        _ if template == memory.template => asked.unwrap_or(if running > 0 { running } else { template }),
        // A lower count is most often a manifest that was applied again, and the autoscalers know better.
        _ => template.max(running),
    };
    (wanted.spec.replicas, memory.template) = (Some(count).filter(|count| *count > 0), template);
    memory.note_on(&mut wanted.metadata);
}

/// The binding with the counts that the members report, if it lacks any. Zero is never taken.
pub fn with_reported(binding: &Binding, works: &[Arc<WorkSummary>]) -> Option<Binding> {
    let (mut memory, spec) = (Memory::on(&binding.metadata)?, &binding.spec);
    if spec.replicas.is_none() || schedule::our_placement(spec).is_none() {
        return None;
    }
    let shares = schedule::shares_of(binding);
    let report = |(cluster, work): (&str, &Arc<WorkSummary>)| {
        let share = shares.get(cluster).filter(|share| work.is_applied() && work.replicas == Some(**share))?;
        Some((cluster.to_owned(), (*share, i32::try_from(work.reported(COUNT)).ok().filter(|count| *count > 0)?)))
    };
    let reports: BTreeMap<_, _> = living(works).filter_map(report).collect();
    let is_raise = reports.values().any(|(share, count)| count > share);
    let highest = reports.values().map(|(_, count)| *count).max()?;
    let (mut followed, mut added) = (binding.clone(), 0i32);
    for target in &mut followed.spec.clusters {
        let count = match reports.get(&target.name) {
            // One share that rises while another falls would look like a move, so the fall comes next time.
            Some((share, count)) if spec.is_divided() && (count > share) == is_raise => *count,
            _ if !spec.is_divided() && (is_raise || reports.len() == shares.len()) => highest,
            _ => continue,
        };
        if target.replicas != Some(count) {
            added = added.saturating_add(count - target.replicas.replace(count).unwrap_or(0));
            memory.echoes.insert(target.name.clone(), count);
        }
    }
    let total = if spec.is_divided() { spec.replicas?.saturating_add(added) } else { highest };
    // A cluster that gains has no traffic yet, so a cut by its autoscaler says nothing of the load.
    (added != 0 && total > 0 && (is_raise || !moves::is_under_way(binding))).then(|| {
        followed.spec.replicas = Some(total);
        memory.note_on(&mut followed.metadata);
        followed
    })
}

/// A share that the scheduler has changed is Fairlead's own, even if it later comes back to what was reported.
pub fn forget_changed_shares(binding: &mut Binding) {
    let Some(mut memory) = Memory::on(&binding.metadata) else { return };
    let shares = schedule::shares_of(binding);
    memory.echoes.retain(|cluster, count| shares.get(cluster.as_str()) == Some(count));
    memory.note_on(&mut binding.metadata);
}

/// The count to write to a template that has `template`.
pub fn written_back(binding: &Binding, template: i32) -> Option<i32> {
    let is_seen = Memory::on(&binding.metadata)?.template == template;
    binding
        .spec
        .replicas
        .filter(|total| is_seen && template > 0 && *total != template && schedule::excess(&binding.spec) == Some(0))
}

/// What each cluster's Work says under `AUTOSCALED`.
pub fn marks(binding: Option<&Binding>) -> impl Fn(&str) -> Option<String> + use<> {
    let memory = binding.and_then(|binding| Memory::on(&binding.metadata));
    move |cluster| Some(memory.as_ref()?.echoes.get(cluster).map(ToString::to_string).unwrap_or_default())
}

pub fn count_to_report(work: &Meta, copy: &Value) -> Option<i64> {
    work.annotation(AUTOSCALED).and(json::get(copy, &REPLICAS).as_i64())
}

/// The `update` with the count that the copy is to have. That is its own, unless Fairlead has just changed its share.
pub fn with_count<'a>(update: &'a Value, work: &Meta, manifest: &Value, copy: &Value) -> Cow<'a, Value> {
    let count = |object: &Value| json::get(object, &REPLICAS).as_i64();
    let (Some(echo), Some(sent), Some(own)) = (work.annotation(AUTOSCALED), count(manifest), count(copy)) else {
        return Cow::Borrowed(update);
    };
    // Without a record, any share may be a raise.
    let count = match record::on(copy).and_then(|(fields, _)| count(&fields)).unwrap_or(0) {
        // An autoscaler does nothing with a workload at zero.
        _ if sent == 0 || own == 0 => sent,
        _ if echo.parse() == Ok(sent) => own,
        last if sent > last => own.max(sent),
        last if sent < last => own.min(sent),
        _ => own,
    };
    let mut update = update.clone();
    json::set(&mut update, &REPLICAS, count);
    Cow::Owned(update)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decide::fixtures::{binding, deployment, divided, work};

    fn autoscaled(mut binding: Binding, template: i32) -> Binding {
        binding.metadata.uid = "b1".into();
        Memory { template, ..Memory::default() }.note_on(&mut binding.metadata);
        binding
    }

    #[test]
    fn the_template_raises_or_stops_a_workload_and_never_cuts_it_while_it_has_an_autoscaler() {
        for (template, has_autoscaler, expected) in
            [(2, true, 8), (1, true, 8), (12, true, 12), (0, true, 0), (2, false, 8), (3, false, 3)]
        {
            let current = autoscaled(divided(&[("a", 8)]), 2);
            let mut wanted = current.clone();
            wanted.spec.replicas = Some(template).filter(|count| *count > 0);
            choose_count(&current, &mut wanted, &[], has_autoscaler);
            assert_eq!(wanted.spec.replicas.unwrap_or(0), expected, "{template} {has_autoscaler}");
            assert_eq!(Memory::on(&wanted.metadata).is_some(), template != 3);
        }
    }

    #[test]
    fn a_raise_that_fits_nowhere_can_be_taken_back_and_a_new_strategy_cuts_nothing() {
        let (mut raised, mut duplicated) =
            (autoscaled(divided(&[("a", 8)]), 800), autoscaled(divided(&[("a", 8), ("b", 8)]), 2));
        raised.spec.replicas = Some(800);
        (duplicated.spec.replicas, duplicated.spec.placement) = (Some(8), None);
        assert_eq!(written_back(&raised, 800), None);
        for (current, expected) in [(raised, 8), (duplicated, 16)] {
            let mut wanted = divided(&[("a", 2)]);
            choose_count(&current, &mut wanted, &[], true);
            assert_eq!(wanted.spec.replicas, Some(expected));
        }
    }

    #[test]
    fn a_move_by_static_weights_leaves_the_other_shares_as_the_members_set_them() {
        let mut web = autoscaled(divided(&[("a", 20), ("b", 2), ("c", 2)]), 24);
        let fleet = schedule::tests::Fleet::of([json!({}), json!({})]);
        assert_eq!(fleet.outcome(&mut web), "a (21), b (3)");
    }

    #[test]
    fn a_binding_takes_raises_first_and_never_a_missing_or_zero_count() {
        let duplicated =
            binding(json!({"spec": {"replicas": 4, "clusters": divided(&[("a", 4), ("b", 4)]).spec.clusters}}));
        let both = || divided(&[("a", 4), ("b", 4)]);
        for (binding, reported, expected) in [
            (both(), [9, 2], "13: a (9), b (4)"),
            (both(), [4, 2], "6: a (4), b (2)"),
            (both(), [4, 0], ""),
            (duplicated.clone(), [9, 2], "9: a (9), b (9)"),
            (duplicated.clone(), [3, 2], "3: a (3), b (3)"),
            (duplicated, [3, 0], ""),
        ] {
            let works = [("a", reported[0]), ("b", reported[1])].map(|(cluster, count)| {
                let mut work = work(cluster, 4, 4);
                work.status.iter_mut().for_each(|status| status.0[COUNT] = count.into());
                Arc::new(work)
            });
            let followed = with_reported(&autoscaled(binding, 1), &works).map(|it| it.spec);
            let text = followed.map(|it| format!("{}: {}", it.replicas.unwrap(), schedule::describe(&it.clusters)));
            assert_eq!(text.unwrap_or_default(), expected, "{reported:?}");
        }
    }

    #[test]
    fn a_copy_keeps_its_count_unless_its_share_is_changed_on_the_hub() {
        for (last, sent, echo, own, expected) in [
            (4, 4, "", 9, 9),
            (4, 8, "8", 3, 3),
            (4, 2, "2", 9, 9),
            (4, 8, "", 5, 8),
            (4, 8, "", 9, 9),
            (4, 2, "", 9, 2),
            (4, 3, "", 2, 2),
            (4, 0, "", 9, 0),
            (0, 3, "", 0, 3),
            // As the first release left it, without a record.
            (-1, 8, "", 4, 8),
        ] {
            let [last, manifest, mut copy] = [last, sent, own].map(|it| deployment(json!({"spec": {"replicas": it}})));
            json::set_annotation(&mut copy, crate::api::marks::STAMP, "{}");
            if last["spec"]["replicas"] != -1 {
                record::note(&mut copy, &last, &Default::default());
            }
            let work = decode(&json!({"annotations": {AUTOSCALED: echo}})).unwrap();
            assert_eq!(
                with_count(&manifest, &work, &manifest, &copy)["spec"]["replicas"],
                expected,
                "{sent} {echo} {own}"
            );
        }
    }
}
