//! One API server, behind a rate limit, a deadline and a fence.
//!
//! Replies are decoded here and not by kube, which logs the body of any that it cannot read.

use std::{
    num::NonZeroU32,
    sync::{
        Arc,
        atomic::{AtomicI64, AtomicU64, Ordering},
    },
    time::Duration,
};

use dashmap::DashMap;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use http::{Method, Response, header};
use http_body_util::{BodyExt, Limited};
use kube::client::Body;
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

pub use super::request::{Page, Part, Selection, field_value};
use super::{
    error::{Error, Result},
    metrics::Metrics,
    pools::Pools,
    request::{JSON, Request, creation, deletion, preconditions, update},
    server::{Propagation, Server},
    shard::Fence,
    tls, trace, wire,
};
use crate::api::{
    object::{Meta, Name},
    resource::{PODS, Resource},
    time::Seconds,
};

/// The name under which the hub is measured.
pub const HUB: &str = "hub";

const TRIES_WHEN_THROTTLED: u32 = 5;
const LONGEST_RETRY_AFTER: u64 = 60;
const LARGEST_OUTSIDE_REPLY: usize = 8 << 20;
const DRY_RUN: &str = "?dryRun=All&fieldValidation=Strict";
pub(super) const PAGE_SIZE: u32 = 500;
/// An API server gives up on a list after a minute, unless it is set otherwise.
const LONGEST_PAGE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug)]
pub struct Rate {
    pub per_second: f64,
    pub burst: NonZeroU32,
}

impl Rate {
    pub fn limiter(self) -> DefaultDirectRateLimiter {
        let period = Duration::try_from_secs_f64(self.per_second.recip()).unwrap_or_default();
        let quota = Quota::with_period(period).unwrap_or(Quota::per_second(NonZeroU32::MAX));
        RateLimiter::direct(quota.allow_burst(self.burst))
    }
}

struct Connection {
    pools: Pools,
    limiter: Option<DefaultDirectRateLimiter>,
    deadline: Duration,
    throttled_until: DashMap<String, Instant>,
    resyncs: watch::Sender<()>,
    reconnects: watch::Sender<()>,
    /// How many times the server has done what was asked, watches apart.
    successes: AtomicU64,
    /// How many seconds the server's clock is ahead of ours.
    skew: AtomicI64,
}

#[derive(Clone)]
pub struct Client {
    connection: Arc<Connection>,
    fence: Option<Fence>,
    /// Where its requests are counted, and under what name.
    meter: Option<(Arc<Metrics>, &'static str)>,
    is_dry_run: bool,
}

impl Client {
    pub fn new(mut config: kube::Config, rate: Option<Rate>, deadline: Duration) -> Result<Self> {
        tls::choose_provider();
        // As in kubectl, HTTPS_PROXY is not for this machine's own servers.
        if matches!(config.cluster_url.host(), Some("127.0.0.1" | "localhost" | "[::1]")) {
            config.proxy_url = own_proxy(&config);
        }
        // Retries must pass the fence again, so they happen here.
        config.default_retry = false;
        config.connect_timeout = Some(deadline);
        let agent = concat!("fairlead/", env!("CARGO_PKG_VERSION"));
        config.headers.push((header::USER_AGENT, header::HeaderValue::from_static(agent)));
        let limiter = rate.map(Rate::limiter);
        let (pools, (throttled_until, resyncs, reconnects, successes, skew)) =
            (Pools::new(config)?, Default::default());
        let connection = Connection { pools, limiter, deadline, throttled_until, resyncs, reconnects, successes, skew };
        Ok(Self { connection: Arc::new(connection), fence: None, meter: None, is_dry_run: false })
    }

    /// For commands: no rate limit, and a patient deadline.
    pub fn unlimited(config: kube::Config) -> Result<Self> {
        Self::new(config, None, Duration::from_secs(30))
    }

    /// The same connection, refusing to write once the fence has closed.
    pub fn fenced(&self, fence: Fence) -> Self {
        Self { fence: Some(fence), ..self.clone() }
    }

    /// The same connection. The server checks each write as usual, and stores none.
    pub fn dry_run(&self) -> Self {
        Self { is_dry_run: true, ..self.clone() }
    }

    pub fn measured(self, metrics: &Arc<Metrics>, server: &'static str) -> Self {
        Self { meter: Some((metrics.clone(), server)), ..self }
    }

    fn measure(&self, request: &Request, took: Duration, failure: Option<&Error>) {
        let Some((metrics, server)) = &self.meter else { return };
        let result = match failure.map(Error::code) {
            None | Some(Some(304)) => "ok",
            Some(Some(404)) => "not_found",
            Some(Some(409)) => "conflict",
            Some(Some(429)) => "throttled",
            Some(Some(..500)) => "refused",
            Some(Some(_)) => "server_error",
            Some(None) => "unreachable",
        };
        let method =
            ["POST", "PUT", "PATCH", "DELETE"].into_iter().find(|name| request.method == **name).unwrap_or("GET");
        metrics.requests.of([server, method, result]).inc();
        let is_failure = !["ok", "not_found", "conflict"].contains(&result);
        trace::request(server, &request.method, &request.topic, took, is_failure.then(|| result.into()));
        metrics.request_time.observe([server], took, trace::id());
        if request.method != Method::GET {
            tracing::debug!(server, method, resource = request.topic, result, "wrote");
        }
    }

    /// Makes every watch on this connection start over, for when it may have been cut off without noticing.
    pub fn resync(&self) {
        self.connection.resyncs.send_replace(());
    }

    pub fn resyncs(&self) -> watch::Receiver<()> {
        self.connection.resyncs.subscribe()
    }

    /// Gives up every connection, for when a network has dropped them without a word. Watches resume on new ones.
    pub fn reconnect(&self) {
        self.connection.pools.close();
        self.connection.reconnects.send_replace(());
    }

    pub(super) fn reconnects(&self) -> watch::Receiver<()> {
        self.connection.reconnects.subscribe()
    }

    /// A count that grows while the server serves requests.
    pub fn successes(&self) -> u64 {
        self.connection.successes.load(Ordering::Relaxed)
    }

    /// The time on the server's clock, so that replicas agree on stored times whatever their own clocks say.
    pub fn now(&self) -> Seconds {
        self.now_millis() / 1000
    }

    pub fn now_millis(&self) -> i64 {
        jiff::Timestamp::now().as_millisecond() + 1000 * self.connection.skew.load(Ordering::Relaxed)
    }

    fn note_date(&self, date: &header::HeaderValue) {
        let Ok(theirs) = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(date) else { return };
        let drift = theirs.as_second() - self.now();
        // The header has whole seconds, and is a little old when it arrives.
        if drift.abs() > 2 {
            self.connection.skew.store(theirs.as_second() - jiff::Timestamp::now().as_second(), Ordering::Relaxed);
        }
    }

    /// For a server that is not an API server, and whose reply may be of any size.
    pub async fn post_path(&self, path: &str, body: &Value) -> Result<Value> {
        let request = Request { method: Method::POST, ..Request::get(path, JSON) }.sending(body);
        let read = |body| async {
            let whole = Limited::new(body, LARGEST_OUTSIDE_REPLY).collect().await;
            whole.map(|whole| whole.to_bytes()).map_err(|error| Error::Unreachable(describe(&*error)))
        };
        serde_json::from_slice(&self.exchange(&request, read).await?)
            .map_err(|_| Error::Invalid("the reply is not JSON".into()))
    }

    pub async fn get_path(&self, path: &str, accept: &str) -> Result<Value> {
        self.call(Request::get(path, accept)).await
    }

    /// The document and its ETag, or None if it still has the ETag `known`.
    pub(super) async fn get_if_changed(&self, path: &str, accept: &str, known: Option<&str>) -> Result<Option<Tagged>> {
        let request = Request { unless_tagged: known.map(Into::into), ..Request::get(path, accept) };
        let read = |reply: Response<Body>| async {
            let tag = reply.headers().get(header::ETAG).and_then(|tag| tag.to_str().ok()).map(String::from);
            Ok((read_body(reply.into_body()).await?, tag))
        };
        match self.exchange_whole(&request, read).await {
            Err(error) if error.code() == Some(304) => Ok(None),
            Err(error) => Err(error),
            Ok((body, tag)) => Ok(Some((parse(&body, path)?, tag))),
        }
    }

    /// Succeeds if the path answers with success, whatever it says.
    pub async fn probe(&self, path: &str) -> Result<()> {
        self.exchange(&Request::get(path, "*/*"), read_body).await.map(drop)
    }

    /// Reads live. None means that the server said this object does not exist.
    pub async fn get(&self, resource: &Resource, name: &Name) -> Result<Option<Value>> {
        Server::get(self, resource, name).await
    }

    pub(super) async fn read(&self, resource: &Resource, name: &Name) -> Result<Option<Value>> {
        if name.name.is_empty() {
            return Err(Error::Invalid(format!("a {} has no name", resource.kind)));
        }
        // No object has such a name, and the server would take it for the path to something else.
        if [&name.namespace, &name.name]
            .iter()
            .any(|part| part.contains(['/', '%']) || [".", ".."].contains(&part.as_str()))
        {
            return Ok(None);
        }
        match self.call_for_any(Request::to(Method::GET, resource, name)).await {
            Err(error) if error.says_absent(&name.name) => Ok(None),
            reply => reply.map(Some),
        }
    }

    pub(super) async fn get_with_managers(&self, resource: &Resource, name: &Name) -> Result<Option<Value>> {
        let body = match self.exchange(&Request::to(Method::GET, resource, name), read_body).await {
            Err(error) if error.says_absent(&name.name) => return Ok(None),
            reply => reply?,
        };
        let not_json = || Error::Unreachable(format!("the reply about {} is not JSON", resource.plural));
        let object = wire::object_with_managers(&body).ok_or_else(not_json)?;
        wire::require_readable(&object)?;
        Ok(Some(object))
    }

    pub async fn page(&self, selection: &Selection, token: Option<&str>) -> Result<Page> {
        self.page_of(PAGE_SIZE, selection, token).await
    }

    /// On a slow link a page may take long, so only a silence counts against the deadline.
    pub(super) async fn page_of(&self, size: u32, selection: &Selection, token: Option<&str>) -> Result<Page> {
        let parameters = [("limit", &*size.to_string()), ("continue", token.unwrap_or_default())];
        let request = selection.clone().continued(token.is_some()).request(&parameters, "PartialObjectMetadataList");
        let (mut reply, mut body) = (self.exchange(&request, |body| async { Ok(body) }).await?, Vec::new());
        let (began, deadline) = (Instant::now(), self.connection.deadline);
        while let Some(frame) = timeout(deadline, reply.frame()).await.map_err(|_| late(deadline))? {
            let frame = frame.map_err(|error| Error::Unreachable(describe(&error)))?;
            body.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
            self.connection.successes.fetch_add(1, Ordering::Relaxed);
            if began.elapsed() > LONGEST_PAGE {
                return Err(late(LONGEST_PAGE));
            }
        }
        let body = bytes::Bytes::from(body);
        let list = serde_json::from_slice::<wire::List>(&body).ok().filter(|list| list.kind.ends_with("List"));
        let list =
            list.ok_or_else(|| Error::Unreachable(format!("the reply is no list of {}", selection.resource.plural)))?;
        let texts = list.items.into_iter().flatten().map(|item| body.slice_ref(item.get().as_bytes())).collect();
        let next = Some(list.metadata.next).filter(|token| !token.is_empty());
        Ok(Page { resource: selection.resource.clone(), texts, resource_version: list.metadata.resource_version, next })
    }

    /// A short page as the server sent it: the objects, or the table that kubectl would print.
    pub async fn page_to_show(&self, selection: &Selection, token: Option<&str>, as_table: bool) -> Result<Value> {
        let mut request = selection.request(&[("limit", "100"), ("continue", token.unwrap_or_default())], "");
        if as_table {
            request.accept = format!("{JSON};as=Table;g=meta.k8s.io;v=v1");
        }
        self.call(request).await
    }

    pub async fn log(&self, pod: &Name, parameters: impl Iterator<Item = (&str, String)>) -> Result<String> {
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(parameters).finish();
        let request = Request::to(Method::GET, &PODS, pod).suffixed(&format!("/log?{query}"));
        Ok(String::from_utf8_lossy(&self.exchange(&request, read_body).await?).into())
    }

    /// Holds one page at a time.
    pub async fn for_each(&self, selection: &Selection, mut visit: impl FnMut(Value)) -> Result<()> {
        let mut page = self.page(selection, None).await?;
        loop {
            page.items().for_each(&mut visit);
            let Some(token) = page.next.take() else { return Ok(()) };
            page = self.page(selection, Some(&token)).await?;
        }
    }

    pub async fn list(&self, selection: &Selection) -> Result<Vec<Value>> {
        let mut items = Vec::new();
        self.for_each(selection, |item| items.push(item)).await?;
        Ok(items)
    }

    pub async fn watch(&self, selection: &Selection, from: &str, seconds: u32) -> Result<Body> {
        let seconds = seconds.to_string();
        let parameters =
            [("watch", "1"), ("allowWatchBookmarks", "true"), ("resourceVersion", from), ("timeoutSeconds", &seconds)];
        let request = Request { is_watch: true, ..selection.request(&parameters, "PartialObjectMetadata") };
        self.exchange(&request, |body| async { Ok(body) }).await
    }

    pub async fn create(&self, resource: &Resource, object: Value) -> Result<Value> {
        self.call(creation(resource, object)).await
    }

    /// What `create` would store.
    pub async fn dry_run_create(&self, resource: &Resource, object: Value) -> Result<Value> {
        self.call(creation(resource, object).suffixed(DRY_RUN)).await
    }

    pub(super) async fn try_create(&self, resource: &Resource, object: Value) -> Result<()> {
        self.call(creation(resource, object).suffixed("?dryRun=All")).await.map(drop)
    }

    pub async fn create_subresource(&self, resource: &Resource, name: &Name, part: &str, body: &Value) -> Result<()> {
        self.call(Request::to(Method::POST, resource, name).suffixed(&format!("/{part}")).sending(body)).await.map(drop)
    }

    /// Replaces the version `seen` of an object, and no other.
    pub async fn replace(&self, resource: &Resource, seen: &Meta, object: Value) -> Result<Value> {
        self.call(update(Method::PUT, resource, seen, object)?).await
    }

    pub async fn replace_subresource(
        &self,
        resource: &Resource,
        seen: &Meta,
        part: &str,
        body: Value,
    ) -> Result<Value> {
        self.call(update(Method::PUT, resource, seen, body)?.suffixed(&format!("/{part}"))).await
    }

    /// Its scale subresource. That of a kind which has none is as absent as that of an object which does not exist.
    pub async fn scale_of(&self, resource: &Resource, name: &Name) -> Result<Value> {
        self.call(Request::to(Method::GET, resource, name).suffixed("/scale")).await
    }

    /// Changes the version of the object that `scale` was read from, and no other.
    pub async fn set_scale(&self, resource: &Resource, scale: &Value, replicas: i32) -> Result<()> {
        let seen = Meta::of(scale);
        let patch = json!({"metadata": preconditions(&seen)?, "spec": {"replicas": replicas}});
        self.call(Request::to(Method::PATCH, resource, &seen.key()).suffixed("/scale").sending(&patch)).await.map(drop)
    }

    /// For an API whose paths are not those of objects.
    pub async fn get_segments(&self, segments: &[&str], parameters: &[(&str, &str)]) -> Result<Value> {
        self.call(Request::at(segments, parameters)?).await
    }

    /// What `replace` would store, after the server's defaults and webhooks.
    pub async fn dry_run_replace(&self, resource: &Resource, seen: &Meta, object: Value) -> Result<Value> {
        self.call(update(Method::PUT, resource, seen, object)?.suffixed("?dryRun=All")).await
    }

    /// What `patch` would store.
    pub async fn dry_run_patch(&self, resource: &Resource, name: &Name, patch: &Value) -> Result<Value> {
        self.call(Request::to(Method::PATCH, resource, name).sending(patch).suffixed(DRY_RUN)).await
    }

    /// What a server-side apply would store.
    pub async fn dry_run_apply(
        &self,
        resource: &Resource,
        object: &Value,
        manager: &str,
        force: bool,
    ) -> Result<Value> {
        let options = [("fieldManager", manager), ("force", &force.to_string())];
        let options = form_urlencoded::Serializer::new(String::new()).extend_pairs(options).finish();
        let request = Request::to(Method::PATCH, resource, &Name::of(object)).suffixed(&format!("{DRY_RUN}&{options}"));
        self.call(Request { patch_type: "application/apply-patch+yaml", ..request.sending(object) }).await
    }

    /// Merge-patches the version `seen` of an object, and no other.
    pub async fn patch(&self, resource: &Resource, seen: &Meta, part: Part, patch: Value) -> Result<Value> {
        let suffix = if part == Part::Status { "/status" } else { "" };
        self.call(update(Method::PATCH, resource, seen, patch)?.suffixed(suffix)).await
    }

    /// Deletes the version `seen` of an object, and no other. Returns the object if finalizers hold it.
    pub async fn delete(&self, resource: &Resource, seen: &Meta) -> Result<Option<Value>> {
        self.delete_with(resource, seen, Propagation::Background).await
    }

    pub(super) async fn delete_with(
        &self,
        resource: &Resource,
        seen: &Meta,
        order: Propagation,
    ) -> Result<Option<Value>> {
        match self.call(deletion(resource, seen, order)?).await {
            Err(error) if error.says_absent(&seen.name) => Ok(None),
            reply => reply.map(|object| Meta::of(&object).is_deleting().then_some(object)),
        }
    }

    /// Like `delete`, but it fails if the object is gone already.
    pub async fn delete_existing(&self, resource: &Resource, seen: &Meta) -> Result<Value> {
        self.call(deletion(resource, seen, Propagation::Background)?).await
    }

    pub async fn delete_without_grace(&self, resource: &Resource, seen: &Meta) -> Result<()> {
        let options = json!({"preconditions": preconditions(seen)?, "gracePeriodSeconds": 0});
        self.call(Request::to(Method::DELETE, resource, &seen.key()).sending(&options)).await.map(drop)
    }

    /// Creates an object unless it exists, and returns what is stored.
    pub async fn ensure(&self, resource: &Resource, object: Value) -> Result<Value> {
        let name = Name::of(&object);
        if let Some(existing) = self.get(resource, &name).await? {
            return Ok(existing);
        }
        match self.create(resource, object).await {
            Err(error) if error.code() == Some(409) => self.get(resource, &name).await?.ok_or(Error::Stale),
            created => created,
        }
    }

    async fn call(&self, request: Request) -> Result<Value> {
        let object = self.call_for_any(request).await?;
        wire::require_readable(&object)?;
        Ok(object)
    }

    /// The reply may be an object that could be read only in part.
    async fn call_for_any(&self, request: Request) -> Result<Value> {
        parse(&self.exchange(&request, read_body).await?, &request.topic)
    }

    async fn exchange<T, F>(&self, request: &Request, read: fn(Body) -> F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.exchange_whole(request, move |reply| read(reply.into_body())).await
    }

    async fn exchange_whole<T, F, R>(&self, request: &Request, read: R) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
        R: Fn(Response<Body>) -> F + Copy + Send + Sync + 'static,
    {
        let Connection { limiter, deadline, throttled_until, .. } = &*self.connection;
        let mut tries = 0;
        loop {
            if let Some(limiter) = limiter {
                limiter.until_ready().await;
            }
            while let Some(until) = throttled_until.get(&request.topic).map(|at| *at).filter(|at| *at > Instant::now())
            {
                tokio::time::sleep_until(until + Duration::from_millis(fastrand::u64(..250))).await;
            }
            // Checked after every wait, and held until the reply, so that a drained shard has no write in flight.
            let fence = self.fence.as_ref().filter(|_| request.method != Method::GET);
            let permit = fence.map(|fence| fence.permit().ok_or(Error::Fenced)).transpose()?;
            let sent = if self.is_dry_run { request.clone().into_dry_run() } else { request.clone() };
            let (client, deadline, is_fenced) = (self.clone(), *deadline, permit.is_some());
            let attempt = async move {
                let _permit = permit;
                timeout(deadline, async { read(client.send(&sent).await?).await }).await.map_err(|_| {
                    // The idle connections may be as dead as this one, and each would cost a request its deadline.
                    client.connection.pools.renew();
                    late(deadline)
                })?
            };
            tries += 1;
            let began = Instant::now();
            // In a task of its own, so that the permit lasts until the reply even if the pass is stopped.
            let result =
                if is_fenced { tokio::spawn(attempt).await.unwrap_or(Err(Error::Fenced)) } else { attempt.await };
            self.measure(request, began.elapsed(), result.as_ref().err());
            match result {
                Err(error) if error.code() == Some(429) && tries < TRIES_WHEN_THROTTLED => {}
                Err(error) if request.carries_secret && request.method != Method::GET => return Err(error.redacted()),
                result => return result,
            }
        }
    }

    async fn send(&self, request: &Request) -> Result<Response<Body>> {
        let content_type = if request.method == Method::PATCH { request.patch_type } else { JSON };
        let tags = request.unless_tagged.iter();
        let outgoing = tags
            .fold(http::Request::builder(), |builder, tag| builder.header(header::IF_NONE_MATCH, tag))
            .method(&request.method)
            .uri(&request.path)
            .header(header::ACCEPT, &request.accept)
            .header(header::CONTENT_TYPE, content_type)
            .body(Body::from(request.body.clone()))
            .map_err(|error| Error::Invalid(describe(&error)))?;
        let kube = self.connection.pools.on_this_thread().map_err(Error::Unreachable)?;
        let response = kube.send(outgoing).await.map_err(|error| Error::Unreachable(describe(&error)))?;
        response.headers().get(header::DATE).into_iter().for_each(|date| self.note_date(date));
        if response.status().is_success() {
            // A watch is served from a cache, even while etcd is down.
            self.connection.successes.fetch_add((!request.is_watch).into(), Ordering::Relaxed);
            return Ok(response);
        }
        let code = response.status().as_u16();
        if code == 401 {
            self.connection.pools.renew();
        }
        if code == 429 {
            let asked = response.headers().get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
            let until = Instant::now() + Duration::from_secs(asked.unwrap_or(1).min(LONGEST_RETRY_AFTER));
            let mut entry = self.connection.throttled_until.entry(request.topic.clone()).or_insert(until);
            *entry = until.max(*entry);
        }
        let body = read_body(response.into_body()).await?;
        Err(Error::from_status(code, &serde_json::from_slice(&body).unwrap_or_default()))
    }
}

/// The proxy that a kubeconfig names, as opposed to one that kube took from the environment.
pub fn own_proxy(config: &kube::Config) -> Option<http::Uri> {
    let inherited = ["HTTPS_PROXY", "https_proxy"].map(|name| std::env::var(name).ok()?.parse().ok());
    config.proxy_url.clone().filter(|_| !inherited.contains(&config.proxy_url))
}

/// A document and its ETag.
pub(super) type Tagged = (Value, Option<String>);

fn late(deadline: Duration) -> Error {
    Error::Unreachable(format!("no answer within {}", humantime::format_duration(deadline)))
}

fn parse(body: &[u8], topic: &str) -> Result<Value> {
    wire::object(body).ok_or_else(|| Error::Unreachable(format!("the reply about {topic} is not JSON")))
}

async fn read_body(body: Body) -> Result<bytes::Bytes> {
    body.collect_bytes().await.map_err(|error| Error::Unreachable(describe(&error)))
}

/// An error's root cause, which is the part that says what to fix.
pub fn describe(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| tls::with_advice(error.to_string()), describe)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::resource::{CLUSTER_ROLES, SECRETS};

    #[test]
    fn names_stay_text_in_paths_and_selectors() {
        let request = Request::to(Method::GET, &CLUSTER_ROLES, &Name::global("a b?c#d"));
        assert_eq!(request.path, "/apis/rbac.authorization.k8s.io/v1/clusterroles/a%20b%3Fc%23d");
        let request = Selection::all(&SECRETS).only(&Name::new("n", "a,b=c")).request(&[], "");
        assert_eq!(request.path, "/api/v1/namespaces/n/secrets?fieldSelector=metadata.name%3Da%5C%2Cb%5C%3Dc");
    }

    #[test]
    fn a_dry_run_is_asked_for_where_the_server_looks_for_it() {
        let seen = Meta { uid: "u".into(), resource_version: "1".into(), ..Meta::named(Name::new("n", "a")) };
        let delete = deletion(&SECRETS, &seen, Propagation::Background).unwrap().into_dry_run();
        assert_eq!(serde_json::from_slice::<Value>(&delete.body).unwrap()["dryRun"], json!(["All"]));
        let create = || creation(&CLUSTER_ROLES, json!({}));
        assert!(create().into_dry_run().path.ends_with("/clusterroles?dryRun=All"));
        assert!(create().suffixed("?a=b").into_dry_run().path.ends_with("?a=b&dryRun=All"));
        assert_eq!(Request::get("/api", JSON).into_dry_run().path, "/api");
    }
}
