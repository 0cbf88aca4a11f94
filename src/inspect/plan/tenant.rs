//! A plan with the rights of one namespace. A tenant may not read Works, so they are rendered again from the templates.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::Result;
use serde_json::Value;

use super::{Plan, Planner, changes::bindings_in, passes::Passes, scope::Reader};
use crate::{
    api::{
        binding::Binding,
        object::Name,
        resource::{BINDINGS, CUSTOMIZATIONS, HPAS, OVERRIDES, POLICIES, QUOTAS, ROLLOUTS, WORKS},
    },
    decide::aggregate::WorkSummary,
    inspect::{fleet, manifests::Manifest, sandbox::Sandbox, view::View},
    interpreter::Interpreter,
    runtime::{
        client::{Client, Selection},
        discovery::Catalog,
    },
};

/// The namespace that all of them are in, if there is one.
pub fn namespace_of(manifests: &[Manifest]) -> Option<String> {
    let mut all: BTreeSet<_> = manifests.iter().map(|manifest| Name::of(&manifest.object).namespace).collect();
    all.pop_first().filter(|namespace| !namespace.is_empty() && all.is_empty())
}

impl<'a> Planner<'a> {
    pub(super) async fn for_tenant(hub: &'a Client, catalog: &'a Catalog, namespace: &str) -> Result<Self> {
        let (mut view, mut plan, now) = (View::default(), Plan::default(), hub.now());
        for resource in [&POLICIES.namespaced, &OVERRIDES.namespaced, &BINDINGS.namespaced, &QUOTAS, &ROLLOUTS] {
            view.load(hub, Selection::all(resource).within(namespace)).await?;
        }
        view.require_all_read()?;
        view.load(hub, Selection::all(&HPAS).within(namespace)).await?;
        view.forbidden.clear();
        let fleet = fleet::ask(hub, namespace, &mut view).await?;
        plan.notes.insert("You may not read Works, so each copy is taken to have what the hub has now.".into());
        plan.notes.extend(fleet.has_webhooks.then(|| "Interpreter webhooks were not asked.".into()));

        let (mut reader, bindings) = (Reader { hub: Some((hub, catalog)), ..Reader::default() }, bindings_in(&view));
        for (key, binding) in &bindings {
            reader.read(&mut view, &binding.api_version, &key.kind, namespace).await?;
        }
        let interpreter = Interpreter::of(view.all::<Value>(&CUSTOMIZATIONS).collect(), Vec::new(), Some(hub.clone()));
        interpreter.definitions.assume(fleet.definitions.clone());
        let serves = Box::new(|api_version: &str, kind: &str| catalog.find(api_version, kind).is_some());
        let sandbox = Sandbox::of(&view, fleet.settings.skips.parsed().unwrap_or_default(), interpreter, serves, now);
        let mut passes = Passes { sandbox: &sandbox, now, unborn: &BTreeSet::new(), outcomes: BTreeMap::new() };
        passes.run(bindings.keys().cloned().collect(), &mut reader, &mut view).await?;
        for (key, binding) in &bindings {
            let read = |work: &Arc<WorkSummary>| sandbox.server.object(&WORKS.key(work.meta.key()));
            let mut works = sandbox.cache.works_of(key);
            // One that is nested too deeply to be read back is as unknown as one that was not rendered.
            works.retain(|work| read(work).is_some_and(|it| it.is_object()));
            let binding: Binding = binding.whole.decode().map_err(anyhow::Error::msg)?;
            if binding.spec.destinations().iter().any(|name| works.iter().all(|work| work.cluster() != *name)) {
                plan.notes.insert(format!(
                    "Some copies of {key} are frozen or moving, and the plan cannot show their deletion."
                ));
            }
            works.iter().filter_map(read).for_each(|work| view.insert(Value::clone(&work)));
        }
        Ok(Self {
            reader,
            view,
            settings: fleet.settings,
            now,
            unborn: BTreeSet::new(),
            plan,
            definitions: fleet.definitions,
        })
    }
}
