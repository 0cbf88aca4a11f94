//! Asks a webhook, by Karmada's ResourceInterpreterContext protocol.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::question::{Operation, Question};
use crate::{
    api::{
        interpreter::{Webhook, WebhookClient},
        limits,
        object::{Name, split_api_version, type_of},
        resource::SERVICES,
    },
    runtime::client::Client,
};

const VERSION: &str = "v1alpha1";
const DEFAULT_TIMEOUT: i32 = 10;

pub enum Failure {
    /// It would be the same for any question.
    Down(String),
    Refused(String),
}

/// The client and the path. They are looked up again after a failure.
#[derive(Default)]
pub struct Connection(Mutex<Option<(Client, String)>>);

impl Connection {
    pub async fn ask(&self, hub: Option<&Client>, webhook: &Webhook, question: &Question) -> Result<Value, Failure> {
        if !webhook.interpreter_context_versions.iter().any(|version| version == VERSION) {
            return Err(Failure::Down(format!("interpreterContextVersions does not have {VERSION}")));
        }
        let seconds = webhook.timeout_seconds.unwrap_or(DEFAULT_TIMEOUT).clamp(1, 30).unsigned_abs().into();
        let (uid, deadline) = (uuid::Uuid::new_v4().to_string(), Duration::from_secs(seconds));
        let known = self.0.lock().clone();
        let (client, path) = match known {
            Some(known) => known,
            None => connect(hub, &webhook.client_config, deadline).await.map_err(Failure::Down)?,
        };
        let reply = tokio::time::timeout(deadline, client.post_path(&path, &request(&uid, question))).await;
        // An outage is told to every object that waits, and the server's words may quote this one.
        let reply = reply
            .map_err(|_| format!("no answer within {seconds}s"))
            .and_then(|r| r.map_err(|e| e.redacted().to_string()));
        *self.0.lock() = reply.is_ok().then_some((client, path));
        answer(&uid, question, &reply.map_err(Failure::Down)?["response"]).map_err(Failure::Refused)
    }
}

async fn connect(
    hub: Option<&Client>,
    settings: &WebhookClient,
    deadline: Duration,
) -> Result<(Client, String), String> {
    let (url, server_name) = match (&settings.url, &settings.service) {
        (Some(url), None) => (url.clone(), None),
        (None, Some(service)) => {
            let own_name = format!("{}.{}.svc", service.name, service.namespace);
            let name = Name::new(&service.namespace, &service.name);
            let hub = hub.ok_or("a webhook that is a Service cannot be found without a hub")?;
            let on_hub = hub.get(&SERVICES, &name).await.map_err(|error| error.to_string())?.unwrap_or_default();
            let host = on_hub["spec"]["externalName"].as_str().unwrap_or(&own_name);
            let path = service.path.as_deref().unwrap_or_default().trim_start_matches('/');
            (format!("https://{host}:{}/{path}", service.port.unwrap_or(443)), Some(own_name))
        }
        _ => return Err("clientConfig needs either url or service".into()),
    };
    let url = url.parse::<http::Uri>().ok().filter(|url| url.scheme_str() == Some("https"));
    let origin = url.as_ref().and_then(|url| format!("https://{}", url.authority()?).parse().ok());
    let (Some(url), Some(origin)) = (url, origin) else { return Err("clientConfig gives no https URL".into()) };
    let mut config = kube::Config::new(origin);
    config.tls_server_name = server_name;
    if let Some(bundle) = settings.ca_bundle.as_ref().filter(|bundle| !bundle.is_empty()) {
        let certificates = BASE64_STANDARD.decode(bundle).ok().and_then(|text| pem::parse_many(text).ok());
        let certificates =
            certificates.filter(|all| !all.is_empty()).ok_or("clientConfig.caBundle has no certificate")?;
        config.root_cert = Some(certificates.into_iter().map(pem::Pem::into_contents).collect());
    }
    Ok((Client::new(config, None, deadline).map_err(|error| error.to_string())?, url.path().into()))
}

fn request(uid: &str, Question { operation, object, argument }: &Question) -> Value {
    let ((api_version, kind), name) = (type_of(object), Name::of(object));
    let (group, version) = split_api_version(api_version);
    let mut request = json!({
        "uid": uid,
        "kind": {"group": group, "version": version, "kind": kind},
        "name": name.name,
        "namespace": name.namespace,
        "operation": operation.name(),
        "object": object,
    });
    match operation {
        Operation::Revise => request["replicas"] = argument.clone(),
        Operation::Retain => request["observedObject"] = argument.clone(),
        Operation::Aggregate => request["aggregatedStatus"] = argument.clone(),
        _ => {}
    }
    json!({"apiVersion": format!("config.karmada.io/{VERSION}"), "kind": "ResourceInterpreterContext", "request": request})
}

fn answer(uid: &str, question: &Question, response: &Value) -> Result<Value, String> {
    if response["uid"] != uid {
        return Err("response.uid is not the request's".into());
    }
    if response["successful"] != true {
        return Err(format!("it refused: {}", response["status"]["message"].as_str().unwrap_or("no reason given")));
    }
    let required = |field: &str| {
        Some(response[field].clone()).filter(|value| !value.is_null()).ok_or(format!("response.{field} is missing"))
    };
    match question.operation {
        Operation::Replicas => Ok(json!([required("replicas")?, response["replicaRequirements"]])),
        Operation::Components => Ok(response["components"].clone()),
        Operation::Dependencies => Ok(response["dependencies"].clone()),
        Operation::Status => required("rawStatus"),
        Operation::Health => required("healthy"),
        Operation::Revise | Operation::Retain | Operation::Aggregate => patched(question.object.clone(), response),
    }
}

fn patched(mut object: Value, response: &Value) -> Result<Value, String> {
    let Some(patch) = response["patch"].as_str().filter(|patch| !patch.is_empty()) else { return Ok(object) };
    let patch = BASE64_STANDARD.decode(patch).ok().filter(|_| response["patchType"] == "JSONPatch");
    let patch: json_patch::Patch =
        patch.and_then(|text| serde_json::from_slice(&text).ok()).ok_or("response.patch is no JSONPatch")?;
    for (index, step) in patch.iter().enumerate() {
        limits::require_shallow(step.path().as_str())?;
        json_patch::patch(&mut object, std::slice::from_ref(step))
            .map_err(|error| format!("response.patch[{index}]: {}", error.kind))?;
        // A few copies of the whole into itself would fill any memory.
        if matches!(step, json_patch::PatchOperation::Copy(_) | json_patch::PatchOperation::Move(_)) {
            limits::require_fit(&object, limits::MANIFEST)?;
        }
    }
    limits::require_fit(&object, limits::MANIFEST).map(|()| object)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decide::fixtures::merged;

    #[test]
    fn a_reply_is_checked_before_it_is_believed() {
        let patch =
            |steps: Value| json!({"patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(steps.to_string())});
        let doubling: Vec<_> = (0..60).map(|n| json!({"op": "copy", "from": "", "path": format!("/{n}")})).collect();
        for (operation, response, expected) in [
            (Operation::Health, json!({"healthy": false}), Ok(json!(false))),
            (Operation::Health, json!({}), Err("response.healthy is missing")),
            (Operation::Health, json!({"healthy": true, "uid": "other"}), Err("response.uid is not")),
            (Operation::Health, json!({"successful": false, "status": {"message": "no"}}), Err("it refused: no")),
            (Operation::Replicas, json!({"replicas": 0}), Ok(json!([0, null]))),
            (Operation::Retain, json!({}), Ok(json!({"a": 1}))),
            (Operation::Revise, patch(json!([{"op": "add", "path": "/a", "value": 2}])), Ok(json!({"a": 2}))),
            (Operation::Revise, patch(json!([{"op": "remove", "path": "/b"}])), Err("response.patch[0]")),
            (Operation::Revise, patch(json!("text")), Err("response.patch is no JSONPatch")),
            (
                Operation::Revise,
                patch(json!([{"op": "add", "path": "/a".repeat(101), "value": 2}])),
                Err("a path is more"),
            ),
            (Operation::Revise, patch(json!(doubling)), Err("it takes")),
        ] {
            let response = merged(json!({"uid": "u", "successful": true}), response);
            match (answer("u", &Question::new(operation, &json!({"a": 1}), Value::Null), &response), expected) {
                (Err(said), Err(start)) => assert!(said.starts_with(start), "{said}"),
                (actual, expected) => assert_eq!(actual.ok(), expected.ok(), "{response}"),
            }
        }
    }
}
