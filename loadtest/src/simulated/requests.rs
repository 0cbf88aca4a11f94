//! Answers a request to a simulated member. What is not simulated is refused, never ignored.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use axum::{
    body::Body,
    extract::{Query, State},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode, Uri, header};
use serde_json::{Value, json};
use uuid::Uuid;

use super::{
    Member, Members,
    made_up::{measured_pod, node, pod},
    store::Filter,
};
use crate::objects::rolled_out;

const BOOKMARK_EVERY: Duration = Duration::from_secs(60);
const ROLLOUT: Duration = Duration::from_secs(1);

pub struct Refusal(StatusCode, Value);

fn refusal(code: StatusCode, reason: &str, [resource, _, name]: [&str; 3]) -> Refusal {
    let (message, details) = (format!("{resource} {name}: {reason}"), json!({"kind": resource, "name": name}));
    Refusal(
        code,
        json!({"kind": "Status", "code": code.as_u16(), "reason": reason, "message": message, "details": details}),
    )
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, self.1.to_string()).into_response()
    }
}

struct Request<'a> {
    member: Arc<Member>,
    /// The resource, the namespace and the name.
    key: [&'a str; 3],
    query: HashMap<String, String>,
}

pub async fn answer(
    State(members): State<Arc<Members>>,
    Query(query): Query<HashMap<String, String>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Response, Refusal> {
    let refuse = |code, reason| refusal(code, reason, ["path", "", uri.path()]);
    let token = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    let member = token.and_then(|token| members.by_token.read().get(token).cloned());
    let member = member.ok_or_else(|| refuse(StatusCode::UNAUTHORIZED, "Unauthorized"))?;
    if let Some(document) = members.documents.get(uri.path()) {
        return Ok(document.clone().into_response());
    }
    let segments: Vec<_> = uri.path().split('/').skip(if uri.path().starts_with("/apis/") { 4 } else { 3 }).collect();
    let key = match segments[..] {
        ["namespaces", namespace, resource, name] => [resource, namespace, name],
        ["namespaces", namespace, resource] => [resource, namespace, ""],
        [resource, name] => [resource, "", name],
        [resource] => [resource, "", ""],
        _ => return Err(refuse(StatusCode::NOT_FOUND, "NotSimulated")),
    };
    let request = Request { member, key, query };
    match method {
        Method::GET if request.query.contains_key("watch") => request.watch(),
        Method::GET if key[2].is_empty() => request.list(),
        Method::GET => {
            let found = request.member.store.lock().get(key);
            Ok(found.ok_or_else(|| refusal(StatusCode::NOT_FOUND, "NotFound", key))?.to_string().into_response())
        }
        _ => {
            let sent = serde_json::from_slice::<Value>(&body).ok().filter(Value::is_object);
            request.write(
                &method,
                sent.ok_or_else(|| refuse(StatusCode::BAD_REQUEST, "BadRequest"))?,
                members.has_rollouts,
            )
        }
    }
}

impl Request<'_> {
    fn parameter(&self, name: &str) -> &str {
        self.query.get(name).map_or("", String::as_str)
    }

    fn filter(&self) -> Result<Filter, Refusal> {
        let equality = |term: &str| {
            let (key, value) =
                term.split_once('=').filter(|(key, value)| !key.ends_with('!') && !value.contains('='))?;
            Some((key.into(), value.into()))
        };
        let labels: Option<_> = self.parameter("labelSelector").split_terminator(',').map(equality).collect();
        // Every simulated pod is running.
        let always_holds = |term| ["status.phase!=Succeeded", "status.phase!=Failed"].contains(&term);
        match labels.filter(|_| self.parameter("fieldSelector").split_terminator(',').all(always_holds)) {
            Some(labels) => Ok(Filter { resource: self.key[0].into(), namespace: self.key[1].into(), labels }),
            None => Err(refusal(StatusCode::BAD_REQUEST, "SelectorNotSimulated", self.key)),
        }
    }

    fn list(&self) -> Result<Response, Refusal> {
        let (filter, store) = (self.filter()?, self.member.store.lock());
        let (mut items, mut metadata) = (store.list(&filter), json!({"resourceVersion": store.version.to_string()}));
        let Member { pods, nodes, .. } = *self.member;
        let made_up = match (&*filter.resource, &filter.labels[..]) {
            ("pods", []) => pods,
            ("nodes", []) => nodes,
            ("pods", [(key, app)]) if key == "app" => {
                items.push(measured_pod(app));
                0
            }
            _ => 0,
        };
        let [from, limit] = ["continue", "limit"].map(|name| self.parameter(name).parse::<usize>().ok());
        let from = from.unwrap_or(0);
        let to = from.saturating_add(limit.unwrap_or(usize::MAX)).min(made_up);
        items.extend(
            (from..to).map(|number| if filter.resource == "pods" { pod(number, nodes) } else { node(number, nodes) }),
        );
        if to < made_up {
            metadata["continue"] = to.to_string().into();
        }
        let head = format!(r#"{{"kind":"List","metadata":{metadata},"items":["#);
        Ok([head.as_bytes(), &items.join(&b','), b"]}"].concat().into_response())
    }

    fn watch(&self) -> Result<Response, Refusal> {
        let after = self.parameter("resourceVersion").parse().unwrap_or(0);
        let events = self.member.store.lock().watch(self.filter()?, after);
        let events = events.ok_or_else(|| refusal(StatusCode::GONE, "Expired", self.key))?;
        let lines = futures::stream::unfold((events, after), |(mut events, reached)| async move {
            let bookmark = |_| {
                Some((
                    reached,
                    "BOOKMARK",
                    json!({"metadata": {"resourceVersion": reached.to_string()}}).to_string().into(),
                ))
            };
            let (version, type_, object) =
                tokio::time::timeout(BOOKMARK_EVERY, events.recv()).await.unwrap_or_else(bookmark)?;
            let line = [br#"{"type":""#, type_.as_bytes(), br#"","object":"#, &object, b"}\n"].concat();
            Some((Ok::<_, Infallible>(line), (events, version)))
        });
        Ok(Body::from_stream(lines).into_response())
    }

    fn write(&self, method: &Method, mut sent: Value, has_rollouts: bool) -> Result<Response, Refusal> {
        let [resource, namespace, name] = self.key;
        let name = sent["metadata"]["name"].as_str().filter(|_| name.is_empty()).unwrap_or(name).to_owned();
        let (key, mut store) = ([resource, namespace, &name], self.member.store.lock());
        let stored = store.get(key);
        let expected = &sent[if method == Method::DELETE { "preconditions" } else { "metadata" }];
        let differs =
            |old: &Value, field: &str| !expected[field].is_null() && expected[field] != old["metadata"][field];
        let (code, object) = match (method, stored) {
            (&Method::POST, Some(_)) => return Err(refusal(StatusCode::CONFLICT, "AlreadyExists", key)),
            (&Method::POST, None) => {
                let home = ["namespaces", "", namespace];
                if !namespace.is_empty() && store.get(home).is_none() {
                    return Err(refusal(StatusCode::NOT_FOUND, "NotFound", home));
                }
                let given = json!({"uid": Uuid::new_v4().to_string(), "generation": 1, "namespace": namespace});
                json_patch::merge(&mut sent, &json!({"metadata": given, "status": null}));
                (StatusCode::CREATED, sent)
            }
            (_, None) => return Err(refusal(StatusCode::NOT_FOUND, "NotFound", key)),
            (_, Some(old)) if differs(&old, "uid") || differs(&old, "resourceVersion") => {
                return Err(refusal(StatusCode::CONFLICT, "Conflict", key));
            }
            (&Method::DELETE, Some(old)) => (StatusCode::OK, old),
            (&Method::PUT, Some(old)) => (StatusCode::OK, successor(&old, sent)),
            (&Method::PATCH, Some(old)) => {
                let mut patched = old.clone();
                json_patch::merge(&mut patched, &sent);
                (StatusCode::OK, successor(&old, patched))
            }
            _ => return Err(refusal(StatusCode::METHOD_NOT_ALLOWED, "MethodNotAllowed", key)),
        };
        if self.query.contains_key("dryRun") {
            return Ok((code, object.to_string()).into_response());
        } else if method == Method::DELETE {
            return Ok(store.remove(resource, object).into_response());
        } else if has_rollouts && resource == "deployments" {
            tokio::spawn(roll_out(self.member.clone(), namespace.into(), name.clone()));
        }
        Ok((code, store.put(resource, object)).into_response())
    }
}

/// An update keeps the identity and the status, and a new spec is a new generation.
fn successor(old: &Value, mut new: Value) -> Value {
    let meta = &old["metadata"];
    let generation = meta["generation"].as_u64().unwrap_or(0) + u64::from(old["spec"] != new["spec"]);
    let kept =
        json!({"name": meta["name"], "namespace": meta["namespace"], "uid": meta["uid"], "generation": generation});
    json_patch::merge(&mut new, &json!({"metadata": kept, "status": null}));
    json_patch::merge(&mut new, &json!({"status": old["status"]}));
    new
}

async fn roll_out(member: Arc<Member>, namespace: String, name: String) {
    tokio::time::sleep(ROLLOUT).await;
    let mut store = member.store.lock();
    if let Some(mut deployment) = store.get(["deployments", &namespace, &name]) {
        deployment["status"] = rolled_out(&deployment);
        store.put("deployments", deployment);
    }
}
