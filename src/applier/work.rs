//! A Work's pass: apply or remove its copies, and say how that went.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};

use super::{member::Member, stray};
use crate::{
    api::{
        common::{AnyObject, Condition},
        json::merge_diff,
        marks::WORK_FINALIZER,
        object::{Name, ObjectKey, decode, type_of},
        resource::{Resource, WORKS},
        work::{APPLIED, DISPATCHING, ManifestIdentifier, ManifestStatus, Work, WorkStatus},
    },
    decide::interpret,
    runtime::{
        client::Part,
        error::{Error, Result},
        events::{Event, Recorder},
        queue::{Job, Lane},
        timestamp,
        workers::Revisit,
    },
};

/// A namespace's Work races with the Works for what is in it, and nearly always wins within these tries.
const TRIES_FOR_NAMESPACE: u32 = 7;
const RECHECK_SYNC: Duration = Duration::from_secs(1);

pub async fn reconcile(member: Arc<Member>, job: Job<Name>) -> Result<Revisit> {
    let Some(packed) = member.works.get(&job.key) else { return stray::remove(&member, &job.key).await };
    let mut work: Work = decode(&packed.unpack())?;
    let (hub, meta) = (&member.context.hub, &work.metadata);
    if meta.is_deleting() {
        if meta.has_finalizer(WORK_FINALIZER) {
            for manifest in work.spec.manifests() {
                member.remove(&work, manifest).await?;
            }
            member.works.set_metadata(hub, meta, &meta.clone().without_finalizer(WORK_FINALIZER)).await?;
        }
        return Ok(None);
    }
    if let Some(reply) = member.works.set_metadata(hub, meta, &meta.clone().with_finalizer(WORK_FINALIZER)).await? {
        work = decode(&reply)?;
    }

    let was_applied = work.status.outcome_of(work.metadata.generation).is_some_and(Condition::holds);
    // Waiting for the member's list spares it a read for every Work in the replay.
    // And a suspended Work's status comes from that list alone.
    let needs_list = (job.lane == Lane::Replay && was_applied) || work.spec.suspend_dispatching == Some(true);
    if needs_list && !member.has_listed_copies_of(&work).await {
        return Ok(Some(RECHECK_SYNC));
    }
    let (mut statuses, mut failure) = (Vec::new(), None);
    for (ordinal, manifest) in (0..).zip(work.spec.manifests()) {
        match member.apply(&work, manifest).await {
            Ok(Some((resource, copy))) => statuses.push(status_of(ordinal, &resource, &copy)),
            Ok(None) => {}
            Err(error) => {
                let last_known =
                    work.status.manifest_statuses.iter().find(|status| status.identifier.ordinal == ordinal);
                statuses.extend(last_known.cloned());
                failure.get_or_insert((ObjectKey::of(manifest), error));
            }
        }
    }
    let is_worth_telling = failure.as_ref().is_none_or(|(_, error)| {
        let will_pass = error.is_race() || (error.is_missing_namespace() && job.failures < TRIES_FOR_NAMESPACE);
        // A member that is away still has what was applied to it.
        let changes_nothing = error.is_outage() && was_applied;
        !will_pass && !changes_nothing
    });
    if is_worth_telling {
        member.report(&work, statuses, failure.as_ref()).await?;
    }
    match failure {
        // All its Works are woken when the member is back.
        Some((_, Error::Unreachable(_))) if member.reach().await.is_err() => Ok(None),
        Some((_, error)) => Err(error),
        None => Ok(None),
    }
}

fn status_of(ordinal: i64, resource: &Resource, copy: &Value) -> ManifestStatus {
    let Name { namespace, name } = Name::of(copy);
    let identifier = ManifestIdentifier {
        ordinal,
        group: Some(resource.group().to_owned()).filter(|group| !group.is_empty()),
        version: resource.version().into(),
        kind: resource.kind.to_string(),
        resource: resource.plural.to_string(),
        namespace: Some(namespace).filter(|namespace| !namespace.is_empty()),
        name,
    };
    ManifestStatus {
        identifier,
        status: interpret::reflect_status(copy).map(AnyObject),
        health: Some(interpret::health(copy)),
    }
}

impl Member {
    async fn has_listed_copies_of(&self, work: &Work) -> bool {
        let Ok((client, catalog)) = self.reach().await else { return true };
        let kinds =
            work.spec.manifests().map(type_of).filter_map(|(api_version, kind)| catalog.find(api_version, kind));
        kinds.into_iter().all(|served| self.copies_of(client, &served.resource).is_synced())
    }

    async fn report(
        &self,
        work: &Work,
        manifest_statuses: Vec<ManifestStatus>,
        failure: Option<&(ObjectKey, Error)>,
    ) -> Result<()> {
        let (now, mut conditions) = (timestamp(), work.status.conditions.clone());
        let message = failure.map(|(object, error)| format!("cannot apply {object}: {error}"));
        if work.spec.suspend_dispatching == Some(true) {
            Condition::new(DISPATCHING, false, "SuspendDispatching", "changes are held back")
                .record(&mut conditions, &now);
        } else {
            if Condition::find(&conditions, DISPATCHING).is_some() {
                Condition::new(DISPATCHING, true, "Dispatching", "changes are passed on").record(&mut conditions, &now);
            }
            let applied = match &message {
                None => Condition::new(APPLIED, true, "AppliedSuccessful", "the member has this generation"),
                Some(message) => Condition::new(APPLIED, false, "AppliedFailed", message),
            };
            Condition { observed_generation: Some(work.metadata.generation), ..applied }.record(&mut conditions, &now);
        }
        let status = WorkStatus { conditions, manifest_statuses };
        let Some(patch) = merge_diff(&json!(work.status), &json!(status)) else { return Ok(()) };
        self.works.patch(&self.context.hub, &work.metadata, Part::Status, json!({"status": patch})).await?;
        // An outage is the Cluster's to report, once, and not every Work's.
        if let Some(message) = message.filter(|_| failure.is_some_and(|(_, error)| !error.is_outage())) {
            Recorder::happened(&self.context.hub, Event::warning(&WORKS, &work.metadata, "SyncFailed", &message)).await;
        }
        Ok(())
    }
}
