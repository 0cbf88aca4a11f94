use serde_json::{Value, json};

use super::{
    fit::{Demand, Unborn, on_nodes, within_quotas},
    survey::{Traits, grades, node_of, quota_left, survey},
};
use crate::{
    api::{capacity::Report, cluster::default_models},
    decide::{
        capacity::{node_share, pod_share},
        fixtures::{binding, merged},
    },
};

fn node(name: &str, cpu: u32, fields: Value) -> Value {
    let metadata = json!({"name": name, "labels": {"host": name, "os": "linux"}});
    merged(json!({"metadata": metadata, "status": {"allocatable": {"cpu": cpu, "memory": "20Gi", "pods": 10}}}), fields)
}

fn pod(node: Option<&str>, cpu: u32) -> Value {
    json!({"spec": {"nodeName": node, "containers": [{"resources": {"requests": {"cpu": cpu}}}]}})
}

fn report(nodes: &[Value], pods: &[Value]) -> Report {
    let nodes: Vec<_> = nodes.iter().map(|node| (Traits::of(node), node_share(node).amounts)).collect();
    let pods: Vec<_> = pods.iter().map(|pod| (node_of(pod), pod_share(pod).amounts)).collect();
    survey(nodes.iter().map(|(node, offered)| (node, offered)).collect(), pods.iter().map(|(node, it)| (*node, it)))
}

fn demand(cpu: &str, claim: Value) -> Demand {
    let needs = json!({"resourceRequest": {"cpu": cpu}, "nodeClaim": claim, "priorityClassName": "high"});
    Demand::of(&binding(json!({"spec": {"replicaRequirements": needs, "resource": {"namespace": "shop"}}})).spec)
}

#[test]
fn a_replica_counts_only_on_a_node_that_takes_it_whole() {
    let tainted = |effect| json!({"spec": {"taints": [{"key": "gpu", "effect": effect}]}});
    let nodes = [
        node("a", 3, json!({"metadata": {"labels": {"rack": "7"}}})),
        node("b", 3, tainted("PreferNoSchedule")),
        node("c", 8, tainted("NoSchedule")),
        node("d", 8, json!({"spec": {"unschedulable": true}})),
        node("e", 9, json!({})),
    ];
    let report = report(&nodes, &[pod(Some("e"), 5), pod(Some("gone"), 5), pod(None, 50)]);
    let term = |term| json!({"hardNodeAffinity": {"nodeSelectorTerms": [term]}});
    let test = |key, operator, value| json!([{"key": key, "operator": operator, "values": [value]}]);
    for (cpu, claim, expected) in [
        ("2", json!(null), 4),
        ("5", json!(null), 0),
        ("1m", json!(null), 29),
        ("2", json!({"tolerations": [{"key": "gpu"}]}), 8),
        ("2", json!({"tolerations": [{"operator": "Exists"}]}), 12),
        ("2", json!({"nodeSelector": {"host": "e"}}), 2),
        ("2", json!({"nodeSelector": {"os": "windows"}}), 0),
        ("2", term(json!({"matchExpressions": test("rack", "Gt", "6")})), 1),
        ("2", term(json!({"matchExpressions": test("rack", "NotIn", "7")})), 3),
        ("2", term(json!({"matchFields": test("metadata.name", "NotIn", "b")})), 3),
        ("2", term(json!({})), 0),
    ] {
        assert_eq!(on_nodes(&report, &demand(cpu, claim.clone()), &Unborn::default()), expected, "{cpu} {claim}");
    }
}

#[test]
fn pods_that_wait_and_replicas_without_pods_take_their_room_first() {
    let nodes = [node("a", 3, json!({})), node("b", 3, json!({})), node("c", 3, json!({}))];
    let (report, two, mut unborn) = (report(&nodes, &[pod(None, 2)]), demand("2", json!(null)), Unborn::default());
    assert_eq!(on_nodes(&report, &two, &unborn), 2);
    unborn.add(&demand("2", json!({"nodeSelector": {"os": "windows"}})), 9);
    unborn.add(&two, 2);
    assert_eq!([&two, &demand("1", json!(null))].map(|it| on_nodes(&report, it, &unborn)), [0, 3]);
    unborn.add(&two, -2);
    unborn.add(&demand("2", json!({"nodeSelector": {"os": "windows"}})), -9);
    assert_eq!(unborn, Unborn::default());
}

#[test]
fn a_quota_bounds_the_pods_in_its_scope() {
    let by_class =
        |class| json!({"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": [class]}]});
    for (spec, expected) in [
        (json!({"hard": {"requests.cpu": 10}}), 2),
        (json!({"hard": {"limits.cpu": 10, "cpu": 100}}), 4),
        (json!({"hard": {"count/pods": 4, "secrets": 0}, "scopes": ["NotTerminating"]}), 3),
        (json!({"hard": {"pods": 0}, "scopes": ["BestEffort"]}), i64::MAX),
        (json!({"hard": {"pods": 0}, "scopeSelector": by_class("high")}), 0),
        (json!({"hard": {"pods": 0}, "scopeSelector": by_class("low")}), i64::MAX),
    ] {
        let left = quota_left(&json!({"spec": spec, "status": {"used": {"requests.cpu": 3}}}));
        let report = Report { quotas: [("shop".into(), Vec::from_iter(left))].into(), ..Report::default() };
        let (two, mut unborn) = (demand("2", json!(null)), Unborn::default());
        unborn.add(&two, 1);
        assert_eq!(within_quotas(&report, &two, &unborn), expected, "{spec}");
    }
}

#[test]
fn a_node_is_graded_by_its_scarcest_resource() {
    let full = json!({"status": {"allocatable": {"pods": 0}}});
    let nodes = [node("a", 64, json!({})), node("b", 4, json!({})), node("c", 1, json!({})), node("d", 4, full)];
    let counts: Vec<_> =
        grades(&report(&nodes, &[pod(Some("b"), 4)]), &default_models()).iter().map(|it| it.count).collect();
    assert_eq!(counts, [1, 1, 1, 0, 0, 0, 0, 0, 0]);
}

#[test]
fn components_fit_only_where_all_their_pods_do_at_once() {
    let part = |count: u32, cpu: u32, host: Option<&str>| {
        let claim = host.map(|host| json!({"nodeSelector": {"host": host}}));
        json!({"name": "p", "replicas": count, "replicaRequirements": {"resourceRequest": {"cpu": cpu}, "nodeClaim": claim}})
    };
    let report = report(&[node("a", 8, json!({})), node("b", 4, json!({}))], &[]);
    for (parts, expected) in [
        (vec![part(1, 1, None), part(2, 1, None)], 4),
        (vec![part(1, 9, None), part(1, 1, None)], 0),
        (vec![part(1, 5, None), part(1, 5, None)], 0),
        (vec![part(4, 1, None), part(1, 8, None)], 1),
        (vec![part(4, 2, None), part(2, 2, Some("a"))], 1),
        (vec![part(1, 1, None), part(1, 1, Some("gone"))], 0),
        (vec![part(2, 2, None), part(0, 99, None)], 3),
    ] {
        let whole = Demand::of(&binding(json!({"spec": {"replicas": null, "components": parts}})).spec);
        let mut unborn = Unborn::default();
        assert_eq!(on_nodes(&report, &whole, &unborn), expected, "{parts:?}");
        unborn.add(&whole, expected);
        assert_eq!(on_nodes(&report, &whole, &unborn), 0, "{parts:?}");
        unborn.add(&whole, -expected);
        assert_eq!(unborn, Unborn::default());
    }
}
