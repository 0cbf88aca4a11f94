//! Runs the applier's steps for one copy: step, find what it needs, step again, and make the write that it decides.

use dashmap::DashMap;
use serde_json::Value;

use crate::{
    api::{
        json,
        names::APPLIER,
        object::{Meta, Name, ObjectKey},
        resource::CLUSTERS,
        work::Work,
    },
    decide::{
        apply::{self, Findings, Memory, Need, Step},
        brake::Brake,
        copy::{self, Origin},
        promises::{self, Verdict},
    },
    interpreter::Interpreter,
    runtime::{
        discovery::Catalog,
        error::{Error, Result},
        metrics::Metrics,
        packed::Packed,
        server::Server,
        store::Store,
    },
};

/// In one pass: a create or an edit, a repair of what admission took out, and one to spare.
const MOST_WRITES: u32 = 3;

pub struct Applied {
    /// None if the Work is suspended and has none, or if it was deleted and is not to be made again.
    pub copy: Option<Value>,
    pub findings: Findings,
}

pub struct StoredWork {
    /// The namespace of what it holds.
    pub tenant: String,
    pub body: Packed,
}

impl StoredWork {
    pub fn of(work: &Value) -> Result<Self, String> {
        // A template's Works have the same name for every cluster.
        let body = Packed::like_others(work, work["metadata"]["name"].as_str());
        Ok(Self { tenant: Name::of(&work["spec"]["workload"]["manifests"][0]).namespace, body })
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
        Self { work, body: Packed::like_others(copy, ObjectKey::of(copy)) }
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
    pub catalog: &'a Catalog,
    pub brake: Brake,
    pub memories: &'a DashMap<ObjectKey, Memory>,
    pub finished: &'a DashMap<ObjectKey, Packed>,
    pub metrics: &'a Metrics,
    pub now_millis: i64,
}

impl CopyWriter<'_> {
    pub async fn apply(&self, work: &Work, manifest: &Value) -> Result<Applied> {
        let key = ObjectKey::of(manifest);
        self.catch_up(work, &key).await?;
        let mut facts = apply::Facts {
            work,
            origin: self.origin,
            desired: copy::desired(manifest, work, self.origin),
            now_millis: self.now_millis,
            copy: self.copies.get(&key.name).map(|copy| copy.body.unpack()),
            memory: self.memories.get(&key).map_or_else(|| Memory::of(work), |memory| memory.clone()),
            finished: self.finished.get(&key).map(|copy| copy.unpack()),
            has_written: false,
            answers: Default::default(),
        };
        let settled = self.settle(&mut facts).await;
        let repaired = facts.memory.unreported.clone();
        // Until it has one, the next pass is still a first look.
        if facts.answers.is_copy_live || self.memories.contains_key(&key) || facts.memory.is_settled() {
            self.memories.insert(key, facts.memory);
        }
        let mut findings = settled?;
        findings.drift.extend(repaired);
        Ok(Applied { copy: facts.copy, findings })
    }

    /// A write's reply is compared like any other copy, so that nothing about it is left for a restart to discover.
    async fn settle(&self, facts: &mut apply::Facts<'_>) -> Result<Findings> {
        let (resource, mut writes) = (&self.copies.resource, 0);
        loop {
            let step = apply::step(facts);
            self.obey(promises::check_apply(facts, &step))?;
            let (reply, write) = match step {
                Step::Need(need) => {
                    self.meet(need, facts).await?;
                    continue;
                }
                // Admission takes off the marks that say that the copy is up to date. Writing again would not help.
                Step::Update(write) if writes > 0 && !write.is_repair() && !facts.has_stamp() => {
                    return Ok(Findings::default());
                }
                Step::Create(_) | Step::Update(_) if writes == MOST_WRITES => return Err(Error::Stale),
                Step::Create(mut write) => (self.member.create(resource, write.object.take()).await, write),
                Step::Update(mut write) => {
                    let seen = facts.copy.as_ref().map(Meta::of).ok_or(Error::Stale)?;
                    (self.member.replace(resource, &seen, write.object.take()).await, write)
                }
                Step::Rest => return Ok(Findings::default()),
                Step::Settle(findings) => {
                    facts.note_settled(&findings);
                    return Ok(findings);
                }
                Step::Finished(copy) => {
                    facts.copy = Some(copy);
                    return Ok(Findings::default());
                }
                Step::Refuse(reason) => return Err(Error::Invalid(reason)),
            };
            match reply {
                Ok(reply) => {
                    writes += 1;
                    self.metrics.drift_repairs.inc_by(write.undoes_drift().into());
                    let recorded = self.copies.record(&reply);
                    facts.note_written(write, reply);
                    recorded?;
                }
                Err(error) if error.code() == Some(409) && facts.copy.is_none() => {
                    let name = Name::of(&facts.desired);
                    // The Work counts as verified only if that was done after the copy was read.
                    facts.see(Some(self.member.get(resource, &name).await?.ok_or(Error::Stale)?));
                }
                Err(error) if error.is_rejection() && facts.copy.is_some() => {
                    facts.answers.dry_runs.insert(write.attempt, Err(error.to_string()));
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// After a handover our watch may be behind the last owner's. So a copy is read live before its report first changes.
    async fn catch_up(&self, work: &Work, key: &ObjectKey) -> Result<()> {
        let reports = &work.status.manifest_statuses;
        let is_first_look = !reports.is_empty() && !self.memories.contains_key(key);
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
            Need::Copy => facts.see(self.member.get(resource, &Name::of(&facts.desired)).await?),
            Need::Managers => {
                let live = self.member.get_with_managers(resource, &Name::of(&facts.desired)).await?;
                facts.see_managers(live);
            }
            Need::VerifiedWork => {
                self.verify(&facts.work.metadata).await?;
                answers.is_work_verified = true;
            }
            Need::OtherWork(name) => {
                answers.other_work_exists = Some(self.works.fetch(self.hub, &name).await?.is_some())
            }
            Need::Cluster => {
                let live = self.hub.get(&CLUSTERS, &Name::global(self.cluster)).await?;
                answers.cluster = Some(live.as_ref().map(Meta::of).unwrap_or_default());
            }
            Need::Retained => answers.retained = Some(self.interpreter.retain(&facts.desired, copy?).await?),
            Need::DryRun(update) => {
                let attempt = json::fingerprint(&update);
                let stored = match self.member.dry_run_replace(resource, &Meta::of(copy?), update).await {
                    Err(error) if error.is_rejection() => Err(error.to_string()),
                    reply => Ok(reply?),
                };
                answers.dry_runs.insert(attempt, stored);
            }
            Need::DryRunCreate => {
                answers.would_create = Some(match self.member.try_create(resource, facts.desired.clone()).await {
                    // The server checks the object first, and only then finds that its name is taken.
                    Err(error) if error.code() == Some(409) => true,
                    Err(error) if error.is_rejection() => false,
                    other => other.map(|()| true)?,
                });
            }
        }
        Ok(())
    }

    async fn verify(&self, work: &Meta) -> Result<()> {
        self.works.confirm(self.hub, &work.key(), Some(&work.resource_version)).await
    }

    pub(super) fn obey(&self, verdict: Verdict) -> Result<()> {
        self.metrics.note_verdict(APPLIER, verdict);
        verdict.map_err(|promise| Error::Invalid(format!("a write would break a promise: {promise}")))
    }
}
