//! What a quota, a taint policy or an interpreter webhook may not say.

use super::{
    policies::of_affinity,
    rule::{DNS_LABEL, Rule, all_differ, is_label_key, rule},
};

pub fn of_quota() -> Vec<Rule> {
    let amount = |quantity: &str| format!("quantity(string({quantity})).asApproximateFloat()");
    let assigned = format!(
        "(object.spec.?staticAssignments.orValue([]).filter(x, it in x.hard).map(x, {}) + [0.0]).sum()",
        amount("x.hard[it]")
    );
    let is_cluster_name = format!("size(it) <= 48 && it.matches('^{DNS_LABEL}$')");
    let is_known = "it.contains('/') || it.matches('^((requests|limits)[.])?(cpu|memory|ephemeral-storage)$|\
        ^(requests[.])?hugepages-|^requests[.]storage$|^services([.](nodeports|loadbalancers))?$|\
        ^(pods|secrets|configmaps|resourcequotas|replicationcontrollers|persistentvolumeclaims)$')";
    let mut rules = vec![
        rule("metadata.name", "size(it) <= 63", "must not be longer than 63 characters"),
        rule("spec.staticAssignments[].clusterName", is_cluster_name, "is not a legal cluster name"),
        rule("spec.staticAssignments[].hard{}", "it in object.spec.overall", "is missing from spec.overall"),
        rule(
            "spec.overall{}",
            format!("{} && ({is_known})", is_label_key("it")),
            "is not a resource that a quota can limit",
        ),
    ];
    for list in ["spec.overall", "spec.staticAssignments[].hard"] {
        rules.push(rule(list, format!("it.all(key, {} >= 0.0)", amount("it[key]")), "has a negative amount"));
    }
    // CEL adds quantities only as floats.
    let covers = format!("{assigned} <= {} * 1.000000000001", amount("object.spec.overall[it]"));
    rules.push(rule("spec.overall{}", covers, "is less than the staticAssignments add up to"));
    rules
}

pub fn of_taint_policy() -> Vec<Rule> {
    let effects = "it in ['NoSchedule', 'PreferNoSchedule', 'NoExecute']";
    let mut rules = of_affinity("spec.targetClusters");
    rules.extend([
        rule("spec.taints", all_differ("[x.key, x.effect]"), "each key and effect may be there once"),
        rule("spec.taints[].effect", effects, "must be NoSchedule, PreferNoSchedule or NoExecute"),
    ]);
    let operator = |list| rule(format!("spec.{list}[].operator"), "it in ['In', 'NotIn']", "must be In or NotIn");
    rules.extend(["addOnConditions", "removeOnConditions"].map(operator));
    rules
}

pub fn of_webhooks() -> Vec<Rule> {
    let is_domain = format!("size(it) <= 253 && it.matches('^{DNS_LABEL}([.]{DNS_LABEL})+$')");
    let operations = "it in ['*', 'InterpretReplica', 'InterpretComponent', 'ReviseReplica', 'Retain', \
        'InterpretDependency', 'InterpretStatus', 'AggregateStatus', 'InterpretHealth']";
    let mut rules = vec![
        rule("webhooks", all_differ("x.name"), "each name must differ"),
        rule("webhooks[].name", is_domain, "must be a domain name"),
        rule("webhooks[].timeoutSeconds", "it >= 1 && it <= 30", "must be from 1 to 30"),
        rule("webhooks[].clientConfig", "has(it.url) != has(it.service)", "needs either url or service"),
        rule(
            "webhooks[].clientConfig.url",
            "it.matches('^https://[^/@?#]+(/[^?#]*)?$')",
            "must be https, without user, query or fragment",
        ),
        rule(
            "webhooks[].clientConfig.service",
            "it.name != '' && it['namespace'] != ''",
            "needs a name and a namespace",
        ),
        rule("webhooks[].clientConfig.service.port", "it >= 1 && it <= 65535", "must be from 1 to 65535"),
        rule("webhooks[].clientConfig.service.path", "it.matches('^(/[a-z0-9.-]+)*/?$')", "is not a legal path"),
        rule("webhooks[].interpreterContextVersions", "'v1alpha1' in it", "must include v1alpha1"),
        rule("webhooks[].interpreterContextVersions", all_differ("x"), "each version must differ"),
        rule("webhooks[].rules[].operations[]", operations, "is not an operation"),
    ];
    for list in ["operations", "apiGroups", "apiVersions", "kinds"] {
        let at = format!("webhooks[].rules[].{list}");
        rules.push(rule(
            &at,
            "size(it) == 1 || (size(it) > 1 && !('*' in it))",
            "needs one or more values, or * alone",
        ));
        rules.extend((list != "apiGroups").then(|| rule(format!("{at}[]"), "it != ''", "must not be empty")));
    }
    rules
}
