//! A binding's status, from its Works.

use std::{collections::HashMap, str::FromStr, sync::Arc};

use serde_json::json;

use super::{
    interpret,
    schedule::{Scheduling, describe},
};
use crate::api::{
    binding::{Binding, BindingSpec, BindingStatus, CopyStatus, FULLY_APPLIED, SCHEDULED},
    common::{AnyObject, Condition, Health},
    json, marks,
    names::cluster_of,
    object::{Meta, Name, ObjectKey},
    work::{Work, WorkSpec},
};

/// All that the decision engine needs of a Work. It leaves out the manifest, which is most of one.
#[derive(Clone, Debug, Default)]
pub struct WorkSummary {
    pub meta: Meta,
    pub template: ObjectKey,
    pub template_uid: String,
    pub template_generation: i64,
    /// The cluster's share, if it is a workload that has any.
    pub replicas: Option<i32>,
    /// A Job's share, which cannot change once the member has it.
    pub completions: Option<i32>,
    pub preserves: bool,
    spec: u64,
    pub has_copy: bool,
    /// None until this generation was tried, and then why it failed, if it did.
    outcome: Option<Result<(), String>>,
    pub is_suspended: bool,
    pub status: Option<AnyObject>,
    pub health: Health,
}

fn fingerprint(spec: &WorkSpec) -> u64 {
    let flags = [spec.suspend_dispatching, spec.preserve_resources_on_deletion].map(|flag| flag == Some(true));
    json::fingerprint(&(flags, spec.manifests().map(json::IgnoringNulls).collect::<Vec<_>>()))
}

fn count<T: FromStr>(text: Option<&str>) -> Option<T> {
    text?.parse().ok()
}

impl WorkSummary {
    pub fn of(work: Work) -> Self {
        let manifest = work.spec.manifests().next().unwrap_or(&json!(null));
        let outcome = work.status.outcome_of(work.metadata.generation);
        let copy = work.status.manifest_statuses.first();
        let built_in = interpret::replica_count(manifest).ok().flatten();
        Self {
            template: ObjectKey::of(manifest),
            template_uid: json::annotation(manifest, marks::TEMPLATE_UID).unwrap_or_default().into(),
            template_generation: count(json::annotation(manifest, marks::TEMPLATE_GENERATION)).unwrap_or(0),
            replicas: count(work.metadata.annotation(marks::SHARE)).or(built_in).filter(|count| *count > 0),
            completions: interpret::fixed_completions(manifest),
            preserves: work.spec.preserve_resources_on_deletion == Some(true),
            spec: fingerprint(&work.spec),
            has_copy: copy.is_some(),
            outcome: outcome.map(|applied| if applied.holds() { Ok(()) } else { Err(applied.message.clone()) }),
            is_suspended: work.spec.suspend_dispatching == Some(true),
            status: copy.and_then(|copy| copy.status.clone()),
            health: copy.and_then(|copy| copy.health).unwrap_or_default(),
            meta: work.metadata,
        }
    }

    pub fn cluster(&self) -> &str {
        cluster_of(&self.meta.namespace).unwrap_or_default()
    }

    /// The binding that it was rendered for. Works that others made may have none.
    pub fn binding(&self) -> Option<Name> {
        let meta = &self.meta;
        let namespaced = meta.annotation(marks::BINDING_NAMESPACE).zip(meta.annotation(marks::BINDING_NAME.namespaced));
        let namespaced = namespaced.map(|(namespace, name)| Name::new(namespace, name));
        namespaced.or_else(|| meta.annotation(marks::BINDING_NAME.cluster).map(Name::global))
    }

    /// Whether its cluster has the copy with its whole share, or is about to be sent it.
    pub fn delivers(&self, spec: &BindingSpec) -> bool {
        let share =
            spec.replicas.and_then(|_| spec.clusters.iter().find(|target| target.name == self.cluster())?.replicas);
        let is_divided = spec.placement.as_ref().is_some_and(|placement| placement.division().is_some());
        // A suspended Work follows the binding, so only the member's report says what is there.
        let reported = self.status.as_ref().map_or(0, |status| json::number(&status.0["replicas"]));
        let is_there = self.has_copy && (!is_divided || reported >= share.unwrap_or(0).into());
        !self.meta.is_deleting() && self.replicas.unwrap_or(0) >= share.unwrap_or(0) && (is_there || !self.is_suspended)
    }

    /// Whether it is ours to manage: a binding's, or a synced namespace's.
    pub fn is_of_a_template(&self) -> bool {
        self.binding().is_some() || self.meta.is_owned_by(&self.template_uid)
    }

    pub fn is_applied(&self) -> bool {
        self.outcome == Some(Ok(()))
    }

    pub fn has_spec(&self, spec: &WorkSpec) -> bool {
        self.spec == fingerprint(spec)
    }
}

pub struct Aggregate {
    pub status: BindingStatus,
    /// Some cluster has yet to answer, so another status is likely to follow at once.
    pub awaits_answers: bool,
}

/// The last word of a copy that has run to its end.
pub fn finished_copy<'a>(binding: &'a Binding, cluster: &str) -> Option<&'a CopyStatus> {
    let copy = binding.status.aggregated_status.iter().find(|copy| copy.cluster_name == cluster)?;
    interpret::has_finished(&binding.template(), &copy.status.as_ref()?.0).then_some(copy)
}

/// `held_back` has, by cluster, why the Work there could not be brought up to date.
pub fn aggregate(
    binding: &Binding,
    scheduling: &Scheduling,
    works: &[Arc<WorkSummary>],
    held_back: &HashMap<String, String>,
    is_in_touch: impl Fn(&str) -> bool,
    now: &str,
) -> Aggregate {
    let mut status = binding.status.clone();
    match scheduling {
        Scheduling::Placed { group, caveat } => {
            let caveat = caveat.map(|caveat| format!("; {caveat}")).unwrap_or_default();
            let message = format!("placed on {}{caveat}", describe(&binding.spec.clusters));
            status.scheduler_observing_affinity_name.clone_from(group);
            Condition::new(SCHEDULED, true, "Success", &message).record(&mut status.conditions, now);
            if status.scheduler_observed_generation.replace(binding.metadata.generation)
                != Some(binding.metadata.generation)
            {
                status.last_scheduled_time = Some(now.into());
            }
        }
        Scheduling::Failed { reason, message } => {
            Condition::new(SCHEDULED, false, reason, message).record(&mut status.conditions, now);
        }
        Scheduling::NotOurs => {}
    }

    let works: HashMap<_, _> =
        works.iter().filter(|work| !work.meta.is_deleting()).map(|work| (work.cluster(), work)).collect();
    let mut awaits_answers = false;
    status.aggregated_status.clear();
    for cluster in binding.spec.destinations() {
        let work = works.get(cluster);
        if let Some(finished) = work.is_none().then(|| finished_copy(binding, cluster)).flatten() {
            status.aggregated_status.push(finished.clone());
            continue;
        }
        let outcome = held_back.get(cluster).map(|reason| Err(reason.clone())).or_else(|| work?.outcome.clone());
        awaits_answers |= outcome.is_none() && !work.is_some_and(|work| work.is_suspended);
        let mut copy = CopyStatus {
            cluster_name: cluster.into(),
            status: work.and_then(|work| work.status.clone()),
            applied: (outcome == Some(Ok(()))).then_some(true),
            applied_message: outcome.and_then(Result::err),
            health: Some(work.map_or(Health::Unknown, |work| work.health)),
        };
        if !is_in_touch(cluster) {
            copy.health = Some(Health::Unknown);
            copy.status.iter_mut().for_each(|status| interpret::out_of_touch(&mut status.0));
        }
        status.aggregated_status.push(copy);
    }

    let total = status.aggregated_status.len();
    let applied = status.aggregated_status.iter().filter(|copy| copy.applied.is_some()).count();
    if total > 0 || Condition::find(&status.conditions, FULLY_APPLIED).is_some() {
        let holds = total > 0 && applied == total;
        let reason = if holds { "FullyAppliedSuccess" } else { "FullyAppliedFailed" };
        let message = format!("applied in {applied} of {total} clusters");
        Condition::new(FULLY_APPLIED, holds, reason, &message).record(&mut status.conditions, now);
    }
    Aggregate { status, awaits_answers }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decide::fixtures::{binding, typed};

    fn work(cluster: &str, applied: bool, observed: i64) -> Arc<WorkSummary> {
        let condition =
            Condition { observed_generation: Some(observed), ..Condition::new("Applied", applied, "R", "why") };
        let metadata = json!({"namespace": format!("karmada-es-{cluster}"), "generation": 2});
        Arc::new(WorkSummary::of(typed(
            json!({"metadata": metadata, "spec": {}, "status": {"conditions": [condition]}}),
        )))
    }

    #[test]
    fn fully_applied_needs_every_target_at_its_current_generation() {
        let mut binding = binding(json!({"spec": {"clusters": [{"name": "b"}, {"name": "a"}]}}));
        for (second, fully_applied, awaits_answers, message) in [
            (work("b", true, 2), true, false, None),
            (work("b", true, 1), false, true, None),
            (work("b", false, 2), false, false, Some("why")),
            (work("elsewhere", true, 2), false, true, None),
        ] {
            let works = [work("a", true, 2), second];
            let result = aggregate(
                &binding,
                &Scheduling::Placed { group: None, caveat: None },
                &works,
                &HashMap::new(),
                |_| true,
                "then",
            );
            assert_eq!(Condition::find(&result.status.conditions, FULLY_APPLIED).unwrap().holds(), fully_applied);
            assert_eq!(result.awaits_answers, awaits_answers);
            assert_eq!(result.status.aggregated_status[1].applied_message.as_deref(), message);

            binding.status = result.status;
            let again = aggregate(
                &binding,
                &Scheduling::Placed { group: None, caveat: None },
                &works,
                &HashMap::new(),
                |_| true,
                "later",
            );
            assert_eq!(again.status, binding.status, "a second pass changes nothing");
        }
    }

    #[test]
    fn a_work_delivers_only_a_share_that_it_has_and_that_can_reach_the_member() {
        let divided = json!({"replicaScheduling": {}});
        for (placement, replicas, is_suspended, reported, expected) in [
            (&divided, 6, false, None, true),
            (&divided, 3, false, Some(3), false),
            (&divided, 6, true, Some(3), false),
            (&divided, 6, true, Some(6), true),
            (&json!({}), 6, true, Some(3), true),
            (&json!({}), 6, true, None, false),
        ] {
            let web = binding(json!({"spec": {"placement": placement, "clusters": [{"name": "b", "replicas": 6}]}}));
            let status = reported.map(|count: i32| AnyObject(json!({"replicas": count})));
            let work = WorkSummary {
                replicas: Some(replicas),
                is_suspended,
                has_copy: status.is_some(),
                status,
                ..Arc::unwrap_or_clone(work("b", true, 2))
            };
            assert_eq!(work.delivers(&web.spec), expected, "{placement} {replicas} {is_suspended} {reported:?}");
        }
    }
}
