use serde_json::json;

use super::*;
use crate::{
    api::{binding::CopyStatus, common::Health, json::condition, marks::TEMPLATE_GENERATION, object::ObjectKey},
    decide::{
        fixtures::{merged, typed},
        interpret::{has_finished, out_of_touch},
    },
};

fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}

fn object(type_: &str, spec: Value) -> Value {
    let (group, kind) = type_.split_once(' ').unwrap();
    let metadata =
        json!({"namespace": "shop", "name": "o", "generation": 2, "annotations": {TEMPLATE_GENERATION: "2"}});
    json!({"apiVersion": format!("{group}/v1"), "kind": kind, "metadata": metadata, "spec": spec})
}

/// `version` is merged into one of an open schema with both subresources.
fn described(object: &Value, version: Value) -> Description {
    let scale = json!({"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.pods.up"});
    let base = json!({"name": "v1", "subresources": {"status": {}, "scale": scale}});
    let version = crd::versions(&json!({"spec": {"versions": [merged(base, version)]}})).remove("v1");
    Description::of(object, version.map(Arc::new)).unwrap()
}

fn with_schema(properties: &str) -> Value {
    json!({"schema": {"openAPIV3Schema": {"properties": yaml(properties)}}})
}

const POD: &str =
    "{containers: [{name: c, resources: {requests: {cpu: 0.5}}}], serviceAccountName: a, nodeSelector: {k: v}}";

#[test]
fn the_count_is_where_the_scale_subresource_has_it() {
    for (spec, expected) in [
        (json!({"size": 6}), Ok(Some(6))),
        (json!({}), Ok(None)),
        (json!({"size": "six"}), Err("spec.size is not a count".into())),
        (json!({"size": -1}), Err("spec.size is not a count".into())),
    ] {
        let pool = object("test.example Pool", spec);
        assert_eq!(described(&pool, json!({})).count(&pool), expected);
        assert_eq!(described(&pool, json!({"subresources": null})).count(&pool), Ok(None));
    }
    let mut pool = object("test.example Pool", json!({"size": 6}));
    described(&pool, json!({})).revise(&mut pool, 2);
    assert_eq!(pool["spec"], json!({"size": 2}));
}

#[test]
fn a_pod_template_is_found_by_the_schema() {
    let containers = "properties: {containers: {type: array}}";
    let open = "x-kubernetes-preserve-unknown-fields: true";
    for (schema, spec, is_counted, is_found) in [
        (format!("{{{open}}}"), "{template: {spec: POD}}", true, true),
        (format!("{{properties: {{jobTemplate: {{{open}}}}}}}"), "{jobTemplate: {spec: POD}}", true, true),
        (format!("{{properties: {{w: {{properties: {{spec: {{{containers}}}}}}}}}}}"), "{w: {spec: POD}}", true, true),
        (
            format!("{{properties: {{sets: {{items: {{properties: {{pod: {{{containers}}}}}}}}}}}}}"),
            "{sets: [{pod: POD}, {pod: POD}]}",
            false,
            true,
        ),
        (format!("{{{containers}}}"), "POD", false, false),
        (format!("{{{open}}}"), "{template: {spec: {serviceAccountName: a}}}", false, false),
    ] {
        let pool = object("test.example Pool", yaml(&spec.replace("POD", POD)));
        let description = described(&pool, with_schema(&format!("spec: {schema}")));
        let needs =
            json!({"namespace": "shop", "nodeClaim": {"nodeSelector": {"k": "v"}}, "resourceRequest": {"cpu": "500m"}});
        assert_eq!(
            json!(description.workload(&pool).unwrap().requirements),
            json!(is_counted.then_some(needs)),
            "{spec}"
        );
        assert_eq!(description.dependencies(&pool).map(|all| all.len()), is_found.then_some(1), "{spec}");
        assert_eq!(description.note(&pool).pods_in(&pool).is_empty(), !is_found, "{spec}");
    }
}

fn judged(type_: &str, spec: Value, version: Value, status: &str) -> String {
    let copy = merged(object(type_, spec), json!({"status": yaml(status)}));
    let (health, why) = health::judge(&copy, &described(&copy, version).note(&copy));
    format!("{health:?}{}", why.map(|why| format!(": {why}")).unwrap_or_default())
}

#[test]
fn health_follows_the_conventions() {
    let (plain, inline) = (json!({"subresources": {"scale": null}}), json!({"subresources": null}));
    let prints = merged(
        plain.clone(),
        json!({"additionalPrinterColumns": [{"jsonPath": ".status.conditions[?(@.type=='Ready')].status"}]}),
    );
    let only_scale = json!({"subresources": {"status": null}});
    let (scaled, counts_ready) = (json!({}), with_schema("status: {properties: {readyReplicas: {}}}"));
    for (version, status, expected) in [
        (&plain, "null", "Healthy"),
        (&plain, "{phase: Odd}", "Healthy"),
        (&plain, "{observedGeneration: 1}", "Unhealthy: its controller has not seen its latest spec"),
        (&plain, "{observedGeneration: '1'}", "Unhealthy: its controller has not seen its latest spec"),
        (&inline, "{observedGeneration: 1}", "Healthy"),
        (
            &plain,
            "conditions: [{type: Ready, status: 'True', observedGeneration: 1}]",
            "Unhealthy: its controller has not seen its latest spec",
        ),
        (&plain, "conditions: [{type: Ready, status: 'False', message: m}]", "Unhealthy: Ready is False: m"),
        (
            &plain,
            "conditions: [{type: Ready, status: 'True'}, {type: Stalled, status: 'True', reason: r}]",
            "Unhealthy: Stalled is True: r",
        ),
        (&plain, "conditions: [{type: Reconciling, status: 'True'}]", "Unhealthy: Reconciling is True"),
        (&prints, "{observedGeneration: -1}", "Unknown: its controller has reported nothing"),
        (&prints, "{observedGeneration: 2}", "Unhealthy: it has no Ready condition yet"),
        (&scaled, "{}", "Unknown: its controller has reported nothing"),
        (&scaled, "pods: {up: 2}", "Unhealthy: status.pods.up is 2 of 3"),
        (&scaled, "pods: {up: 3}", "Healthy"),
        (&only_scale, "null", "Unknown: its controller has reported nothing"),
        (&only_scale, "pods: {up: 0}", "Unhealthy: status.pods.up is 0 of 3"),
        (&counts_ready, "pods: {up: 3}", "Unhealthy: status.readyReplicas is 0 of 3"),
        (&counts_ready, "conditions: [{type: Ready, status: 'True'}]", "Healthy"),
        (
            &counts_ready,
            "{readyReplicas: 1, conditions: [{type: Ready, status: 'True'}]}",
            "Unhealthy: status.readyReplicas is 1 of 3",
        ),
    ] {
        assert_eq!(judged("test.example Pool", json!({"size": 3}), version.clone(), status), expected, "{status}");
    }
}

/// As the applier reports each, with these statuses. It also checks that summing again changes nothing.
fn summed(type_: &str, version: Value, before: Value, statuses: &[&str]) -> Value {
    let mut template = merged(object(type_, json!({"size": 1})), json!({"status": before}));
    let description = described(&template, version);
    let report = |(index, text): (usize, &&str)| {
        let (mut copy, note) = (template.clone(), description.note(&template));
        copy["status"] = yaml(text.trim_start_matches("lost "));
        let (mut status, mut health) = (copy["status"].clone(), health::judge(&copy, &note).0);
        health::generation_to_report(&copy, &note).inspect(|generation| status[health::GENERATION] = json!(generation));
        if text.starts_with("lost ") {
            out_of_touch(&mut status);
            health = Health::Unknown;
        }
        typed(json!({"clusterName": format!("c{index}"), "applied": true, "status": status, "health": health}))
    };
    let copies: Vec<CopyStatus> = statuses.iter().enumerate().map(report).collect();
    let Some(status) = description.aggregate_status(&template, &copies, "then") else { return Value::Null };
    template["status"] = status.clone();
    assert_eq!(description.aggregate_status(&template, &copies, "later").unwrap_or(status.clone()), status);
    status
}

#[test]
fn the_hub_has_sums_and_the_worst_of_each_condition() {
    let sum = |before: &Value, statuses: &[&str]| summed("test.example Pool", json!({}), before.clone(), statuses);
    let good = "{observedGeneration: 2, phase: Up, pods: {up: 1}, readyReplicas: 1, conditions: [{type: Ready, status: 'True'}]}";
    let bad = "{observedGeneration: 2, phase: Down, conditions: [{type: Ready, status: 'False', message: m}, {type: Stalled, status: 'True'}]}";
    let brief =
        |status: &Value, type_| json!([condition(status, type_)["status"], condition(status, type_)["message"]]);
    let well = sum(&Value::Null, &[good, good]);
    assert_eq!(
        json!([well["pods"]["up"], well["readyReplicas"], well["observedGeneration"], well["phase"]]),
        json!([2, 2, 2, "Up"])
    );
    assert_eq!(brief(&well, "Ready"), json!(["True", "in c0, c1"]));
    assert!(!well.to_string().contains("fairlead.dev"), "{well}");

    let ill = sum(&Value::Null, &[good, bad]);
    assert_eq!(json!([ill["pods"]["up"], ill["observedGeneration"], ill["phase"]]), json!([1, 0, "Down"]));
    assert_eq!(
        [brief(&ill, "Ready"), brief(&ill, "Stalled")],
        [json!(["False", "in c1: m"]), json!(["True", "in c1"])]
    );
    assert_eq!(sum(&ill, &[good, good]), well);

    for (statuses, ready) in [(&[good, "null"][..], 1), (&[good, &format!("lost {good}")], 1), (&["null"], 0), (&[], 0)]
    {
        let doubtful = sum(&well, statuses);
        assert_eq!(
            json!([doubtful["phase"], doubtful["readyReplicas"], brief(&doubtful, "Ready")[0]]),
            json!([null, ready, "Unknown"])
        );
    }
    assert_eq!(sum(&json!({"phase": "of a controller on the hub"}), &["null"]), Value::Null);
}

#[test]
fn the_hub_gets_only_a_status_that_its_crd_stores() {
    let newer = ["{pods: {up: 1, new: 1}, added: 1, open: {a: 1}}"];
    let schema = "status: {properties: {pods: {properties: {up: {}}}, open: {additionalProperties: {type: integer}}}}";
    let sum = |version| summed("test.example Pool", version, Value::Null, &newer);
    assert_eq!(sum(with_schema(schema)), json!({"pods": {"up": 1}, "open": {"a": 1}}));
    assert_eq!(sum(json!({"subresources": {"status": null}})), Value::Null);
}

/// `cases.yaml` has each known kind.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    kinds: Vec<String>,
    spec: String,
    runs: String,
    needs: String,
    statuses: Vec<(String, String)>,
}

#[test]
fn each_known_kind_has_its_components_its_dependencies_and_its_health() {
    let cases: Vec<Case> = serde_saphyr::from_str(include_str!("cases.yaml")).unwrap();
    let known = known::ALL.iter().flat_map(|it| it.kinds.iter().map(|kind| format!("{} {kind}", it.group)));
    assert_eq!(BTreeSet::from_iter(known), cases.iter().flat_map(|case| case.kinds.clone()).collect());
    for (case, type_) in cases.iter().flat_map(|case| case.kinds.iter().map(move |kind| (case, kind))) {
        let role = type_.split(' ').nth(1).unwrap().replace("XGBoost", "xgb").replace("Job", "").to_lowercase();
        let spec = yaml(&case.spec.replace("TEMPLATE", "{spec: POD}").replace("POD", POD).replace("ROLE", &role));
        let template = object(type_, spec.clone());
        let (description, version) =
            (Description::of(&template, None).unwrap(), json!({"subresources": {"scale": null}}));
        let workload = description.workload(&template).unwrap();
        let sized = |name: &str, count: i32, needs: Option<&PodRequirements>| {
            let amounts = needs.iter().flat_map(|it| it.resource_request.values()).map(|it| format!(" {it}"));
            format!("{name} {count}{}", String::from_iter(amounts))
        };
        let parts = workload.components.iter().map(|it| sized(&it.name, it.replicas, it.replica_requirements.as_ref()));
        let count =
            workload.replicas.map(|count| sized("replicas", count, workload.requirements.as_ref().map(|it| &it.pod)));
        assert_eq!(Vec::from_iter(parts.chain(count)).join(", "), case.runs, "{type_}");
        let needs = description
            .dependencies(&template)
            .unwrap()
            .into_iter()
            .map(|it| format!("{}/{}", it.kind, it.name.unwrap()));
        assert_eq!(Vec::from_iter(needs).join(" "), case.needs, "{type_}");
        for (status, expected) in &case.statuses {
            let has_succeeded = has_finished(&ObjectKey::of(&template), &yaml(status));
            let health = judged(type_, spec.clone(), version.clone(), status);
            let found =
                if has_succeeded && health == "Healthy" { "Succeeded" } else { health.split(':').next().unwrap() };
            assert_eq!(found, expected, "{type_} {status}: {health}");
        }
    }
}

#[test]
fn a_job_has_succeeded_only_once_every_copy_has() {
    let (type_, done) = ("sparkoperator.k8s.io SparkApplication", "applicationState: {state: COMPLETED}");
    for (other, expected) in [(done, true), ("applicationState: {state: RUNNING}", false), ("null", false)] {
        let status = summed(type_, json!({}), Value::Null, &[done, other]);
        assert_eq!(has_finished(&ObjectKey::of(&object(type_, json!({}))), &status), expected, "{other}");
    }
}

#[test]
fn a_field_that_cannot_be_read_is_named() {
    for (type_, spec, expected) in [
        (
            "flink.apache.org FlinkDeployment",
            "jobManager: {resource: {memory: lots}}",
            "spec.jobManager.resource.memory is not a size",
        ),
        (
            "sparkoperator.k8s.io SparkApplication",
            "executor: {instances: -1}",
            "spec.executor.instances is not a count",
        ),
        (
            "ray.io RayCluster",
            "workerGroupSpecs: [{replicas: 4000000000, numOfHosts: 4000000000}]",
            "spec.workerGroupSpecs.0 has too many pods",
        ),
    ] {
        let template = object(type_, yaml(spec));
        assert_eq!(Description::of(&template, None).unwrap().workload(&template).err().as_deref(), Some(expected));
    }
}

#[test]
fn a_pod_spec_that_its_crd_no_longer_shows_keeps_its_dependencies() {
    let note = Note { pods: Some(["/spec/worker".into()].into()), ..Note::default() };
    let found = note.dependencies_of(&object("test.example Pool", json!({"worker": yaml(POD)})));
    assert_eq!(Vec::from_iter(found.iter().map(|it| (&*it.kind, it.name.as_deref()))), [("ServiceAccount", Some("a"))]);
}

#[test]
fn no_condition_gets_a_negative_generation() {
    let template = merged(object("test.example Pool", json!({})), json!({"status": {"observedGeneration": -1}}));
    let status = yaml("{observedGeneration: 1, conditions: [{type: Ready, status: 'False', observedGeneration: 1}]}");
    let copies = [typed(json!({"clusterName": "a", "applied": true, "health": "Unhealthy", "status": status}))];
    let summed = described(&template, json!({})).aggregate_status(&template, &copies, "now").unwrap();
    assert_eq!([&summed["observedGeneration"], &summed["conditions"][0]["observedGeneration"]], [-1, 0]);
}
