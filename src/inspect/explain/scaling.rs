//! Why a workload's count is what it is.

use super::{Case, Problem};
use crate::{
    api::{
        autoscaling::Autoscaler,
        cron::CronAutoscaler,
        resource::{AUTOSCALERS, CRON_AUTOSCALERS},
    },
    decide::{autoscale::members::Memory, verdict},
};

fn autoscalers(case: &Case) -> Vec<Autoscaler> {
    case.view.all(&AUTOSCALERS).filter(|it: &Autoscaler| it.target() == case.key).collect()
}

/// The FederatedHPAs that scale the object, and the CronFederatedHPAs that set its count or their bounds.
fn crons(case: &Case) -> impl Iterator<Item = CronAutoscaler> {
    let mut targets: Vec<_> = autoscalers(case).iter().map(|it| AUTOSCALERS.key(it.metadata.key())).collect();
    targets.push(case.key.clone());
    let is_ours = move |it: &CronAutoscaler| targets.contains(&it.spec.scale_target_ref.key(&it.metadata.namespace));
    case.view.all(&CRON_AUTOSCALERS).filter(is_ours)
}

pub(super) fn of(case: &Case) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(binding) = case.binding.filter(|binding| Memory::on(&binding.metadata).is_some()) {
        let (count, what) =
            (binding.spec.replicas.unwrap_or(0), if binding.spec.is_divided() { "sum" } else { "highest" });
        lines.push(format!("The members' own autoscalers set its count: {count} is the {what} of theirs"));
    }
    for Autoscaler { metadata, spec, status } in autoscalers(case) {
        let (least, most) = (spec.min_replicas.unwrap_or(1), spec.max_replicas);
        let reasons: String = status.conditions.iter().map(|condition| format!("\n  {}", condition.message)).collect();
        lines.push(format!("{} {} keeps it from {least} to {most}{reasons}", AUTOSCALERS.kind, metadata.name));
    }
    for CronAutoscaler { metadata, status, .. } in crons(case) {
        for rule in status.execution_histories {
            let last = rule.successful_executions.first().map_or("never", |run| &run.execution_time);
            let (kind, next) = (&CRON_AUTOSCALERS.kind, rule.next_execution_time.as_deref().unwrap_or("never"));
            lines.push(format!("{kind} {}, rule {}: last run {last}, next {next}", metadata.name, rule.rule_name));
        }
    }
    lines
}

pub(super) fn problems(case: &Case) -> Vec<Problem> {
    let problem = |kind: &str, name: &str, message| Problem {
        cause: format!("{kind} {name}: {message}"),
        fix: format!("see `kubectl describe {} {name}`", kind.to_lowercase()),
    };
    let mut found = Vec::new();
    for it in autoscalers(case) {
        found.extend(verdict::of_autoscaler(&it).map(|fault| problem(&AUTOSCALERS.kind, &it.metadata.name, fault)));
    }
    for it in crons(case) {
        found.extend(verdict::of_cron(&it).map(|fault| problem(&CRON_AUTOSCALERS.kind, &it.metadata.name, fault)));
    }
    found
}
