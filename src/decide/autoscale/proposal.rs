//! The count that one metric asks for, by the rules of Kubernetes' own autoscaler.

use serde_json::{Value, json};

use crate::api::{
    autoscaling::{Metric, MetricType, PodCount, Reading, TargetType},
    json,
    quantity::Quantity,
};

/// The ratios of level to target that change nothing.
pub type Tolerance = std::ops::RangeInclusive<f64>;

pub struct Proposal {
    /// None if the count is right as it is.
    pub pods: Option<i64>,
    /// For `status.currentMetrics`.
    pub status: Value,
    /// "cpu is at 120% of its request, and its target is 60%"
    pub account: String,
}

/// The readings of several clusters as one. Each sees the same outside world, and its own pods and objects.
pub fn pooled<'a>(metric: &Metric, readings: impl Iterator<Item = &'a Reading>) -> Reading {
    let sum = |a: PodCount, b: PodCount| PodCount {
        pods: a.pods.saturating_add(b.pods.max(0)).min(i32::MAX.into()),
        requests: a.requests.saturating_add(b.requests.max(0)),
    };
    let combine = if metric.type_ == MetricType::External { i64::max } else { i64::saturating_add };
    readings.fold(Reading::default(), |all, one| Reading {
        error: None,
        value: combine(all.value, one.value.max(0)),
        measured: sum(all.measured, one.measured),
        missing: sum(all.missing, one.missing),
        unready: sum(all.unready, one.unready),
    })
}

/// `current` is how many replicas the reading's clusters are to have.
pub fn of(metric: &Metric, reading: &Reading, current: i64, tolerance: &Tolerance) -> Result<Proposal, String> {
    let ((name, _), (type_, target)) = metric.source().zip(metric.level()).ok_or("it has no usable target")?;
    let Reading { value, measured, unready, .. } = *reading;
    let quantity = |millis: i64| Quantity::from_millis(name, millis.into());
    let beyond_tolerance =
        |ratio: f64, pods: i64| (!tolerance.contains(&ratio)).then(|| (ratio * pods as f64).ceil() as i64);
    let (pods, level, account) = match type_ {
        _ if metric.is_of_pods() && measured.pods == 0 => return Err("no ready pod has a value".into()),
        TargetType::Utilization if measured.requests == 0 => return Err(format!("the pods request no {name}")),
        TargetType::Utilization => {
            let percent = (i128::from(value) * 100 / i128::from(measured.requests)).min(i32::MAX.into()) as i64;
            let level = json!({"averageUtilization": percent, "averageValue": quantity(value / measured.pods)});
            let account = format!("{name} is at {percent}% of its request, and its target is {target}%");
            (of_pods(reading, type_, target, current, tolerance), level, account)
        }
        TargetType::AverageValue => {
            let among = if metric.is_of_pods() { measured.pods } else { (measured.pods + unready.pods).max(1) };
            let (pods, each) = match metric.is_of_pods() {
                true => (of_pods(reading, type_, target, current, tolerance), value / among),
                false => {
                    let is_tolerated = tolerance.contains(&(value as f64 / (target as f64 * among as f64)));
                    let rounded_up = |by: i64| value / by + i64::from(value % by > 0);
                    ((!is_tolerated).then(|| rounded_up(target)), rounded_up(among))
                }
            };
            let account =
                format!("{name} is at {} for each pod, and its target is {}", quantity(each), quantity(target));
            (pods, json!({"averageValue": quantity(each)}), account)
        }
        TargetType::Value if measured.pods == 0 => return Err("no pod is ready".into()),
        TargetType::Value => {
            let account = format!("{name} is at {}, and its target is {}", quantity(value), quantity(target));
            (beyond_tolerance(value as f64 / target as f64, measured.pods), json!({"value": quantity(value)}), account)
        }
    };
    let mut status = json!(metric);
    for source in status.as_object_mut().into_iter().flat_map(|it| it.values_mut()).filter(|it| it.is_object()) {
        json::remove(source, &["target"]);
        json::set(source, &["current"], level.clone());
    }
    Ok(Proposal { pods, status, account })
}

/// Pods without a value, and on the way up those that are not ready, are taken to be on the side that slows a change.
fn of_pods(reading: &Reading, type_: TargetType, target: i64, current: i64, tolerance: &Tolerance) -> Option<i64> {
    let Reading { value, measured, missing, unready, .. } = *reading;
    let is_utilization = type_ == TargetType::Utilization;
    let ratio_over = |value: i128, groups: &[PodCount]| {
        let total = |field: fn(&PodCount) -> i64| groups.iter().map(|it| i128::from(field(it))).sum::<i128>();
        let level = if is_utilization { value * 100 / total(|it| it.requests) } else { value / total(|it| it.pods) };
        (level as f64 / target as f64, total(|it| it.pods) as f64)
    };
    let (first, _) = ratio_over(value.into(), &[measured]);
    let (ratio, pods) = if first < 1.0 {
        let assumed = match is_utilization {
            true => i128::from(missing.requests) * i128::from(target.max(100)) / 100,
            false => i128::from(missing.pods) * i128::from(target),
        };
        ratio_over(i128::from(value) + assumed, &[measured, missing])
    } else if first > 1.0 {
        ratio_over(value.into(), &[measured, missing, unready])
    } else {
        return None;
    };
    let (wanted, is_guess) = ((ratio * pods).ceil() as i64, missing.pods > 0 || (first > 1.0 && unready.pods > 0));
    let goes_astray = (first < 1.0) != (ratio < 1.0) || if ratio < 1.0 { wanted > current } else { wanted < current };
    (!(tolerance.contains(&ratio) || (is_guess && goes_astray))).then_some(wanted)
}
