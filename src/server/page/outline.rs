//! What the page keeps of each object that it lists.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::{
    api::{
        autoscaling::Autoscaler,
        binding::{Binding, BindingSnapshot, DRIFTED, TargetCluster},
        common::Condition,
        cron::CronAutoscaler,
        object::{Name, ObjectKey, decode},
        policy::Suspension,
        resource::{AUTOSCALERS, CRON_AUTOSCALERS},
        rollout::Strategy,
    },
    decide::{
        claim,
        edges::Edges,
        moves::Move,
        schedule::describe,
        verdict::{self, Cause, Finding},
    },
};

/// The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Stuck,
    Unhealthy,
    Pending,
    Suspended,
    Applied,
}

impl State {
    pub fn of(worst: Option<&Finding>) -> Self {
        match worst.map(|finding| finding.cause) {
            None => Self::Applied,
            Some(cause) if cause.is_by_choice() => Self::Suspended,
            Some(Cause::Pending | Cause::MoveHeld) => Self::Pending,
            Some(Cause::Unhealthy) => Self::Unhealthy,
            Some(_) => Self::Stuck,
        }
    }

    pub fn name(self) -> &'static str {
        ["Stuck", "Unhealthy", "Pending", "Suspended", "Applied"][self as usize]
    }

    pub fn tone(self) -> &'static str {
        ["bad", "bad", "wary", "wary", "good"][self as usize]
    }
}

pub struct Workload {
    pub key: ObjectKey,
    pub binding: Name,
    pub policy: String,
    pub places: String,
    pub clusters: Vec<String>,
    /// Those that it is no longer placed in, and where a copy may still run.
    pub leaving: Vec<String>,
    /// By the binding alone, the worst first.
    pub findings: Vec<Finding>,
    pub state: State,
    pub drift: Option<String>,
    pub suspension: Option<Suspension>,
    /// For a dependency with findings: the workloads that need it, and its own clusters.
    pub followed: Option<(Vec<BindingSnapshot>, Vec<TargetCluster>)>,
    /// Its kind, name and policy, in lower case.
    pub words: String,
    pub edges: Edges,
}

impl Workload {
    pub fn runs_in(&self, cluster: &String) -> bool {
        self.clusters.contains(cluster) || self.leaving.contains(cluster)
    }
}

pub fn workload(binding: &Value) -> Result<Workload, String> {
    let binding: Binding = decode(binding)?;
    let (key, findings) = (binding.template(), verdict::of_binding(&binding, |_| false));
    let required = binding.spec.required_in().into_iter().filter(|name| !binding.spec.targets(name));
    let targets = required.map(|name| TargetCluster { name: name.into(), replicas: None });
    let places = describe(&binding.spec.clusters.iter().cloned().chain(targets).collect::<Vec<_>>());
    let policy = claim::holder_of(&binding.metadata).map(|name| name.name).unwrap_or_default();
    let clusters = binding.spec.destinations().into_iter().map(Into::into).collect();
    let evicted = binding.spec.graceful_eviction_tasks.iter().map(|task| task.from_cluster.clone());
    let leaving: BTreeSet<_> =
        Move::on(&binding.metadata).unwrap_or_default().from.into_keys().chain(evicted).collect();
    let leaving = leaving.into_iter().filter(|name| !binding.spec.targets(name)).collect();
    let edges = Edges::of(&binding);
    let Binding { metadata, spec, status } = binding;
    Ok(Workload {
        words: format!("{} {} {policy}", key.kind, key.name).to_lowercase(),
        binding: metadata.key(),
        state: State::of(findings.first()),
        drift: Condition::find(&status.conditions, DRIFTED).map(|drifted| drifted.message.clone()),
        suspension: spec.suspension.map(|it| it.dispatch),
        followed: (!findings.is_empty() && !spec.required_by.is_empty()).then_some((spec.required_by, spec.clusters)),
        key,
        policy,
        places,
        clusters,
        leaving,
        findings,
        edges,
    })
}

/// The names of its stages.
pub fn strategy(strategy: &Value) -> Result<Vec<String>, String> {
    Ok(decode::<Strategy>(strategy)?.spec.stages.into_iter().map(|stage| stage.name).collect())
}

/// A FederatedHPA or a CronFederatedHPA.
pub struct Scaler {
    pub key: ObjectKey,
    pub target: ObjectKey,
    pub summary: String,
    pub finding: Option<Finding>,
}

pub fn autoscaler(object: &Value) -> Result<Scaler, String> {
    let it: Autoscaler = decode(object)?;
    let (least, most) = (it.spec.min_replicas.unwrap_or(1), it.spec.max_replicas);
    let wish = it.status.desired_replicas.map(|count| format!(", and wants {count}")).unwrap_or_default();
    let summary = format!("keeps it from {least} to {most}{wish}");
    Ok(Scaler {
        key: AUTOSCALERS.key(it.metadata.key()),
        target: it.target(),
        summary,
        finding: verdict::of_autoscaler(&it),
    })
}

pub fn cron(object: &Value) -> Result<Scaler, String> {
    let it: CronAutoscaler = decode(object)?;
    let runs = it
        .status
        .execution_histories
        .iter()
        .filter_map(|rule| Some((rule.next_execution_time.as_ref()?, &rule.rule_name)));
    let summary = runs.min().map_or("has no next run".into(), |(time, rule)| format!("runs {rule} at {time}"));
    let target = it.spec.scale_target_ref.key(&it.metadata.namespace);
    Ok(Scaler { key: CRON_AUTOSCALERS.key(it.metadata.key()), target, summary, finding: verdict::of_cron(&it) })
}

/// A Warning event.
pub struct Warning {
    pub name: Name,
    /// The uid of its object.
    pub about: String,
    pub time: String,
}

pub fn warning(event: &Value) -> Result<Warning, String> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    Ok(Warning {
        name: Name::of(event),
        about: text(&event["involvedObject"]["uid"]),
        time: text(&event["lastTimestamp"]),
    })
}
