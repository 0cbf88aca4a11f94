//! A Work's status, from what became of its manifests.

use serde_json::Value;

use crate::api::{
    common::{Condition, Health},
    json::{self, items},
    marks::REVISION,
    object::Name,
    resource::Resource,
    work::{APPLIED, AVAILABLE, DISPATCHING, ManifestIdentifier, ManifestStatus, Work, WorkStatus},
};
use crate::decide::drift::{self, Drift};

pub fn identify(ordinal: i64, resource: &Resource, Name { namespace, name }: Name) -> ManifestIdentifier {
    ManifestIdentifier {
        ordinal,
        group: Some(resource.group().to_owned()).filter(|group| !group.is_empty()),
        version: resource.version().into(),
        kind: resource.kind.to_string(),
        resource: resource.plural.to_string(),
        namespace: Some(namespace).filter(|namespace| !namespace.is_empty()),
        name,
    }
}

/// `failure` says why a manifest could not be applied. `drift` is None if the copies could not be compared.
pub fn status(
    work: &Work,
    manifest_statuses: Vec<ManifestStatus>,
    failure: Option<&str>,
    drift: Option<Vec<Drift>>,
    now: &str,
) -> WorkStatus {
    let mut conditions = work.status.conditions.clone();
    if work.spec.suspend_dispatching == Some(true) {
        Condition::new(DISPATCHING, false, "SuspendDispatching", "changes are held back").record(&mut conditions, now);
        return WorkStatus { conditions, manifest_statuses };
    }
    if Condition::find(&conditions, DISPATCHING).is_some() {
        Condition::new(DISPATCHING, true, "Dispatching", "changes are passed on").record(&mut conditions, now);
    }
    let applied = match failure {
        None => Condition::new(APPLIED, true, "AppliedSuccessful", "the member has this generation"),
        Some(message) => Condition::new(APPLIED, false, "AppliedFailed", message),
    };
    Condition { observed_generation: Some(work.metadata.generation), ..applied }.record(&mut conditions, now);
    note_health(work, &manifest_statuses, &mut conditions, now);
    drift.into_iter().for_each(|found| drift::report(&mut conditions, found, now));
    WorkStatus { conditions, manifest_statuses }
}

fn is_staged(work: &Work) -> bool {
    work.spec.manifests().any(|manifest| json::annotation(manifest, REVISION).is_some())
}

/// The condition's time tells a soak of a flap that the decision engine did not see.
fn note_health(work: &Work, copies: &[ManifestStatus], conditions: &mut Vec<Condition>, now: &str) {
    if !is_staged(work) {
        return conditions.retain(|condition| condition.type_ != AVAILABLE || !condition.reason.starts_with("Copy"));
    }
    match copies.iter().all(|copy| copy.health == Some(Health::Healthy)) {
        true => Condition::new(AVAILABLE, true, "CopyHealthy", "the copy is healthy").record(conditions, now),
        false => Condition::new(AVAILABLE, false, "CopyNotHealthy", "the copy is not healthy").record(conditions, now),
    }
}

/// A script may call a copy healthy by a status that is about its last revision, which must not admit other clusters.
pub fn health(work: &Work, copy: &Value, interpreted: Health) -> Health {
    let (status, generation) = (&copy["status"], json::number(&copy["metadata"]["generation"]));
    let observed = |part: &Value| part["observedGeneration"].as_i64();
    let observed = observed(status).or_else(|| items(&status["conditions"]).iter().filter_map(observed).max());
    let is_outdated = is_staged(work) && observed.is_some_and(|observed| observed < generation);
    if is_outdated && interpreted == Health::Healthy { Health::Unknown } else { interpreted }
}
