//! The two ends of a dependency. A workload's pass lists what it needs, and the pass of each of those does the following.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    held::{Cached, needs_term, works_term},
    kinds::Sight,
    notices::About,
    pass::{Pass, Template},
};
use crate::{
    api::{
        binding::{Binding, BindingSnapshot},
        marks::DEPENDENCIES,
        names::execution_namespace,
        object::{Meta, Name},
    },
    decide::{
        aggregate::WorkSummary,
        claim, dependency,
        selector::{closeness, terms},
    },
    runtime::{
        error::Result,
        events::{Event, Recorder},
    },
};

impl Pass<'_> {
    pub(super) async fn list_dependencies(&mut self, template: &Template, binding: &mut Binding) -> Result<()> {
        if binding.spec.propagate_deps != Some(true) || !self.key.name.is_namespaced() {
            binding.metadata.annotations.remove(DEPENDENCIES);
            return Ok(());
        }
        let runs_older = self.works().iter().any(|work| {
            !work.meta.is_deleting() && (!work.is_applied() || work.template_generation < template.meta.generation)
        });
        let found = self.engine.interpreter.dependencies(&template.body).await;
        match found.and_then(|found| {
            let found = dependency::require_answer(binding, found)?;
            Ok(dependency::record(binding, found, runs_older)?)
        }) {
            Ok(foreign) => {
                if let Some(first) = foreign.first() {
                    let (kind, namespace) = (&first.kind, first.namespace.as_deref().unwrap_or_default());
                    let message =
                        format!("a {kind} in namespace {namespace} is out of its reach, and does not follow it");
                    self.warn(template.alone(), "GetDependenciesFailed", &message).await;
                }
                Ok(())
            }
            Err(error) => Err(self.explain(template.alone(), "GetDependenciesFailed", error).await),
        }
    }

    /// The bindings that list this template as a dependency.
    pub(super) fn parents(&self, template: &Meta) -> Vec<Arc<Cached>> {
        let (key, mut found) = (self.key, BTreeMap::new());
        if !key.name.is_namespaced() || self.engine.settings.skips.object(key) {
            return Vec::new();
        }
        for term in terms::of_object(&template.name, &template.labels) {
            let near = self.bindings().find_within(&needs_term(&key.group, &key.kind, &term), &key.name.namespace);
            found.extend(near.into_iter().map(|parent| (parent.meta.name.clone(), parent)));
        }
        found.into_values().filter(|parent| self.is_needed_by(parent, template)).collect()
    }

    fn is_needed_by(&self, parent: &Cached, template: &Meta) -> bool {
        let (key, mut selectors) = (self.key, parent.edges().dependencies.iter().map(dependency::selector));
        !parent.meta.is_deleting()
            && parent.template != *key
            && selectors.any(|selector| closeness(&selector, &key.name, key, &template.labels).is_some())
    }

    /// For a template whose own binding is going or gone. A parent that is between two bindings names no dependencies,
    /// and its copies still need them.
    pub(super) fn awaits_a_parents_binding(&self, binding: Option<&Binding>, is_claimed: bool) -> bool {
        let (works, namespace) = (&self.engine.stores.works, &self.key.name.namespace);
        let is_unbound = |work: &Arc<WorkSummary>| {
            let name = work.binding().filter(|name| name.namespace == *namespace && !work.meta.is_deleting());
            name.is_some_and(|name| self.bindings().get(&name).is_none_or(|held| held.meta.is_deleting()))
        };
        match binding {
            Some(binding) => {
                let has_unbound_work = |parent: &BindingSnapshot| {
                    works.find(&works_term(&Name::new(namespace, &parent.name))).iter().any(is_unbound)
                };
                binding.metadata.is_deleting() && binding.spec.required_by.iter().any(has_unbound_work)
            }
            // Nothing says any more who its parents were, so any claimed neighbour may be one.
            // Those never wait here themselves, so no two wait for each other.
            None if !is_claimed && self.key.name.is_namespaced() => {
                let may_be_a_parents = |work: &Arc<WorkSummary>| {
                    is_unbound(work)
                        && match self.engine.look_for(&work.template) {
                            Sight::Present(_, held) => claim::holder_of(&held.meta).is_some(),
                            Sight::Unknown => true,
                            Sight::Absent(_) | Sight::Unwatched => false,
                        }
                };
                let mut own = self.works().into_iter().filter(is_unbound);
                own.any(|own| works.within(&own.meta.namespace).iter().any(may_be_a_parents))
            }
            None => false,
        }
    }

    /// Brings `requiredBy` up to date, and says whether the parents disagree. What it drops is confirmed live first.
    pub(super) fn attach(&mut self, template: &Meta, binding: &mut Binding, parents: &[Arc<Cached>]) -> bool {
        if parents.is_empty() && binding.spec.required_by.is_empty() {
            return false;
        }
        let (bindings, works, namespace) = (self.bindings(), &self.engine.stores.works, &self.key.name.namespace);
        let named: Vec<_> = parents.iter().map(|parent| (parent.meta.name.as_str(), parent.edges())).collect();
        let before = binding.spec.required_by.clone();
        let seen: BTreeMap<_, _> =
            before.iter().map(|old| (&*old.name, bindings.get(&Name::new(namespace, &old.name)))).collect();
        // One that is live and not among `parents` has let go, unless its binding came back after they were read.
        let absentees: BTreeMap<_, _> = (seen.iter().filter(|(name, _)| named.iter().all(|(known, _)| known != *name)))
            .filter_map(|(name, held)| Some((*name, held.as_ref().filter(|held| !held.meta.is_deleting())?)))
            .map(|(name, held)| (name, self.is_needed_by(held, template)))
            .collect();
        let lingers = |parent: &str, cluster: &str| {
            absentees.get(parent).copied().unwrap_or_else(|| {
                !works.find_within(&works_term(&Name::new(namespace, parent)), &execution_namespace(cluster)).is_empty()
            })
        };
        let disagree = dependency::attach(binding, &named, lingers);
        for old in &before {
            let new = binding.spec.required_by.iter().find(|new| new.name == old.name);
            let keeps = |cluster: &String| new.is_some_and(|new| new.clusters.iter().any(|kept| kept.name == *cluster));
            let left: Vec<_> = old.clusters.iter().filter(|cluster| !keeps(&cluster.name)).collect();
            if left.is_empty() {
                continue;
            }
            // The version that `named` came from, if it is there: the store may have moved on since.
            let parent = parents.iter().find(|parent| parent.meta.name == old.name).or(seen[&*old.name].as_ref());
            let name = Name::new(namespace, &old.name);
            self.relies_on(bindings, &name, parent.map(|parent| &parent.meta));
            // Other replicas may have made this parent's Work, or a new parent's binding, and our watches lag.
            if let Some(parent) = parent.filter(|_| !absentees.contains_key(&*old.name)) {
                left.iter().for_each(|cluster| self.relies_on_work(&parent.template, &cluster.name, &[]));
            }
            if bindings.is_ahead_of_watch(&name) || self.parents(template).len() != parents.len() {
                self.distrust();
            }
        }
        disagree
    }

    pub(super) async fn tell_of_dependencies(&mut self, template: &Template, before: &Binding, after: &Binding) {
        let listed = dependency::recorded(after);
        if !listed.is_empty() && listed != dependency::recorded(before) {
            let names = listed.iter().map(|one| format!("{} {}", one.kind, one.name.as_deref().unwrap_or("by label")));
            let message = format!("it needs {}", names.collect::<Vec<_>>().join(", "));
            self.tell(About(template, None), "GetDependenciesSucceed", &message).await;
        }
        for entry in after.spec.required_by.iter().filter(|entry| !before.spec.required_by.contains(entry)) {
            let Some(parent) = self.bindings().get(&Name::new(&self.key.name.namespace, &entry.name)) else { continue };
            let message = format!("{} {} follows it", self.key.kind, self.key.name.name);
            let event = Event::normal(
                &self.bindings().resource,
                &parent.meta,
                "SyncScheduleResultToDependenciesSucceed",
                &message,
            );
            Recorder::happened(&self.hub, event).await;
        }
    }

    /// The parents' owners may never look at a dependency's own events.
    pub(super) async fn warn_parents(&mut self, parents: &[Arc<Cached>], cause: &str) {
        let message = format!("{} {} cannot follow it: {cause}", self.key.kind, self.key.name.name);
        for parent in parents {
            let event = Event::warning(
                &self.bindings().resource,
                &parent.meta,
                "SyncScheduleResultToDependenciesFailed",
                &message,
            );
            self.engine.events.persists(&self.hub, event).await;
        }
    }
}
