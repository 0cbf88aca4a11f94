//! A Work's status, from what became of its manifests.

use crate::api::{
    common::Condition,
    object::Name,
    resource::Resource,
    work::{APPLIED, DISPATCHING, ManifestIdentifier, ManifestStatus, Work, WorkStatus},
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
    drift.into_iter().for_each(|found| drift::report(&mut conditions, found, now));
    WorkStatus { conditions, manifest_statuses }
}
