//! CustomResourceDefinitions, generated from the Rust types.

use schemars::{JsonSchema, Schema, generate::SchemaSettings, transform::RecursiveTransform};
use serde_json::{Value, json};

use super::{
    autoscaling::{AutoscalerSpec, AutoscalerStatus, MetricAnswer, MetricQuestion},
    binding::{BindingSpec, BindingStatus, FULLY_APPLIED, SCHEDULED},
    capacity::CapacitySpec,
    cluster::{ClusterSpec, ClusterStatus, READY},
    cron::{CronSpec, CronStatus},
    interpreter::{CustomizationSpec, WebhookConfiguration},
    operations::{QuotaSpec, QuotaStatus, RebalancerSpec, RebalancerStatus, TaintPolicySpec},
    overrides::OverrideSpec,
    policy::PropagationSpec,
    query::{QuerySpec, QueryStatus},
    resource::{self, Resource, Scoped},
    rollout::{ApprovalSpec, ApprovalStatus, RolloutSpec, RolloutStatus, StrategySpec},
    scoring::{ClusterScoreSpec, ProfileSpec},
    work::{APPLIED, WorkSpec, WorkStatus},
};

#[derive(JsonSchema)]
#[expect(dead_code, reason = "only its schema is used")]
struct WithSpec<Spec> {
    /// What is wanted.
    spec: Spec,
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "only its schema is used")]
pub(super) struct WithStatus<Spec, Status> {
    /// What is wanted.
    spec: Spec,
    /// What was last seen.
    status: Option<Status>,
}

/// The CRD of every kind that Fairlead serves, with the resource that it defines.
pub fn all() -> Vec<(&'static Resource, Value)> {
    let age = || json!({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"});
    let text = |name: &str, path: &str| json!({"name": name, "type": "string", "jsonPath": path});
    let condition = |type_: &str| text(type_, &format!(".status.conditions[?(@.type==\"{type_}\")].status"));
    let number = |name: &str, path: &str| json!({"name": name, "type": "integer", "jsonPath": path});
    let target = |name, field| text(name, &format!(".spec.scaleTargetRef.{field}"));

    let mut crds = vec![
        define::<WithStatus<ClusterSpec, ClusterStatus>>(
            &resource::CLUSTERS,
            "A member of the fleet.",
            None,
            &[text("Version", ".status.kubernetesVersion"), text("Mode", ".spec.syncMode"), condition(READY), age()],
        ),
        define::<WithStatus<WorkSpec, WorkStatus>>(
            &resource::WORKS,
            "The objects that one cluster should have for one template.",
            Some("wk"),
            &[text("Workload-Kind", ".spec.workload.manifests[*].kind"), condition(APPLIED), age()],
        ),
        define::<WithSpec<CustomizationSpec>>(
            &resource::CUSTOMIZATIONS,
            "Lua scripts that explain a kind's replicas, status and dependencies.",
            Some("ric"),
            &[text("Target-API-Version", ".spec.target.apiVersion"), text("Target-Kind", ".spec.target.kind"), age()],
        ),
        define::<WebhookConfiguration>(
            &resource::INTERPRETER_WEBHOOKS,
            "Webhooks that explain kinds' replicas, status and dependencies.",
            None,
            &[],
        ),
        define::<WithStatus<QuotaSpec, QuotaStatus>>(
            &resource::QUOTAS,
            "Limits on what a namespace uses across the fleet.",
            None,
            &[text("Overall", ".status.overall"), text("Overall_Used", ".status.overallUsed")],
        ),
        define::<WithSpec<TaintPolicySpec>>(
            &resource::TAINT_POLICIES,
            "Taints clusters by their conditions.",
            None,
            &[],
        ),
        define::<WithStatus<RebalancerSpec, RebalancerStatus>>(
            &resource::REBALANCERS,
            "A request to place some workloads afresh.",
            None,
            &[],
        ),
        define::<WithStatus<AutoscalerSpec, AutoscalerStatus>>(
            &resource::AUTOSCALERS,
            "Scales a template by the metrics of its pods in all clusters.",
            Some("fhpa"),
            &[
                target("Reference-Kind", "kind"),
                target("Reference-Name", "name"),
                number("MinPods", ".spec.minReplicas"),
                number("MaxPods", ".spec.maxReplicas"),
                number("Replicas", ".status.currentReplicas"),
                age(),
            ],
        ),
        define::<WithStatus<CronSpec, CronStatus>>(
            &resource::CRON_AUTOSCALERS,
            "Sets a template's count, or a FederatedHPA's bounds, on a schedule.",
            Some("cronfhpa"),
            &[target("Reference-Kind", "kind"), target("Reference-Name", "name"), age()],
        ),
        define::<WithStatus<MetricQuestion, MetricAnswer>>(
            &resource::METRIC_REPORTS,
            "What one cluster measures for one FederatedHPA.",
            None,
            &[text("For-Namespace", ".spec.namespace"), text("Autoscaler", ".spec.autoscaler"), age()],
        ),
        define::<WithSpec<CapacitySpec>>(&resource::CAPACITIES, "What is free on each node of one cluster.", None, &[]),
        define::<WithSpec<ProfileSpec>>(
            &resource::PROFILES,
            "Weighs the scorers for the policies that name it.",
            None,
            &[text("Mode", ".spec.mode"), age()],
        ),
        define::<WithSpec<ClusterScoreSpec>>(
            &resource::CLUSTER_SCORES,
            "Scores that an outside tool gives one cluster.",
            None,
            &[text("Cluster", ".spec.clusterName"), text("Valid-Until", ".spec.validUntil"), age()],
        ),
        define::<WithSpec<StrategySpec>>(
            &resource::STRATEGIES,
            "The stages in which edits reach the clusters, for the policies that name it.",
            None,
            &[text("On-Failure", ".spec.onFailure"), text("First-Stage", ".spec.stages[0].name"), age()],
        ),
        define::<WithStatus<RolloutSpec, RolloutStatus>>(
            &resource::ROLLOUTS,
            "How far the latest edit of one workload has come.",
            None,
            &[
                text("Phase", ".status.phase"),
                text("Stage", ".status.stage"),
                text("Admitted", ".status.admitted"),
                text("Stable", ".status.stable"),
                text("Target", ".status.target"),
                wide(text("Strategy", ".status.strategy")),
                wide(text("Message", ".status.message")),
                age(),
            ],
        ),
        define::<WithStatus<ApprovalSpec, ApprovalStatus>>(
            &resource::APPROVALS,
            "Lets one revision begin one stage.",
            None,
            &[
                text("Rollout", ".spec.rollout"),
                text("Revision", ".spec.revision"),
                text("Stage", ".spec.stage"),
                text("State", ".status.state"),
                wide(text("Message", ".status.message")),
                age(),
            ],
        ),
        define::<WithStatus<QuerySpec, QueryStatus>>(
            &resource::QUERIES,
            "A question from a command, which a replica answers. It is deleted within a minute.",
            None,
            &[text("Cluster", ".spec.cluster"), age()],
        ),
    ];
    crds.extend(define_scoped::<WithSpec<PropagationSpec>>(
        &resource::POLICIES,
        "Says which objects on the hub go to which clusters.",
        "pp",
        &[text("Conflict-Resolution", ".spec.conflictResolution"), number("Priority", ".spec.priority"), age()],
    ));
    crds.extend(define_scoped::<WithSpec<OverrideSpec>>(
        &resource::OVERRIDES,
        "Changes objects on their way to some clusters.",
        "op",
        &[],
    ));
    crds.extend(define_scoped::<WithStatus<BindingSpec, BindingStatus>>(
        &resource::BINDINGS,
        "One template, the clusters chosen for it, and how its copies are doing.",
        "rb",
        &[condition(SCHEDULED), condition(FULLY_APPLIED), age()],
    ));
    crds
}

/// A column that only `-o wide` shows.
fn wide(mut column: Value) -> Value {
    column["priority"] = 1.into();
    column
}

fn define_scoped<Root: JsonSchema>(
    resources: &'static Scoped<Resource>,
    about: &str,
    short_name: &str,
    columns: &[Value],
) -> [(&'static Resource, Value); 2] {
    [
        define::<Root>(&resources.namespaced, about, Some(short_name), columns),
        define::<Root>(&resources.cluster, about, Some(&format!("c{short_name}")), columns),
    ]
}

pub(super) fn define<Root: JsonSchema>(
    resource: &'static Resource,
    about: &str,
    short_name: Option<&str>,
    columns: &[Value],
) -> (&'static Resource, Value) {
    let settings = SchemaSettings::draft2020_12().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let generator = settings.with_transform(RecursiveTransform(make_structural)).into_generator();
    let mut schema = generator.into_root_schema_for::<Root>().to_value();
    schema["description"] = about.into();
    let subresources = if schema["properties"]["status"].is_null() { json!({}) } else { json!({"status": {}}) };
    let crd = json!({
        "metadata": {"name": format!("{}.{}", resource.plural, resource.group())},
        "spec": {
            "group": resource.group(),
            "scope": if resource.namespaced { "Namespaced" } else { "Cluster" },
            "names": {
                "kind": resource.kind,
                "plural": resource.plural,
                "shortNames": short_name.as_slice(),
                "categories": [if resource.group() == "fairlead.dev" { "fairlead" } else { "karmada-io" }],
            },
            "versions": [{
                "name": resource.version(),
                "served": true,
                "storage": true,
                "subresources": subresources,
                "additionalPrinterColumns": columns,
                "schema": {"openAPIV3Schema": schema},
            }],
        },
    });
    (resource, crd)
}

/// In a CRD an optional field is absent and never null, so that the API server drops a null and applies the default.
fn make_structural(schema: &mut Schema) {
    schema.remove("title");
    if let Some(Value::Array(mut choices)) = schema.remove("anyOf")
        && let Some(Value::Object(present)) = choices.drain(..).next()
    {
        schema.ensure_object().extend(present);
    }
    if let Some(Value::Array(types)) = schema.get("type").cloned() {
        schema.insert("type".into(), types.into_iter().next().unwrap_or_default());
    }
    // The server does not enforce this format, and we could not read a larger number back.
    if schema.get("format").is_some_and(|format| format == "int32") {
        schema.ensure_object().entry("minimum").or_insert(i32::MIN.into());
        schema.ensure_object().entry("maximum").or_insert(i32::MAX.into());
    }
    if let Some(Value::Array(values)) = schema.get_mut("enum") {
        values.retain(|value| !value.is_null());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn undescribed(path: &str, schema: &Value, found: &mut Vec<String>) {
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            let path = format!("{path}.{name}");
            if field["description"].as_str().is_none_or(str::is_empty) {
                found.push(path.clone());
            }
            undescribed(&path, field.get("items").unwrap_or(field), found);
        }
    }

    #[test]
    fn every_field_has_a_description() {
        let mut found = Vec::new();
        for (resource, crd) in all() {
            let schema = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
            assert!(schema["properties"].is_object(), "{} has no fields", resource.kind);
            undescribed(&resource.kind, schema, &mut found);
        }
        assert_eq!(found, [""; 0]);
    }
}
