//! Runs the applier's steps for a copy whose Work is being deleted, or is gone.

use serde_json::Value;

use super::writer::CopyWriter;
use crate::{
    api::{
        names::execution_namespace,
        object::{Meta, Name},
        resource::{CLUSTERS, NAMESPACES, Resource},
        time,
        work::Work,
    },
    decide::{
        apply::{
            data::Contents,
            removal::{self, Need, Step},
        },
        brake::{Verdict, cause},
        copy::{self, Release},
        promises,
    },
    pass::brake,
    runtime::{
        client::Part,
        discovery::Catalog,
        error::{Error, Result},
        server::{Propagation, Server},
        trace,
    },
};

/// What became of a copy.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    /// It is gone, or is no longer the Work's concern.
    Done,
    /// It is left running, and listed.
    Released,
    /// It is being deleted and its pods still run, or the deletion brake holds it.
    Pending,
}

impl CopyWriter<'_> {
    /// For a Work that is being deleted.
    pub async fn remove(&self, work: &Work, name: &Name) -> Result<Fate> {
        self.memories.remove(&self.copies.resource.key(name.clone()));
        match self.member.get(&self.copies.resource, name).await? {
            Some(copy) => self.dispose_of(&copy, Some(work), &work.metadata.key(), 0).await,
            None => Ok(Fate::Done),
        }
    }

    /// For a copy whose Work is not in the cache. The deletion brake holds `others_held` in this member besides.
    pub async fn remove_stray(&self, cached: &Value, work: &Name, others_held: usize) -> Result<Fate> {
        // Read first: its deletion then fails if a new Work has adopted the copy meanwhile.
        match self.member.get(&self.copies.resource, &Name::of(cached)).await?.filter(|live| live == cached) {
            Some(copy) => self.dispose_of(&copy, None, work, others_held).await,
            None => Ok(Fate::Done),
        }
    }

    async fn dispose_of(
        &self,
        copy: &Value,
        work: Option<&Work>,
        work_name: &Name,
        others_held: usize,
    ) -> Result<Fate> {
        let (resource, meta) = (&self.copies.resource, Meta::of(copy));
        let object = resource.key(meta.key());
        let mut facts = removal::Facts { work, origin: self.origin, copy, answers: Default::default() };
        let (wanted, fate) = loop {
            let step = removal::step(&facts);
            self.obey(promises::check_removal(&facts, &step))?;
            match step {
                Step::Need(need) => self.meet_for_removal(need, &mut facts, work_name, others_held).await?,
                Step::Leave => return Ok(Fate::Done),
                Step::Wait => return Ok(Fate::Pending),
                Step::Refuse(reason) => return Err(Error::Invalid(format!("cannot remove {object}: {reason}"))),
                Step::SetAside => break (copy::set_aside(&meta), Fate::Done),
                Step::Release(None) => break (copy::released(&meta, None), Fate::Done),
                Step::Release(Some(reason)) => {
                    tracing::info!(cluster = self.cluster, %object, "releasing a copy: {reason}");
                    let (hub, time) = (self.origin.hub.clone(), time::format(self.now_millis / 1000));
                    let release = Release { hub, object: object.to_string(), reason: reason.into(), time };
                    break (copy::released(&meta, Some(&release)), Fate::Released);
                }
                Step::Delete { reason, after_pods } => {
                    let mut lingers = meta.is_deleting();
                    if !lingers {
                        let order = if after_pods { Propagation::Foreground } else { Propagation::Background };
                        lingers = self.member.delete(resource, &meta, order).await?.is_some();
                        let name = format!("{reason:?}");
                        tracing::info!(cluster = self.cluster, %object, reason = name, "deleted a copy: {reason}");
                        trace::note("delete copy", &[("fairlead.cluster", self.cluster), ("fairlead.reason", &name)]);
                    }
                    return Ok(if after_pods && lingers { Fate::Pending } else { Fate::Done });
                }
            }
        };
        if let Some(patch) = meta.patch_to(&wanted) {
            self.member.patch(resource, &meta, Part::Main, patch).await?;
        }
        Ok(fate)
    }

    async fn meet_for_removal(
        &self,
        need: Need,
        facts: &mut removal::Facts<'_>,
        work: &Name,
        others_held: usize,
    ) -> Result<()> {
        let answers = &mut facts.answers;
        match need {
            Need::VerifiedWork => {
                let seen = facts.work.map(|work| work.metadata.resource_version.as_str());
                self.works.confirm(self.hub, work, seen).await?;
                answers.is_work_verified = true;
            }
            Need::ExecutionNamespace => {
                let live = self.hub.get(&NAMESPACES, &Name::global(execution_namespace(self.cluster))).await?;
                answers.has_execution_namespace = Some(live.is_some_and(|live| !Meta::of(&live).is_deleting()));
            }
            Need::Cluster => {
                let live = self.hub.get(&CLUSTERS, &Name::global(self.cluster)).await?.map(|live| Meta::of(&live));
                answers.is_cluster_leaving =
                    Some(live.is_none_or(|it| it.is_deleting() || it.uid != self.origin.cluster));
            }
            Need::Contents(contents) => {
                answers.contents = Some(match list_contents(self.member, self.catalog, contents).await {
                    Err(error) if error.is_lasting() => None,
                    listed => Some(listed?),
                });
            }
            Need::Permit if !self.brake.is_on => answers.is_permitted = Some(true),
            Need::Permit => {
                let (uid, now) = (Meta::of(facts.copy).uid, self.now_millis / 1000);
                let ask = brake::edit(self.hub, |ledger| {
                    let verdict = ledger.admit(&self.brake, cause::NO_WORK, &uid, now);
                    if let Verdict::Held(cause) = &verdict {
                        ledger.count_strays(cause, self.cluster, others_held + 1, now);
                    }
                    verdict
                });
                answers.is_permitted = Some(ask.await? == Verdict::Go);
            }
        }
        Ok(())
    }
}

/// The metadata of what would go with a copy.
pub async fn list_contents(member: &dyn Server, catalog: &Catalog, contents: Contents) -> Result<Vec<Value>> {
    let (kinds, namespace) = match contents {
        Contents::Kinds(kinds, namespace) => (kinds, namespace),
        Contents::Namespace(_) if !catalog.failed.is_empty() => {
            return Err(Error::Invalid("an API is away".into()));
        }
        // Endpoints are deprecated, and hold no data. Any other kind may, deprecated or not.
        Contents::Namespace(name) => {
            let is_endpoints = |kind: &Resource| kind.group().is_empty() && kind.plural == "endpoints";
            let kinds = catalog.kinds(|kind| kind.namespaced && !is_endpoints(kind));
            (kinds.into_iter().cloned().collect(), name)
        }
    };
    let mut found = Vec::new();
    for resource in &kinds {
        found.extend(member.list_metadata(resource, &namespace).await?);
    }
    Ok(found)
}
