//! What is wrong with a policy that the hub let in, and which fields have no effect yet. Every finding starts with its field.

use serde_json::Value;

use crate::api::{
    cluster::Cluster,
    common::LabelSelector,
    names::{is_dns_label, is_label_key, is_label_value},
    object::{Meta, Object, decode},
    overrides::{OverridePolicy, Overriders},
    placement::ClusterAffinity,
    policy::{Policy, Preemption, ResourceSelector},
    rollout::{Strategy, StrategySpec},
};

/// An object and what is wrong with it. One that has a fault is frozen, never trusted.
#[derive(Clone, Debug, PartialEq)]
pub struct Checked<T> {
    pub object: T,
    pub fault: Option<String>,
}

type Verdict = Result<(), String>;

fn require(holds: bool, field: &str, problem: &str) -> Verdict {
    if holds { Ok(()) } else { Err(format!("{field}: {problem}")) }
}

pub fn policy(object: Policy) -> Checked<Policy> {
    Checked { fault: check_policy(&object).err(), object }
}

pub fn strategy(object: Strategy) -> Checked<Strategy> {
    Checked { fault: check_strategy(&object.spec).err(), object }
}

pub fn override_policy(object: OverridePolicy) -> Checked<OverridePolicy> {
    Checked { fault: check_override(&object).err(), object }
}

/// A policy of either kind that cannot be read whole. It keeps what it selects if that much can be, and has a fault.
pub fn salvaged<Spec: Default>(
    object: &Value,
    fault: String,
    selectors: fn(&mut Spec) -> &mut Vec<ResourceSelector>,
) -> Checked<Object<Spec>> {
    let mut spec = Spec::default();
    *selectors(&mut spec) = decode(&object["spec"]["resourceSelectors"]).unwrap_or_default();
    Checked { object: Object { metadata: Meta::of(object), spec, status: () }, fault: Some(fault) }
}

fn check_policy(Policy { metadata, spec, .. }: &Policy) -> Verdict {
    check_selectors(metadata, &spec.resource_selectors)?;
    super::drift::Handling::of(|key| metadata.annotation(key))?;
    if let Some(index) = spec.resource_selectors.iter().position(|selector| selector.name().is_none()) {
        let field = format!("spec.resourceSelectors[{index}].name");
        require(spec.preemption != Preemption::Always, &field, "is needed when preemption is Always")?;
    }
    let Some(placement) = &spec.placement else { return Ok(()) };
    let has_both = placement.cluster_affinity.is_some() && !placement.cluster_affinities.is_empty();
    require(!has_both, "spec.placement.clusterAffinities", "cannot be used with clusterAffinity")?;
    check_affinity("spec.placement.clusterAffinity", placement.cluster_affinity.as_ref())?;
    for (index, term) in placement.cluster_affinities.iter().enumerate() {
        let field = format!("spec.placement.clusterAffinities[{index}]");
        check_affinity(&field, Some(&term.group.affinity))?;
        for (index, overflow) in term.overflow_affinities.iter().enumerate() {
            check_affinity(&format!("{field}.overflowAffinities[{index}]"), Some(&overflow.affinity))?;
        }
    }
    let weights = placement.division().and_then(|rules| rules.weight_preference.as_ref());
    for (index, weight) in weights.iter().flat_map(|weights| &weights.static_weight_list).enumerate() {
        let field = format!("spec.placement.replicaScheduling.weightPreference.staticWeightList[{index}]");
        require(weight.weight >= 1, &format!("{field}.weight"), "must be at least 1")?;
        check_affinity(&format!("{field}.targetCluster"), Some(&weight.target_cluster))?;
    }
    for (index, toleration) in placement.cluster_tolerations.iter().enumerate() {
        let is_known = matches!(toleration.operator.as_deref(), None | Some("" | "Equal" | "Exists"));
        require(is_known, &format!("spec.placement.clusterTolerations[{index}].operator"), "must be Equal or Exists")?;
    }
    Ok(())
}

fn check_override(OverridePolicy { metadata, spec, .. }: &OverridePolicy) -> Verdict {
    check_selectors(metadata, &spec.resource_selectors)?;
    let has_single = spec.target_cluster.is_some() || spec.overriders.iter().any(|o| *o != Overriders::default());
    let problem = "cannot be used with spec.targetCluster or spec.overriders";
    require(spec.override_rules.is_empty() || !has_single, "spec.overrideRules", problem)?;
    check_affinity("spec.targetCluster", spec.target_cluster.as_ref())?;
    for (index, rule) in spec.override_rules.iter().enumerate() {
        check_affinity(&format!("spec.overrideRules[{index}].targetCluster"), rule.target_cluster.as_ref())?;
    }
    Ok(())
}

fn check_strategy(StrategySpec { stages, .. }: &StrategySpec) -> Verdict {
    require((1..=32).contains(&stages.len()), "spec.stages", "must have 1 to 32 stages")?;
    for (index, stage) in stages.iter().enumerate() {
        let field = |name: &str| format!("spec.stages[{index}].{name}");
        require(is_dns_label(&stage.name), &field("name"), "must be lower-case letters, digits and -")?;
        require(stages[..index].iter().all(|earlier| earlier.name != stage.name), &field("name"), "is used twice")?;
        require(stage.soak_seconds.is_none_or(|it| it >= 0), &field("soakSeconds"), "must not be negative")?;
        require(stage.deadline_seconds.is_none_or(|it| it >= 1), &field("deadlineSeconds"), "must be at least 1")?;
        let is_sound = stage.max_concurrent.iter().all(|most| most.of(1).is_some());
        require(is_sound, &field("maxConcurrent"), "must be at least 1, or a percentage from 1% to 100%")?;
        check_affinity(&field("clusters"), stage.clusters.as_ref())?;
    }
    Ok(())
}

fn check_selectors(policy: &Meta, selectors: &[ResourceSelector]) -> Verdict {
    for (index, selector) in selectors.iter().enumerate() {
        let field = format!("spec.resourceSelectors[{index}]");
        let stays_home = policy.namespace.is_empty() || selector.namespace().is_none_or(|ns| ns == policy.namespace);
        require(stays_home, &format!("{field}.namespace"), "must be the policy's own namespace")?;
        check_labels(&format!("{field}.labelSelector"), selector.label_selector.as_ref())?;
    }
    Ok(())
}

fn check_affinity(field: &str, affinity: Option<&ClusterAffinity>) -> Verdict {
    let Some(affinity) = affinity else { return Ok(()) };
    for (index, test) in affinity.field_selector.iter().flat_map(|selector| &selector.match_expressions).enumerate() {
        let field = format!("{field}.fieldSelector.matchExpressions[{index}]");
        let is_field = matches!(test.key.as_str(), "provider" | "region" | "zone");
        require(is_field, &format!("{field}.key"), "must be provider, region or zone")?;
        require(matches!(test.operator.as_str(), "In" | "NotIn"), &format!("{field}.operator"), "must be In or NotIn")?;
        require(!test.values.is_empty(), &format!("{field}.values"), "must not be empty")?;
    }
    check_labels(&format!("{field}.labelSelector"), affinity.label_selector.as_ref())
}

fn check_labels(field: &str, selector: Option<&LabelSelector>) -> Verdict {
    let Some(selector) = selector else { return Ok(()) };
    for (key, value) in &selector.match_labels {
        require(
            is_label_key(key) && is_label_value(value),
            &format!("{field}.matchLabels[{key}]"),
            "is not a legal label",
        )?;
    }
    for (index, test) in selector.match_expressions.iter().enumerate() {
        let field = format!("{field}.matchExpressions[{index}]");
        require(is_label_key(&test.key), &format!("{field}.key"), "is not a legal label key")?;
        match test.operator.as_str() {
            "In" | "NotIn" => require(!test.values.is_empty(), &format!("{field}.values"), "must not be empty")?,
            "Exists" | "DoesNotExist" => require(test.values.is_empty(), &format!("{field}.values"), "must be empty")?,
            _ => require(false, &format!("{field}.operator"), "must be In, NotIn, Exists or DoesNotExist")?,
        }
    }
    Ok(())
}

fn used<const N: usize>(fields: [(&'static str, bool); N]) -> Vec<&'static str> {
    fields.into_iter().filter_map(|(field, is_used)| is_used.then_some(field)).collect()
}

pub fn unsupported_in_cluster(Cluster { spec, .. }: &Cluster) -> Vec<&'static str> {
    used([("spec.proxyHeader", !spec.proxy_header.is_empty())])
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::decide::fixtures::{merged, typed};

    fn with_spec(patch: Value) -> Policy {
        let spec = merged(json!({"resourceSelectors": [{"apiVersion": "v1", "kind": "Secret"}]}), patch);
        typed(json!({"metadata": {"namespace": "shop", "name": "p"}, "spec": spec}))
    }

    #[test]
    fn a_fault_names_its_field() {
        let selecting =
            |patch| json!({"resourceSelectors": [merged(json!({"apiVersion": "v1", "kind": "Secret"}), patch)]});
        let affinity =
            |kind: &str, test| json!({"placement": {"clusterAffinity": {kind: {"matchExpressions": [test]}}}});
        for (patch, field) in [
            (json!({}), None),
            (selecting(json!({"namespace": "shop"})), None),
            (selecting(json!({"namespace": "bank"})), Some("spec.resourceSelectors[0].namespace")),
            (
                selecting(json!({"labelSelector": {"matchLabels": {"a b": "c"}}})),
                Some("spec.resourceSelectors[0].labelSelector.matchLabels[a b]"),
            ),
            (json!({"preemption": "Always"}), Some("spec.resourceSelectors[0].name")),
            (
                affinity("labelSelector", json!({"key": "env", "operator": "Is"})),
                Some("spec.placement.clusterAffinity.labelSelector.matchExpressions[0].operator"),
            ),
            (
                affinity("fieldSelector", json!({"key": "colour", "operator": "In", "values": ["red"]})),
                Some("spec.placement.clusterAffinity.fieldSelector.matchExpressions[0].key"),
            ),
        ] {
            let fault = policy(with_spec(patch.clone())).fault;
            assert_eq!(fault.as_deref().and_then(|fault| fault.split(':').next()), field, "{patch}");
        }
    }
}
