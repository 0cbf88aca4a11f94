//! ValidatingAdmissionPolicies, with which the hub refuses at `kubectl apply` what a schema cannot.

mod autoscaling;
mod operations;
mod policies;
mod rule;

use serde_json::{Value, json};

use self::rule::Rule;
use super::{
    marks::DELETION_PROTECTED,
    resource::{
        AUTOSCALERS, CRON_AUTOSCALERS, CUSTOMIZATIONS, INTERPRETER_WEBHOOKS, OVERRIDES, POLICIES, QUERIES, QUOTAS,
        Resource, STRATEGIES, TAINT_POLICIES,
    },
};

/// A policy and its binding, which share a name.
pub struct Guard {
    pub policy: Value,
    pub binding: Value,
}

/// The guard of propagation policies is last, so that once it is in force they all are.
pub fn all() -> Vec<Guard> {
    vec![
        deletion_protection(),
        distinct_scripts(),
        rights_to_query(),
        checking("autoscalers", &[&AUTOSCALERS], "spec", autoscaling::of_autoscaler()),
        checking("cron-autoscalers", &[&CRON_AUTOSCALERS], "spec", autoscaling::of_cron_autoscaler()),
        checking("quotas", &[&QUOTAS], "spec", operations::of_quota()),
        checking("taint-policies", &[&TAINT_POLICIES], "spec", operations::of_taint_policy()),
        checking("rollout-strategies", &[&STRATEGIES], "spec", policies::of_affinity("spec.stages[].clusters")),
        checking("interpreter-webhooks", &[&INTERPRETER_WEBHOOKS], "webhooks", operations::of_webhooks()),
        checking("override-policies", &OVERRIDES.both(), "spec", policies::of_override()),
        checking("propagation-policies", &POLICIES.both(), "spec", policies::of_propagation()),
    ]
}

/// A ClusterPropagationPolicy that only the last guard refuses.
pub fn probe() -> Value {
    let spec = json!({"preemption": "Always", "resourceSelectors": [{"apiVersion": "v1", "kind": "ConfigMap"}]});
    json!({"metadata": {"generateName": "probe-"}, "spec": spec})
}

fn guard(name: &str, policy: Value, mut binding: Value) -> Guard {
    let metadata = json!({"name": format!("{name}.fairlead.dev")});
    json_patch::merge(&mut binding, &json!({"policyName": metadata["name"], "validationActions": ["Deny"]}));
    Guard {
        policy: json!({"metadata": metadata, "spec": policy}),
        binding: json!({"metadata": metadata, "spec": binding}),
    }
}

fn writes_of(resources: &[&Resource]) -> Value {
    let rule = |resource: &&Resource| {
        json!({
            "operations": ["CREATE", "UPDATE"],
            "apiGroups": [resource.group()],
            "apiVersions": [resource.version()],
            "resources": [resource.plural],
        })
    };
    json!({"resourceRules": resources.iter().map(rule).collect::<Vec<_>>()})
}

/// An object that was stored before its rule was can still get and lose its finalizer.
fn if_changed(field: &str) -> String {
    format!("(oldObject == null || object.{field} != oldObject.{field})")
}

fn checking(name: &str, resources: &[&Resource], content: &str, rules: Vec<Rule>) -> Guard {
    let mut variables = vec![json!({"name": "changed", "expression": if_changed(content)})];
    let mut validations = Vec::new();
    for (index, rule) in rules.iter().enumerate() {
        let faults = format!("variables.faults{index}");
        let exemption = if rule.is_about_update() { "oldObject == null" } else { "!variables.changed" };
        variables.push(json!({"name": format!("faults{index}"), "expression": rule.faults()}));
        validations.push(json!({
            "expression": format!("{exemption} || {faults} == ''"),
            "messageExpression": format!("string({faults}).split(';')[0]"),
        }));
    }
    let policy = json!({"matchConstraints": writes_of(resources), "variables": variables, "validations": validations});
    guard(name, policy, json!({}))
}

fn deletion_protection() -> Guard {
    let everything = json!({"operations": ["DELETE"], "apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*"]});
    let labelled = json!({"matchLabels": {DELETION_PROTECTED: "Always"}});
    let message = format!("it is protected; take off its {DELETION_PROTECTED} label first");
    let policy = json!({
        "matchConstraints": {"resourceRules": [everything], "objectSelector": labelled},
        "validations": [{"expression": "false", "reason": "Forbidden", "message": message}],
    });
    guard("deletion-protection", policy, json!({}))
}

/// A replica answers with its own rights, so whoever asks must have the same right on the hub.
fn rights_to_query() -> Guard {
    let may =
        |what: &str, verb: &str| format!("authorizer.{what}.namespace(variables.scope).check('{verb}').allowed()");
    let group = "object.spec.list.apiVersion.contains('/') ? object.spec.list.apiVersion.split('/')[0] : ''";
    let rules = [
        (
            "!has(object.spec.list)",
            may(&format!("group({group}).resource(object.spec.list.resource)"), "list"),
            "list these",
        ),
        (
            "!has(object.spec.log)",
            may("group('').resource('pods').subresource('log').name(object.spec.log.pod)", "get"),
            "get pods/log",
        ),
        (
            "has(object.spec.cluster)",
            may("group('work.karmada.io').resource('resourcebindings')", "list"),
            "list resourcebindings",
        ),
    ];
    let validation = |(unless, allowed, right)| {
        let message = format!("you may not {right} in that namespace of the hub");
        json!({"expression": format!("{unless} || {allowed}"), "reason": "Forbidden", "message": message})
    };
    let mut validations = rules.map(validation).to_vec();
    validations.push(json!({"expression": "!has(object.metadata.finalizers)", "message": "metadata.finalizers: a query may have none"}));
    let mut creation = writes_of(&[&QUERIES]);
    creation["resourceRules"][0]["operations"] = json!(["CREATE"]);
    let scope = json!({"name": "scope", "expression": "has(object.spec.within) ? object.spec.within : ''"});
    let policy = json!({"matchConstraints": creation, "variables": [scope], "validations": validations});
    guard("queries", policy, json!({}))
}

/// Each stored customization is a parameter in turn.
fn distinct_scripts() -> Guard {
    let shared = "object.spec.customizations.filter(field, field != 'dependencyInterpretation' \
        && object.spec.customizations[field].luaScript != '' && field in params.spec.customizations \
        && params.spec.customizations[field].luaScript != '')";
    let is_unrelated = "object.metadata.name == params.metadata.name || object.spec.target != params.spec.target";
    let policy = json!({
        // The server learns of a new kind of parameter late, and would refuse every customization until then.
        "failurePolicy": "Ignore",
        "paramKind": {"apiVersion": CUSTOMIZATIONS.api_version, "kind": CUSTOMIZATIONS.kind},
        "matchConstraints": writes_of(&[&CUSTOMIZATIONS]),
        "variables": [{"name": "shared", "expression": shared}],
        "validations": [{
            "expression": format!("!{} || {is_unrelated} || size(variables.shared) == 0", if_changed("spec")),
            "messageExpression": "'spec.customizations.' + string(variables.shared[0]) + ': ' \
                + string(params.metadata.name) + ' has this script for the kind already'",
        }],
    });
    guard("customizations", policy, json!({"paramRef": {"selector": {}, "parameterNotFoundAction": "Allow"}}))
}
