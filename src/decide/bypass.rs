//! A webhook configuration or an APIService takes effect on the hub too, where its Service has no pods.
//!
//! Such a template is changed so that the hub bypasses it. Members get it as it was written.

use serde_json::{Value, json};

use crate::api::{
    json::{self, items},
    marks::FOR_MEMBERS,
    object::{Name, ObjectKey},
    resource::{API_SERVICES, MUTATING_WEBHOOKS, Resource, VALIDATING_WEBHOOKS},
};

pub static KINDS: [&Resource; 3] = [&MUTATING_WEBHOOKS, &VALIDATING_WEBHOOKS, &API_SERVICES];
/// An APIService without these is served by the hub itself, as an API with no kinds.
const ROUTE: [&str; 3] = ["service", "caBundle", "insecureSkipTLSVerify"];
const ANNOTATION: [&str; 3] = ["metadata", "annotations", FOR_MEMBERS];

/// Makes a template what its author wrote. Any other kind is left as it is.
pub fn undo(object: &mut Value) {
    let could_be = object["webhooks"].is_array() || !json::get(object, &ANNOTATION).is_null();
    if !could_be || !KINDS.iter().any(|kind| ObjectKey::of(object).is(kind.group(), &kind.kind)) {
        return;
    }
    for webhook in json::items_mut(object, "/webhooks") {
        if let Some(Value::Array(conditions)) = webhook.get_mut("matchConditions") {
            conditions.retain(|condition| condition["name"] != FOR_MEMBERS);
            if conditions.is_empty() {
                json::remove(webhook, &["matchConditions"]);
            }
        }
    }
    let Some(route) = json::remove(object, &ANNOTATION) else { return };
    if object["metadata"]["annotations"] == json!({}) {
        json::remove(object, &ANNOTATION[..2]);
    }
    // A Service in the spec was applied since.
    if object["spec"]["service"].is_null() {
        let route = json!({"spec": route.as_str().and_then(|text| text.parse::<Value>().ok())});
        ROUTE.iter().for_each(|field| json::copy(&route, object, &["spec", field]));
    }
}

fn service_in(route: &Value) -> Option<Name> {
    Some(Name::new(route["service"]["namespace"].as_str()?, route["service"]["name"].as_str()?))
}

/// The Services that a template calls, as it was `written`.
pub fn services(written: &Value) -> Vec<Name> {
    let routes = items(&written["webhooks"]).iter().map(|webhook| &webhook["clientConfig"]);
    routes.chain([&written["spec"]]).filter_map(service_in).collect()
}

/// Whether a Service on the hub may lead anywhere. One with a selector needs pods, which a hub does not run.
pub fn may_answer(service: Option<&Value>, has_endpoints: bool) -> bool {
    service.is_some_and(|service| {
        let selects_pods = service["spec"]["selector"].as_object().is_some_and(|labels| !labels.is_empty());
        has_endpoints || !selects_pods || service["spec"]["type"] == "ExternalName"
    })
}

/// What the hub is to have in place of `stored`, given the Services that cannot answer there.
pub fn wanted(stored: &Value, silent: &[Name]) -> Value {
    let mut object = stored.clone();
    undo(&mut object);
    let is_silent = |route: &Value| service_in(route).is_some_and(|service| silent.contains(&service));
    for webhook in json::items_mut(&mut object, "/webhooks").iter_mut().filter(|it| is_silent(&it["clientConfig"])) {
        let never = json!({"name": FOR_MEMBERS, "expression": "false"});
        json::set(webhook, &["matchConditions"], [items(&webhook["matchConditions"]), &[never]].concat());
    }
    let available = json::condition(&stored["status"], "Available");
    if is_silent(&object["spec"]) && (available["status"] != "True" || available["reason"] == "Local") {
        let route = ROUTE.iter().filter_map(|field| Some((*field, json::remove(&mut object, &["spec", field])?)));
        let route = Value::from_iter(route).to_string();
        json::set(&mut object, &ANNOTATION, route);
    }
    object
}

/// The API that an APIService names, if it is bypassed.
pub fn group_version(api: &Value) -> Option<String> {
    json::annotation(api, FOR_MEMBERS)?;
    Some(format!("{}/{}", api["spec"]["group"].as_str()?, api["spec"]["version"].as_str()?))
}

/// A terminating namespace without the finalizer of its controller, if that waits only to discover `bypassed` APIs.
///
/// A server that once failed to reach an API lists it as stale until it restarts, and the hub holds no objects of it.
pub fn finished(namespace: &Value, bypassed: &[String]) -> Option<Value> {
    let condition = |type_| json::condition(&namespace["status"], type_);
    let others = [
        "NamespaceDeletionGroupVersionParsingFailure",
        "NamespaceDeletionContentFailure",
        "NamespaceContentRemaining",
        "NamespaceFinalizersRemaining",
    ];
    let failure = condition("NamespaceDeletionDiscoveryFailure")["message"].as_str()?;
    let ours = bypassed.iter().filter(|api| failure.contains(&format!(" {api}: "))).count();
    let finalizers = items(&namespace["spec"]["finalizers"]);
    let kept: Vec<_> = finalizers.iter().filter(|it| *it != "kubernetes").cloned().collect();
    let is_done = failure.contains(&format!(", {ours} failing: "))
        && others.into_iter().all(|type_| condition(type_)["status"] == "False")
        && kept.len() < finalizers.len();
    is_done.then(|| {
        let mut finished = namespace.clone();
        json::set(&mut finished, &["spec", "finalizers"], kept);
        finished
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decide::{fixtures::merged, interpret::prune};

    fn calling(service: &str) -> Value {
        json!({"service": {"namespace": "n", "name": service}, "caBundle": "Y2E="})
    }

    fn object(resource: &Resource, fields: Value) -> Value {
        merged(json!({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": {"name": "a"}}), fields)
    }

    #[test]
    fn a_namespace_is_finished_only_if_nothing_but_bypassed_apis_holds_it() {
        for (failing, content, expected) in [
            (&["m/v1"][..], "False", true),
            (&["m/v1"], "True", false),
            (&["m/v1", "other/v1"], "False", false),
            (&["custom.m/v1"], "False", false),
        ] {
            let apis: Vec<_> =
                failing.iter().map(|api| format!("{api}: stale GroupVersion discovery: {api}")).collect();
            let message =
                format!("Discovery failed for some groups, {} failing: APIs: {}", apis.len(), apis.join(", "));
            let conditions = json!([
                {"type": "NamespaceDeletionDiscoveryFailure", "status": "True", "message": message},
                {"type": "NamespaceDeletionGroupVersionParsingFailure", "status": "False"},
                {"type": "NamespaceDeletionContentFailure", "status": "False"},
                {"type": "NamespaceContentRemaining", "status": content},
                {"type": "NamespaceFinalizersRemaining", "status": "False"},
            ]);
            let namespace =
                json!({"spec": {"finalizers": ["kubernetes", "a/b"]}, "status": {"conditions": conditions}});
            let left = finished(&namespace, &["m/v1".into()]).map(|it| it["spec"]["finalizers"].clone());
            assert_eq!(left, expected.then(|| json!(["a/b"])), "{message} {content}");
        }
    }

    #[test]
    fn only_what_calls_a_silent_service_is_bypassed_and_members_see_no_difference() {
        let own = json!([{"name": "own", "expression": "true"}]);
        let webhooks = json!([
            {"clientConfig": calling("silent")},
            {"clientConfig": calling("silent"), "matchConditions": own},
            {"clientConfig": calling("answers")},
            {"clientConfig": {"url": "https://hook.example"}},
        ]);
        let configuration = object(&VALIDATING_WEBHOOKS, json!({"webhooks": webhooks}));
        let api = object(&API_SERVICES, json!({"spec": merged(calling("silent"), json!({"group": "g"}))}));
        let silent = [Name::new("n", "silent")];
        let [bypassed, local] = [&configuration, &api].map(|written| {
            let stored = wanted(written, &silent);
            assert_eq!(wanted(&stored, &silent), stored);
            assert_eq!([wanted(&stored, &[]), prune(&stored)], [written.clone(), written.clone()]);
            stored
        });
        let counts: Vec<_> =
            items(&bypassed["webhooks"]).iter().map(|it| items(&it["matchConditions"]).len()).collect();
        assert_eq!((counts, &local["spec"]), (vec![1, 2, 0, 0], &json!({"group": "g"})));

        let applied_again = merged(local, json!({"spec": {"service": {"namespace": "n", "name": "other"}}}));
        assert_eq!(services(&prune(&applied_again)), [Name::new("n", "other")]);
        let serving = merged(api, json!({"status": {"conditions": [{"type": "Available", "status": "True"}]}}));
        assert_eq!(wanted(&serving, &silent), serving);
    }

    #[test]
    fn a_service_that_someone_pointed_somewhere_may_answer() {
        let selects = json!({"selector": {"app": "a"}});
        for (spec, has_endpoints, expected) in [
            (None, false, false),
            (Some(selects.clone()), false, false),
            (Some(selects.clone()), true, true),
            (Some(merged(selects, json!({"type": "ExternalName"}))), false, true),
            (Some(json!({})), false, true),
        ] {
            assert_eq!(may_answer(spec.map(|spec| json!({"spec": spec})).as_ref(), has_endpoints), expected);
        }
    }
}
