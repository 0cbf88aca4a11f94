//! Karmada's objects, kept in Secrets on the hub while they are out of use. A stored format.

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::{edit, list, remove};
use crate::{
    api::{
        json,
        marks::{KEPT, SYSTEM},
        names::{SYSTEM_NAMESPACE, unique_name},
        object::Name,
        resource::SECRETS,
    },
    runtime::client::{Client, Part, Selection},
};

const KEY: &str = "object";

/// The kept objects of one sort.
pub struct Shelf<'a>(pub &'a Client, pub &'a str);

impl Shelf<'_> {
    fn place_of(&self, object: &Value) -> Name {
        let name = format!("fairlead-kept-{}-{}", self.1, Name::of(object).name);
        Name::new(SYSTEM_NAMESPACE, unique_name(&name, &name))
    }

    pub async fn put(&self, object: &Value) -> Result<()> {
        let (name, data) = (self.place_of(object), json!({KEY: BASE64_STANDARD.encode(object.to_string())}));
        let labels = json!({KEPT: self.1, SYSTEM: "true"});
        let secret =
            json!({"metadata": {"namespace": name.namespace, "name": name.name, "labels": labels}, "data": data});
        self.0.ensure(&SECRETS, secret).await.with_context(|| format!("cannot create Secret {name}"))?;
        edit(self.0, &SECRETS, &name, Part::Main, |secret| json::set(secret, &["data"], data.clone())).await
    }

    pub async fn all(&self) -> Result<Vec<Value>> {
        let open = |secret: &Value| {
            let bytes = BASE64_STANDARD.decode(secret["data"][KEY].as_str().unwrap_or_default()).unwrap_or_default();
            serde_json::from_slice(&bytes)
                .ok()
                .with_context(|| format!("Secret {}: data.{KEY} is not JSON", Name::of(secret)))
        };
        list(self.0, Selection::all(&SECRETS).within(SYSTEM_NAMESPACE).labelled(KEPT, self.1))
            .await?
            .iter()
            .map(open)
            .collect()
    }

    pub async fn clear(&self) -> Result<()> {
        for object in self.all().await? {
            remove(self.0, &SECRETS, &self.place_of(&object)).await?;
        }
        Ok(())
    }
}

/// What can be created again of an object that was read.
pub fn recreatable(object: &Value) -> Value {
    let mut fresh = object.clone();
    if let Some(metadata) = fresh.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata
            .retain(|field, _| ["name", "labels", "annotations", "finalizers", "ownerReferences"].contains(&&**field));
    }
    fresh
}
