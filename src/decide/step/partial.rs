//! What a pass may do while the replica's lists are under way: send an edit, if that takes nothing away and rests on no
//! other template. All else is left to the pass that follows the lists.

use std::collections::HashMap;

use super::{
    Stage, Step,
    batch::Write,
    facts::{Facts, Need},
};
use crate::{
    api::{binding::Binding, marks::PROFILE},
    decide::{dependency, schedule},
};

pub fn may_run(stage: Stage) -> bool {
    use Stage::*;
    matches!(stage, Lifecycle | Claim | Bind | Place | Mark | Rollout | Render | Evictions | Done)
}

pub fn may_take(facts: &Facts, stage: Stage, step: &Step) -> bool {
    match step {
        Step::Need(need) => {
            use Need::*;
            matches!(
                need,
                Template(_) | BindingName | Profile(_) | Destinations(_) | Workload | Dependencies | Revised(_)
            )
        }
        Step::Write(batch) => batch.writes.iter().all(|write| may_write(facts, stage, write)),
        Step::Next | Step::Rest(_) => true,
    }
}

fn may_write(facts: &Facts, stage: Stage, write: &Write) -> bool {
    facts.binding.iter().all(stands_alone)
        && facts.rollouts.dependents.is_empty()
        && facts.works.iter().all(|work| work.revision().is_none())
        && match (stage, write) {
            (Stage::Place, Write::CreateBinding(wanted)) => {
                facts.works.is_empty() && only_adds(&Binding::default(), wanted)
            }
            (Stage::Place, Write::PatchBinding(wanted, _)) => facts.binding.iter().all(|it| only_adds(it, wanted)),
            (Stage::Mark, Write::PatchTemplate(_)) => true,
            (Stage::Render, Write::Work { current, share, .. }) => current.iter().all(|work| work.replicas <= *share),
            _ => false,
        }
}

/// New pods must not start ahead of an edit to what they depend on.
fn stands_alone(binding: &Binding) -> bool {
    dependency::try_recorded(binding).is_some_and(|needed| needed.is_empty())
        && binding.spec.required_by.is_empty()
        && binding.spec.graceful_eviction_tasks.is_empty()
}

fn only_adds(current: &Binding, wanted: &Binding) -> bool {
    let (before, after) = (&current.spec.clusters, &wanted.spec.clusters);
    // The room that other bindings have been promised is not known yet.
    let goes_by_room = wanted.metadata.annotation(PROFILE).is_some()
        || wanted.spec.placement.is_none()
        || schedule::weighs_clusters(&wanted.spec);
    let nobody_loses = || {
        let shares: HashMap<_, _> = after.iter().map(|it| (&it.name, it.replicas)).collect();
        before.iter().all(|old| shares.get(&old.name).is_some_and(|share| *share >= old.replicas))
    };
    stands_alone(wanted) && (before == after || (!goes_by_room && nobody_loses()))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;

    use super::*;
    use crate::{
        api::marks::DEPENDENCIES,
        decide::{
            fixtures::{divided, merged, typed, work},
            step::batch::Removal,
        },
    };

    #[test]
    fn only_what_adds_and_rests_on_no_other_template_is_written() {
        let current = divided(&[("a", 3), ("b", 3)]);
        let rebind = |shares: &[(&str, i32)], patch| {
            Write::PatchBinding(Box::new(typed(merged(json!(divided(shares)), patch))), json!({}))
        };
        let by_room =
            json!({"spec": {"placement": {"replicaScheduling": {"replicaDivisionPreference": "Aggregated"}}}});
        let list = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "c"}]).to_string();
        let needy = json!({"metadata": {"annotations": {DEPENDENCIES: list}}, "spec": {"propagateDeps": true}});
        let work = Arc::new(work("a", 3, 3));
        let send = |share| Write::Work { cluster: "a".into(), current: Some(work.clone()), share, body: json!({}) };
        let delete =
            Write::DeleteWork { work: work.clone(), reason: Removal::Unplaced, preserve: false, with_data: false };
        let mut facts = Facts { binding: Some(current.clone()), works: vec![work.clone()], ..Facts::default() };
        for (index, (stage, write, expected)) in [
            (Stage::Place, rebind(&[("a", 4), ("b", 3), ("c", 1)], json!({})), true),
            (Stage::Place, rebind(&[("a", 4), ("b", 2)], json!({})), false),
            (Stage::Place, rebind(&[("a", 6)], json!({})), false),
            (Stage::Place, rebind(&[("a", 3), ("b", 3)], by_room.clone()), true),
            (Stage::Place, rebind(&[("a", 4), ("b", 3)], by_room), false),
            (Stage::Place, rebind(&[("a", 3), ("b", 3)], needy.clone()), false),
            (Stage::Place, Write::CreateBinding(Box::new(current.clone())), false),
            (Stage::Claim, rebind(&[("a", 3), ("b", 3)], json!({})), false),
            (Stage::Claim, Write::DeleteBinding, false),
            (Stage::Lifecycle, delete, false),
            (Stage::Render, send(Some(3)), true),
            (Stage::Render, send(Some(2)), false),
            (Stage::Render, send(None), false),
        ]
        .iter()
        .enumerate()
        {
            assert_eq!(may_write(&facts, *stage, write), *expected, "row {index}");
        }
        facts.binding = Some(typed(merged(json!(current), needy)));
        assert!(!may_write(&facts, Stage::Render, &send(Some(3))));
    }
}
