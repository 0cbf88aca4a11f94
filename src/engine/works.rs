//! Brings a template's Works in line with its binding.

use std::{
    borrow::Cow,
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use futures::{StreamExt, stream};
use serde_json::{Value, json};

use super::{
    binding::Bound,
    notices::About,
    pass::{FAN_OUT, Pass, Template},
};
use crate::{
    api::{
        cluster::Cluster,
        json,
        names::{execution_namespace, work_names},
        object::{Meta, Name},
        resource::OVERRIDES,
        work::Work,
    },
    decide::{
        aggregate::{WorkSummary, finished_copy},
        interpret,
        render::{
            Renderer, Unrenderable,
            overrides::{self, Overrides},
        },
        schedule::fleet::ClusterInfo,
    },
    runtime::{
        client::Part,
        error::{Error, Result},
        thread::Stint,
        trace,
    },
};

/// The clusters whose Work could not be brought up to date.
#[derive(Default)]
pub struct HeldBack {
    pub reasons: HashMap<String, String>,
    /// Set if trying again may help.
    pub error: Option<Error>,
}

impl HeldBack {
    pub fn is_empty(&self) -> bool {
        self.error.is_none() && self.reasons.is_empty()
    }
}

/// The Works that are due, before any is sent.
#[derive(Default)]
pub struct Rendered {
    pub held_back: HeldBack,
    writes: Vec<(String, Write)>,
    overridden: BTreeSet<Name>,
}

pub enum Write {
    Create(Value),
    Patch(Arc<WorkSummary>, Value),
}

impl Write {
    pub fn towards(wanted: &Work, current: Option<&Arc<WorkSummary>>) -> Option<Self> {
        let Some(current) = current else { return Some(Self::Create(json!(wanted))) };
        let mut patch = current.meta.patch_to(&wanted.metadata);
        if !current.has_spec(&wanted.spec) {
            let spec = json!({
                "workload": wanted.spec.workload,
                "suspendDispatching": wanted.spec.suspend_dispatching,
                "preserveResourcesOnDeletion": wanted.spec.preserve_resources_on_deletion,
            });
            json::set(patch.get_or_insert_default(), &["spec"], spec);
        }
        Some(Self::Patch(current.clone(), patch?))
    }
}

impl Pass<'_> {
    /// Creates or updates the Works for `clusters`, and removes those that the binding has no use for.
    /// A synced namespace has no binding.
    pub(super) async fn sync_works(
        &mut self,
        template: &Template,
        bound: Option<&Bound>,
        clusters: BTreeSet<&str>,
    ) -> Result<HeldBack> {
        let binding = bound.map(|bound| &bound.binding);
        let about = About(template, binding);
        let Rendered { mut held_back, writes, overridden } = self.render_works(template, bound, clusters).await?;
        let has_writes = !writes.is_empty();
        for (cluster, error) in self.send(writes).await? {
            self.hold_back(&mut held_back, about, cluster, error).await;
        }
        if held_back.error.is_none() {
            for policy in overridden {
                let message = format!("{} {} applies to it", OVERRIDES.of(&policy).kind, policy.name);
                self.tell(template.alone(), "ApplyOverridePolicySucceed", &message).await;
            }
            if has_writes {
                self.tell_routine(about, "SyncWorkSucceed", "its Works are up to date").await;
            }
            if let Some(binding) = binding
                && let Err(error) = self.remove_surplus(binding).await
            {
                return Err(self.explain(about, "CleanupWorkFailed", error).await);
            }
        }
        Ok(held_back)
    }

    pub(super) async fn render_works(
        &mut self,
        template: &Template,
        bound: Option<&Bound>,
        clusters: BTreeSet<&str>,
    ) -> Result<Rendered> {
        let (binding, existing, policies) = (bound.map(|b| &b.binding), self.works(), self.overrides().to_vec());
        let (about, overrides) = (About(template, binding), Overrides::select(&template.body, policies.clone()));
        let by_cluster: HashMap<_, _> = existing.iter().map(|work| (work.cluster(), work)).collect();
        let targets = bound.iter().filter(|bound| bound.is_workload).flat_map(|bound| &bound.binding.spec.clusters);
        let shares: HashMap<_, _> =
            targets.map(|target| (target.name.as_str(), target.replicas.unwrap_or(0))).collect();
        let renderer =
            Renderer::new(&template.meta, binding, &overrides).dividing_completions(&template.body, &existing);
        let has_finished = |cluster: &str| {
            interpret::has_finished(self.key, &template.body["status"])
                || binding.is_some_and(|b| finished_copy(b, cluster).is_some())
        };
        // One that is being deleted has to finish first, and wakes us when it has.
        let is_due =
            |name: &&str| by_cluster.get(name).map_or_else(|| !has_finished(name), |work| !work.meta.is_deleting());
        let clusters: Vec<_> = clusters.into_iter().filter(is_due).filter_map(|name| self.open_cluster(name)).collect();

        let (mut held_back, mut writes, mut overridden) = (HeldBack::default(), Vec::new(), BTreeSet::new());
        let (mut changes_overrides, _stage) = (false, trace::stage("render"));
        let mut stint = Stint::begin();
        for cluster in clusters {
            stint.yield_if_long().await;
            let name = cluster.metadata.name.as_str();
            let (current, share) = (by_cluster.get(name).copied(), shares.get(name).copied());
            let meta = self.work_metadata(name, current)?;
            let revised = match share {
                Some(share) => self.engine.interpreter.revise(&template.body, share).await.map(Cow::Owned),
                None => Ok(Cow::Borrowed(&template.body)),
            };
            // A share that one cluster gives up must not be taken from it unless the others can be given theirs.
            let revised = match revised {
                Ok(revised) => revised,
                Err(error) => {
                    self.hold_back(&mut held_back, about, name.into(), error).await;
                    return Ok(Rendered { held_back, ..Rendered::default() });
                }
            };
            let sound = overrides::require_sound(&meta, &self.key.name.namespace, &policies);
            match sound
                .map_err(Unrenderable::by_override)
                .and_then(|()| renderer.render(&revised, share, &cluster, &meta))
            {
                Ok(wanted) => {
                    let (added, has_changed) = self.note_overrides(&cluster, &meta, &wanted.metadata);
                    overridden.extend(added);
                    changes_overrides |= has_changed;
                    writes.extend(Write::towards(&wanted, current).map(|write| (name.to_owned(), write)));
                }
                Err(Unrenderable { reason, message }) => {
                    self.warn(if reason == "SyncWorkFailed" { about } else { template.alone() }, reason, &message)
                        .await;
                    held_back.reasons.insert(name.into(), message);
                }
            }
        }
        if changes_overrides {
            let (stores, key) = (&self.engine.stores, self.key);
            self.relies_on_all(&stores.overrides, &policies, |it| &it.metadata, || stores.overrides_for(key));
        }
        Ok(Rendered { held_back, writes, overridden })
    }

    async fn hold_back(&mut self, held_back: &mut HeldBack, about: About<'_>, cluster: String, error: Error) {
        let error = if self.key.is("", "Secret") { error.redacted() } else { error };
        if !error.is_race() && !error.is_outage() {
            held_back.reasons.insert(cluster, error.to_string());
        }
        held_back.error = Some(self.explain(about, "SyncWorkFailed", error).await);
    }

    /// Returns the overrides that are new to a Work, and whether those of one that exists have changed.
    fn note_overrides(&mut self, cluster: &Cluster, old: &Meta, new: &Meta) -> (Vec<Name>, bool) {
        let [before, after] = [old, new].map(|work| overrides::recorded(work, &self.key.name.namespace));
        let has_changed = before != after && !old.uid.is_empty();
        if has_changed {
            self.relies_on(&self.engine.stores.clusters, &cluster.metadata.key(), Some(&cluster.metadata));
        }
        (after.into_iter().filter(|entry| !before.contains(entry)).map(|(name, _)| name).collect(), has_changed)
    }

    /// The cluster, if it can be given Works.
    pub(super) fn open_cluster(&self, name: &str) -> Option<Arc<ClusterInfo>> {
        let stores = &self.engine.stores;
        let space = stores.namespaces.get(&Name::global(execution_namespace(name)))?;
        stores
            .clusters
            .get(&Name::global(name))
            .filter(|cluster| !cluster.metadata.is_deleting() && !space.meta.is_deleting())
    }

    /// That of the Work, or a free name for a new one.
    pub(super) fn work_metadata(&self, cluster: &str, current: Option<&Arc<WorkSummary>>) -> Result<Meta> {
        if let Some(work) = current {
            return Ok(work.meta.clone());
        }
        for name in work_names(self.key, cluster) {
            match self.engine.stores.works.get(&name) {
                None => return Ok(Meta::named(name)),
                // It arrived after the pass took its snapshot.
                Some(_) if self.works().iter().any(|ours| ours.meta.key() == name) => return Err(Error::Stale),
                Some(_) => {}
            }
        }
        Err(Error::Invalid(format!("every name that its Work for {cluster} could have is taken")))
    }

    /// Returns the clusters whose write failed.
    pub(super) async fn send(&mut self, mut writes: Vec<(String, Write)>) -> Result<Vec<(String, Error)>> {
        if !writes.is_empty() {
            self.confirm().await?;
        }
        writes.iter_mut().for_each(|(_, Write::Create(body) | Write::Patch(_, body))| self.note_change(body));
        let (works, hub) = (&self.engine.stores.works, &self.hub);
        let send = |(cluster, write)| async move {
            let reply = match write {
                Write::Create(work) => works.create(hub, work).await,
                Write::Patch(current, patch) => works.patch(hub, &current.meta, Part::Main, patch).await,
            };
            reply.err().map(|error| (cluster, error))
        };
        let sends: Vec<_> = writes.into_iter().map(send).collect();
        Ok(stream::iter(sends).buffer_unordered(FAN_OUT).collect::<Vec<_>>().await.into_iter().flatten().collect())
    }
}
