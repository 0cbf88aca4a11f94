//! Reads the facts that a pass begins with, from the cache.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    Host,
    cache::Cache,
    cached::{Cached, needs_term, parent_term, template_term, works_term},
    live, rollouts,
};
use crate::{
    api::{
        binding::Binding,
        object::{Meta, Name, ObjectKey, decode},
    },
    decide::{
        aggregate::WorkSummary,
        claim,
        dependency::{Parent, ParentBinding},
        moves::living,
        selector::terms,
        step::facts::{Facts, Lookup, Template},
    },
    runtime::{error::Result, store::Store},
};

/// Also returns the store that has the template.
pub async fn facts(host: &dyn Host, key: &ObjectKey) -> Result<(Facts, Option<Arc<Store<Cached>>>)> {
    let (cache, bindings) = (host.cache(), host.cache().bindings.of(&key.name));
    // These may have to wait for the hub, so they come before the rest.
    let is_in_terminating_namespace = is_terminating(host, &key.name.namespace).await?;
    let is_partial = host.is_listing();
    let (binding, works) = match cache.binding_of(key) {
        _ if is_partial => {
            let clusters = cache.clusters.names();
            (live::binding(host.hub(), key).await?, live::works(host.hub(), key, &clusters).await?)
        }
        Some(cached) => (Some(decode(&cached.whole(bindings, host.hub()).await?)?), cache.works_of(key)),
        None => (None, cache.works_of(key)),
    };
    let has_followers = |it: &Binding| {
        !cache.bindings.namespaced.find_within(&parent_term(&it.metadata.name), &key.name.namespace).is_empty()
    };
    let (template, store) = match host.find(key, None) {
        Lookup::Present((store, cached)) => {
            let outline =
                Template { resource: store.resource.clone(), meta: cached.meta.clone(), body: Default::default() };
            (Lookup::Present(outline), Some(store))
        }
        Lookup::Absent => (Lookup::Absent, None),
        Lookup::Unwatched => (Lookup::Unwatched, None),
        Lookup::Unknown(cause) => (Lookup::Unknown(cause), None),
    };
    let mut facts = Facts {
        key: key.clone(),
        now_millis: host.now_millis(),
        is_skipped: cache.skips.object(key),
        is_binding_ahead_of_watch: binding.as_ref().is_some_and(|it| bindings.is_ahead_of_watch(&it.metadata.key())),
        is_binding_mutated: binding.is_none() && !cache.mutators.find(&bindings.resource.plural).is_empty(),
        has_followers: key.name.is_namespaced() && binding.as_ref().is_some_and(has_followers),
        labelling: host.labelling(),
        is_partial,
        works,
        brake: host.brake(),
        is_in_terminating_namespace,
        template,
        binding,
        ..Facts::default()
    };
    if let Lookup::Present(Template { meta, .. }) = &facts.template {
        let holder = claim::recorded(meta, facts.binding.as_ref());
        facts.is_synced_namespace = key.is("", "Namespace") && cache.skips.syncs_namespace(meta);
        facts.policies = cache.policies_for(key, &meta.labels, holder.as_ref());
        // Asked on both sides of `parents`, since another thread may make or delete a parent's binding meanwhile.
        let may_follow = key.name.is_namespaced() && facts.binding.is_none() && holder.is_none();
        let may_lack_a_parent = || may_follow && has_unbound_neighbour(host, key, &facts.works);
        let lacked_before = may_lack_a_parent();
        facts.parents = parents(cache, &facts, meta);
        facts.has_unbound_neighbour = lacked_before || may_lack_a_parent();
    }
    facts.rollouts = rollouts::facts(host, &facts);
    // Most objects of a watched kind are nobody's, and their passes need no more.
    let is_bystander = facts.policies.is_empty()
        && facts.parents.is_empty()
        && facts.binding.is_none()
        && facts.rollouts.dependents.is_empty();
    if !is_bystander || !facts.works.is_empty() || facts.is_synced_namespace {
        add_fleet(host, &mut facts);
    }
    Ok((facts, store))
}

fn add_fleet(host: &dyn Host, facts: &mut Facts) {
    let (cache, key) = (host.cache(), &facts.key);
    for policy in facts.policies.iter().map(|policy| &policy.object.spec) {
        for selector in policy.resource_selectors.iter().filter(|selector| selector.kind == key.kind) {
            if !facts.served_versions.contains(&selector.api_version) && host.serves(&selector.api_version, &key.kind) {
                facts.served_versions.insert(selector.api_version.clone());
            }
        }
        if let Some(class) = policy.schedule_priority.as_ref().map(|rank| &rank.priority_class_name) {
            let value = cache.priority_classes.get(&Name::global(class));
            facts.priorities.extend(value.map(|value| (class.clone(), *value)));
        }
    }
    facts.overrides = cache.overrides_for(key);
    facts.members = cache.clusters.all();
    facts.has_autoscaler = cache.autoscaled.has_within(&template_term(key), &key.name.namespace);
    facts.writes_counts_back = host.writes_counts_back();
    facts.has_quotas = key.name.is_namespaced() && !cache.quotas.within(&key.name.namespace).is_empty();
}

/// A yes is read live, since nothing wakes a template when its namespace turns out to be a new one.
async fn is_terminating(host: &dyn Host, namespace: &str) -> Result<bool> {
    let (namespaces, name) = (&host.cache().namespaces, Name::global(namespace));
    Ok(namespaces.get(&name).is_some_and(|namespace| namespace.meta.is_deleting())
        && namespaces.fetch(host.hub(), &name).await?.is_none_or(|live| Meta::of(&live).is_deleting()))
}

fn parents(cache: &Cache, Facts { key, binding, is_skipped, .. }: &Facts, template: &Meta) -> Vec<Parent> {
    let (bindings, namespace) = (&cache.bindings.namespaced, &key.name.namespace);
    let mut names: BTreeSet<_> = binding.iter().flat_map(|it| &it.spec.required_by).map(|it| it.name.clone()).collect();
    if key.name.is_namespaced() && !is_skipped {
        for term in terms::of_object(&template.name, &template.labels) {
            let near = bindings.find_within(&needs_term(&key.group, &key.kind, &term), namespace);
            names.extend(near.iter().map(|parent| parent.meta.name.clone()));
        }
    }
    let parent = |name: String| {
        let key = Name::new(namespace, &name);
        let binding = bindings.get(&key).map(|cached| ParentBinding {
            meta: cached.meta.clone(),
            template: cached.template.clone(),
            edges: cached.shared_edges(),
        });
        Parent { name, binding, works: cache.works.find(&works_term(&key)) }
    };
    names.into_iter().map(parent).collect()
}

/// Nothing says any more who the parents of a template without a binding were, so any claimed neighbour may be one.
/// Those never wait for a neighbour themselves, so no two wait for each other.
fn has_unbound_neighbour(host: &dyn Host, key: &ObjectKey, works: &[Arc<WorkSummary>]) -> bool {
    let cache = host.cache();
    let may_be_a_parents = |(_, work): (&str, &Arc<WorkSummary>)| {
        let name = work.binding().filter(|name| name.namespace == key.name.namespace);
        name.is_some_and(|name| cache.bindings.namespaced.get(&name).is_none_or(|binding| binding.meta.is_deleting()))
            && match host.find(&work.template, None) {
                Lookup::Present((_, template)) => claim::holder_of(&template.meta).is_some(),
                Lookup::Unknown(_) => true,
                Lookup::Absent | Lookup::Unwatched => false,
            }
    };
    living(works).any(|(_, own)| living(&cache.works.within(&own.meta.namespace)).any(may_be_a_parents))
}
