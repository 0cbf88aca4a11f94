//! Which policy owns a template, and the marks that record it.

use std::{cmp::Reverse, sync::Arc};

use super::{
    selector::{Closeness, closeness, reaches},
    skip::is_made_by_each_cluster,
    validate::Checked,
};
use crate::api::{
    binding::Binding,
    marks::{ACTIVATED, POLICY_FINALIZER, POLICY_ID, POLICY_NAME, POLICY_NAMESPACE},
    object::{Labels, Meta, Name, ObjectKey},
    policy::{Policy, Preemption},
    resource::{OVERRIDES, PRIORITY_CLASSES, Resource},
};

/// An object that the policy names, and cannot take effect without.
pub fn awaited(
    policy: &Policy,
    priority: Option<i32>,
    has_override: impl Fn(&Name) -> bool,
) -> Option<(&'static Resource, String)> {
    if let Some(rank) = policy.spec.schedule_priority.as_ref().filter(|_| priority.is_none()) {
        return Some((&PRIORITY_CLASSES, rank.priority_class_name.clone()));
    }
    let mut names = policy.spec.dependent_overrides.iter().map(|name| Name::new(&policy.metadata.namespace, name));
    names.find(|name| !has_override(name)).map(|missing| (OVERRIDES.of(&missing), missing.name))
}

#[derive(Debug, PartialEq)]
pub enum Claim<'a> {
    Nobody,
    /// The holder has a fault, so the template keeps what it has.
    Frozen(&'a str),
    /// The winner has yet to get its id and finalizer, without which its marks could outlive it.
    Pending,
    Owner {
        policy: &'a Arc<Checked<Policy>>,
        /// The version in which the policy selects the template, and so in which it is copied.
        api_version: &'a str,
        /// It takes the template from a holder that still wants it.
        preempts: bool,
    },
}

/// `policies` must include the holder, if it exists, and every policy that may match.
pub fn choose<'a>(
    template: &ObjectKey,
    labels: &Labels,
    holder: Option<&Name>,
    policies: &'a [Arc<Checked<Policy>>],
    is_served: impl Fn(&str) -> bool,
) -> Claim<'a> {
    // A template's marks can name any policy, as they do when it was copied from another namespace.
    let holder = holder.filter(|name| reaches(name, template));
    let holds = |policy: &Policy| holder == Some(&policy.metadata.key());
    let living = policies.iter().filter(|policy| !policy.object.metadata.is_deleting());
    if let Some(fault) = living.clone().find(|policy| holds(&policy.object)).and_then(|policy| policy.fault.as_ref()) {
        return Claim::Frozen(fault);
    }
    let least = if is_made_by_each_cluster(template, labels) { Closeness::Name } else { Closeness::Kind };
    let bids: Vec<_> = living
        .filter(|policy| policy.fault.is_none())
        .filter_map(|checked| {
            let (policy, name) = (&checked.object, checked.object.metadata.key());
            let selectors = policy.spec.resource_selectors.iter();
            let matches =
                selectors.filter_map(|s| Some((closeness(s, &name, template, labels)?, s.api_version.as_str())));
            let best: (Closeness, _) = matches
                .filter(|(closeness, version)| *closeness >= least && is_served(version))
                .min_by_key(|m| Reverse(m.0))?;
            Some(((name.is_namespaced(), policy.spec.priority, best.0, Reverse(name)), policy, best.1, checked))
        })
        .collect();
    let incumbent = bids.iter().find(|(_, policy, ..)| holds(policy));
    let contenders =
        bids.iter().filter(|(_, policy, ..)| incumbent.is_none_or(|(_, holder, ..)| preempts(policy, holder)));
    match contenders.max_by(|a, b| a.0.cmp(&b.0)).or(incumbent) {
        None => Claim::Nobody,
        Some((_, policy, ..)) if stamped(&policy.metadata) != policy.metadata => Claim::Pending,
        Some((_, policy, api_version, checked)) => {
            Claim::Owner { policy: checked, api_version, preempts: incumbent.is_some() && !holds(policy) }
        }
    }
}

fn preempts(challenger: &Policy, holder: &Policy) -> bool {
    let standing = |policy: &Policy| (policy.metadata.key().is_namespaced(), policy.spec.priority);
    challenger.spec.preemption == Preemption::Always && standing(challenger) > standing(holder)
}

/// A policy's metadata with its id and finalizer. The id is the uid, so it survives `kubectl replace`.
pub fn stamped(policy: &Meta) -> Meta {
    let name = policy.key();
    let mut meta = policy.clone().with_finalizer(POLICY_FINALIZER.of(&name));
    if id_of(policy).is_none() {
        meta.labels.insert((*POLICY_ID.of(&name)).into(), policy.uid.clone());
    }
    meta
}

pub fn id_of(policy: &Meta) -> Option<&str> {
    policy.label(POLICY_ID.of(&policy.key())).filter(|id| !id.is_empty())
}

/// The policy that an object's marks name.
pub fn holder_of(object: &Meta) -> Option<Name> {
    let namespaced = object.annotation(POLICY_NAME.namespaced).zip(object.annotation(POLICY_NAMESPACE));
    let holder = namespaced.map(|(name, namespace)| Name::new(namespace, name));
    holder.or_else(|| object.annotation(POLICY_NAME.cluster).map(Name::global)).filter(|holder| !holder.name.is_empty())
}

/// The policy that owned a template when it was last looked at. `kubectl replace` wipes the template's own marks.
pub fn recorded(template: &Meta, binding: Option<&Binding>) -> Option<Name> {
    holder_of(template).or_else(|| holder_of(&binding?.metadata))
}

pub fn is_claim_annotation(key: &str) -> bool {
    [POLICY_NAME.namespaced, POLICY_NAME.cluster, POLICY_NAMESPACE].contains(&key)
}

/// An object's metadata with the marks of `owner`, and of no other policy.
pub fn marked(object: &Meta, owner: Option<&Meta>) -> Meta {
    let mut meta = object.clone();
    meta.labels.retain(|key, _| !POLICY_ID.both().contains(&&key.as_str()));
    meta.annotations.retain(|key, _| !is_claim_annotation(key) && key != ACTIVATED);
    if let Some(owner) = owner {
        let name = owner.key();
        meta.labels.insert((*POLICY_ID.of(&name)).into(), id_of(owner).unwrap_or_default().into());
        meta.annotations.insert((*POLICY_NAME.of(&name)).into(), owner.name.clone());
        if name.is_namespaced() {
            meta.annotations.insert(POLICY_NAMESPACE.into(), name.namespace);
        }
    }
    meta
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::decide::{
        fixtures::{merged, typed},
        validate,
    };

    fn policy(namespace: &str, name: &str, priority: i32, selector: Value) -> Policy {
        let selector = merged(json!({"apiVersion": "apps/v1", "kind": "Deployment"}), selector);
        let metadata = stamped(&Meta { uid: format!("uid-{name}"), ..Meta::named(Name::new(namespace, name)) });
        Policy { metadata, spec: typed(json!({"priority": priority, "resourceSelectors": [selector]})), status: () }
    }

    fn outcome(holder: Option<&str>, policies: &[Policy]) -> String {
        let checked: Vec<_> = policies.iter().cloned().map(validate::policy).map(Arc::new).collect();
        let web = ObjectKey::new("apps/v1", "Deployment", Name::new("shop", "web"));
        let holder = policies.iter().map(|policy| policy.metadata.key()).find(|name| Some(&*name.name) == holder);
        match choose(&web, &Labels::default(), holder.as_ref(), &checked, |version| version == "apps/v1") {
            Claim::Owner { policy, .. } => policy.object.metadata.name.clone(),
            Claim::Frozen(_) => "Frozen".into(),
            other => format!("{other:?}"),
        }
    }

    #[test]
    fn scope_then_priority_then_closeness_then_name_decide_in_any_order() {
        let best_first = [
            policy("shop", "f", 5, json!({})),
            policy("shop", "e", 0, json!({"name": "web"})),
            policy("shop", "d", 0, json!({"labelSelector": {}})),
            policy("shop", "b", 0, json!({})),
            policy("shop", "c", 0, json!({})),
            policy("", "a", 100, json!({"name": "web"})),
        ];
        let mut random = fastrand::Rng::with_seed(5);
        for best in (0..best_first.len()).cycle().take(120) {
            let mut rest = best_first[best..].to_vec();
            random.shuffle(&mut rest);
            assert_eq!(outcome(None, &rest), best_first[best].metadata.name);
        }
    }

    #[test]
    fn a_claim_sticks_until_its_policy_goes_or_stops_matching() {
        let rival = policy("shop", "rival", 10, json!({}));
        let mut deleted = policy("shop", "incumbent", 0, json!({}));
        deleted.metadata.deletion_timestamp = Some("now".into());
        for (incumbent, expected) in [
            (policy("shop", "incumbent", 0, json!({})), "incumbent"),
            (policy("", "incumbent", 0, json!({})), "incumbent"),
            (policy("shop", "incumbent", 0, json!({"name": "other"})), "rival"),
            (policy("shop", "incumbent", 0, json!({"apiVersion": "apps/v9"})), "rival"),
            (policy("bank", "incumbent", 0, json!({})), "rival"),
            (policy("shop", "incumbent", 0, json!({"namespace": "bank"})), "Frozen"),
            (policy("bank", "incumbent", 0, json!({"namespace": "shop"})), "rival"),
            (deleted, "rival"),
        ] {
            assert_eq!(outcome(Some("incumbent"), &[incumbent.clone(), rival.clone()]), expected, "{incumbent:?}");
        }
    }

    #[test]
    fn preemption_needs_a_narrower_scope_or_a_higher_priority() {
        let eager = |namespace, name, priority| {
            let mut policy = policy(namespace, name, priority, json!({"name": "web"}));
            policy.spec.preemption = Preemption::Always;
            policy
        };
        for (held_in, rivals, expected) in [
            ("shop", vec![eager("shop", "a", 6)], "a"),
            ("shop", vec![eager("shop", "a", 5)], "incumbent"),
            ("shop", vec![eager("", "a", 9)], "incumbent"),
            ("", vec![eager("", "a", 6)], "a"),
            ("", vec![eager("shop", "a", 0), eager("", "b", 9)], "a"),
            ("shop", vec![eager("shop", "a", 6), eager("shop", "b", 7), policy("shop", "c", 8, json!({}))], "b"),
        ] {
            let policies = [vec![policy(held_in, "incumbent", 5, json!({}))], rivals].concat();
            assert_eq!(outcome(Some("incumbent"), &policies), expected);
            assert_eq!(outcome(Some(expected), &policies), expected, "and then it stays");
        }
    }

    #[test]
    fn a_winner_without_an_id_is_waited_for() {
        let mut best = policy("shop", "best", 1, json!({}));
        best.metadata.labels.clear();
        assert_eq!(outcome(None, &[best, policy("shop", "ready", 0, json!({}))]), "Pending");
    }

    #[test]
    fn marks_name_one_policy_and_come_off_cleanly() {
        let template: Meta = typed(json!({"labels": {"team": "a"}}));
        let [namespaced, global] = ["shop", ""].map(|namespace| policy(namespace, "p", 0, json!({})).metadata);
        let first = marked(&template, Some(&namespaced));
        let second = marked(&first, Some(&global));
        assert_eq!([holder_of(&first), holder_of(&second)], [Some(namespaced.key()), Some(global.key())]);
        assert_eq!(second.labels.len(), 2);
        assert_eq!(marked(&second, None), template);
    }
}
