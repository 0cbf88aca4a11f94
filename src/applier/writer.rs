//! Runs the applier's steps for one copy: step, find what it needs, step again, and make the one write that it decides.

use dashmap::DashMap;
use serde_json::Value;

use crate::{
    api::{
        names::{APPLIER, execution_namespace},
        object::{Meta, Name, ObjectKey},
        resource::{CLUSTERS, NAMESPACES},
        work::Work,
    },
    decide::{
        apply::{self, Need, Settled, Step, removal},
        copy::{self, Origin},
        promises::{self, Verdict},
    },
    interpreter::Interpreter,
    runtime::{
        client::Part,
        error::{Error, Result},
        metrics::Metrics,
        packed::Packed,
        server::{Propagation, Server},
        store::Store,
        trace,
    },
};

pub struct StoredWork {
    /// The namespace of what it holds.
    pub tenant: String,
    pub body: Packed,
}

impl StoredWork {
    pub fn of(work: &Value) -> Result<Self, String> {
        Ok(Self { tenant: Name::of(&work["spec"]["workload"]["manifests"][0]).namespace, body: Packed::new(work) })
    }
}

pub struct StoredCopy {
    pub work: Option<Name>,
    pub body: Packed,
}

impl StoredCopy {
    /// A copy's marks can be edited in the member, so they may only ever name a Work in its own execution namespace.
    pub fn of(copy: &Value, execution_namespace: &str) -> Self {
        let work = copy::work_of(copy).filter(|work| work.namespace == execution_namespace && !work.name.is_empty());
        Self { work, body: Packed::new(copy) }
    }
}

/// One kind of copy in one member.
pub struct CopyWriter<'a> {
    pub cluster: &'a str,
    pub origin: &'a Origin,
    pub hub: &'a dyn Server,
    pub member: &'a dyn Server,
    pub works: &'a Store<StoredWork>,
    pub copies: &'a Store<StoredCopy>,
    pub interpreter: &'a Interpreter,
    pub settled: &'a DashMap<ObjectKey, Settled>,
    pub finished: &'a DashMap<ObjectKey, Packed>,
    pub metrics: &'a Metrics,
    pub now_millis: i64,
}

impl CopyWriter<'_> {
    /// Returns the copy, or nothing if the Work is suspended and has none.
    pub async fn apply(&self, work: &Work, manifest: &Value) -> Result<Option<Value>> {
        let (key, resource) = (ObjectKey::of(manifest), &self.copies.resource);
        self.catch_up(work, &key).await?;
        let mut facts = apply::Facts {
            work,
            origin: self.origin,
            desired: copy::desired(manifest, work, self.origin),
            now_millis: self.now_millis,
            copy: self.copies.get(&key.name).map(|copy| copy.body.unpack()),
            settled: self.settled.get(&key).map(|settled| *settled),
            finished: self.finished.get(&key).map(|copy| copy.unpack()),
            answers: Default::default(),
        };
        let (reply, repairs) = loop {
            let step = apply::step(&facts);
            self.obey(promises::check_apply(&facts, &step))?;
            match step {
                Step::Need(need) => self.meet(need, &mut facts).await?,
                Step::Create => match self.member.create(resource, facts.desired.clone()).await {
                    Err(error) if error.code() == Some(409) => {
                        facts.copy = Some(self.member.get(resource, &key.name).await?.ok_or(Error::Stale)?);
                        // The Work counts as verified only if that was done after the copy was read.
                        facts.answers = apply::Answers { is_copy_live: true, ..Default::default() };
                    }
                    created => break (created?, 0),
                },
                Step::Update { repairs } => {
                    let (seen, update) = facts.copy.as_ref().zip(facts.answers.update.take()).ok_or(Error::Stale)?;
                    break (self.member.replace(resource, &Meta::of(seen), update).await?, repairs);
                }
                Step::Rest => return Ok(facts.copy),
                Step::Settle(settled) => {
                    self.settled.insert(key, settled);
                    return Ok(facts.copy);
                }
                Step::Finished(copy) => return Ok(Some(copy)),
                Step::Refuse(reason) => return Err(Error::Invalid(reason)),
            }
        };
        self.settled.insert(key, facts.settled_as(&reply, repairs));
        self.copies.record(&reply).map(|_| Some(reply))
    }

    /// After a handover our watch may be behind the last owner's. So a copy is read live before its report first changes.
    async fn catch_up(&self, work: &Work, key: &ObjectKey) -> Result<()> {
        let reports = &work.status.manifest_statuses;
        let is_first_look = !reports.is_empty() && !self.settled.contains_key(key);
        let Some(cached) = self.copies.get(&key.name).filter(|_| is_first_look) else { return Ok(()) };
        let status = self.interpreter.reflect_status(&cached.body.unpack()).await.unwrap_or_default();
        if reports.iter().all(|report| report.status.as_ref().map(|status| &status.0) != status.as_ref()) {
            self.copies.fetch(self.member, &key.name).await?;
        }
        Ok(())
    }

    async fn meet(&self, need: Need, facts: &mut apply::Facts<'_>) -> Result<()> {
        let (resource, answers) = (&self.copies.resource, &mut facts.answers);
        let copy = facts.copy.as_ref().ok_or(Error::Stale);
        match need {
            Need::Copy => {
                facts.copy = self.member.get(resource, &Name::of(&facts.desired)).await?;
                answers.is_copy_live = true;
            }
            Need::VerifiedWork => {
                self.verify(&facts.work.metadata).await?;
                answers.is_work_verified = true;
            }
            Need::OtherWork(name) => {
                answers.other_work_exists = Some(self.works.fetch(self.hub, &name).await?.is_some())
            }
            Need::Update => answers.update = Some(self.interpreter.retain(&facts.desired, copy?).await?),
            Need::DryRun => {
                let update = answers.update.clone().ok_or(Error::Stale)?;
                answers.dry_run = Some(self.member.dry_run_replace(resource, &Meta::of(copy?), update).await?);
            }
        }
        Ok(())
    }

    async fn verify(&self, work: &Meta) -> Result<()> {
        self.works.confirm(self.hub, &work.key(), Some(&work.resource_version)).await
    }

    fn obey(&self, verdict: Verdict) -> Result<()> {
        self.metrics.note_verdict(APPLIER, verdict);
        verdict.map_err(|promise| Error::Invalid(format!("a write would break a promise: {promise}")))
    }

    /// For a Work that is being deleted. Says whether it is done with the copy of this name.
    pub async fn remove(&self, work: &Work, name: &Name) -> Result<bool> {
        self.settled.remove(&self.copies.resource.key(name.clone()));
        match self.member.get(&self.copies.resource, name).await? {
            Some(copy) => self.dispose_of(&copy, Some(work), &work.metadata.key()).await,
            None => Ok(true),
        }
    }

    /// For a copy whose Work is not in the cache.
    pub async fn remove_stray(&self, cached: &Value, work: &Name) -> Result<()> {
        // Read first: its deletion then fails if a new Work has adopted the copy meanwhile.
        match self.member.get(&self.copies.resource, &Name::of(cached)).await?.filter(|live| live == cached) {
            Some(copy) => self.dispose_of(&copy, None, work).await.map(drop),
            None => Ok(()),
        }
    }

    async fn dispose_of(&self, copy: &Value, work: Option<&Work>, work_name: &Name) -> Result<bool> {
        let (resource, meta) = (&self.copies.resource, Meta::of(copy));
        let mut facts = removal::Facts { work, origin: self.origin, copy, answers: Default::default() };
        let wanted = loop {
            let step = removal::step(&facts);
            self.obey(promises::check_removal(&facts, &step))?;
            match step {
                removal::Step::Need(need) => self.meet_for_removal(need, &mut facts, work_name).await?,
                removal::Step::Leave => return Ok(true),
                removal::Step::SetAside => break copy::set_aside(&meta),
                removal::Step::Release => break copy::released(&meta),
                removal::Step::Delete { after_pods, .. } if meta.is_deleting() => return Ok(!after_pods),
                removal::Step::Delete { reason, after_pods } => {
                    let order = if after_pods { Propagation::Foreground } else { Propagation::Background };
                    let lingers = self.member.delete(resource, &meta, order).await?.is_some();
                    let (object, name) = (resource.key(meta.key()), format!("{reason:?}"));
                    tracing::info!(cluster = self.cluster, %object, reason = name, "deleted a copy: {reason}");
                    trace::note("delete copy", &[("fairlead.cluster", self.cluster), ("fairlead.reason", &name)]);
                    return Ok(!(after_pods && lingers));
                }
            }
        };
        if let Some(patch) = meta.patch_to(&wanted) {
            self.member.patch(resource, &meta, Part::Main, patch).await?;
        }
        Ok(true)
    }

    async fn meet_for_removal(&self, need: removal::Need, facts: &mut removal::Facts<'_>, work: &Name) -> Result<()> {
        let answers = &mut facts.answers;
        match need {
            removal::Need::VerifiedWork => {
                let seen = facts.work.map(|work| work.metadata.resource_version.as_str());
                self.works.confirm(self.hub, work, seen).await?;
                answers.is_work_verified = true;
            }
            removal::Need::ExecutionNamespace => {
                let live = self.hub.get(&NAMESPACES, &Name::global(execution_namespace(self.cluster))).await?;
                answers.has_execution_namespace = Some(live.is_some_and(|live| !Meta::of(&live).is_deleting()));
            }
            removal::Need::Cluster => {
                let live = self.hub.get(&CLUSTERS, &Name::global(self.cluster)).await?.map(|live| Meta::of(&live));
                answers.is_cluster_leaving =
                    Some(live.is_none_or(|it| it.is_deleting() || it.uid != self.origin.cluster));
            }
        }
        Ok(())
    }
}
