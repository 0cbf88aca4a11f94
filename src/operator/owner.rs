//! One of the operator's resources during its pass, and the writes that it makes to what it owns.

use serde::Serialize;
use serde_json::{Value, json};

use super::manifests::{INSTANCE, MANAGED_BY, OPERATOR};
use crate::{
    api::{
        common::Condition,
        json::{self, merge_diff},
        object::{Meta, Name, OwnerReference, decode},
        resource::Resource,
    },
    runtime::{
        client::{Client, Part},
        error::{Error, Result},
        timestamp,
    },
};

/// Where the kinds that are owned keep what they say.
const CONTENT: [&str; 3] = ["spec", "rules", "subjects"];
/// Taking this off again would restart the pods a second time.
const RESTARTED_AT: [&str; 5] = ["spec", "template", "metadata", "annotations", "kubectl.kubernetes.io/restartedAt"];

pub struct Owner {
    pub client: Client,
    resource: &'static Resource,
    pub meta: Meta,
    pub object: Value,
}

impl Owner {
    /// None if it is gone or going. The garbage collector then removes what it owned, and nothing else is to be done.
    pub async fn read(client: Client, resource: &'static Resource, name: &Name) -> Result<Option<Self>> {
        let object = client.get(resource, name).await?;
        let owner = object.map(|object| Self { client, resource, meta: Meta::of(&object), object });
        Ok(owner.filter(|owner| !owner.meta.is_deleting()))
    }

    /// Reads an object that is ours, or would be if it existed. Another's is an error, and is never touched.
    pub async fn find(&self, resource: &Resource, name: &str) -> Result<Option<Value>> {
        let found = self.client.get(resource, &Name::new(&self.meta.namespace, name)).await?;
        match found.as_ref().map(Meta::of) {
            Some(meta) if !may_own(&self.meta, &meta) => {
                Err(format!("{} {name} exists already, and belongs to something else", resource.kind).into())
            }
            _ => Ok(found),
        }
    }

    /// Creates the object or repairs it, and returns what is stored.
    pub async fn keep(&self, resource: &Resource, wanted: Value) -> Result<Value> {
        let stored = self.find(resource, &Name::of(&wanted).name).await?;
        self.update(resource, stored, wanted).await
    }

    /// Like `keep`, from a version that was read already.
    pub async fn update(&self, resource: &Resource, stored: Option<Value>, mut wanted: Value) -> Result<Value> {
        let reference = OwnerReference::controller(&self.resource.api_version, &self.resource.kind, &self.meta);
        json::set(&mut wanted, &["metadata", "namespace"], &*self.meta.namespace);
        json::set(&mut wanted, &["metadata", "ownerReferences"], json!([reference]));
        json::set_label(&mut wanted, MANAGED_BY, OPERATOR);
        json::set_label(&mut wanted, INSTANCE, &self.meta.name);
        let Some(stored) = stored else { return self.client.create(resource, wanted).await };
        let (seen, update) = (Meta::of(&stored), repaired(&stored, &wanted));
        // Only the server can tell drift from its own defaults.
        if is_same(&stored, &update)
            || is_same(&stored, &self.client.dry_run_replace(resource, &seen, update.clone()).await?)
        {
            return Ok(stored);
        }
        tracing::info!(kind = %resource.kind, name = seen.name, "updating");
        self.client.replace(resource, &seen, update).await
    }

    /// The conditions as they are to be stored: about this generation, and timed from their last change.
    pub fn dated(&self, fresh: Vec<Condition>) -> Vec<Condition> {
        let mut conditions = decode(&self.object["status"]["conditions"]).unwrap_or_default();
        for condition in fresh {
            Condition { observed_generation: Some(self.meta.generation), ..condition }
                .record(&mut conditions, &timestamp());
        }
        conditions
    }

    pub async fn report(&self, status: impl Serialize) -> Result<()> {
        let Some(patch) = merge_diff(&self.object["status"], &json!(status)) else { return Ok(()) };
        self.client.patch(self.resource, &self.meta, Part::Status, json!({"status": patch})).await.map(drop)
    }
}

/// Splits off the failures that belong in a condition from those that only call for another try.
pub fn verdict<T>(outcome: &Result<T>) -> Result<Option<&Error>> {
    match outcome {
        Err(error) if !error.is_lasting() => Err(error.clone()),
        _ => Ok(outcome.as_ref().err()),
    }
}

/// An orphan with our labels is taken back, as after `kubectl delete --cascade=orphan`.
fn may_own(owner: &Meta, object: &Meta) -> bool {
    match object.owner_references.iter().find(|reference| reference.controller) {
        Some(controller) => controller.uid == owner.uid,
        None => object.label(MANAGED_BY) == Some(OPERATOR) && object.label(INSTANCE) == Some(&owner.name),
    }
}

/// The content is replaced whole. Labels, annotations and owners that others added stay.
fn repaired(stored: &Value, wanted: &Value) -> Value {
    let (mut update, ours) = (stored.clone(), Meta::of(wanted));
    CONTENT.into_iter().for_each(|field| json::copy(wanted, &mut update, &[field]));
    json::copy(stored, &mut update, &RESTARTED_AT);
    ours.labels.iter().for_each(|(key, value)| json::set_label(&mut update, key, value));
    ours.annotations.iter().for_each(|(key, value)| json::set_annotation(&mut update, key, value));
    let others = json::items(&stored["metadata"]["ownerReferences"]).iter().filter(|owner| owner["controller"] != true);
    let owners = json::items(&wanted["metadata"]["ownerReferences"]).iter().chain(others);
    json::set(&mut update, &["metadata", "ownerReferences"], owners.cloned().collect::<Value>());
    update
}

fn is_same(one: &Value, other: &Value) -> bool {
    CONTENT.into_iter().all(|field| one[field] == other[field]) && Meta::of(one).patch_to(&Meta::of(other)).is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_objects_and_our_own_orphans_are_touched() {
        let owner = Meta { name: "prod".into(), uid: "1".into(), ..Meta::default() };
        let controlled_by = |uid| json!([{"uid": uid, "controller": true}]);
        let labels = |manager, instance| json!({MANAGED_BY: manager, INSTANCE: instance});
        for (metadata, is_ours) in [
            (json!({"ownerReferences": controlled_by("1")}), true),
            (json!({"ownerReferences": controlled_by("2"), "labels": labels(OPERATOR, "prod")}), false),
            (json!({"labels": labels(OPERATOR, "prod")}), true),
            (json!({"labels": labels(OPERATOR, "test")}), false),
            (json!({"labels": labels("Helm", "prod")}), false),
            (json!({}), false),
        ] {
            assert_eq!(may_own(&owner, &decode(&metadata).unwrap()), is_ours, "{metadata}");
        }
    }
}
