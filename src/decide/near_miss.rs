//! Why a policy that looks as if it could own a template does not.

use super::{
    selector::{Closeness, closeness},
    validate::Checked,
};
use crate::api::{
    object::{Labels, ObjectKey, split_api_version},
    policy::{Policy, Preemption, ResourceSelector},
};

#[derive(Debug, PartialEq)]
pub struct Miss {
    pub reason: String,
    /// What would make it select the template, if that is safe to advise.
    pub fix: Option<String>,
}

pub struct Subject<'a> {
    pub key: &'a ObjectKey,
    pub labels: &'a Labels,
    /// The apiVersions in which the hub serves its kind, the usual one first.
    pub served_as: &'a [String],
}

impl Subject<'_> {
    fn closeness(&self, policy: &Policy) -> Option<Closeness> {
        let served =
            policy.spec.resource_selectors.iter().filter(|selector| self.served_as.contains(&selector.api_version));
        served.filter_map(|selector| closeness(selector, &policy.metadata.key(), self.key, self.labels)).max()
    }

    /// The one field in which a selector is wrong, and what is right. A selector for other things is no near miss.
    fn slip(&self, selector: &ResourceSelector) -> Option<Miss> {
        let (key, is_like) = (self.key, |a: &str, b: &str| {
            strsim::osa_distance(&a.to_lowercase(), &b.to_lowercase()) <= 1 + b.len() / 10
        });
        let wrong = |field: &str, has: &str, right: &str| Miss {
            reason: format!("its selector has {field} {has}, not {right}"),
            fix: Some(format!("set the selector's {field} to {right}")),
        };
        if !is_like(&selector.kind, &key.kind) || selector.name().is_some_and(|name| !is_like(name, &key.name.name)) {
            return None;
        }
        let is_this_api =
            self.served_as.contains(&selector.api_version) && key.group == split_api_version(&selector.api_version).0;
        Some(match (selector.namespace().filter(|namespace| *namespace != key.name.namespace), selector.name()) {
            // It may well be meant for a namesake there, which a change would leave without a policy.
            (Some(namespace), Some(_)) => Miss { fix: None, ..wrong("namespace", namespace, &key.name.namespace) },
            (Some(_), None) => return None,
            _ if selector.kind != key.kind => wrong("kind", &selector.kind, &key.kind),
            _ if !is_this_api => wrong("apiVersion", &selector.api_version, self.served_as.first()?),
            (_, Some(name)) => wrong("name", name, &key.name.name),
            _ => {
                let wanted = selector.label_selector.as_ref()?;
                let equal = wanted.match_labels.iter().map(|(key, value)| format!("{key}={value}"));
                let tests = wanted
                    .match_expressions
                    .iter()
                    .map(|test| format!("{} {} {:?}", test.key, test.operator, test.values));
                let labels = equal.chain(tests).collect::<Vec<_>>().join(", ");
                Miss {
                    reason: format!("its selector wants the labels {labels}"),
                    fix: Some(format!("label the object to match {labels}")),
                }
            }
        })
    }
}

pub fn of(checked: &Checked<Policy>, subject: &Subject, winner: Option<&Policy>) -> Option<Miss> {
    let policy = &checked.object;
    let Some(own) = subject.closeness(policy) else {
        return policy.spec.resource_selectors.iter().find_map(|selector| subject.slip(selector));
    };
    if own < Closeness::Name && super::skip::is_made_by_each_cluster(subject.key, subject.labels) {
        let reason = "each cluster makes its own, so only a selector with its name selects it".into();
        return Some(Miss { reason, fix: None });
    }
    if let Some(fault) = &checked.fault {
        return Some(Miss { reason: format!("it is invalid: {fault}"), fix: Some("correct the policy".into()) });
    }
    let standing = |policy: &Policy| (policy.metadata.key().is_namespaced(), policy.spec.priority);
    let reason = match winner {
        _ if policy.metadata.is_deleting() => "it is being deleted".into(),
        None => return None,
        Some(winner) => match (standing(policy), standing(winner)) {
            ((false, _), (true, _)) => "a PropagationPolicy goes before a ClusterPropagationPolicy".into(),
            (ours, theirs) if ours < theirs => format!("its priority is {}, and the owner's is {}", ours.1, theirs.1),
            (ours, theirs) if ours > theirs && policy.spec.preemption == Preemption::Never => {
                "the owner claimed it first, and this policy's preemption is Never".into()
            }
            _ => match Some(own).cmp(&subject.closeness(winner)) {
                std::cmp::Ordering::Less => "the owner's selector is more exact".into(),
                std::cmp::Ordering::Equal if policy.metadata.name > winner.metadata.name => {
                    "the owner's name sorts first".into()
                }
                _ => "the owner claimed it first".into(),
            },
        },
    };
    Some(Miss { reason, fix: None })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{
        api::object::Name,
        decide::{
            fixtures::{merged, typed},
            validate,
        },
    };

    fn policy(namespace: &str, name: &str, priority: i32, selector: Value) -> Policy {
        let selector = merged(json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}), selector);
        typed(
            json!({"metadata": {"namespace": namespace, "name": name}, "spec": {"priority": priority, "resourceSelectors": [selector]}}),
        )
    }

    #[test]
    fn nobody_is_advised_to_take_another_namespaces_policy() {
        let (key, served_as) = (ObjectKey::new("apps/v1", "Deployment", Name::new("shop", "web")), ["apps/v1".into()]);
        let subject = Subject { key: &key, labels: &Labels::default(), served_as: &served_as };
        let banks = validate::policy(policy("", "a", 0, json!({"namespace": "bank"})));
        assert_eq!(of(&banks, &subject, None).unwrap().fix, None);
    }

    #[test]
    fn each_loser_gets_the_first_reason_that_counts() {
        let (key, served_as) = (ObjectKey::new("apps/v1", "Deployment", Name::new("shop", "web")), ["apps/v1".into()]);
        let (labels, owner) = (Labels::default(), policy("shop", "m", 5, json!({})));
        let slipping = |selector| policy("", "a", 0, selector);
        for (loser, expected) in [
            (slipping(json!({"apiVersion": "v1"})), Some("its selector has apiVersion v1, not apps/v1")),
            (
                slipping(json!({"apiVersion": "apps/v1beta1"})),
                Some("its selector has apiVersion apps/v1beta1, not apps/v1"),
            ),
            (slipping(json!({"kind": "deployments"})), Some("its selector has kind deployments, not Deployment")),
            (slipping(json!({"name": "wbe"})), Some("its selector has name wbe, not web")),
            (slipping(json!({"namespace": "bank"})), Some("its selector has namespace bank, not shop")),
            (
                slipping(json!({"name": null, "labelSelector": {"matchLabels": {"a": "b"}}})),
                Some("its selector wants the labels a=b"),
            ),
            (slipping(json!({"name": "other"})), None),
            (slipping(json!({"kind": "Service"})), None),
            (policy("", "a", 9, json!({})), Some("a PropagationPolicy goes before a ClusterPropagationPolicy")),
            (policy("shop", "a", 4, json!({})), Some("its priority is 4, and the owner's is 5")),
            (
                policy("shop", "a", 6, json!({})),
                Some("the owner claimed it first, and this policy's preemption is Never"),
            ),
            (policy("shop", "a", 5, json!({"name": null})), Some("the owner's selector is more exact")),
            (policy("shop", "z", 5, json!({})), Some("the owner's name sorts first")),
            (policy("shop", "a", 5, json!({})), Some("the owner claimed it first")),
        ] {
            let miss = of(
                &validate::policy(loser),
                &Subject { key: &key, labels: &labels, served_as: &served_as },
                Some(&owner),
            );
            assert_eq!(miss.map(|miss| miss.reason).as_deref(), expected);
        }
    }
}
