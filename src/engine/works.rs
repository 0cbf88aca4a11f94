//! Brings a template's Works in line with its binding.

use std::{collections::HashMap, sync::Arc};

use futures::{StreamExt, stream};
use serde_json::{Value, json};

use super::pass::{FAN_OUT, Pass, Template};
use crate::{
    api::{
        binding::Binding,
        cluster::Cluster,
        json,
        names::{execution_namespace, work_names},
        object::{Meta, Name},
        work::Work,
    },
    decide::{
        aggregate::WorkSummary,
        render::{
            Renderer, Unrenderable,
            overrides::{self, Overrides},
        },
    },
    runtime::{
        client::{Client, Part},
        error::{Error, Result},
        store::Store,
    },
};

/// The clusters whose Work could not be brought up to date.
#[derive(Default)]
pub struct HeldBack {
    pub reasons: HashMap<String, String>,
    /// Set if trying again may help.
    pub error: Option<Error>,
}

enum Write {
    Create(Value),
    Patch(Arc<WorkSummary>, Value),
}

impl Pass<'_> {
    /// Without a binding, as for a synced namespace, every cluster gets a Work.
    pub(super) async fn sync_works(&mut self, template: &Template, binding: Option<&Binding>) -> Result<HeldBack> {
        let stores = &self.engine.stores;
        let clusters = match binding {
            Some(binding) => {
                binding.spec.clusters.iter().filter_map(|t| stores.clusters.get(&Name::global(&t.name))).collect()
            }
            None => stores.clusters.all(),
        };
        let is_open = |cluster: &&Arc<Cluster>| {
            let space = stores.namespaces.get(&Name::global(execution_namespace(&cluster.metadata.name)));
            !cluster.metadata.is_deleting() && space.is_some_and(|space| !space.meta.is_deleting())
        };
        let (existing, policies) = (self.works(), stores.overrides_for(self.key));
        let by_cluster: HashMap<_, _> = existing.iter().map(|work| (work.cluster(), work)).collect();
        let overrides = Overrides::select(&template.body, policies.clone());
        let renderer = Renderer::new(&template.body, binding, &overrides);

        let (mut held_back, mut writes) = (HeldBack::default(), Vec::new());
        for cluster in clusters.iter().filter(is_open) {
            let name = &cluster.metadata.name;
            let current = by_cluster.get(name.as_str()).copied();
            // One that is being deleted has to finish first, and wakes us when it has.
            if current.is_some_and(|work| work.meta.is_deleting()) {
                continue;
            }
            let meta =
                current.map_or_else(|| self.free_work_name(name).map(Meta::named), |work| Ok(work.meta.clone()))?;
            let rendered = overrides::require_sound(&meta, &self.key.name.namespace, &policies);
            match (rendered.map_err(Unrenderable::by_override).and_then(|()| renderer.render(cluster, &meta)), current)
            {
                (Ok(wanted), None) => writes.push((name.clone(), Write::Create(json!(wanted)))),
                (Ok(wanted), Some(current)) => {
                    let Some(patch) = changes(current, &wanted) else { continue };
                    let [old, new] =
                        [&meta, &wanted.metadata].map(|m| overrides::recorded(m, &self.key.name.namespace));
                    if old != new {
                        self.relies_on(&stores.clusters, &cluster.metadata.key(), Some(&cluster.metadata));
                        for (name, _) in old.iter().chain(&new) {
                            let seen = policies.iter().map(|p| &p.object.metadata).find(|policy| policy.key() == *name);
                            self.relies_on(stores.overrides.of(name), name, seen);
                        }
                    }
                    writes.push((name.clone(), Write::Patch(current.clone(), patch)));
                }
                (Err(Unrenderable { reason, message: fault }), _) => {
                    self.explain(template, reason, Error::Invalid(fault.clone())).await;
                    held_back.reasons.insert(name.clone(), fault);
                }
            }
        }

        if !writes.is_empty() {
            self.confirm().await?;
        }
        let sends: Vec<_> =
            writes.into_iter().map(|(cluster, write)| send(&stores.works, &self.hub, cluster, write)).collect();
        let results: Vec<_> = stream::iter(sends).buffer_unordered(FAN_OUT).collect().await;
        for (cluster, error) in results.into_iter().filter_map(Result::err) {
            let error = if self.key.is("", "Secret") { error.redacted() } else { error };
            if !error.is_race() && !error.is_outage() {
                held_back.reasons.insert(cluster, error.to_string());
            }
            held_back.error = Some(self.explain(template, "SyncWorkFailed", error).await);
        }

        if let Some(binding) = binding.filter(|_| held_back.error.is_none()) {
            self.remove_surplus(binding).await?;
        }
        Ok(held_back)
    }

    fn free_work_name(&self, cluster: &str) -> Result<Name> {
        for name in work_names(self.key, cluster) {
            match self.engine.stores.works.get(&name) {
                None => return Ok(name),
                // It arrived after the pass took its snapshot.
                Some(_) if self.works().iter().any(|ours| ours.meta.key() == name) => return Err(Error::Stale),
                Some(_) => {}
            }
        }
        Err(Error::Invalid(format!("every name that its Work for {cluster} could have is taken")))
    }
}

fn changes(current: &WorkSummary, wanted: &Work) -> Option<Value> {
    let mut patch = current.meta.patch_to(&wanted.metadata);
    if !current.has_spec(&wanted.spec) {
        let spec = json!({
            "workload": wanted.spec.workload,
            "suspendDispatching": wanted.spec.suspend_dispatching,
            "preserveResourcesOnDeletion": wanted.spec.preserve_resources_on_deletion,
        });
        json::set(patch.get_or_insert_default(), &["spec"], spec);
    }
    patch
}

async fn send(works: &Store<WorkSummary>, hub: &Client, cluster: String, write: Write) -> Result<(), (String, Error)> {
    let reply = match write {
        Write::Create(work) => works.create(hub, work).await,
        Write::Patch(current, patch) => works.patch(hub, &current.meta, Part::Main, patch).await,
    };
    reply.map(drop).map_err(|error| (cluster, error))
}
