//! The stores of rollouts, what a pass reads from them, and its writes to them.

use std::sync::Arc;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    Host, Pass,
    cache::Cache,
    cached::{STAGED, template_term, works_term},
    revisions::{self, Bodies, Secret},
};
use crate::{
    api::{
        json::merge_diff,
        marks::REVISION,
        names::SYSTEM_NAMESPACE,
        object::{Meta, Name, ObjectKey, decode},
        resource::{APPROVALS, ROLLOUTS, SECRETS, STRATEGIES},
        rollout::{Approval, Rollout, Strategy, namespace_of, rollout_names},
    },
    decide::{
        rollout::{Rollouts, Sight, dependency::Dependent},
        step::{
            batch::{Read, RolloutWrite, version},
            facts::Facts,
        },
        validate::{self, Checked},
    },
    runtime::{
        client::{Part, Selection},
        error::{Error, Result},
        store::{Store, no_terms, readable},
        trace,
        watch::Sink,
    },
};

/// The index term of the FleetRollouts that are under way.
pub const ACTIVE: &str = "active";

pub fn dependency_term(dependency: &ObjectKey) -> String {
    format!("names {dependency}")
}

pub fn strategy_term(strategy: &str) -> String {
    format!("strategy {strategy}")
}

pub struct Stores {
    pub strategies: Arc<Store<Checked<Strategy>>>,
    pub rollouts: Arc<Store<Rollout>>,
    pub approvals: Arc<Store<Approval>>,
    /// Only their metadata.
    pub secrets: Arc<Store<Secret>>,
    pub(super) bodies: Bodies,
}

impl Default for Stores {
    fn default() -> Self {
        // One that cannot be read is kept with a fault, so that its last good form releases nothing.
        let strategy = |object: &Value| {
            let salvaged = |fault| Checked {
                object: Strategy { metadata: Meta::of(object), ..Strategy::default() },
                fault: Some(fault),
            };
            Ok(decode(object).map_or_else(salvaged, validate::strategy))
        };
        Self {
            strategies: Store::silent(&STRATEGIES, strategy, no_terms),
            rollouts: Store::silent(&ROLLOUTS, readable(decode), rollout_terms),
            approvals: Store::silent(&APPROVALS, readable(decode), |it: &Approval| vec![it.spec.rollout.clone()]),
            secrets: Store::silent(&SECRETS, Secret::of, |it: &Secret| vec![template_term(&it.template)]),
            bodies: revisions::bodies(),
        }
    }
}

/// A FleetRollout under a name of someone else's choosing is not ours.
fn rollout_terms(rollout: &Rollout) -> Vec<String> {
    let template = rollout.template();
    if !rollout_names(&template).any(|name| name == rollout.metadata.key()) {
        return Vec::new();
    }
    let mut terms: Vec<_> = rollout.dependencies().map(|key| dependency_term(&key)).collect();
    terms.sort();
    terms.dedup();
    terms.push(template_term(&template));
    terms.extend(rollout.status.strategy.as_deref().map(strategy_term));
    terms.extend(rollout.status.active().map(|_| ACTIVE.into()));
    terms
}

impl Stores {
    pub fn sinks(&self) -> [(Selection, Arc<dyn Sink>); 4] {
        [
            (Selection::all(&STRATEGIES), self.strategies.clone()),
            (Selection::all(&ROLLOUTS), self.rollouts.clone()),
            (Selection::all(&APPROVALS), self.approvals.clone()),
            (
                Selection::all(&SECRETS).within(SYSTEM_NAMESPACE).with_labels(REVISION).metadata_only(),
                self.secrets.clone(),
            ),
        ]
    }

    pub fn are_listed(&self) -> bool {
        self.strategies.is_synced()
            && self.rollouts.is_synced()
            && self.approvals.is_synced()
            && self.secrets.is_synced()
    }

    pub fn of(&self, template: &ObjectKey) -> Option<Arc<Rollout>> {
        self.rollouts.find(&template_term(template)).into_iter().next()
    }
}

/// `facts` has the template's Works and parents.
pub(super) fn facts(host: &dyn Host, facts: &Facts) -> Rollouts {
    let (cache, stores, key, sight) = (host.cache(), &host.cache().rollouts, &facts.key, host.sight_of_rollouts());
    let has_revision = facts.works.iter().any(|work| work.revision().is_some());
    if sight != Sight::Listed || (stores.rollouts.count() + stores.secrets.count() == 0 && !has_revision) {
        return Rollouts { sight, ..Rollouts::default() };
    }
    let own = stores.of(key);
    let approvals = own.iter().flat_map(|it| stores.approvals.find_within(&it.metadata.name, &it.metadata.namespace));
    let secrets = stores.secrets.find(&template_term(key));
    Rollouts {
        sight,
        approvals: approvals.collect(),
        stored: secrets.iter().map(|secret| (secret.revision.clone(), secret.meta.clone())).collect(),
        dependents: concerned_with(cache, facts).into_iter().map(|rollout| dependent(cache, rollout)).collect(),
        has_unrecorded_neighbour: has_revision && key.name.is_namespaced() && has_unrecorded_neighbour(cache, key),
        own,
    }
}

/// The FleetRollouts that name the template, and its parents', which may be about to.
fn concerned_with(cache: &Cache, Facts { key, parents, .. }: &Facts) -> Vec<Arc<Rollout>> {
    let stores = &cache.rollouts;
    let mut found = stores.rollouts.find(&dependency_term(key));
    found.extend(parents.iter().filter_map(|parent| stores.of(&parent.binding.as_ref()?.template)));
    found.retain(|rollout| rollout.status.phase.is_some() && rollout.template() != *key);
    found.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
    found.dedup_by(|a, b| a.metadata.name == b.metadata.name);
    found
}

fn dependent(cache: &Cache, rollout: Arc<Rollout>) -> Dependent {
    let template = rollout.template();
    let binding = cache.binding_of(&template).filter(|binding| !binding.meta.is_deleting());
    let placed = binding.iter().flat_map(|it| it.edges().clusters.iter().chain(&it.edges().elsewhere)).cloned();
    let running = cache.works_of(&template).into_iter().map(|work| work.cluster().to_owned());
    let edges = binding.as_ref().map(|it| it.shared_edges()).filter(|edges| edges.propagates_dependencies);
    Dependent { clusters: placed.chain(running).collect(), edges, rollout }
}

fn has_unrecorded_neighbour(cache: &Cache, key: &ObjectKey) -> bool {
    cache.bindings.namespaced.find_within(STAGED, &key.name.namespace).iter().any(|binding| {
        binding.template != *key
            && !binding.meta.is_deleting()
            && cache.rollouts.of(&binding.template).is_none_or(|rollout| rollout.status.phase.is_none())
            && cache.works.find(&works_term(&binding.meta.key())).iter().any(|work| work.revision().is_some())
    })
}

impl Pass<'_> {
    pub(super) async fn verify_for_rollout(&self, read: &Read) -> Result<()> {
        let (cache, hub, facts) = (self.host.cache(), self.host.hub(), &self.facts);
        let (stores, require) = (&cache.rollouts, |is_same: bool| if is_same { Ok(()) } else { Err(Error::Stale) });
        match read {
            Read::Rollout(name, seen) => stores.rollouts.confirm(hub, name, seen.as_deref()).await,
            Read::Strategy(name, seen) => stores.strategies.confirm(hub, &Name::global(name), seen.as_deref()).await,
            Read::Dependency(resource, name, seen) => {
                require(version(hub.read(resource, name).await?.as_ref().map(Meta::of).as_ref()) == *seen)
            }
            _ => {
                stores.rollouts.catch_up(hub, namespace_of(&facts.key), Instant::now()).await?;
                let seen = facts.rollouts.dependents.iter().map(|it| &it.rollout).chain(&facts.rollouts.own);
                let now: Vec<_> = concerned_with(cache, facts).into_iter().chain(stores.of(&facts.key)).collect();
                require(now.iter().map(|it| &it.metadata).eq(seen.map(|it| &it.metadata)))
            }
        }
    }

    pub(super) async fn write_for_rollout(&mut self, write: RolloutWrite) -> Result<()> {
        let (stores, hub, known) = (&self.host.cache().rollouts, self.host.hub(), &mut self.facts.rollouts);
        let reply = match write {
            RolloutWrite::Store { revision, data } => {
                let secret = revisions::secret(&self.facts.key, &revision, data);
                let stored = stores.secrets.create(hub, secret).await.map_err(Error::redacted)?;
                known.stored.insert(revision, Meta::of(&stored));
                return Ok(());
            }
            RolloutWrite::Forget(secret) => return stores.secrets.delete(hub, &secret).await,
            RolloutWrite::Create(rollout) => stores.rollouts.create(hub, json!(rollout)).await?,
            RolloutWrite::Status(mut status) => {
                let seen = known.own.as_ref().ok_or(Error::Stale)?;
                if status.active().is_some() && status.trace_parent.is_none() {
                    status.trace_parent = trace::change(self.host.now_millis()).parent;
                }
                let patch = merge_diff(&json!(seen.status), &json!(status)).unwrap_or_else(|| json!({}));
                stores.rollouts.patch(hub, &seen.metadata, Part::Status, json!({"status": patch})).await?
            }
            RolloutWrite::Delete(rollout) => return stores.rollouts.delete(hub, &rollout).await,
            RolloutWrite::Judge(approval, status) => {
                let reply =
                    stores.approvals.patch(hub, &approval.metadata, Part::Status, json!({"status": status})).await?;
                known.approvals.retain(|other| other.metadata.uid != approval.metadata.uid);
                known.approvals.push(Arc::new(decode(&reply)?));
                return Ok(());
            }
            RolloutWrite::DeleteApproval(approval) => return stores.approvals.delete(hub, &approval).await,
        };
        known.own = Some(Arc::new(decode(&reply)?));
        Ok(())
    }
}
