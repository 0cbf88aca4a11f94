//! What a propagation or override policy may not say.

use super::rule::{LABEL_VALUE, Rule, all_differ, is_label_key, rule};
use crate::api::marks::POLICY_ID;

fn label_key(path: String) -> Rule {
    rule(path, is_label_key("it"), "is not a legal label key")
}

pub fn of_propagation() -> Vec<Rule> {
    let ids = POLICY_ID.both().map(|id| {
        let (new, old) = (format!("it[?'{id}']"), format!("oldObject.metadata.?labels[?'{id}']"));
        rule(
            "metadata.labels",
            format!("!{new}.hasValue() || !{old}.hasValue() || {new} == {old}"),
            "the permanent id cannot change",
        )
    });
    let own = [
        rule("spec.schedulerName", "it == oldObject.spec.schedulerName", "cannot change"),
        rule(
            "spec.resourceSelectors[]",
            "object.spec.preemption != 'Always' || it.?name.orValue('') != ''",
            "is needed when preemption is Always",
        )
        .blaming("name"),
        rule(
            "spec.suspension",
            "!it.?dispatching.orValue(false) || size(it.?dispatchingOnClusters.?clusterNames.orValue([])) == 0",
            "cannot be used with dispatching",
        )
        .blaming("dispatchingOnClusters"),
    ];
    ids.into_iter()
        .chain(own)
        .chain(of_selectors())
        .chain(of_placement())
        .chain(of_spread())
        .chain(of_failover())
        .collect()
}

fn of_selectors() -> Vec<Rule> {
    let stays_home = "it == '' || !('namespace' in dyn(object.metadata)) || it == dyn(object.metadata)['namespace']";
    let mut rules = of_labels("spec.resourceSelectors[].labelSelector");
    rules.push(rule("spec.resourceSelectors[].namespace", stays_home, "must be the namespace of the policy"));
    rules
}

fn of_labels(at: &str) -> Vec<Rule> {
    let needs_values = "(it.operator in ['In', 'NotIn']) == (size(it.?values.orValue([])) > 0)";
    let mut rules = of_label_map(&format!("{at}.matchLabels"));
    rules.extend([
        label_key(format!("{at}.matchExpressions[].key")),
        rule(
            format!("{at}.matchExpressions[].operator"),
            "it in ['In', 'NotIn', 'Exists', 'DoesNotExist']",
            "must be In, NotIn, Exists or DoesNotExist",
        ),
        rule(format!("{at}.matchExpressions[]"), needs_values, "must be given for In and NotIn, and only for them")
            .blaming("values"),
    ]);
    rules
}

fn of_label_map(at: &str) -> Vec<Rule> {
    let values = format!("it.all(key, it[key].matches('^({LABEL_VALUE})?$'))");
    vec![label_key(format!("{at}{{}}")), rule(at, values, "has a value that no label can have")]
}

pub fn of_affinity(at: &str) -> Vec<Rule> {
    let test = format!("{at}.fieldSelector.matchExpressions[]");
    let mut rules = of_labels(&format!("{at}.labelSelector"));
    rules.extend([
        rule(format!("{test}.key"), "it in ['provider', 'region', 'zone']", "must be provider, region or zone"),
        rule(format!("{test}.operator"), "it in ['In', 'NotIn']", "must be In or NotIn"),
        rule(test, "size(it.?values.orValue([])) > 0", "must not be empty").blaming("values"),
    ]);
    rules
}

fn of_placement() -> Vec<Rule> {
    let (group, overflow) =
        ("spec.placement.clusterAffinities[]", "spec.placement.clusterAffinities[].overflowAffinities");
    let scheduling = "object.spec.placement.?replicaScheduling";
    let counts_room = format!(
        "{scheduling}.?replicaSchedulingType.orValue('') == 'Divided' && \
        ({scheduling}.?replicaDivisionPreference.orValue('') == 'Aggregated' || {scheduling}.?weightPreference.?dynamicWeight.hasValue())"
    );
    let narrows = "has(a.labelSelector) || has(a.fieldSelector) || size(a.?clusterNames.orValue([])) + size(a.?exclude.orValue([])) > 0";
    let workload = "spec.placement.workloadAffinity";
    let mut rules = vec![
        rule(
            "spec.placement.clusterAffinities",
            "!has(object.spec.placement.clusterAffinity)",
            "cannot be used with clusterAffinity",
        ),
        rule("spec.placement.clusterAffinities", all_differ("x.affinityName"), "each affinityName must differ"),
        label_key(format!("{group}.affinityName")),
        rule(overflow, counts_room, "needs Aggregated division or a dynamicWeight"),
        rule(overflow, narrows, "needs a group that selects some clusters"),
        rule(overflow, all_differ("x.affinityName"), "each affinityName must differ"),
        rule(format!("{overflow}[].affinityName"), "it != a.affinityName", "must differ from the name of its group"),
        label_key(format!("{overflow}[].affinityName")),
        rule(
            "spec.placement.clusterTolerations[].operator",
            "it in ['', 'Equal', 'Exists']",
            "must be Equal or Exists",
        ),
        label_key(format!("{workload}.affinity.groupByLabelKey")),
        label_key(format!("{workload}.antiAffinity.groupByLabelKey")),
        rule(
            workload,
            "!has(it.affinity) || !has(it.antiAffinity) || it.affinity != it.antiAffinity",
            "must not group by the same label as affinity",
        )
        .blaming("antiAffinity"),
    ];
    let weighted = "spec.placement.replicaScheduling.weightPreference.staticWeightList[].targetCluster";
    rules.extend(
        ["spec.placement.clusterAffinity", group, &format!("{overflow}[]"), weighted].into_iter().flat_map(of_affinity),
    );
    rules
}

fn of_spread() -> Vec<Rule> {
    let (all, one) = ("spec.placement.spreadConstraints", "spec.placement.spreadConstraints[]");
    let field = "(x.?spreadByLabel.orValue('') == '' ? x.?spreadByField.orValue('cluster') : '')";
    vec![
        rule(one, "!has(it.spreadByField) || it.?spreadByLabel.orValue('') == ''", "cannot be used with spreadByField")
            .blaming("spreadByLabel"),
        rule(format!("{one}.minGroups"), "it >= 0", "must not be negative"),
        rule(format!("{one}.maxGroups"), "it == 0 || it >= a.?minGroups.orValue(0)", "must not be below minGroups"),
        rule(
            all,
            format!("it.map(x, {field}).all(y, y == '' || it.exists_one(x, {field} == y))"),
            "each spreadByField must differ",
        ),
        rule(
            all,
            format!("it.all(x, {field} == '') || it.exists(x, {field} == 'cluster')"),
            "must include one by cluster",
        ),
    ]
}

fn of_failover() -> Vec<Rule> {
    let application = "spec.failover.application";
    let is_graceful = "object.spec.failover.application.purgeMode in ['Gracefully', 'Graciously']";
    let mut rules = vec![
        rule(application, "object.spec.?propagateDeps.orValue(false)", "needs spec.propagateDeps to be true"),
        rule(format!("{application}.decisionConditions.tolerationSeconds"), "it >= 0", "must not be negative"),
        rule(format!("{application}.gracePeriodSeconds"), "it > 0", "must be above zero"),
        rule(format!("{application}.gracePeriodSeconds"), is_graceful, "needs purgeMode to be Gracefully"),
    ];
    let alias = |kind| label_key(format!("spec.failover.{kind}.statePreservation.rules[].aliasLabelName"));
    rules.extend(["application", "cluster"].map(alias));
    rules
}

pub fn of_override() -> Vec<Rule> {
    let (is_pointer, no_pointer) = ("it == '' || it.startsWith('/')", "must start with a slash");
    let at = "spec.overrideRules[].overriders";
    let is_alone = "!has(object.spec.targetCluster) && (!has(object.spec.overriders) || \
        object.spec.overriders.all(kind, size(object.spec.overriders[kind]) == 0))";
    let mut rules = vec![
        rule("spec.overrideRules", is_alone, "cannot be used with spec.targetCluster or spec.overriders"),
        rule(
            format!("{at}.annotationsOverrider[].value{{}}"),
            is_label_key("it.lowerAscii()"),
            "is not a legal annotation key",
        ),
        rule(format!("{at}.imageOverrider[].predicate.path"), is_pointer, no_pointer),
        rule(format!("{at}.fieldOverrider[].fieldPath"), is_pointer, no_pointer),
        rule(
            format!("{at}.fieldOverrider[]"),
            "(size(it.?json.orValue([])) > 0) != (size(it.?yaml.orValue([])) > 0)",
            "needs either json or yaml",
        ),
    ];
    for format in ["json", "yaml"] {
        let patch = format!("{at}.fieldOverrider[].{format}[]");
        rules.push(rule(format!("{patch}.subPath"), is_pointer, no_pointer));
        rules.push(
            rule(
                patch,
                "has(it.value) == (it.operator != 'remove')",
                "must be given for add and replace, and only for them",
            )
            .blaming("value"),
        );
    }
    rules.extend(of_label_map(&format!("{at}.labelsOverrider[].value")));
    rules.extend(["spec.targetCluster", "spec.overrideRules[].targetCluster"].into_iter().flat_map(of_affinity));
    rules.extend(of_selectors());
    rules
}
