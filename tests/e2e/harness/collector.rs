//! A receiver of OTLP on loopback, over gRPC and HTTP, that keeps every span.

use std::{
    collections::{BTreeMap, BTreeSet},
    future::ready,
    io::Read,
    sync::Arc,
};

use axum::{Router, body::Body, extract::State, response::IntoResponse, routing::post};
use bytes::Bytes;
use flate2::read::GzDecoder;
use http::{HeaderMap, HeaderName, HeaderValue, header::CONTENT_TYPE};
use http_body_util::{BodyExt, Full};
use opentelemetry_proto::tonic::{
    collector::trace::v1::ExportTraceServiceRequest,
    common::v1::{KeyValue, any_value::Value},
    trace::v1::status::StatusCode,
};
use parking_lot::Mutex;
use prost::Message;

use super::RUNTIME;

/// A gRPC message follows a flag for compression and its length.
const GRPC_PREFIX: usize = 5;

#[derive(Clone, Debug)]
pub struct Span {
    pub protocol: &'static str,
    pub trace: String,
    pub id: String,
    /// Empty for a root.
    pub parent: String,
    pub name: String,
    pub began: u64,
    pub ended: u64,
    pub failure: Option<String>,
    /// Its own and its process's.
    attributes: BTreeMap<String, String>,
}

impl Span {
    pub fn attribute(&self, key: &str) -> &str {
        self.attributes.get(key).map_or("", String::as_str)
    }
}

struct Request {
    protocol: &'static str,
    headers: HeaderMap,
    body: Vec<u8>,
}

#[derive(Clone)]
pub struct Collector {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Collector {
    pub fn start() -> Self {
        let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let collector = Self { url: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let routes = Router::new()
            .route("/v1/traces", post(over_http))
            .route("/opentelemetry.proto.collector.trace.v1.TraceService/Export", post(over_grpc));
        RUNTIME.spawn(axum::serve(listener, routes.with_state(collector.clone())).into_future());
        collector
    }

    fn keep(&self, protocol: &'static str, headers: &HeaderMap, message: &[u8]) {
        let mut body = Vec::new();
        if ["content-encoding", "grpc-encoding"].iter().any(|name| headers.get(*name).is_some_and(|how| how == "gzip"))
        {
            GzDecoder::new(message).read_to_end(&mut body).unwrap();
        } else {
            body.extend(message);
        }
        self.requests.lock().push(Request { protocol, headers: headers.clone(), body });
    }

    /// Each protocol with each value that it sent in the header.
    pub fn header(&self, name: &str) -> BTreeSet<String> {
        let value =
            |request: &Request| Some(format!("{} {}", request.protocol, request.headers.get(name)?.to_str().ok()?));
        self.requests.lock().iter().filter_map(value).collect()
    }

    pub fn spans(&self) -> Vec<Span> {
        self.requests.lock().iter().flat_map(|request| decode(request.protocol, &request.body)).collect()
    }

    /// Looks at the bytes, so that no field is overlooked.
    pub fn was_sent(&self, text: &str) -> bool {
        self.requests.lock().iter().any(|request| String::from_utf8_lossy(&request.body).contains(text))
    }
}

async fn over_http(State(collector): State<Collector>, headers: HeaderMap, body: Bytes) -> impl IntoResponse {
    collector.keep("http/protobuf", &headers, &body);
    [(CONTENT_TYPE, "application/x-protobuf")]
}

async fn over_grpc(State(collector): State<Collector>, headers: HeaderMap, body: Bytes) -> impl IntoResponse {
    collector.keep("grpc", &headers, &body[GRPC_PREFIX..]);
    let success = HeaderMap::from_iter([(HeaderName::from_static("grpc-status"), HeaderValue::from(0))]);
    let reply = Full::new(Bytes::from_static(&[0; GRPC_PREFIX])).with_trailers(ready(Some(Ok(success))));
    ([(CONTENT_TYPE, "application/grpc")], Body::new(reply))
}

fn decode(protocol: &'static str, body: &[u8]) -> Vec<Span> {
    let mut spans = Vec::new();
    for batch in ExportTraceServiceRequest::decode(body).unwrap().resource_spans {
        let process = batch.resource.unwrap().attributes;
        spans.extend(batch.scope_spans.into_iter().flat_map(|scope| scope.spans).map(|span| Span {
            protocol,
            trace: hex::encode(span.trace_id),
            id: hex::encode(span.span_id),
            parent: hex::encode(span.parent_span_id),
            name: span.name,
            began: span.start_time_unix_nano,
            ended: span.end_time_unix_nano,
            failure: span.status.filter(|status| status.code() == StatusCode::Error).map(|status| status.message),
            attributes: process.iter().chain(&span.attributes).map(as_text).collect(),
        }));
    }
    spans
}

fn as_text(attribute: &KeyValue) -> (String, String) {
    let text = match attribute.value.clone().and_then(|any| any.value) {
        Some(Value::StringValue(text)) => text,
        Some(Value::IntValue(number)) => number.to_string(),
        other => format!("{other:?}"),
    };
    (attribute.key.clone(), text)
}
