//! Which templates some changed objects can affect, and reading those from the hub.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde_json::Value;

use super::{changes::Bound, knock_on::goes_with};
use crate::{
    api::{
        object::{Labels, Meta, Name, ObjectKey, split_api_version},
        policy::{Policy, ResourceSelector},
        resource::{BINDINGS, CLUSTERS, NAMESPACES, POLICIES, PRIORITY_CLASSES, QUOTAS, REBALANCERS},
    },
    decide::selector::{closeness, may_pick},
    inspect::view::View,
    runtime::{
        client::{Client, Selection},
        discovery::Catalog,
    },
};

/// Whether it tells Fairlead what to do, as opposed to being something to propagate.
pub fn is_configuration(key: &ObjectKey) -> bool {
    ["policy.karmada.io", "config.karmada.io", "cluster.karmada.io", "fairlead.dev"].contains(&key.group.as_str())
        || key.is(PRIORITY_CLASSES.group(), &PRIORITY_CLASSES.kind)
}

/// Reads templates as they turn out to be needed. Offline it has nothing to read.
#[derive(Default)]
pub struct Reader<'a> {
    pub hub: Option<(&'a Client, &'a Catalog)>,
    pub listed: BTreeSet<(String, String, String)>,
    /// The objects that the files have changed or deleted, which nothing that is read may undo.
    pub settled: BTreeSet<ObjectKey>,
    /// The namespaces and CRDs that the files delete.
    pub deleted: Vec<Value>,
    /// Of the templates that a label selector has been tried on.
    pub labels: BTreeMap<ObjectKey, Labels>,
    /// Every template is affected, whatever the files say.
    pub is_total: bool,
}

impl Reader<'_> {
    fn is_taken_along(&self, key: &ObjectKey) -> bool {
        self.deleted.iter().any(|deleted| goes_with(deleted, key))
    }

    /// One that the files do not affect may differ from its Works only because Fairlead is still at it.
    pub fn affects_quota(&self, name: &Name) -> bool {
        let key = QUOTAS.key(name.clone());
        self.is_total
            || self.settled.contains(&key)
            || self.is_taken_along(&key)
            || self.settled.iter().any(|key| key.is(CLUSTERS.group(), &CLUSTERS.kind))
    }

    pub async fn read(&mut self, view: &mut View, api_version: &str, kind: &str, namespace: &str) -> Result<()> {
        let Some((hub, catalog)) = self.hub else { return Ok(()) };
        let group = split_api_version(api_version).0;
        let is_known = self.listed.contains(&(group.into(), kind.into(), String::new()));
        let Some(served) = catalog.find(api_version, kind).or(catalog.find_any_version(group, kind)) else {
            return Ok(());
        };
        if !is_known && self.listed.insert((group.into(), kind.into(), namespace.into())) {
            let mut read = View::default();
            read.load(hub, Selection::all(&served.resource).within(namespace)).await?;
            read.require_all_read()?;
            read.objects.retain(|key, _| !self.settled.contains(key) && !self.is_taken_along(key));
            read.objects.keys().for_each(|key| drop(self.labels.remove(key)));
            view.objects.extend(read.objects);
        }
        Ok(())
    }

    /// The templates that a selector picks, in a policy or a binding called `from`.
    pub async fn select(
        &mut self,
        view: &mut View,
        selector: &ResourceSelector,
        from: &Name,
    ) -> Result<Vec<ObjectKey>> {
        self.read(view, &selector.api_version, &selector.kind, selector.namespace().unwrap_or(&from.namespace)).await?;
        let group = split_api_version(&selector.api_version).0;
        let first = Name::new(&from.namespace, selector.name().filter(|_| from.is_namespaced()).unwrap_or_default());
        let is_near = |name: &Name| {
            !from.is_namespaced()
                || (name.namespace == from.namespace && selector.name().is_none_or(|wanted| wanted == name.name))
        };
        let near = view.objects.range(ObjectKey::new(&selector.api_version, &selector.kind, first)..);
        let mut found = Vec::new();
        let near = near.take_while(|(key, _)| key.is(group, &selector.kind) && is_near(&key.name));
        for (key, object) in near.filter(|(key, _)| may_pick(selector, from, key)) {
            if selector.label_selector.is_some() && !self.labels.contains_key(key) {
                self.labels.insert(key.clone(), Meta::of(&object.unpack()).labels);
            }
            found.extend(
                closeness(selector, from, key, self.labels.get(key).unwrap_or(&Labels::default())).map(|_| key.clone()),
            );
        }
        Ok(found)
    }

    pub async fn affected(
        &mut self,
        view: &mut View,
        bindings: &BTreeMap<ObjectKey, Bound>,
        rebalanced: &BTreeSet<ObjectKey>,
    ) -> Result<BTreeSet<ObjectKey>> {
        let (configuration, mut found): (BTreeSet<_>, BTreeSet<_>) =
            self.settled.iter().cloned().partition(is_configuration);
        found.retain(|key| ![BINDINGS.cluster.group(), REBALANCERS.group()].contains(&key.group.as_str()));
        // These are templates as well.
        found.extend(configuration.iter().filter(|key| key.kind == PRIORITY_CLASSES.kind).cloned());
        let is_policy = |key: &&ObjectKey| key.kind == POLICIES.of(&key.name).kind;
        let policies: BTreeSet<_> = configuration.iter().filter(is_policy).map(|key| key.name.clone()).collect();
        // Any other kind of configuration can affect all that is placed from its scope.
        let mut scopes: BTreeSet<_> =
            configuration.iter().filter(|key| !is_policy(key)).map(|key| key.name.namespace.clone()).collect();
        scopes.extend(self.is_total.then(String::new));
        let is_in_scope = |namespace: &String| scopes.contains("") || scopes.contains(namespace);
        let is_touched = |policy: &Policy| {
            let waits = !policy.spec.dependent_overrides.is_empty() || policy.spec.schedule_priority.is_some();
            self.is_total
                || policies.contains(&policy.metadata.key())
                || (waits && is_in_scope(&policy.metadata.namespace))
        };
        let touched: Vec<_> =
            POLICIES.both().into_iter().flat_map(|resource| view.all(resource)).filter(is_touched).collect();
        let bound: Vec<_> = bindings
            .iter()
            .filter(|(key, binding)| {
                is_in_scope(&key.name.namespace)
                    || binding.holder.as_ref().is_some_and(|holder| policies.contains(holder))
                    || self.is_taken_along(key)
                    || rebalanced.contains(key)
            })
            .collect();
        for (key, binding) in bound {
            self.read(
                view,
                &binding.api_version,
                &key.kind,
                if scopes.contains("") { "" } else { &key.name.namespace },
            )
            .await?;
            found.insert(key.clone());
        }
        for policy in touched {
            for selector in &policy.spec.resource_selectors {
                found.extend(self.select(view, selector, &policy.metadata.key()).await?);
            }
        }
        if scopes.contains("") {
            self.read(view, &NAMESPACES.api_version, &NAMESPACES.kind, "").await?;
            found.extend(view.packed("", &NAMESPACES.kind).map(|(key, _)| key.clone()));
        }
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_quota_is_planned_only_if_the_files_can_affect_it() {
        let name = Name::new("shop", "q");
        let settling = |key: ObjectKey| Reader { settled: [key].into(), ..Reader::default() };
        let deleting = |namespace: &str| Reader {
            deleted: vec![json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})],
            ..Reader::default()
        };
        let cases = [
            (settling(QUOTAS.key(name.clone())), true),
            (settling(QUOTAS.key(Name::new("bank", "q"))), false),
            (settling(CLUSTERS.key(Name::global("east"))), true),
            (settling(POLICIES.namespaced.key(name.clone())), false),
            (deleting("shop"), true),
            (deleting("bank"), false),
            (Reader { is_total: true, ..Reader::default() }, true),
        ];
        for (index, (reader, expected)) in cases.into_iter().enumerate() {
            assert_eq!(reader.affects_quota(&name), expected, "case {index}");
        }
    }
}
