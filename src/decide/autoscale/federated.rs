//! All that a FederatedHPA decides: its target's count, and its own status.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Value, json};

use super::{
    behavior::{History, Rules},
    proposal::{self, Proposal, Tolerance},
};
use crate::{
    api::{
        autoscaling::{
            ABLE_TO_SCALE, Autoscaler, AutoscalerStatus, Metric, MetricQuestion, MetricReport, MetricType,
            SCALING_ACTIVE, SCALING_LIMITED,
        },
        binding::Binding,
        common::{AnyObject, Condition, abridge},
        json::number,
        marks::AUTOSCALING,
        object::Meta,
        time::{self, Seconds},
    },
    decide::{moves, schedule::shares_of},
};

pub const DISABLED: &str = "ScalingDisabled";
/// In seconds. A cut rests on answers to a question that is no older.
const FRESH: i64 = 60;

pub struct Facts<'a> {
    pub autoscaler: &'a Autoscaler,
    /// The target's scale subresource, or why it cannot be read.
    pub scale: Result<&'a Value, String>,
    /// Another autoscaler of the same target, which comes first.
    pub rival: Option<String>,
    pub binding: Option<&'a Binding>,
    /// By cluster.
    pub reports: &'a BTreeMap<String, Arc<MetricReport>>,
    pub is_ready: &'a (dyn Fn(&str) -> bool + Sync),
    pub now: Seconds,
}

/// To be carried out in this order. If the hub refuses the count, the metadata goes back.
pub struct Decision {
    /// By cluster, what its report is to ask. Any other report goes.
    pub questions: BTreeMap<String, MetricQuestion>,
    pub metadata: Meta,
    /// The new count, and why.
    pub rescale: Option<(i32, String)>,
    pub status: AutoscalerStatus,
    pub look_again: Option<Seconds>,
}

/// What the metrics ask for, taken together.
struct Advice {
    count: i32,
    account: String,
    /// A condition's reason and message, if something could not be measured. Then the count may only rise.
    doubt: Option<(String, String)>,
}

pub fn decide(facts: &Facts) -> Decision {
    let Autoscaler { metadata, status, .. } = facts.autoscaler;
    let status = AutoscalerStatus { observed_generation: Some(metadata.generation), ..status.clone() };
    let mut decision =
        Decision { questions: BTreeMap::new(), metadata: metadata.clone(), rescale: None, status, look_again: None };
    let conditions = judge(facts, &mut decision);
    decision.status.conditions.retain(|old| conditions.iter().any(|new| new.type_ == old.type_));
    conditions.into_iter().for_each(|it| it.record(&mut decision.status.conditions, &time::format(facts.now)));
    decision
}

/// The status after the hub has refused a new count.
pub fn refused(autoscaler: &Autoscaler, why: &str, now: Seconds) -> AutoscalerStatus {
    let (mut status, message) = (autoscaler.status.clone(), format!("cannot set its target's count: {why}"));
    Condition::new(ABLE_TO_SCALE, false, "FailedUpdateScale", &message)
        .record(&mut status.conditions, &time::format(now));
    status
}

fn judge(facts: &Facts, decision: &mut Decision) -> Vec<Condition> {
    let (Autoscaler { metadata, spec, .. }, now) = (facts.autoscaler, facts.now);
    let scale = match &facts.scale {
        Ok(scale) => *scale,
        Err(why) => {
            decision.metadata.annotations.remove(AUTOSCALING);
            return vec![Condition::new(
                ABLE_TO_SCALE,
                false,
                "FailedGetScale",
                &format!("cannot read its target: {why}"),
            )];
        }
    };
    let current = i32::try_from(number(&scale["spec"]["replicas"])).unwrap_or(0).max(0);
    let selector = scale["status"]["selector"].as_str().unwrap_or_default();
    (decision.status.current_replicas, decision.status.desired_replicas) = (Some(current), Some(current));
    let inactive = match &facts.rival {
        Some(rival) => Some(("AmbiguousSelector", format!("it does nothing, since {rival} scales the same target"))),
        None if current == 0 => Some((DISABLED, "it does nothing while its target has no replicas".into())),
        None if selector.is_empty() => Some(("InvalidSelector", "its target's scale has no selector".into())),
        None => None,
    };
    if let Some((reason, message)) = inactive {
        decision.metadata.annotations.remove(AUTOSCALING);
        decision.status.current_metrics.clear();
        let able = Condition::new(ABLE_TO_SCALE, true, "SucceededGetScale", "its target can be scaled");
        return vec![able, Condition::new(SCALING_ACTIVE, false, reason, &message)];
    }

    let (metrics, shares) = (facts.autoscaler.metrics(), facts.binding.map(shares_of).unwrap_or_default());
    for (cluster, _) in shares.iter().filter(|(_, share)| **share > 0) {
        let question = MetricQuestion {
            namespace: metadata.namespace.clone(),
            autoscaler: metadata.name.clone(),
            selector: selector.into(),
            metrics: metrics.clone(),
            asked_at: facts.reports.get(*cluster).and_then(|report| report.spec.asked_at.clone()),
        };
        decision.questions.insert((*cluster).into(), question);
    }
    let rules = Rules::of(spec.behavior.as_ref());
    let advice = advise(facts, decision, &metrics, current, &rules.tolerance());
    let mut history: History =
        metadata.annotation(AUTOSCALING).and_then(|it| serde_json::from_str(it).ok()).unwrap_or_default();
    history.recommend(advice.count, current, &rules, now);
    let stable = history.stabilized(current, &rules, now);

    let (least, most) = (spec.min_replicas.unwrap_or(1).max(1), spec.max_replicas.max(1));
    let [lowest, highest] = history.reach(current, &rules, now);
    let paced = i32::try_from(i64::from(stable).clamp(lowest, highest)).unwrap_or(stable);
    let is_in_bounds = (least..=most).contains(&current);
    let mut wanted = if is_in_bounds { paced } else { current }.max(least).min(most);
    let (is_limited, limit, why) = match () {
        () if wanted == most && stable > most => (true, "TooManyReplicas", "maxReplicas holds it back"),
        () if wanted == least && stable < least => (true, "TooFewReplicas", "minReplicas holds it up"),
        () if paced < stable => (true, "ScaleUpLimit", "it rises as fast as its behavior allows"),
        () if paced > stable => (true, "ScaleDownLimit", "it falls as fast as its behavior allows"),
        () => (false, "DesiredWithinRange", "no bound holds it"),
    };
    decision.look_again = history.next_expiry(&rules, now).filter(|_| wanted != advice.count);
    let is_unconfirmed = wanted < current && is_in_bounds && !confirm(facts, decision);
    wanted = if is_unconfirmed { current } else { wanted };
    if wanted != current {
        history.note_change(wanted - current, &rules, now);
        let why = if is_in_bounds { advice.account.clone() } else { format!("its bounds are {least} and {most}") };
        (decision.rescale, decision.status.last_scale_time) = (Some((wanted, why)), Some(time::format(now)));
    }
    decision.status.desired_replicas = Some(wanted);
    decision.metadata.annotations.insert(AUTOSCALING.into(), json!(history).to_string());

    let (able, state) = match () {
        () if wanted != current => ("SucceededRescale", format!("it has set the count to {wanted}")),
        () if is_unconfirmed => {
            ("ScaleDownStabilized", "it waits for new metrics from every cluster before a cut".into())
        }
        () if stable > advice.count => {
            ("ScaleDownStabilized", format!("it keeps {stable} for its stabilization window"))
        }
        () if stable < advice.count => ("ScaleUpStabilized", format!("it keeps {stable} for its stabilization window")),
        () => ("ReadyForNewScale", "it follows its metrics".into()),
    };
    let active = match &advice.doubt {
        Some((reason, message)) => {
            Condition::new(SCALING_ACTIVE, false, reason, &format!("{message}, so it cuts nothing"))
        }
        None => Condition::new(
            SCALING_ACTIVE,
            true,
            "ValidMetricFound",
            &format!("{}: that takes {}", advice.account, advice.count),
        ),
    };
    vec![
        Condition::new(ABLE_TO_SCALE, true, able, &state),
        active,
        Condition::new(SCALING_LIMITED, is_limited, limit, why),
    ]
}

/// Whether every cluster has just answered. Those that were not just asked are asked now.
///
/// A report is written only when it changes, so an old one looks like one that is steady.
fn confirm(facts: &Facts, decision: &mut Decision) -> bool {
    let mut is_confirmed = true;
    for (cluster, question) in &mut decision.questions {
        let asked = question.asked_at.as_deref().and_then(time::parse);
        let is_fresh = asked.is_some_and(|asked| (0..FRESH).contains(&(facts.now - asked)));
        is_confirmed &= is_fresh && facts.reports.get(cluster).is_some_and(|report| report.is_answered());
        if !is_fresh {
            question.asked_at = Some(time::format(facts.now));
        }
    }
    is_confirmed
}

fn advise(facts: &Facts, decision: &mut Decision, metrics: &[Metric], current: i32, tolerance: &Tolerance) -> Advice {
    let (mut highest, mut doubt) = (None::<(i32, String)>, None);
    decision.status.current_metrics.clear();
    for (index, metric) in metrics.iter().enumerate() {
        let mut note = |why: String| {
            let name = metric.source().map_or("a metric", |(name, _)| name);
            doubt.get_or_insert((
                format!("FailedGet{:?}Metric", metric.type_),
                abridge(&format!("cannot measure {name}: {why}")),
            ));
        };
        match by_metric(facts, &decision.questions, (index, metric), tolerance, &mut note) {
            Ok(Proposal { pods, status, account }) => {
                let count = pods.map_or(current, |pods| pods.clamp(0, i32::MAX.into()) as i32);
                highest = highest.max(Some((count, account)));
                decision.status.current_metrics.push(AnyObject(status));
            }
            Err(why) => note(why),
        }
    }
    let (count, account) = highest.unwrap_or((current, String::new()));
    // The pods that a move has yet to take away are not measured, and carry some of the load.
    let is_moving = facts.binding.is_some_and(moves::is_under_way);
    let may_fall = doubt.is_none() && !is_moving;
    let account = if is_moving && count < current { format!("{account}, but a move is under way") } else { account };
    Advice { count: if may_fall { count } else { count.max(current) }, account, doubt }
}

/// The proposal is for the template. The pods of a silent cluster are taken to be like those that were measured.
fn by_metric(
    facts: &Facts,
    questions: &BTreeMap<String, MetricQuestion>,
    (index, metric): (usize, &Metric),
    tolerance: &Tolerance,
    note_silence: &mut impl FnMut(String),
) -> Result<Proposal, String> {
    let binding = facts.binding.filter(|_| !questions.is_empty()).ok_or("its target is placed in no cluster")?;
    let (shares, mut readings, mut heard, mut placed) = (shares_of(binding), Vec::new(), 0i64, 0i64);
    let mut new = 0;
    for (cluster, question) in questions {
        let share = i64::from(shares.get(cluster.as_str()).copied().unwrap_or(0));
        let report = facts.reports.get(cluster).filter(|report| report.spec == *question);
        placed += share;
        match report.and_then(|report| report.status.readings.get(index)) {
            _ if !(facts.is_ready)(cluster) => note_silence(format!("{cluster} is not Ready")),
            // It is most likely new, and its pods have taken none of the load yet.
            None => {
                note_silence(format!("{cluster} has not reported"));
                new += share;
            }
            Some(reading) if let Some(error) = &reading.error => note_silence(format!("in {cluster}, {error}")),
            Some(reading) => {
                if reading.measured.pods == 0 && reading.missing.pods > 0 {
                    note_silence(format!("in {cluster}, no pod has a value"));
                }
                readings.push(reading);
                heard += share;
            }
        }
    }
    let mut reading = proposal::pooled(metric, readings.into_iter());
    if heard == 0 {
        return Err("no cluster has a value".into());
    } else if metric.type_ == MetricType::External {
        reading.measured.pods += placed - heard;
        (heard, new) = (placed, 0);
    }
    let proposal = proposal::of(metric, &reading, heard, tolerance)?;
    let whole = if binding.spec.is_divided() { placed - new } else { placed / questions.len() as i64 };
    let for_template =
        |pods: i64| (pods.max(0).unsigned_abs().saturating_mul(whole.unsigned_abs())).div_ceil(heard.unsigned_abs());
    Ok(Proposal { pods: proposal.pods.map(|pods| for_template(pods).try_into().unwrap_or(i64::MAX)), ..proposal })
}
