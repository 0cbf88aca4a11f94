//! What the hub would hold after `kubectl apply` or `kubectl delete`.

use anyhow::{Result, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::knock_on::{goes_with, has_contents};
use crate::{
    api::{
        json,
        marks::{DELETION_PROTECTED, LAST_APPLIED},
        object::{EDITED_AT, Meta, Name, ObjectKey, decode, remove_derived},
        resource::{CLUSTERS, OVERRIDES, POLICIES, Resource, WORKS},
        time::{self, Seconds},
    },
    decide::validate,
    inspect::{manifests::Manifest, view::View},
    runtime::{client::Client, error::Error},
};

/// The merge patch that `kubectl apply` amounts to: what the file has, less what it had last time and no longer does.
fn patch_for(manifest: &Value, live: &Value) -> Value {
    fn add_removals(patch: &mut Value, last: &Value) {
        let (Some(fields), Some(before)) = (patch.as_object_mut(), last.as_object()) else { return };
        for (name, old) in before {
            // Labels that others added stay, even if the file has none any more.
            let is_shared = ["labels", "annotations"].contains(&name.as_str());
            add_removals(fields.entry(name).or_insert_with(|| if is_shared { json!({}) } else { Value::Null }), old);
        }
    }
    let mut patch = authored(manifest);
    add_removals(
        &mut patch,
        &authored(&json::annotation(live, LAST_APPLIED).and_then(|text| text.parse().ok()).unwrap_or_default()),
    );
    patch
}

/// Without what a server adds, which a file that was exported from one still has.
fn authored(manifest: &Value) -> Value {
    let mut object = manifest.clone();
    remove_derived(&mut object);
    json::remove(&mut object, &["status"]);
    for field in ["uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink"] {
        json::remove(&mut object, &["metadata", field]);
    }
    object
}

pub struct ServerSide {
    pub manager: String,
    pub forces_conflicts: bool,
}

async fn apply_on_server(
    hub: &Client,
    resource: &Resource,
    manifest: &Value,
    live: Option<&Value>,
    how: &ServerSide,
) -> Result<Value, Error> {
    let applied = hub.dry_run_apply(resource, &authored(manifest), &how.manager, how.forces_conflicts).await?;
    // kubectl goes on to take over the fields of its earlier client-side applies, and drops those that the file has not.
    let Some(live) = live.filter(|live| how.manager == "kubectl" && json::annotation(live, LAST_APPLIED).is_some())
    else {
        return Ok(applied);
    };
    let mut wanted = authored(&applied);
    json_patch::merge(&mut wanted, &patch_for(manifest, live));
    let patch = json::merge_diff(&authored(live), &wanted).unwrap_or_else(|| json!({}));
    hub.dry_run_patch(resource, &Name::of(live), &patch).await
}

/// The object as the hub would store it, by a dry run. None if the hub cannot say.
pub async fn dry_run(
    hub: &Client,
    resource: &Resource,
    manifest: &Manifest,
    live: Option<&Value>,
    server_side: Option<&ServerSide>,
) -> Result<Option<Value>> {
    let reply = match (live, server_side) {
        (_, Some(how)) => apply_on_server(hub, resource, &manifest.object, live, how).await,
        (Some(live), None) => hub.dry_run_patch(resource, &Name::of(live), &patch_for(&manifest.object, live)).await,
        (None, None) => hub.dry_run_create(resource, authored(&manifest.object)).await,
    };
    let error = match reply {
        Ok(stored) => return Ok(Some(stored)),
        Err(error) => error,
    };
    require_no_doubts(manifest)?;
    let Error::Refused(refusal) = &error else { bail!(manifest.complaint("", &error.to_string())) };
    if error.is_missing_namespace()
        || (refusal.code == 403 && refusal.message.contains(" cannot "))
        || (refusal.code == 403 && resource.kind == "Secret")
    {
        return Ok(None);
    }
    let denial = refusal.message.split_once("denied request: ").and_then(|(_, denial)| denial.split_once(": "));
    let (field, problem) = denial.unwrap_or((refusal.fields.first().map_or("", String::as_str), &refusal.message));
    bail!(manifest.complaint(field, problem))
}

fn require_no_doubts(manifest: &Manifest) -> Result<()> {
    let complaints: Vec<_> =
        manifest.doubts.iter().map(|(field, problem)| manifest.complaint(field, problem)).collect();
    if complaints.is_empty() { Ok(()) } else { bail!(complaints.join("\n")) }
}

/// The same without a server, and so without its defaults.
pub fn merge(manifest: &Manifest, live: Option<&Value>, now: Seconds) -> Result<Value> {
    require_no_doubts(manifest)?;
    let mut object = live.cloned().unwrap_or_else(|| json!({}));
    let patch = if live.is_some() { patch_for(&manifest.object, &object) } else { manifest.object.clone() };
    json_patch::merge(&mut object, &patch);
    let key = ObjectKey::of(&object);
    if let Some(Value::Object(plain)) =
        key.is("", "Secret").then(|| json::remove(&mut object, &["stringData"])).flatten()
    {
        plain.iter().for_each(|(name, text)| {
            json::set(&mut object, &["data", name], BASE64_STANDARD.encode(text.as_str().unwrap_or_default()))
        });
    }
    if Meta::of(&object).uid.is_empty() {
        json::set(&mut object, &["metadata", "uid"], key.to_string());
    }
    if live != Some(&object) {
        json::set(&mut object, &EDITED_AT, now);
    }
    let is = |resources: [&Resource; 2]| resources.iter().any(|resource| key.is(resource.group(), &resource.kind));
    let fault = if is(POLICIES.both()) {
        decode(&object).map_or_else(Some, |policy| validate::policy(policy).fault)
    } else if is(OVERRIDES.both()) {
        decode(&object).map_or_else(Some, |policy| validate::override_policy(policy).fault)
    } else {
        None
    };
    match fault.as_deref().and_then(|fault| fault.split_once(": ")) {
        Some((field, problem)) => bail!(manifest.complaint(field, problem)),
        None => Ok(object),
    }
}

/// Returns the object, if it takes others along. A Cluster lingers until it has been emptied.
pub fn delete(view: &mut View, manifest: &Manifest, now: Seconds) -> Result<Option<Value>> {
    let key = ObjectKey::of(&manifest.object);
    let Some(live) = view.get(&key) else { return Ok(None) };
    if Meta::of(&live).label(DELETION_PROTECTED) == Some("Always") {
        bail!(manifest.complaint("", &format!("the hub would refuse: it is labelled {DELETION_PROTECTED}")));
    }
    if key.is(CLUSTERS.group(), &CLUSTERS.kind) {
        view.edit(&key, |cluster| json::set(cluster, &["metadata", "deletionTimestamp"], time::format(now)));
        return Ok(None);
    }
    view.objects.remove(&key);
    if has_contents(&key) {
        view.objects.retain(|other, _| !goes_with(&live, other) || other.group == WORKS.group());
    }
    Ok(has_contents(&key).then_some(live))
}
