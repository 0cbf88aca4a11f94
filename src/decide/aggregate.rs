//! A binding's status, from its Works.

use std::{
    collections::{BTreeMap, HashMap},
    str::FromStr,
    sync::Arc,
};

use serde_json::{Value, json};

use super::{
    apply::removal::is_protected,
    interpret,
    schedule::{Scheduling, describe},
};
use crate::api::{
    binding::{Binding, BindingStatus, CopyStatus, FULLY_APPLIED, SCHEDULED},
    common::{AnyObject, Condition, Health},
    json, marks,
    names::cluster_of,
    object::{Meta, Name, ObjectKey, type_of},
    work::{AVAILABLE, DRIFTED, Work, WorkSpec},
};

/// All that the decision engine needs of a Work. It leaves out the manifest, which is most of one.
#[derive(Clone, Debug, Default)]
pub struct WorkSummary {
    pub meta: Meta,
    pub template: ObjectKey,
    pub api_version: String,
    pub template_uid: String,
    pub template_generation: i64,
    /// The cluster's share, if it is a workload that has any.
    pub replicas: Option<i32>,
    /// A Job's share, which cannot change once the member has it.
    pub completions: Option<i32>,
    pub preserves: bool,
    /// Whether its manifest has the label that protects from deletion.
    pub is_protected: bool,
    spec: u64,
    pub has_copy: bool,
    /// None until this generation was tried, and then why it failed, if it did.
    pub outcome: Option<Result<(), String>>,
    pub is_suspended: bool,
    pub status: Option<AnyObject>,
    pub health: Health,
    pub drifted: Option<Box<Condition>>,
    /// Boxed, since few Works have any of it.
    pub staging: Option<Box<Staging>>,
}

/// What a staged rollout has left on a Work.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Staging {
    pub revision: Option<String>,
    /// The digest on its pod template.
    pub configuration: Option<String>,
    /// When its health last changed. An older applier does not say.
    pub health_since: Option<String>,
}

impl Staging {
    fn of(work: &Work, manifest: &Value) -> Option<Box<Self>> {
        let staging = Self {
            revision: json::annotation(manifest, marks::REVISION).map(Into::into),
            configuration: json::annotation(&manifest["spec"]["template"], marks::CONFIGURATION).map(Into::into),
            health_since: Condition::find(&work.status.conditions, AVAILABLE).map(|it| it.last_transition_time.clone()),
        };
        (staging != Self::default()).then(|| Box::new(staging))
    }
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
            api_version: type_of(manifest).0.into(),
            template_uid: json::annotation(manifest, marks::TEMPLATE_UID).unwrap_or_default().into(),
            template_generation: count(json::annotation(manifest, marks::TEMPLATE_GENERATION)).unwrap_or(0),
            replicas: count(work.metadata.annotation(marks::SHARE)).or(built_in).filter(|count| *count > 0),
            completions: interpret::fixed_completions(manifest),
            preserves: work.spec.preserve_resources_on_deletion == Some(true),
            is_protected: is_protected(manifest),
            spec: fingerprint(&work.spec),
            has_copy: copy.is_some(),
            outcome: outcome.map(|applied| if applied.holds() { Ok(()) } else { Err(applied.message.clone()) }),
            is_suspended: work.spec.suspend_dispatching == Some(true),
            status: copy.and_then(|copy| copy.status.clone()),
            health: copy.and_then(|copy| copy.health).unwrap_or_default(),
            drifted: Condition::find(&work.status.conditions, DRIFTED).cloned().map(Box::new),
            staging: Staging::of(&work, manifest),
            meta: work.metadata,
        }
    }

    pub fn revision(&self) -> Option<&str> {
        self.staging.as_ref()?.revision.as_deref()
    }

    pub fn configuration(&self) -> Option<&str> {
        self.staging.as_ref()?.configuration.as_deref()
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

    /// Whether a binding placed it.
    pub fn is_bound(&self) -> bool {
        let has = |key| self.meta.annotation(key).is_some();
        (has(marks::BINDING_NAMESPACE) && has(marks::BINDING_NAME.namespaced)) || has(marks::BINDING_NAME.cluster)
    }

    /// Whether the deletion brake has held its removal, and it has not been wanted since.
    pub fn is_held(&self) -> bool {
        !self.meta.is_deleting() && self.meta.annotation(marks::HELD).is_some()
    }

    /// A count in the copy's last status.
    pub fn reported(&self, count: &str) -> i64 {
        self.status.as_ref().map_or(0, |status| json::number(&status.0[count]))
    }

    /// How many replicas were ready at the last report, of whatever revision.
    pub fn ready(&self) -> i64 {
        // Health that was reported for an earlier generation may be that of a smaller share.
        let healthy = self.replicas.filter(|_| self.health == Health::Healthy && self.is_applied()).unwrap_or(0);
        self.status.as_ref().map_or(0, |status| interpret::ready_count(&status.0)).max(healthy.into())
    }

    /// Whether taking the copy away may hurt anyone, by its last report.
    pub fn serves(&self) -> bool {
        let has_finished =
            self.status.as_ref().is_some_and(|status| interpret::has_finished(&self.template, &status.0));
        !has_finished && (self.health == Health::Healthy || self.ready() > 0)
    }

    /// Whether the member has applied this generation, and runs no more pods than its share.
    pub fn has_shrunk(&self) -> bool {
        self.is_applied() && self.reported("replicas") <= self.replicas.unwrap_or(0).into()
    }

    /// Whether the copy has pods that were made from an earlier manifest than its own, or may have.
    pub fn has_old_pods(&self) -> bool {
        let status = self.status.as_ref().map_or(&Value::Null, |status| &status.0);
        interpret::has_old_pods(&self.template, status).unwrap_or(self.health == Health::Unhealthy)
    }

    /// Whether what serves is, or may be, pods from before the copy's last update.
    pub fn has_stalled_rollout(&self) -> bool {
        let has_old_pods = self.status.as_ref().and_then(|status| interpret::has_old_pods(&self.template, &status.0));
        has_old_pods == Some(true) && self.ready() > 0
    }

    /// Whether the cluster may run anything from before this generation of the template.
    pub fn may_run_older_than(&self, generation: i64) -> bool {
        self.template_generation < generation || !(self.is_applied() || self.meta.is_deleting()) || self.has_old_pods()
    }

    /// Whether it is ours to manage: a binding's, or a synced namespace's.
    pub fn is_of_a_template(&self) -> bool {
        self.is_bound() || self.meta.is_owned_by(&self.template_uid)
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

/// `blocked` has the clusters whose Work is not up to date, with the cause if that is a failure.
pub fn aggregate(
    binding: &Binding,
    scheduling: &Scheduling,
    works: &[Arc<WorkSummary>],
    blocked: &BTreeMap<String, Option<String>>,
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
        let outcome = blocked.get(cluster).map_or_else(|| work?.outcome.clone(), |cause| cause.clone().map(Err));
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
                &BTreeMap::new(),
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
                &BTreeMap::new(),
                |_| true,
                "later",
            );
            assert_eq!(again.status, binding.status, "a second pass changes nothing");
        }
    }
}
