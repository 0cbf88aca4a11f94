//! A built-in kind's status: what a copy reports, whether it is healthy, and what the template makes of them all.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    conditions,
    custom::{self, Note},
    group_and_kind, job, rollout, scaled,
};
use crate::api::{
    binding::CopyStatus,
    common::{Health, abridge},
    json::{self, condition, items, number},
    object::ObjectKey,
};

const BUDGET_COUNTS: [&str; 4] = ["currentHealthy", "desiredHealthy", "expectedPods", "disruptionsAllowed"];
const AUTOSCALER_COUNTS: [&str; 2] = ["currentReplicas", "desiredReplicas"];
/// The names under which built-in and most custom kinds count what is serving. The first five count their own pods.
const READY_COUNTS: [&str; 7] = [
    "readyReplicas",
    "availableReplicas",
    "numberReady",
    "numberAvailable",
    "ready",
    "currentHealthy",
    "disruptionsAllowed",
];

fn rollout_kind(object: &Value) -> Option<&str> {
    match group_and_kind(object) {
        ("apps", kind @ ("Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet")) => Some(kind),
        _ => None,
    }
}

fn is_load_balancer(service: &Value) -> bool {
    service["spec"]["type"] == "LoadBalancer"
}

/// The part of a copy's status that goes to the hub.
pub fn reflect_status(copy: &Value) -> Option<Value> {
    if let Some(kind) = rollout_kind(copy) {
        return Some(rollout::reflect(kind, copy));
    }
    let mut status = copy["status"].as_object()?.clone();
    let mut keep = |fields: &[&str]| status.retain(|field, _| fields.contains(&field.as_str()));
    match group_and_kind(copy) {
        ("", "Service") if !is_load_balancer(copy) => return None,
        ("", "Service") => keep(&["loadBalancer"]),
        ("batch", "Job") => keep(&job::REFLECTED),
        ("policy", "PodDisruptionBudget") => keep(&[&BUDGET_COUNTS[..], &["disruptedPods"]].concat()),
        ("autoscaling", "HorizontalPodAutoscaler") => keep(&AUTOSCALER_COUNTS),
        _ => {}
    }
    if matches!(group_and_kind(copy), ("policy", "PodDisruptionBudget") | ("autoscaling", "HorizontalPodAutoscaler")) {
        status.extend(conditions::in_brief(&copy["status"]).map(|brief| ("conditions".into(), brief)));
    }
    Some(status.into())
}

/// `note` is that on its Work.
pub fn health(copy: &Value, note: &Note) -> Health {
    let status = &copy["status"];
    let has_address = || {
        items(&status["loadBalancer"]["ingress"]).iter().any(|at| at["ip"].is_string() || at["hostname"].is_string())
    };
    let is_outdated =
        status["observedGeneration"].as_i64().is_some_and(|seen| seen < number(&copy["metadata"]["generation"]));
    let is_healthy = match group_and_kind(copy) {
        ("", "Pod") if status["phase"] == "Succeeded" => true,
        ("", "Pod") | ("policy", "PodDisruptionBudget") if is_outdated => false,
        ("", "Service") => !is_load_balancer(copy) || has_address(),
        ("networking.k8s.io", "Ingress") => has_address(),
        ("", "PersistentVolumeClaim") => status["phase"] == "Bound",
        ("", "PersistentVolume") => status["phase"] != "Failed",
        ("", "Pod") => condition(status, "Ready")["status"] == "True",
        ("batch", "Job") => !job::is(status, "Failed"),
        ("policy", "PodDisruptionBudget") => number(&status["currentHealthy"]) >= number(&status["desiredHealthy"]),
        (group, _) if custom::may_be_custom(group) => return custom::health::judge(copy, note).0,
        _ => rollout_kind(copy).is_none_or(|kind| rollout::is_healthy(kind, copy)),
    };
    if is_healthy { Health::Healthy } else { Health::Unhealthy }
}

/// Whether an object with this status has run to its end, so that making it again would run it again.
pub fn has_finished(object: &ObjectKey, status: &Value) -> bool {
    let known = custom::known::find(&object.group, &object.kind);
    (object.is("batch", "Job") && job::has_finished(status))
        || (object.is("", "Pod") && status["phase"] == "Succeeded")
        || known.is_some_and(|known| known.succeeded.shown(&Value::Null, status).is_some())
}

pub fn may_finish(object: &ObjectKey) -> bool {
    let known = custom::known::find(&object.group, &object.kind);
    object.is("batch", "Job") || object.is("", "Pod") || known.is_some_and(|known| !known.succeeded.is_empty())
}

/// How many pods a copy's reported status counts as ready.
pub fn ready_count(status: &Value) -> i64 {
    READY_COUNTS[..5].iter().map(|count| number(&status[count])).max().unwrap_or(0)
}

/// Whether a copy's reported status leaves room for pods of an earlier manifest. None if the kind does not say.
pub fn has_old_pods(object: &ObjectKey, status: &Value) -> Option<bool> {
    let count = |field: &str| number(&status[field]);
    let (all, updated) = match (object.group.as_str(), object.kind.as_str()) {
        ("apps", "Deployment" | "StatefulSet") => (count("replicas"), count("updatedReplicas")),
        ("apps", "DaemonSet") => (count("currentNumberScheduled"), count("updatedNumberScheduled")),
        // These never replace the pods that they have.
        ("apps", "ReplicaSet") => (count("replicas"), 0),
        ("batch", "CronJob") => return Some(!items(&status["active"]).is_empty()),
        _ => return None,
    };
    // A controller that has never reported has made no pods.
    let is_outdated = (1..count("generation")).contains(&count("observedGeneration"));
    Some(all > updated || is_outdated)
}

/// Takes out of a copy's last status the claims that need its member to be in touch.
pub fn out_of_touch(status: &mut Value) {
    for count in READY_COUNTS {
        if let Some(count) = status.get_mut(count).filter(|count| count.is_number()) {
            *count = 0.into();
        }
    }
    for condition in json::items_mut(status, "/conditions") {
        if condition["type"] == "Ready" || condition["type"] == "Available" {
            json::set(condition, &["status"], "Unknown");
        }
    }
    json::items_mut(status, "/containerStatuses")
        .iter_mut()
        .for_each(|container| json::set(container, &["ready"], false));
}

/// The template's status, from that of the copy in each cluster that should have one. None leaves it as it is.
pub fn aggregate_status(template: &Value, copies: &[CopyStatus], now: &str) -> Option<Value> {
    let mut sum = Sum::of(template, copies, now);
    match group_and_kind(template) {
        ("batch", "Job") => job::aggregate(&mut sum),
        ("batch", "CronJob") => sum.merge_schedules(),
        ("", "Service") if is_load_balancer(template) => sum.merge_addresses(),
        ("networking.k8s.io", "Ingress") => sum.merge_addresses(),
        ("", "Pod") => sum.merge_pods(),
        ("", "PersistentVolume") => drop(sum.take_phase(&["Failed", "Pending", "Available", "Bound", "Released"])),
        ("", "PersistentVolumeClaim") => drop(sum.take_phase(&["Lost", "Pending", "Bound"])),
        ("policy", "PodDisruptionBudget") => sum.merge_budgets(),
        ("autoscaling", "HorizontalPodAutoscaler") => {
            sum.add_up(&AUTOSCALER_COUNTS);
            conditions::merge(&mut sum);
        }
        _ => rollout::aggregate(rollout_kind(template)?, &mut sum),
    }
    Some(sum.status)
}

/// A template's status in the making.
pub(super) struct Sum<'a> {
    pub template: &'a Value,
    copies: &'a [CopyStatus],
    /// Each copy's status, or null.
    pub reports: Vec<&'a Value>,
    pub status: Value,
    pub now: &'a str,
}

impl<'a> Sum<'a> {
    pub fn of(template: &'a Value, copies: &'a [CopyStatus], now: &'a str) -> Self {
        let reports = copies.iter().map(|copy| copy.status.as_ref().map_or(&Value::Null, |status| &status.0)).collect();
        let status = Some(template["status"].clone()).filter(Value::is_object).unwrap_or_else(|| json!({}));
        Self { template, copies, reports, status, now }
    }

    /// The server shows some zeros and leaves out others, so a zero is written only over something else.
    pub fn add_up(&mut self, counts: &[&str]) {
        for count in counts {
            let total = self.reports.iter().fold(0i64, |total, report| total.saturating_add(number(&report[count])));
            if total != number(&self.status[count]) {
                json::set(&mut self.status, &[count], total.clamp(0, i32::MAX.into()));
            }
        }
    }

    pub fn are_all_healthy(&self) -> bool {
        // Until its Work is applied, a copy's health is that of what it ran before.
        let is_healthy = |copy: &CopyStatus| copy.applied == Some(true) && copy.health == Some(Health::Healthy);
        !self.copies.is_empty() && self.copies.iter().all(is_healthy)
    }

    pub fn clusters_where(&self, test: impl Fn(&Value) -> bool) -> Option<String> {
        let passing = self.copies.iter().zip(&self.reports).filter(|(_, report)| test(report));
        let names: Vec<_> = passing.map(|(copy, _)| copy.cluster_name.as_str()).collect();
        (!names.is_empty()).then(|| abridge(&names.join(", ")))
    }

    /// Sets a condition, and keeps whatever the server added to it.
    pub fn record(&mut self, type_: &str, holds: bool, reason: &str, message: &str) {
        let mut conditions = items(&self.status["conditions"]).to_vec();
        let index = conditions.iter().position(|old| old["type"] == type_).unwrap_or_else(|| {
            conditions.push(json!({"type": type_}));
            conditions.len() - 1
        });
        let (condition, status) = (&mut conditions[index], if holds { "True" } else { "False" });
        if condition["status"] != status {
            json::set(condition, &["lastTransitionTime"], self.now);
        }
        json_patch::merge(condition, &json!({"status": status, "reason": reason, "message": message}));
        json::set(&mut self.status, &["conditions"], conditions);
    }

    fn replace(&mut self, path: &[&str], value: Option<impl Into<Value>>) {
        match value {
            Some(value) => json::set(&mut self.status, path, value),
            None => drop(json::remove(&mut self.status, path)),
        }
    }

    /// Every copy's items at a path, each once, in a fixed order.
    fn merge_lists(&mut self, path: &[&str]) {
        let all = self.reports.iter().flat_map(|report| items(json::get(report, path)));
        let distinct: BTreeMap<_, _> = all.map(|item| (item.to_string(), item.clone())).collect();
        self.replace(path, Some(distinct.into_values().collect::<Vec<_>>()).filter(|list| !list.is_empty()));
    }

    fn merge_addresses(&mut self) {
        // A tool takes the first address for readiness. Later ones are not held back, since DNS may follow them.
        let is_first = items(&self.status["loadBalancer"]["ingress"]).is_empty();
        if !(is_first && scaled::is_for_a_tool(self.template)) || self.are_all_healthy() {
            self.merge_lists(&["loadBalancer", "ingress"]);
        }
    }

    fn merge_schedules(&mut self) {
        self.merge_lists(&["active"]);
        for time in ["lastScheduleTime", "lastSuccessfulTime"] {
            self.replace(&[time], self.reports.iter().filter_map(|report| report[time].as_str()).max());
        }
    }

    fn merge_budgets(&mut self) {
        self.add_up(&BUDGET_COUNTS);
        conditions::merge(self);
        let mut disrupted = serde_json::Map::new();
        for (copy, report) in self.copies.iter().zip(&self.reports) {
            let pods = report["disruptedPods"].as_object().into_iter().flatten();
            disrupted.extend(pods.map(|(pod, time)| (format!("{}/{pod}", copy.cluster_name), time.clone())));
        }
        self.replace(&["disruptedPods"], Some(disrupted).filter(|pods| !pods.is_empty()));
    }

    /// Takes the first of `phases` that any copy is in, and returns that copy's status. One with none is Pending.
    fn take_phase(&mut self, phases: &[&str]) -> Option<&'a Value> {
        let is_in = |report: &Value, phase: &str| report["phase"].as_str().unwrap_or("Pending") == phase;
        let (phase, report) =
            phases.iter().find_map(|phase| Some((phase, *self.reports.iter().find(|report| is_in(report, phase))?)))?;
        json::set(&mut self.status, &["phase"], *phase);
        Some(report)
    }

    fn merge_pods(&mut self) {
        let Some(slowest) = self.take_phase(&["Failed", "Unknown", "Pending", "Running", "Succeeded"]) else { return };
        for list in ["containerStatuses", "initContainerStatuses"] {
            let mut containers = items(&slowest[list]).to_vec();
            // The hub lets no container start again once it has ended, but another copy's may be shown next.
            if slowest["phase"] != "Succeeded" {
                containers.iter_mut().for_each(|container| drop(json::remove(container, &["state", "terminated"])));
            }
            self.replace(&[list], Some(containers).filter(|containers| !containers.is_empty()));
        }
        match self.clusters_where(|report| condition(report, "Ready")["status"] != "True") {
            None => self.record("Ready", true, "CopiesReady", "ready in every cluster"),
            Some(names) => self.record("Ready", false, "CopiesNotReady", &format!("not in {names}")),
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::decide::fixtures::{merged, typed};

    /// Also checks that summing again changes nothing.
    pub fn summed(template: &Value, copies: &[Value]) -> Value {
        let item = |(index, copy): (usize, &Value)| {
            let (name, applied) = (format!("c{index}"), copy["unapplied"].is_null());
            typed(
                json!({"clusterName": name, "applied": applied, "status": reflect_status(copy), "health": health(copy, &Note::default())}),
            )
        };
        let items: Vec<_> = copies.iter().enumerate().map(item).collect();
        let mut template = template.clone();
        template["status"] = aggregate_status(&template, &items, "then").unwrap();
        assert_eq!(aggregate_status(&template, &items, "later").as_ref(), Some(&template["status"]));
        template["status"].take()
    }

    fn object(type_: &str, status: &Value) -> Value {
        let (api_version, kind) = type_.split_once(' ').unwrap();
        json!({"apiVersion": api_version, "kind": kind, "spec": {"type": "LoadBalancer"}, "status": status})
    }

    #[test]
    fn each_kind_sums_up_in_its_own_way() {
        let at = |ips: &[&str]| json!({"loadBalancer": {"ingress": ips.iter().map(|ip| json!({"ip": ip})).collect::<Vec<_>>()}});
        let phase = |phase: &str| json!({"phase": phase});
        for (type_, first, second, expected) in [
            ("v1 Service", at(&["2", "1"]), at(&["1"]), at(&["1", "2"])),
            ("networking.k8s.io/v1 Ingress", at(&["2"]), at(&["1"]), at(&["1", "2"])),
            ("v1 PersistentVolumeClaim", phase("Bound"), json!(null), phase("Pending")),
            ("v1 PersistentVolumeClaim", phase("Bound"), phase("Bound"), phase("Bound")),
            ("v1 PersistentVolume", phase("Bound"), phase("Failed"), phase("Failed")),
            ("apps/v1 DaemonSet", json!({"numberReady": 1}), json!({"numberReady": 2}), json!({"numberReady": 3})),
            (
                "autoscaling/v2 HorizontalPodAutoscaler",
                json!({"desiredReplicas": 1, "lastScaleTime": "1"}),
                json!({"desiredReplicas": 2}),
                json!({"desiredReplicas": 3}),
            ),
            (
                "policy/v1 PodDisruptionBudget",
                json!({"expectedPods": 1, "disruptedPods": {"p": "1"}}),
                json!({"expectedPods": 2}),
                json!({"expectedPods": 3, "disruptedPods": {"c0/p": "1"}}),
            ),
            (
                "batch/v1 CronJob",
                json!({"active": [{"name": "b"}], "lastScheduleTime": "2"}),
                json!({"active": [{"name": "a"}], "lastScheduleTime": "1"}),
                json!({"active": [{"name": "a"}, {"name": "b"}], "lastScheduleTime": "2"}),
            ),
        ] {
            let mut template = object(type_, &json!({}));
            template["metadata"] = json!({"generation": 1});
            assert_eq!(summed(&template, &[object(type_, &first), object(type_, &second)]), expected, "{type_}");
        }
    }

    #[test]
    fn the_conditions_that_tools_read_are_the_worst_of_the_copies() {
        for (type_, name, good, bad) in [
            ("autoscaling/v2 HorizontalPodAutoscaler", "ScalingActive", "True", "False"),
            ("autoscaling/v2 HorizontalPodAutoscaler", "ScalingLimited", "False", "True"),
            ("policy/v1 PodDisruptionBudget", "DisruptionAllowed", "True", "False"),
            ("apps/v1 ReplicaSet", "ReplicaFailure", "False", "True"),
        ] {
            let copy =
                |state| object(type_, &json!({"conditions": [{"type": name, "status": state, "reason": state}]}));
            let status = summed(&object(type_, &json!({})), &[copy(good), copy(bad)]);
            let expected =
                json!({"type": name, "status": bad, "reason": bad, "message": "in c1", "lastTransitionTime": "then"});
            assert_eq!(*condition(&status, name), expected);
            let mended = summed(&object(type_, &status), &[object(type_, &json!({}))]);
            assert_eq!(*condition(&mended, name), Value::Null, "{name}");
        }
    }

    #[test]
    fn a_tool_sees_no_first_address_until_every_copy_has_one() {
        let at = |ip: &str| json!({"loadBalancer": {"ingress": [{"ip": ip}]}});
        let marks = json!({"metadata": {"annotations": {"meta.helm.sh/release-name": "web"}}});
        for (before, second, expected) in
            [(json!({}), json!({}), json!({})), (json!({}), at("1"), at("1")), (at("2"), json!({}), at("1"))]
        {
            let template = merged(object("v1 Service", &before), marks.clone());
            assert_eq!(summed(&template, &[object("v1 Service", &at("1")), object("v1 Service", &second)]), expected);
        }
    }

    #[test]
    fn a_pod_is_as_far_along_as_its_slowest_copy_and_not_ready_out_of_touch() {
        let ready = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
        let mut lost = ready.clone();
        out_of_touch(&mut lost);
        for (second, phase, is_ready) in [
            (ready.clone(), "Running", "True"),
            (lost, "Running", "False"),
            (json!({"phase": "Pending"}), "Pending", "False"),
            (merged(ready.clone(), json!({"phase": "Failed", "conditions": null})), "Failed", "False"),
        ] {
            let status = summed(&object("v1 Pod", &json!({})), &[object("v1 Pod", &ready), object("v1 Pod", &second)]);
            assert_eq!([&status["phase"], &condition(&status, "Ready")["status"]], [phase, is_ready]);
        }
    }

    #[test]
    fn a_kind_without_a_test_of_health_is_healthy() {
        for (type_, status, expected) in [
            ("other.example/v1 Thing", json!({"phase": "Odd"}), Health::Healthy),
            ("v1 Service", json!({}), Health::Unhealthy),
            ("v1 Service", json!({"loadBalancer": {"ingress": [{"hostname": "h"}]}}), Health::Healthy),
            ("v1 PersistentVolumeClaim", json!({"phase": "Pending"}), Health::Unhealthy),
            ("v1 Pod", json!({"phase": "Succeeded"}), Health::Healthy),
            ("policy/v1 PodDisruptionBudget", json!({"currentHealthy": 1, "desiredHealthy": 2}), Health::Unhealthy),
        ] {
            assert_eq!(health(&object(type_, &status), &Note::default()), expected, "{type_} {status}");
        }
    }

    #[test]
    fn a_status_about_an_earlier_generation_is_not_health() {
        for type_ in ["v1 Pod", "policy/v1 PodDisruptionBudget"] {
            for (observed, expected) in [(1, Health::Unhealthy), (2, Health::Healthy)] {
                let status =
                    json!({"observedGeneration": observed, "conditions": [{"type": "Ready", "status": "True"}]});
                let copy = merged(object(type_, &status), json!({"metadata": {"generation": 2}}));
                assert_eq!(health(&copy, &Note::default()), expected, "{type_} {observed}");
            }
        }
    }

    #[test]
    fn old_pods_may_be_there_until_the_controller_has_counted_none_at_this_generation() {
        let counted = |observed, all, updated| json!({"generation": 2, "observedGeneration": observed, "replicas": all, "updatedReplicas": updated});
        for (type_, status, expected) in [
            ("apps/v1 Deployment", counted(2, 3, 3), Some(false)),
            ("apps/v1 Deployment", counted(2, 3, 1), Some(true)),
            ("apps/v1 Deployment", counted(1, 3, 3), Some(true)),
            ("apps/v1 Deployment", json!({"generation": 2}), Some(false)),
            ("apps/v1 StatefulSet", counted(2, 3, 2), Some(true)),
            ("apps/v1 ReplicaSet", counted(2, 3, 3), Some(true)),
            ("apps/v1 DaemonSet", json!({"currentNumberScheduled": 2, "updatedNumberScheduled": 1}), Some(true)),
            ("batch/v1 CronJob", json!({"active": [{"name": "a"}]}), Some(true)),
            ("batch/v1 CronJob", json!({}), Some(false)),
            ("other.example/v1 Thing", counted(2, 3, 1), None),
        ] {
            assert_eq!(has_old_pods(&ObjectKey::of(&object(type_, &status)), &status), expected, "{type_} {status}");
        }
    }
}
