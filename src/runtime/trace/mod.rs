//! The trace of the pass that is running.
//!
//! A pass learns which change it belongs to only as it reads, and most passes find nothing to do. So its steps are
//! kept back, and become spans when it first writes or when it fails.

mod export;

use std::{
    borrow::Cow,
    cell::RefCell,
    collections::HashMap,
    sync::OnceLock,
    time::{Duration, SystemTime},
};

use opentelemetry::{
    Context, KeyValue,
    propagation::TextMapPropagator,
    trace::{Span, SpanKind, Status, TraceContextExt, Tracer},
};
use opentelemetry_sdk::{propagation::TraceContextPropagator, trace::SdkTracer};

pub use self::export::Exporter;
use super::error::Result;
use crate::api::{
    change::{Change, TRACEPARENT},
    resource::Resource,
};

static TRACER: OnceLock<SdkTracer> = OnceLock::new();

tokio::task_local! {
    static PASS: RefCell<Trace>;
}
thread_local! {
    /// The watch event that is being taken in, for the keys that it wakes.
    static WATCHING: RefCell<Option<Watched>> = const { RefCell::new(None) };
}

#[derive(Clone)]
struct Watched {
    kind: Cow<'static, str>,
    at: SystemTime,
}

/// How a key came to be in its queue.
#[derive(Clone)]
pub struct Arrival {
    at: SystemTime,
    watched: Option<Watched>,
}

impl Arrival {
    pub fn now() -> Self {
        Self { at: SystemTime::now(), watched: WATCHING.with_borrow(Clone::clone) }
    }

    pub fn waited(&self) -> Duration {
        self.at.elapsed().unwrap_or_default()
    }
}

pub fn watching<T>(resource: &Resource, take_in: impl FnOnce() -> T) -> T {
    WATCHING.set(is_on().then(|| Watched { kind: resource.kind.clone(), at: SystemTime::now() }));
    (take_in(), WATCHING.take()).0
}

struct Step {
    name: Cow<'static, str>,
    times: [SystemTime; 2],
    attributes: Vec<KeyValue>,
    kind: SpanKind,
    failure: Option<String>,
}

impl Step {
    fn new(name: impl Into<Cow<'static, str>>, began: SystemTime, ended: SystemTime) -> Self {
        Self {
            name: name.into(),
            times: [began, ended],
            attributes: Vec::new(),
            kind: SpanKind::Internal,
            failure: None,
        }
    }
}

struct Trace {
    name: &'static str,
    /// What the pass is about.
    attributes: Vec<KeyValue>,
    began: SystemTime,
    parent: Option<String>,
    joined: Option<String>,
    kept_back: Vec<Step>,
    open: Option<Context>,
}

impl Trace {
    fn open(&mut self) -> Option<&Context> {
        if self.open.is_none() {
            let tracer = TRACER.get()?;
            let carrier: HashMap<_, _> =
                self.parent.iter().map(|parent| (TRACEPARENT.to_owned(), parent.clone())).collect();
            let parent = TraceContextPropagator::new().extract_with_context(&Context::new(), &carrier);
            let span = tracer.span_builder(self.name).with_start_time(self.began);
            let span = span.with_attributes(std::mem::take(&mut self.attributes)).start_with_context(tracer, &parent);
            tracing::Span::current().record("trace_id", span.span_context().trace_id().to_string());
            self.open = Some(parent.with_span(span));
            std::mem::take(&mut self.kept_back).into_iter().for_each(|step| self.add(step));
        }
        self.open.as_ref()
    }

    fn add(&mut self, step: Step) {
        let (Some(tracer), Some(pass)) = (TRACER.get(), &self.open) else { return self.kept_back.push(step) };
        let span = tracer.span_builder(step.name).with_kind(step.kind).with_start_time(step.times[0]);
        let mut span = span.with_attributes(step.attributes).start_with_context(tracer, pass);
        span.set_status(step.failure.map_or(Status::Unset, Status::error));
        span.end_with_timestamp(step.times[1]);
    }
}

pub fn is_on() -> bool {
    TRACER.get().is_some()
}

fn with<T>(edit: impl FnOnce(&mut Trace) -> T) -> Option<T> {
    PASS.try_with(|trace| edit(&mut trace.borrow_mut())).ok()
}

/// Runs a pass, and returns the id of its trace if it has one that is exported.
pub async fn pass<T>(
    name: &'static str,
    key: String,
    arrival: Option<Arrival>,
    run: impl Future<Output = Result<T>>,
) -> (Result<T>, Option<String>) {
    let (mut began, mut kept_back) = (SystemTime::now(), Vec::new());
    if let Some(Arrival { at, watched }) = arrival {
        kept_back.extend(is_on().then(|| Step::new("queue wait", at, began)));
        began = watched.as_ref().map_or(at, |watched| watched.at);
        kept_back.extend(watched.map(|Watched { kind, at: began }| Step {
            attributes: vec![KeyValue::new("fairlead.kind", kind)],
            ..Step::new("watch", began, at)
        }));
    }
    let finish = async {
        let result = run.await;
        if let Some(error) = result.as_ref().err().filter(|error| !error.is_race()) {
            with(|trace| trace.open().map(|pass| pass.span().set_status(Status::error(error.to_string()))));
        }
        (result, id())
    };
    let attributes = Vec::from_iter(is_on().then(|| KeyValue::new("fairlead.object", key)));
    PASS.scope(
        RefCell::new(Trace { name, attributes, began, parent: None, joined: None, kept_back, open: None }),
        finish,
    )
    .await
}

pub fn id() -> Option<String> {
    let sampled = |pass: &Context| Some(pass.span().span_context().clone()).filter(|span| span.is_sampled());
    with(|trace| Some(sampled(trace.open.as_ref()?)?.trace_id().to_string())).flatten()
}

/// Says what the pass is doing, and for which change. It has no effect once the pass has written.
pub fn belongs_to(name: &'static str, parent: Option<String>, joined: Option<String>) {
    with(|trace| {
        if trace.open.is_none() {
            (trace.name, trace.parent, trace.joined) = (name, parent, joined);
        }
    });
}

/// Says more of what the pass is about, such as the namespace by which a tenant may see it.
pub fn describe(attribute: &'static str, value: &str) {
    if is_on() {
        with(|trace| {
            trace.attributes.retain(|known| known.key.as_str() != attribute);
            trace.attributes.push(KeyValue::new(attribute, value.to_owned()));
        });
    }
}

/// What to put on a write that is being made anyway. `now` is the hub's time in milliseconds.
pub fn change(now: i64) -> Change {
    let describe = |trace: &mut Trace| {
        let mut carrier = HashMap::new();
        trace.open().inspect(|pass| TraceContextPropagator::new().inject_context(pass, &mut carrier));
        let at = now - trace.began.elapsed().unwrap_or_default().as_millis() as i64;
        Change { at, parent: carrier.remove(TRACEPARENT), joined: trace.joined.clone() }
    };
    with(describe).unwrap_or(Change { at: now, ..Change::default() })
}

/// Times a stage of the pass, until it is dropped.
pub struct Stage(&'static str, Option<SystemTime>);

pub fn stage(name: &'static str) -> Stage {
    Stage(name, is_on().then(SystemTime::now))
}

impl Drop for Stage {
    fn drop(&mut self) {
        self.1.and_then(|began| with(|trace| trace.add(Step::new(self.0, began, SystemTime::now()))));
    }
}

/// Notes something that the pass has just done, as a span of no length.
pub fn note(name: &'static str, attributes: &[(&'static str, &str)]) {
    if is_on() {
        let now = SystemTime::now();
        let attributes = attributes.iter().map(|(key, value)| KeyValue::new(*key, value.to_string())).collect();
        with(|trace| trace.add(Step { attributes, ..Step::new(name, now, now) }));
    }
}

/// A request that has just been answered, or has not. It never records a body.
pub fn request(server: &'static str, method: &http::Method, topic: &str, took: Duration, failure: Option<String>) {
    if is_on() {
        let ended = SystemTime::now();
        let attributes =
            vec![KeyValue::new("fairlead.server", server), KeyValue::new("http.request.method", method.to_string())];
        let step = Step {
            attributes,
            failure,
            kind: SpanKind::Client,
            ..Step::new(format!("{method} {topic}"), ended - took, ended)
        };
        with(|trace| {
            if method != http::Method::GET {
                trace.open();
            }
            trace.add(step);
        });
    }
}
