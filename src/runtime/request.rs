//! The path and body of each kind of request to an API server.

use http::Method;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::{
    error::{Error, Result},
    server::Propagation,
    wire,
};
use crate::api::{
    json,
    marks::SHARD,
    object::{Meta, Name, remove_derived},
    resource::{Resource, SECRETS},
    shard::Shards,
};

pub(super) const JSON: &str = "application/json";
const PATH_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// Some objects of one kind.
#[derive(Clone, Debug)]
pub struct Selection {
    pub resource: Resource,
    namespace: String,
    filters: Vec<(&'static str, String)>,
    metadata_only: bool,
}

impl Selection {
    pub fn all(resource: &Resource) -> Self {
        Self { resource: resource.clone(), namespace: String::new(), filters: Vec::new(), metadata_only: false }
    }

    /// The empty namespace selects all of them.
    pub fn within(self, namespace: &str) -> Self {
        Self { namespace: namespace.into(), ..self }
    }

    pub fn labelled(self, key: &str, value: &str) -> Self {
        self.with_labels(&format!("{key}={value}"))
    }

    /// The objects that have one of these shards in their label.
    pub fn in_shards(self, shards: Shards) -> Self {
        self.by_shard("in", shards)
    }

    /// All but those that have another shard in their label.
    pub fn in_no_other_shard(self, shards: Shards) -> Self {
        if shards == Shards::ALL { self } else { self.by_shard("notin", Shards::ALL - shards) }
    }

    fn by_shard(self, operator: &str, shards: Shards) -> Self {
        let numbers: Vec<_> = shards.iter().map(|shard| shard.to_string()).collect();
        self.with_labels(&format!("{SHARD} {operator} ({})", numbers.join(",")))
    }

    /// A selection can have one label selector.
    pub fn with_labels(mut self, selector: &str) -> Self {
        self.filters.push(("labelSelector", selector.into()));
        self
    }

    pub fn with_fields(mut self, selector: &str) -> Self {
        self.filters.push(("fieldSelector", selector.into()));
        self
    }

    pub fn only(mut self, name: &Name) -> Self {
        self.filters.push(("fieldSelector", format!("metadata.name={}", field_value(&name.name))));
        self.within(&name.namespace)
    }

    /// For a list that the server can end at its first object.
    pub(super) fn whatever_their_labels(mut self) -> Self {
        self.filters.retain(|(filter, _)| *filter != "labelSelector");
        self
    }

    /// The server answers from its watch cache, which may lag, and in one page. So it is for showing a few objects.
    pub fn cached(mut self) -> Self {
        self.filters.push(("resourceVersion", "0".into()));
        self
    }

    /// A server without a watch cache gives pages all the same, and refuses a resourceVersion on a later one.
    pub(super) fn continued(mut self, is_continued: bool) -> Self {
        self.filters.retain(|(filter, _)| !is_continued || *filter != "resourceVersion");
        self
    }

    pub fn metadata_only(self) -> Self {
        Self { metadata_only: true, ..self }
    }

    pub(super) fn request(&self, parameters: &[(&str, &str)], metadata_kind: &str) -> Request {
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(&self.filters).extend_pairs(parameters);
        let mut request = Request::to(Method::GET, &self.resource, &Name::new(&self.namespace, ""));
        request.path = format!("{}?{}", request.path, query.finish());
        if self.metadata_only {
            request.accept = format!("{JSON};as={metadata_kind};g=meta.k8s.io;v=v1,{JSON}");
        }
        request
    }
}

/// Any text, as a value in a field selector.
pub fn field_value(text: &str) -> String {
    text.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=")
}

pub struct Page {
    pub(super) resource: Resource,
    pub(super) texts: Vec<bytes::Bytes>,
    pub resource_version: String,
    pub next: Option<String>,
}

impl Page {
    /// Parsed one at a time, since a page of trees takes ten times the memory of its text.
    pub fn items(&self) -> impl Iterator<Item = Value> {
        self.texts.iter().map(|text| {
            let mut item = wire::object(text).unwrap_or_default();
            set_type(&mut item, &self.resource);
            item
        })
    }
}

/// The object itself, or its status subresource.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Main,
    Status,
}

#[derive(Clone)]
pub(super) struct Request {
    pub method: Method,
    pub path: String,
    /// Requests with the same topic wait together after a 429.
    pub topic: String,
    pub accept: String,
    pub body: bytes::Bytes,
    pub carries_secret: bool,
    pub patch_type: &'static str,
    pub is_watch: bool,
    /// The ETag of the version that we have.
    pub unless_tagged: Option<String>,
}

impl Request {
    pub fn get(path: &str, accept: &str) -> Self {
        let (path, topic, accept) = (path.into(), path.into(), accept.into());
        Self {
            method: Method::GET,
            path,
            topic,
            accept,
            body: Default::default(),
            carries_secret: false,
            patch_type: "application/merge-patch+json",
            is_watch: false,
            unless_tagged: None,
        }
    }

    pub fn to(method: Method, resource: &Resource, name: &Name) -> Self {
        let segment = |text| format!("/{}", utf8_percent_encode(text, PATH_SEGMENT));
        let mut path = match resource.group() {
            "" => "/api".to_owned(),
            group => format!("/apis{}", segment(group)),
        } + &segment(resource.version());
        if resource.namespaced && name.is_namespaced() {
            path = path + "/namespaces" + &segment(&name.namespace);
        }
        path += &segment(&resource.plural);
        if !name.name.is_empty() {
            path += &segment(&name.name);
        }
        Self { method, path, carries_secret: *resource == SECRETS, ..Self::get(&resource.plural, JSON) }
    }

    /// Its topic is the second segment, which under `/apis` is the group.
    pub fn at(segments: &[&str], parameters: &[(&str, &str)]) -> Result<Self> {
        if let Some(bad) = segments.iter().find(|it| it.contains(['/', '%']) || ["", ".", ".."].contains(it)) {
            return Err(Error::Invalid(format!("{bad:?} cannot be part of a path")));
        }
        let path: String = segments.iter().map(|it| format!("/{}", utf8_percent_encode(it, PATH_SEGMENT))).collect();
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(parameters).finish();
        Ok(Self { path: format!("{path}?{query}"), ..Self::get(segments.get(1).unwrap_or(&""), JSON) })
    }

    pub fn suffixed(mut self, suffix: &str) -> Self {
        self.path += suffix;
        self
    }

    pub fn into_dry_run(self) -> Self {
        let parameter = if self.path.contains('?') { "&dryRun=All" } else { "?dryRun=All" };
        match self.method {
            Method::GET => self,
            // The server ignores the parameters of a delete that has a body.
            Method::DELETE => {
                let mut options = serde_json::from_slice(&self.body).unwrap_or_default();
                json::set(&mut options, &["dryRun"], json!(["All"]));
                self.sending(&options).suffixed(parameter)
            }
            _ => self.suffixed(parameter),
        }
    }

    pub fn sending(self, body: &Value) -> Self {
        Self { body: serde_json::to_vec(body).unwrap_or_default().into(), ..self }
    }
}

/// A resourceVersion without a uid can bring a deleted object back, so a write needs both.
pub(super) fn preconditions(seen: &Meta) -> Result<Value> {
    if seen.name.is_empty() || seen.uid.is_empty() || seen.resource_version.is_empty() {
        return Err(Error::Invalid(format!("{} has no uid or resourceVersion", seen.key())));
    }
    Ok(json!({"uid": seen.uid, "resourceVersion": seen.resource_version}))
}

pub(super) fn creation(resource: &Resource, mut object: Value) -> Request {
    set_type(&mut object, resource);
    Request::to(Method::POST, resource, &Name::new(Name::of(&object).namespace, "")).sending(&object)
}

pub(super) fn deletion(resource: &Resource, seen: &Meta, propagation: Propagation) -> Result<Request> {
    let options = json!({"preconditions": preconditions(seen)?, "propagationPolicy": format!("{propagation:?}")});
    Ok(Request::to(Method::DELETE, resource, &seen.key()).sending(&options))
}

pub(super) fn update(method: Method, resource: &Resource, seen: &Meta, mut body: Value) -> Result<Request> {
    let preconditions = preconditions(seen)?;
    for field in ["uid", "resourceVersion"] {
        json::set(&mut body, &["metadata", field], preconditions[field].clone());
    }
    remove_derived(&mut body);
    set_type(&mut body, resource);
    Ok(Request::to(method, resource, &seen.key()).sending(&body))
}

fn set_type(object: &mut Value, resource: &Resource) {
    json::set(object, &["apiVersion"], &*resource.api_version);
    json::set(object, &["kind"], &*resource.kind);
}
