//! What one member reports for one metric. Pods are sorted as Kubernetes' own autoscaler sorts them.

use std::collections::HashMap;

use serde_json::Value;

use crate::api::{
    autoscaling::{Metric, MetricType, Reading, TargetType},
    common::LabelSelector,
    json::{condition, items},
    quantity::Quantity,
    time::{self, Seconds},
};

/// In seconds. For this long after its start, a pod's CPU counts only once it has been ready for a whole sample.
const CPU_INITIALIZATION: i64 = 300;
/// A pod that last turned unready within this of its start has never been ready.
const INITIAL_READINESS: i64 = 30;
/// In percent of the target. A smaller change is not worth a write.
const NEWS: i128 = 5;

pub fn failed(error: impl Into<String>) -> Reading {
    Reading { error: Some(crate::api::common::abridge(&error.into())), ..Reading::default() }
}

fn millis(quantity: &Value) -> Option<i64> {
    Quantity(quantity.clone()).millis()?.try_into().ok()
}

fn time_of(text: &Value) -> Option<Seconds> {
    time::parse(text.as_str()?)
}

/// `samples` are the items that the metrics API gave.
pub fn reading(metric: &Metric, pods: &[Value], samples: &[Value], now: Seconds) -> Reading {
    let read = if metric.is_of_pods() { of_pods(metric, pods, samples, now) } else { of_one(pods, samples) };
    read.unwrap_or_else(failed)
}

fn is_running(pod: &&Value) -> bool {
    pod["metadata"]["deletionTimestamp"].is_null() && pod["status"]["phase"] != "Failed"
}

fn of_one(pods: &[Value], samples: &[Value]) -> Result<Reading, String> {
    let values: Option<Vec<_>> = samples.iter().map(|sample| millis(&sample["value"])).collect();
    let value = values.and_then(|all| all.into_iter().reduce(i64::saturating_add)).ok_or("it has no usable value")?;
    let mut reading = Reading { value, ..Reading::default() };
    for pod in pods.iter().filter(is_running) {
        let is_ready = condition(&pod["status"], "Ready")["status"] == "True";
        (if is_ready { &mut reading.measured } else { &mut reading.unready }).pods += 1;
    }
    Ok(reading)
}

fn of_pods(metric: &Metric, pods: &[Value], samples: &[Value], now: Seconds) -> Result<Reading, String> {
    let (resource, _) = metric.source().ok_or("it has no source")?;
    let container = metric.container_resource.as_ref().map(|it| it.container.as_str());
    let is_custom = metric.type_ == MetricType::Pods;
    let holder = if is_custom { "describedObject" } else { "metadata" };
    let samples: HashMap<_, _> = samples.iter().map(|sample| (sample[holder]["name"].as_str(), sample)).collect();
    let usage = |sample: &Value| {
        let counted = items(&sample["containers"]).iter().filter(|it| container.is_none_or(|name| it["name"] == name));
        let each: Option<Vec<_>> = counted.map(|it| millis(&it["usage"][resource])).collect();
        each?.into_iter().reduce(i64::saturating_add)
    };
    let mut reading = Reading::default();
    for pod in pods.iter().filter(is_running) {
        let sample = samples.get(&pod["metadata"]["name"].as_str());
        let value = sample.and_then(|sample| if is_custom { millis(&sample["value"]) } else { usage(sample) });
        let group = match sample.zip(value) {
            _ if pod["status"]["phase"] == "Pending" => &mut reading.unready,
            None => &mut reading.missing,
            Some((sample, _)) if !is_custom && resource == "cpu" && is_starting(pod, sample, now) => {
                &mut reading.unready
            }
            Some((_, value)) => {
                reading.value = reading.value.saturating_add(value);
                &mut reading.measured
            }
        };
        group.pods += 1;
        if matches!(metric.level(), Some((TargetType::Utilization, _))) {
            group.requests = group.requests.saturating_add(request(pod, container, resource)?);
        }
    }
    Ok(reading)
}

fn is_starting(pod: &Value, sample: &Value, now: Seconds) -> bool {
    let ready = condition(&pod["status"], "Ready");
    let (Some(start), Some(changed)) = (time_of(&pod["status"]["startTime"]), time_of(&ready["lastTransitionTime"]))
    else {
        return true;
    };
    let window =
        sample["window"].as_str().and_then(|text| text.parse::<jiff::SignedDuration>().ok()).unwrap_or_default();
    match now < start + CPU_INITIALIZATION {
        true => {
            ready["status"] == "False" || time_of(&sample["timestamp"]) < Some(changed.saturating_add(window.as_secs()))
        }
        false => ready["status"] == "False" && changed < start + INITIAL_READINESS,
    }
}

fn request(pod: &Value, container: Option<&str>, resource: &str) -> Result<i64, String> {
    let spec = &pod["spec"];
    if let Some(whole) = millis(&spec["resources"]["requests"][resource]).filter(|_| container.is_none()) {
        return Ok(whole);
    }
    let sidecars = items(&spec["initContainers"]).iter().filter(|it| it["restartPolicy"] == "Always");
    let counted = items(&spec["containers"]).iter().chain(sidecars);
    counted.filter(|it| container.is_none_or(|name| it["name"] == name)).try_fold(0, |sum: i64, it| {
        let own = millis(&it["resources"]["requests"][resource]);
        let name = it["name"].as_str().unwrap_or_default();
        own.map(|own| sum.saturating_add(own)).ok_or_else(|| format!("container {name} requests no {resource}"))
    })
}

/// Whether `new` differs enough from what the hub has. The words of an error vary, so one is as good as another.
pub fn is_news(metric: &Metric, old: &Reading, new: &Reading) -> bool {
    let at_target = match metric.level() {
        Some((TargetType::Utilization, percent)) => i128::from(new.measured.requests) * i128::from(percent) / 100,
        Some((TargetType::AverageValue, each)) => i128::from(new.measured.pods.max(1)) * i128::from(each),
        other => other.map_or(0, |(_, level)| level.into()),
    };
    old.error.is_some() != new.error.is_some()
        || (old.measured, old.missing, old.unready) != (new.measured, new.missing, new.unready)
        || i128::from(old.value.abs_diff(new.value)) > at_target.max(old.value.into()) / (100 / NEWS)
}

/// As a query parameter has it.
pub fn selector_text(selector: Option<&LabelSelector>) -> String {
    let equalities = selector.iter().flat_map(|it| &it.match_labels).map(|(key, value)| format!("{key}={value}"));
    let tests = selector.iter().flat_map(|it| &it.match_expressions).map(|test| match test.operator.as_str() {
        "Exists" => test.key.clone(),
        "DoesNotExist" => format!("!{}", test.key),
        operator => format!("{} {} ({})", test.key, operator.to_lowercase(), test.values.join(",")),
    });
    equalities.chain(tests).collect::<Vec<_>>().join(",")
}
