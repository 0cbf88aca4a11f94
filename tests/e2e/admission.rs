//! What the hub refuses at `kubectl apply`.

use serde_json::{Value, json};

use crate::harness::{api::Api, eventually, objects::*, world::shared};

/// `field` is how the refusal must start.
#[track_caller]
fn refuses(api: &Api, object: Value, field: &str) {
    let (status, reply) = api.try_create(object.clone());
    let said = reply["message"].as_str().unwrap_or_default();
    assert!(status == 422 && said.contains(&format!(": {field}: ")), "{field} in {object}: {status} {said}");
}

#[test]
fn a_propagation_policy_that_cannot_mean_anything_is_refused_with_its_field() {
    let space = shared().space();
    let placed = |placement: Value| json!({"placement": placement});
    let grouped = |groups: Value| json!({"placement": {"clusterAffinity": null, "clusterAffinities": groups}});
    let spread = |constraints: Value| placed(json!({"spreadConstraints": constraints}));
    let testing = |kind: &str, test: Value| placed(json!({"clusterAffinity": {kind: {"matchExpressions": [test]}}}));
    let failing_over = |rules: Value| json!({"propagateDeps": true, "failover": {"application": json!({"decisionConditions": {}}).with(rules)}});
    let overflowing = |group: Value| {
        let mut spec = grouped(json!([json!({"affinityName": "a", "clusterNames": ["x"]}).with(group)]));
        spec["placement"]["replicaScheduling"] = json!({"replicaDivisionPreference": "Aggregated"});
        spec
    };
    let (name, web) = (|name: &str| json!({"affinityName": name}), selector("Deployment/web"));
    let by = |key: &str| json!({"groupByLabelKey": key});
    for (patch, field) in [
        (json!({"preemption": "Always", "resourceSelectors": [web, selector("Job")]}), "resourceSelectors[1].name"),
        (
            json!({"resourceSelectors": [web.clone().with(json!({"namespace": "bank"}))]}),
            "resourceSelectors[0].namespace",
        ),
        (json!({"resourceSelectors": vec![&web; 1001]}), "resourceSelectors"),
        (
            json!({"suspension": {"dispatching": true, "dispatchingOnClusters": {"clusterNames": ["a"]}}}),
            "suspension.dispatchingOnClusters",
        ),
        (json!({"placement": {"clusterAffinities": [name("a")]}}), "placement.clusterAffinities"),
        (grouped(json!([name("a"), name("a")])), "placement.clusterAffinities"),
        (grouped(json!([name("a"), name("b c")])), "placement.clusterAffinities[1].affinityName"),
        (
            grouped(json!([{"affinityName": "a", "exclude": ["x"], "overflowAffinities": [name("b")]}])),
            "placement.clusterAffinities[0].overflowAffinities",
        ),
        (
            overflowing(json!({"clusterNames": null, "overflowAffinities": [name("b")]})),
            "placement.clusterAffinities[0].overflowAffinities",
        ),
        (
            overflowing(json!({"overflowAffinities": [name("b"), name("a")]})),
            "placement.clusterAffinities[0].overflowAffinities[1].affinityName",
        ),
        (
            testing("fieldSelector", json!({"key": "colour", "operator": "In", "values": ["red"]})),
            "placement.clusterAffinity.fieldSelector.matchExpressions[0].key",
        ),
        (
            testing("fieldSelector", json!({"key": "zone", "operator": "Gt", "values": ["1"]})),
            "placement.clusterAffinity.fieldSelector.matchExpressions[0].operator",
        ),
        (
            testing("labelSelector", json!({"key": "a", "operator": "In"})),
            "placement.clusterAffinity.labelSelector.matchExpressions[0].values",
        ),
        (
            placed(json!({"clusterAffinity": {"labelSelector": {"matchLabels": {"a b": "c"}}}})),
            "placement.clusterAffinity.labelSelector.matchLabels[a b]",
        ),
        (placed(json!({"clusterTolerations": [{}, {"operator": "Gt"}]})), "placement.clusterTolerations[1].operator"),
        (
            placed(json!({"workloadAffinity": {"affinity": by("a"), "antiAffinity": by("a")}})),
            "placement.workloadAffinity.antiAffinity",
        ),
        (
            placed(json!({"workloadAffinity": {"affinity": by("")}})),
            "placement.workloadAffinity.affinity.groupByLabelKey",
        ),
        (spread(json!([{"minGroups": 3, "maxGroups": 2}])), "placement.spreadConstraints[0].maxGroups"),
        (spread(json!([{"maxGroups": -1}])), "placement.spreadConstraints[0].maxGroups"),
        (spread(json!([{"minGroups": -1}])), "placement.spreadConstraints[0].minGroups"),
        (
            spread(json!([{"spreadByField": "cluster", "spreadByLabel": "a"}])),
            "placement.spreadConstraints[0].spreadByLabel",
        ),
        (spread(json!([{}, {"spreadByField": "cluster"}])), "placement.spreadConstraints"),
        (spread(json!([{"spreadByField": "region"}])), "placement.spreadConstraints"),
        (json!({"failover": {"application": {"decisionConditions": {}}}}), "failover.application"),
        (
            failing_over(json!({"decisionConditions": {"tolerationSeconds": -1}})),
            "failover.application.decisionConditions.tolerationSeconds",
        ),
        (failing_over(json!({"gracePeriodSeconds": 0})), "failover.application.gracePeriodSeconds"),
        (
            failing_over(json!({"gracePeriodSeconds": 5, "purgeMode": "Never"})),
            "failover.application.gracePeriodSeconds",
        ),
        (
            failing_over(json!({"statePreservation": {"rules": [{"aliasLabelName": "a b", "jsonPath": "{.a}"}]}})),
            "failover.application.statePreservation.rules[0].aliasLabelName",
        ),
    ] {
        let bad = policy("bad", "Deployment/none", &[1]).with(spec(patch));
        refuses(&space, bad.clone(), &format!("spec.{field}"));
        if !field.ends_with(".namespace") {
            refuses(&space, bad.with(json!({"kind": "ClusterPropagationPolicy"})), &format!("spec.{field}"));
        }
    }

    let sound = [
        overflowing(json!({"overflowAffinities": [name("b")]})),
        spread(json!([{"spreadByField": "region", "maxGroups": 0}, {}, {"spreadByLabel": "rack"}])),
        failing_over(json!({"gracePeriodSeconds": 5})),
        json!({"resourceSelectors": (0..1000).map(|n| selector(&format!("Job/{n}"))).collect::<Vec<_>>(), "preemption": "Always"}),
    ];
    for (index, patch) in sound.into_iter().enumerate() {
        space.create(policy(&format!("p{index}"), "Deployment/none", &[1]).with(spec(patch)));
    }
    let id = "propagationpolicy.karmada.io/permanent-id";
    space.expect("PropagationPolicy/p0", "/metadata/labels", json!({id: space.uid("PropagationPolicy/p0")}));
    for (patch, field) in
        [(spec(json!({"schedulerName": "other"})), "spec.schedulerName"), (labelled(id, "other"), "metadata.labels")]
    {
        let (status, reply) = space.try_patch("PropagationPolicy/p0", patch);
        assert!(status == 422 && reply["message"].as_str().unwrap().contains(field), "{reply}");
    }
}

#[test]
fn so_is_an_override_a_quota_a_taint_policy_or_a_webhook() {
    let space = shared().space();
    let overriding = |kind: &str, item: Value| {
        object("OverridePolicy", "bad").with(spec(json!({"overrideRules": [{"overriders": {kind: [item]}}]})))
    };
    let embedded = |patch: Value| overriding("fieldOverrider", json!({"fieldPath": "/data/a", "yaml": [patch]}));
    for (bad, field) in [
        (overriding("labelsOverrider", json!({"operator": "add", "value": {"a": "b c"}})), "labelsOverrider[0].value"),
        (
            overriding("annotationsOverrider", json!({"operator": "add", "value": {"a b": ""}})),
            "annotationsOverrider[0].value[a b]",
        ),
        (
            overriding("imageOverrider", json!({"component": "Tag", "operator": "remove", "predicate": {"path": "x"}})),
            "imageOverrider[0].predicate.path",
        ),
        (overriding("fieldOverrider", json!({"fieldPath": "/data/a"})), "fieldOverrider[0]"),
        (embedded(json!({"subPath": "x", "operator": "remove"})), "fieldOverrider[0].yaml[0].subPath"),
        (embedded(json!({"subPath": "/x", "operator": "add"})), "fieldOverrider[0].yaml[0].value"),
        (embedded(json!({"subPath": "/x", "operator": "remove", "value": 1})), "fieldOverrider[0].yaml[0].value"),
    ] {
        refuses(&space, bad, &format!("spec.overrideRules[0].overriders.{field}"));
    }

    let quota = |overall: Value, cluster: &str, hard: Value| {
        let assignments =
            json!([{"clusterName": "a", "hard": {"cpu": "100m"}}, {"clusterName": cluster, "hard": hard}]);
        object("FederatedResourceQuota", "q").with(spec(json!({"overall": overall, "staticAssignments": assignments})))
    };
    let taint = json!({"key": "a", "effect": "NoSchedule"});
    let webhook = |patch: Value| {
        let sound = json!({"name": "a.example", "clientConfig": {"url": "https://a.example"}, "interpreterContextVersions": ["v1alpha1"]});
        object("ResourceInterpreterWebhookConfiguration", "bad").with(json!({"webhooks": [sound.with(patch)]}))
    };
    let rule = |operations: Value| json!({"rules": [{"operations": operations, "apiGroups": [""], "apiVersions": ["v1"], "kinds": ["None"]}]});
    let sound_override = embedded(json!({"subPath": "/x", "operator": "remove"}));
    for (bad, field) in [
        (sound_override.clone().with(spec(json!({"targetCluster": {}}))), "spec.overrideRules"),
        (
            sound_override.with(selecting(&[selector("Secret").with(json!({"namespace": "bank"}))])),
            "spec.resourceSelectors[0].namespace",
        ),
        (quota(json!({"cpu": 1}), "b", json!({"cpu": 1})), "spec.overall[cpu]"),
        (quota(json!({"cpu": 1}), "b", json!({"memory": 1})), "spec.staticAssignments[1].hard[memory]"),
        (quota(json!({"cpu": 1}), "B", json!({})), "spec.staticAssignments[1].clusterName"),
        (quota(json!({"cpu": 1, "colour": 1}), "b", json!({})), "spec.overall[colour]"),
        (quota(json!({"cpu": 1}), "b", json!({"cpu": "-1"})), "spec.staticAssignments[1].hard"),
        (object("ClusterTaintPolicy", "bad").with(spec(json!({"taints": [taint, taint]}))), "spec.taints"),
        (webhook(json!({"name": "a"})), "webhooks[0].name"),
        (webhook(json!({"timeoutSeconds": 31})), "webhooks[0].timeoutSeconds"),
        (webhook(json!({"clientConfig": {"url": "http://a.example"}})), "webhooks[0].clientConfig.url"),
        (webhook(json!({"clientConfig": {"url": null}})), "webhooks[0].clientConfig"),
        (webhook(json!({"interpreterContextVersions": ["v2"]})), "webhooks[0].interpreterContextVersions"),
        (webhook(rule(json!(["*", "Retain"]))), "webhooks[0].rules[0].operations"),
        (webhook(rule(json!(["Guess"]))), "webhooks[0].rules[0].operations[0]"),
    ] {
        refuses(&space, bad, field);
    }
    space.create(quota(json!({"cpu": "300m", "requests.example.com/gpu": 1}), "b", json!({"cpu": "200m"})));
}

#[test]
fn a_kind_has_one_script_of_each_sort_and_of_bounded_size() {
    let hub = &shared().hub;
    let script = |name: &str, field: &str, text: &str| customization(name, "Unheard", &[(field, text)]);
    refuses(hub, script("long", "retention", &" ".repeat(300_000)), "spec.customizations.retention.luaScript");
    hub.create(script("first", "retention", "--"));
    hub.create(script("other-sort", "statusReflection", "--"));
    eventually("the answer to a second script", 422, || {
        let (status, _) = hub.try_create(script("second", "retention", "--"));
        if status == 201 {
            hub.delete("ResourceInterpreterCustomization/second");
        }
        status
    });
    refuses(hub, script("second", "retention", "--"), "spec.customizations.retention");
}

#[test]
fn a_protected_object_cannot_be_deleted_until_its_label_is_off() {
    let (space, label) = (shared().space(), "resourcetemplate.karmada.io/deletion-protected");
    space.create(policy("p", "ConfigMap/c", &[1]));
    space.create(config_map("c", "hub").with(labelled(label, "Always")));
    space.expect_data("c", json!(["hub", null, null]));
    let (status, reply) = space.call("DELETE", &space.path("ConfigMap/c"), &Value::Null);
    assert!(status == 403 && reply["message"].as_str().unwrap().contains(label), "{reply}");
    space.patch("ConfigMap/c", labelled(label, Value::Null));
    space.delete("ConfigMap/c");
    space.expect_data("c", json!([null, null, null]));
}

#[test]
fn an_autoscaler_is_refused_for_its_bounds_metrics_schedule_or_zone() {
    let space = shared().space();
    let target = spec(json!({"scaleTargetRef": selector("Deployment/web")}));
    let queue =
        |target| json!({"metrics": [{"type": "External", "external": {"metric": {"name": "q"}, "target": target}}]});
    for (patch, field) in [
        (json!({"minReplicas": 4}), "minReplicas"),
        (json!({"minReplicas": 0}), "minReplicas"),
        (json!({"metrics": [{"type": "Pods"}]}), "metrics[0].pods"),
        (queue(json!({"type": "Value", "averageValue": 1})), "metrics[0].external.target"),
        (queue(json!({"type": "Value", "value": "0"})), "metrics[0].external.target.value"),
    ] {
        let autoscaler =
            object("FederatedHPA", "a").with(target.clone()).with(spec(json!({"maxReplicas": 3}).with(patch)));
        refuses(&space, autoscaler, &format!("spec.{field}"));
    }
    let rule =
        json!({"name": "r", "schedule": "*/5 8-18 ? jan,JUL mon-fri", "timeZone": "Asia/Tokyo", "targetReplicas": 0});
    let cron = |patch| {
        object("CronFederatedHPA", "a").with(target.clone()).with(spec(json!({"rules": [rule.clone().with(patch)]})))
    };
    for (patch, field) in [
        (json!({"schedule": "60 * * * *"}), "schedule"),
        (json!({"schedule": "0 0 8 * * *"}), "schedule"),
        (json!({"timeZone": "Europe/Atlantis"}), "timeZone"),
        (json!({"targetReplicas": null}), "targetReplicas"),
        (json!({"targetMinReplicas": 3, "targetMaxReplicas": 2}), "targetMinReplicas"),
    ] {
        refuses(&space, cron(patch), &format!("spec.rules[0].{field}"));
    }
    space.create(cron(json!({"schedule": "0 0 30 2 *"})));
    space.expect_event("CronFederatedHPA/a", "ScaleFailed: spec.rules[0].schedule");
    space.delete("CronFederatedHPA/a");
    space.create(cron(json!({})));
    space.delete("CronFederatedHPA/a");
}
