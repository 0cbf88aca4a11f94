//! Makes a member's report from its nodes, pods and ResourceQuotas.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::Value;

use super::{Requests, narrow};
use crate::api::{
    capacity::{Node, Pool, QuotaLeft, Report},
    cluster::{GradeCount, ResourceModel, Taint, TaintEffect},
    json::{fingerprint, items},
    object::decode,
    quantity::{Amounts, amounts},
};

/// All that decides which pods a node takes, apart from its resources.
#[derive(Debug, Hash, PartialEq)]
pub struct Traits {
    pub name: Box<str>,
    /// As `key=value,key=value`, which takes a third of the memory of a map.
    labels: Box<str>,
    taints: Box<[Taint]>,
}

impl Traits {
    /// Like Kubernetes' scheduler, it goes by a node's taints and not by its conditions.
    pub fn of(node: &Value) -> Self {
        let labels = node["metadata"]["labels"].as_object().into_iter().flatten();
        let labels: Vec<_> =
            labels.map(|(key, value)| format!("{key}={}", value.as_str().unwrap_or_default())).collect();
        let taints = items(&node["spec"]["taints"]).iter().filter_map(|taint| decode::<Taint>(taint).ok());
        let taints = taints.filter(|taint| taint.effect != TaintEffect::PreferNoSchedule);
        let cordon = Taint { key: "node.kubernetes.io/unschedulable".into(), ..Taint::default() };
        let taints = taints.chain((node["spec"]["unschedulable"] == true).then_some(cordon));
        Self {
            name: node["metadata"]["name"].as_str().unwrap_or_default().into(),
            labels: labels.join(",").into(),
            taints: taints.map(|taint| Taint { time_added: None, ..taint }).collect(),
        }
    }

    fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        self.labels.split(',').filter_map(|label| label.split_once('='))
    }
}

/// What stands for a pod's node, in less memory than its name. None if it has none yet.
pub fn node_of(pod: &Value) -> Option<u64> {
    pod["spec"]["nodeName"].as_str().filter(|name| !name.is_empty()).map(|name| fingerprint(&name))
}

/// `nodes` come with what they offer, and `pods` with what they request. The result has no quotas.
pub fn survey<'a>(
    mut nodes: Vec<(&Traits, &Amounts)>,
    pods: impl Iterator<Item = (Option<u64>, &'a Amounts)>,
) -> Report {
    nodes.sort_by_key(|(node, _)| &node.name);
    let resources: BTreeSet<_> =
        nodes.iter().flat_map(|(_, offered)| *offered).filter(|it| *it.1 > 0).map(|it| it.0).collect();
    let mut report = Report { resources: resources.into_iter().cloned().collect(), ..Report::default() };
    let in_order =
        |amounts: &Amounts| report.resources.iter().map(|name| amounts.get(name).copied().map_or(0, narrow)).collect();
    let mut free: Vec<Vec<i64>> = nodes.iter().map(|(_, offered)| in_order(offered)).collect();
    let positions: HashMap<_, _> =
        nodes.iter().enumerate().map(|(at, (node, _))| (fingerprint(&&*node.name), at)).collect();
    let mut waiting = BTreeMap::<_, i64>::new();
    for (node, requests) in pods {
        match node.map(|node| positions.get(&node)) {
            None => *waiting.entry(requests).or_default() += 1,
            Some(None) => {}
            Some(Some(at)) => {
                for (left, name) in free[*at].iter_mut().zip(&report.resources) {
                    *left = (*left - requests.get(name).copied().map_or(0, narrow)).max(0);
                }
            }
        }
    }
    // Pods that wait are ahead of any new one. Where they may run is not kept, so they take the first room there is.
    for (requests, mut count) in
        waiting.into_iter().filter_map(|(unit, count)| Some((Requests::of(unit, &report)?, count)))
    {
        for free in &mut free {
            count = requests.place(free, count);
        }
    }

    let mut holders = HashMap::<_, u32>::new();
    nodes.iter().flat_map(|(node, _)| node.labels()).for_each(|label| *holders.entry(label).or_default() += 1);
    let mut pools = HashMap::new();
    for ((node, _), free) in nodes.iter().zip(free) {
        let (own, shared): (Vec<_>, Vec<_>) = node.labels().partition(|label| holders[label] == 1);
        let (keys, values): (Vec<_>, Vec<_>) = own.into_iter().map(|(key, value)| (key, value.to_owned())).unzip();
        let at = *pools.entry(fingerprint(&(&shared, &keys, &node.taints))).or_insert_with(|| {
            report.pools.push(Pool {
                labels: shared.iter().map(|(key, value)| ((*key).into(), (*value).into())).collect(),
                taints: node.taints.to_vec(),
                own_keys: keys.iter().map(ToString::to_string).collect(),
                nodes: Vec::new(),
            });
            report.pools.len() - 1
        });
        report.pools[at].nodes.push(Node { name: node.name.to_string(), own: values, free });
    }
    report
}

/// What a ResourceQuota has left for pods that request something and run for ever. None if it does not limit those.
pub fn quota_left(quota: &Value) -> Option<QuotaLeft> {
    let (spec, mut classes) = (&quota["spec"], None);
    let covers_all = |scope: &Value| scope == "NotTerminating" || scope == "NotBestEffort";
    for test in items(&spec["scopeSelector"]["matchExpressions"]).iter().filter(|test| !covers_all(&test["scopeName"]))
    {
        let is_by_class = test["scopeName"] == "PriorityClass" && test["operator"] == "In";
        classes = Some(decode(&test["values"]).ok().filter(|_| is_by_class)?);
    }
    let (used, mut left) = (amounts(&quota["status"]["used"]), Amounts::new());
    for (name, hard) in amounts(&spec["hard"]) {
        // A pod's limit is at least its request, which is all that a binding says.
        let resource = match name.strip_prefix("requests.").or(name.strip_prefix("limits.")).unwrap_or(&name) {
            "count/pods" => "pods",
            other => other,
        };
        let amount = (hard - used.get(&name).copied().unwrap_or(0)).max(0);
        left.entry(resource.into()).and_modify(|least| *least = amount.min(*least)).or_insert(amount);
    }
    items(&spec["scopes"]).iter().all(covers_all).then_some(QuotaLeft { classes, left })
}

/// A node counts in the highest grade of which it has every minimum free. A node that takes no pod counts in none.
pub fn grades(report: &Report, models: &[ResourceModel]) -> Vec<GradeCount> {
    let at = |name: &str| report.resources.iter().position(|it| it == name);
    let least = |model: &ResourceModel| {
        Vec::from_iter(model.ranges.iter().map(|it| (at(&it.name), it.min.millis().map_or(0, narrow))))
    };
    let mut grades: Vec<_> =
        models.iter().map(|model| (GradeCount { grade: model.grade, count: 0 }, least(model))).collect();
    grades.sort_by_key(|(count, _)| count.grade);
    for node in report.pools.iter().flat_map(|pool| &pool.nodes) {
        let has = |(at, least): &(Option<usize>, i64)| at.and_then(|at| node.free.get(at)).unwrap_or(&0) >= least;
        if let Some((count, _)) =
            grades.iter_mut().rfind(|(_, least)| has(&(at("pods"), 1000)) && least.iter().all(has))
        {
            count.count += 1;
        }
    }
    grades.into_iter().map(|(count, _)| count).collect()
}
