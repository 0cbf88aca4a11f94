//! A Work's pass: apply or remove its copies, and say how that went.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};

use super::{Context, key::WorkKey, member::Member, stray, writer::Applied};
use crate::{
    api::{
        change::Change,
        common::{AnyObject, Condition, Health},
        json::merge_diff,
        marks::WORK_FINALIZER,
        names::cluster_of,
        object::{Name, ObjectKey, decode},
        resource::WORKS,
        work::{DISPATCHING, ManifestStatus, Work, WorkStatus},
    },
    decide::{
        apply::report,
        autoscale::members,
        copy::work_of,
        drift::Drift,
        interpret::{
            custom::{self, Note},
            has_finished, trouble,
        },
    },
    runtime::{
        client::Part,
        error::{Error, Result},
        events::{Event, Recorder},
        queue::{Job, Lane},
        timestamp, trace,
        workers::Revisit,
    },
};

/// A namespace's Work races with the Works for what is in it, and nearly always wins within these tries.
const TRIES_FOR_NAMESPACE: u32 = 7;
const RECHECK_SYNC: Duration = Duration::from_secs(1);
const RECHECK_DELETION: Duration = Duration::from_secs(15);

pub async fn reconcile(member: Arc<Member>, job: Job<WorkKey>) -> Result<Revisit> {
    let Some(stored) = member.works.get(&job.key.work) else {
        member.finished.retain(|_, copy| work_of(&copy.unpack()).as_ref() != Some(&job.key.work));
        return stray::remove(&member, &job.key.work).await;
    };
    stray::note_return_of(&member, &job.key.work).await;
    let mut work: Work = stored.body.decode()?;
    let (hub, meta) = (&member.context.hub, &work.metadata);
    trace::describe("fairlead.cluster", cluster_of(&meta.namespace).unwrap_or_default());
    let namespace = work.spec.manifests().next().and_then(|manifest| manifest["metadata"]["namespace"].as_str());
    trace::describe("fairlead.namespace", namespace.unwrap_or_default());
    if meta.is_deleting() {
        if meta.has_finalizer(WORK_FINALIZER) {
            if let Some(agent) = &member.context.settings.agent {
                agent.confirm_deletion(&member, &work).await?;
            }
            for manifest in work.spec.manifests() {
                let removed = member.remove(&work, manifest).await;
                if let Some(error) = removed.as_ref().err().filter(|error| error.is_lasting()) {
                    member
                        .context
                        .events
                        .persists(hub, Event::warning(&WORKS, meta, "SyncFailed", &error.to_string()))
                        .await;
                }
                // The copy's watch wakes the Work when it has gone, unless that watch has yet to begin.
                if !removed? {
                    return Ok(Some(RECHECK_DELETION));
                }
            }
            member.works.set_metadata(hub, meta, &meta.clone().without_finalizer(WORK_FINALIZER)).await?;
        }
        return Ok(None);
    }
    let (change, is_new) = (Change::on(&work.metadata), work.status.outcome_of(work.metadata.generation).is_none());
    let parent = change
        .as_ref()
        .filter(|change| is_new || change.is_recent(hub.now_millis()))
        .and_then(|change| change.parent.clone());
    trace::belongs_to(if is_new { "apply" } else { "follow copy" }, parent, None);
    if let Some(reply) = member.works.set_metadata(hub, meta, &meta.clone().with_finalizer(WORK_FINALIZER)).await? {
        work = decode(&reply)?;
    }

    let was_applied = work.status.outcome_of(work.metadata.generation).is_some_and(Condition::holds);
    // Waiting for the member's list spares it a read for every Work in the replay.
    // And a suspended Work's status comes from that list alone.
    let needs_list = (job.lane == Lane::Replay && was_applied) || work.spec.suspend_dispatching == Some(true);
    if needs_list && !member.copies_for(work.spec.manifests()).await.iter().all(|store| store.is_synced()) {
        return Ok(Some(RECHECK_SYNC));
    }
    member.context.interpreter.synced().await;
    let (mut statuses, mut failure, mut unread) = (Vec::new(), None, None);
    let (mut drift, mut recheck_at, mut shortfall) = (Vec::new(), None, None);
    for (ordinal, manifest) in (0..).zip(work.spec.manifests()) {
        let last_known = work.status.manifest_statuses.iter().find(|status| status.identifier.ordinal == ordinal);
        let applied = member.apply(&work, manifest).await.map(|(resource, Applied { copy, findings })| {
            drift.extend(findings.drift);
            recheck_at = findings.recheck_at.into_iter().chain(recheck_at).min();
            shortfall = shortfall.take().or(findings.failure.map(|why| (ObjectKey::of(manifest), Error::Invalid(why))));
            copy.map(|copy| (resource, copy))
        });
        match applied {
            Ok(Some((resource, copy))) => {
                let mut status = ManifestStatus {
                    identifier: report::identify(ordinal, &resource, Name::of(&copy)),
                    ..last_known.cloned().unwrap_or_default()
                };
                unread = unread.or(member.interpret(&work, &copy, &mut status).await.err());
                statuses.push(status);
                if let Some(remembered) = last_known.and_then(|known| known.status.as_ref())
                    && has_finished(&ObjectKey::of(&copy), &remembered.0)
                {
                    member.finished.remove(&ObjectKey::of(&copy));
                }
            }
            Ok(None) => {}
            Err(error) => {
                statuses.extend(last_known.cloned());
                failure.get_or_insert((ObjectKey::of(manifest), error));
            }
        }
    }
    // An answer that is on its way is worth waiting for, or the Work would report Unknown and then the truth.
    if unread.as_ref().is_some_and(Error::is_race) && was_applied {
        return Err(Error::Stale);
    }
    let is_worth_telling = failure.as_ref().is_none_or(|(_, error)| {
        let will_pass = error.is_race() || (error.is_missing_namespace() && job.failures < TRIES_FOR_NAMESPACE);
        // A member that is away still has what was applied to it.
        let changes_nothing = error.is_outage() && was_applied;
        !will_pass && !changes_nothing
    });
    if is_worth_telling {
        let answered = hub.now_millis();
        let drift = Some(drift).filter(|_| failure.is_none());
        let is_suspended = work.spec.suspend_dispatching == Some(true);
        let compared: Vec<_> =
            work.spec.manifests().filter(|_| drift.is_some() && !is_suspended).map(ObjectKey::of).collect();
        member.report(work, statuses, failure.as_ref().or(shortfall.as_ref()), drift).await?;
        for key in compared {
            member.memories.get_mut(&key).iter_mut().for_each(|memory| memory.unreported.clear());
        }
        if let Some(change) = change.filter(|_| is_new && !is_suspended) {
            let took = Duration::from_millis(answered.saturating_sub(change.at).max(0).unsigned_abs());
            member.actors.metrics.propagation.observe(
                [if failure.is_none() && shortfall.is_none() { "applied" } else { "failed" }],
                took,
                trace::id(),
            );
        }
    }
    match failure {
        // All its Works are woken when the member is back.
        Some((_, Error::Unreachable(_))) if member.reach().await.is_err() => Ok(None),
        Some((_, error)) => Err(error),
        None => {
            let wait = |at: i64| Duration::from_millis(at.saturating_sub(hub.now_millis()).max(1).unsigned_abs());
            unread.map_or(Ok(recheck_at.map(wait)), Err)
        }
    }
}

impl Member {
    /// A status that cannot be read stays as it was, and a health that cannot be is Unknown.
    async fn interpret(&self, work: &Work, copy: &Value, report: &mut ManifestStatus) -> Result<()> {
        let Context { interpreter, events, hub, .. } = &self.context;
        let note = Note::on(&work.metadata);
        let (status, health) = tokio::join!(interpreter.reflect_status(copy), interpreter.health(copy, &note));
        let known = report.status.as_ref().and_then(|status| trouble::reported(&status.0)).map(String::from);
        let were_stuck = report.status.as_ref().and_then(|status| decode(&status.0[trouble::UNSCHEDULABLE]).ok());
        let status = status.map(|status| report.status = status.map(AnyObject));
        let judged = *report.health.insert(report::health(work, copy, health.clone().unwrap_or_default()));
        let key = ObjectKey::of(copy);
        let (of_pods, stuck) = Some(self.troubles.lock())
            .filter(|it| it.is_listed)
            .map_or((known, were_stuck), |it| (it.of(&key), it.unschedulable(&key)));
        if let Some(AnyObject(status)) = &mut report.status {
            let reason = trouble::of_copy(copy, &note, judged, of_pods);
            let stuck = stuck.filter(|_| reason.is_some());
            let count = members::count_to_report(&work.metadata, copy);
            let generation = custom::health::generation_to_report(copy, &note);
            let notes = json!({trouble::FIELD: reason, trouble::UNSCHEDULABLE: stuck, members::COUNT: count, custom::health::GENERATION: generation});
            json_patch::merge(status, &notes);
        }
        for (stage, error) in [("ReflectStatus", status.as_ref().err()), ("InterpretHealth", health.as_ref().err())] {
            if let Some(error) = error.filter(|error| error.is_lasting()) {
                events
                    .persists(
                        hub,
                        Event::warning(&WORKS, &work.metadata, &format!("{stage}Failed"), &error.to_string()),
                    )
                    .await;
            } else if error.is_none() {
                events.routine(hub, &[(&WORKS, &work.metadata)], &format!("{stage}Succeed"), "the copy was read").await;
            }
        }
        status.and(health.map(drop))
    }

    async fn report(
        &self,
        mut work: Work,
        manifest_statuses: Vec<ManifestStatus>,
        failure: Option<&(ObjectKey, Error)>,
        drift: Option<Vec<Drift>>,
    ) -> Result<()> {
        let message = failure.map(|(object, error)| format!("cannot apply {object}: {error}"));
        let status = report::status(&work, manifest_statuses, message.as_deref(), drift, &timestamp());
        // In a large fleet thousands of passes wait here for the hub, and the manifests are most of their memory.
        work.spec.workload = None;
        let Some(patch) = merge_diff(&json!(work.status), &json!(status)) else { return Ok(()) };
        self.works.patch(&self.context.hub, &work.metadata, Part::Status, json!({"status": patch})).await?;
        let is_healthy = |status: &WorkStatus| {
            status.outcome_of(work.metadata.generation).is_some_and(Condition::holds)
                && status.manifest_statuses.iter().all(|copy| copy.health == Some(Health::Healthy))
        };
        if is_healthy(&status) && !is_healthy(&work.status) {
            trace::note("healthy", &[]);
        }
        let dispatching =
            |status: &WorkStatus| Condition::find(&status.conditions, DISPATCHING).map(|c| c.message.clone());
        if let Some(message) = dispatching(&status).filter(|now| Some(now) != dispatching(&work.status).as_ref()) {
            Recorder::happened(&self.context.hub, Event::normal(&WORKS, &work.metadata, "WorkDispatching", &message))
                .await;
        }
        if status.outcome_of(work.metadata.generation).is_some_and(Condition::holds) {
            let about = [(&WORKS, &work.metadata)];
            self.context
                .events
                .routine(&self.context.hub, &about, "SyncSucceed", "the member has this generation")
                .await;
        }
        // An outage is the Cluster's to report, once, and not every Work's.
        if let Some(message) = message.filter(|_| failure.is_some_and(|(_, error)| !error.is_outage())) {
            Recorder::happened(&self.context.hub, Event::warning(&WORKS, &work.metadata, "SyncFailed", &message)).await;
        }
        Ok(())
    }
}
