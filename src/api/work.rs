//! Work: what one cluster should run.

use super::{
    common::{AnyObject, Condition, Health},
    object::{Name, Object, ObjectKey},
};

pub type Work = Object<WorkSpec, WorkStatus>;

pub const APPLIED: &str = "Applied";
pub const AVAILABLE: &str = "Available";
pub const DRIFTED: &str = "Drifted";
pub const DISPATCHING: &str = "Dispatching";

objects! {
    pub struct WorkSpec {
        /// The objects for the cluster.
        pub workload: Option<Workload>,
        /// While true, the copies are not updated.
        pub suspend_dispatching: Option<bool>,
        /// Leaves the copies running, unmanaged, when this Work is deleted.
        pub preserve_resources_on_deletion: Option<bool>,
    }

    pub struct Workload {
        /// Whole Kubernetes objects.
        pub manifests: Vec<AnyObject>,
    }

    pub struct WorkStatus {
        /// Applied, Dispatching once the Work has been suspended, Drifted once a copy was changed in its member, and
        /// Available under a rollout strategy.
        pub conditions: Vec<Condition>,
        /// The state of each manifest's copy.
        pub manifest_statuses: Vec<ManifestStatus>,
    }

    pub struct ManifestStatus {
        /// The manifest.
        pub identifier: ManifestIdentifier,
        /// The status that the copy reports.
        pub status: Option<AnyObject>,
        /// Whether the copy is working.
        pub health: Option<Health>,
    }

    pub struct ManifestIdentifier {
        /// Its position in the list.
        pub ordinal: i64,
        /// Its API group.
        pub group: Option<String>,
        /// Its API version.
        pub version: String,
        /// Its kind.
        pub kind: String,
        /// Its kind's plural name.
        pub resource: String,
        /// Its namespace, if it has one.
        pub namespace: Option<String>,
        /// Its name.
        pub name: String,
    }
}

impl ManifestIdentifier {
    pub fn key(&self) -> ObjectKey {
        let name = Name::new(self.namespace.clone().unwrap_or_default(), &self.name);
        ObjectKey { group: self.group.clone().unwrap_or_default(), kind: self.kind.clone(), name }
    }
}

impl WorkSpec {
    pub fn manifests(&self) -> impl Iterator<Item = &serde_json::Value> {
        self.workload.iter().flat_map(|workload| &workload.manifests).map(|manifest| &manifest.0)
    }

    pub fn manifests_mut(&mut self) -> impl Iterator<Item = &mut serde_json::Value> {
        self.workload.iter_mut().flat_map(|workload| &mut workload.manifests).map(|manifest| &mut manifest.0)
    }
}

impl WorkStatus {
    /// The Applied condition, unless it is about an earlier generation.
    pub fn outcome_of(&self, generation: i64) -> Option<&Condition> {
        Condition::find(&self.conditions, APPLIED)
            .filter(|applied| applied.observed_generation.is_none_or(|observed| observed == generation))
    }
}
