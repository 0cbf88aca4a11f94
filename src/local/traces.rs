//! Receives the replicas' spans over OTLP on loopback, and keeps the latest traces in memory.

use std::{
    collections::{HashMap, VecDeque},
    net::SocketAddr,
    sync::Arc,
};

use axum::{
    Router,
    extract::{Path, State},
    http::StatusCode,
    routing::{get, post},
};
use bytes::Bytes;
use opentelemetry_proto::tonic::{
    collector::trace::v1::ExportTraceServiceRequest,
    common::v1::{KeyValue, any_value::Value},
    trace::v1::{self as otlp, status::StatusCode as Outcome},
};
use parking_lot::Mutex;
use prost::Message;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::{api::common::abridge, inspect::trace::Span};

const SPANS: usize = 50_000;
const SPANS_A_TRACE: usize = 5_000;

#[derive(Default)]
struct Kept {
    traces: HashMap<String, Vec<Span>>,
    /// The oldest is first to go.
    order: VecDeque<String>,
    count: usize,
}

impl Kept {
    fn add(&mut self, trace: String, span: Span) {
        let spans = self.traces.entry(trace).or_insert_with_key(|trace| {
            self.order.push_back(trace.clone());
            Vec::new()
        });
        if spans.len() < SPANS_A_TRACE {
            spans.push(span);
            self.count += 1;
        }
        if self.count > SPANS {
            self.count -=
                self.order.pop_front().and_then(|oldest| self.traces.remove(&oldest)).map_or(0, |it| it.len());
        }
    }
}

/// It stops when it is dropped.
pub struct TraceBuffer {
    address: SocketAddr,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl TraceBuffer {
    pub async fn start() -> std::io::Result<Self> {
        let routes = Router::new().route("/v1/traces", post(receive)).route("/traces/{id}", get(read));
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let (address, routes) = (listener.local_addr()?, routes.with_state(Arc::default()));
        Ok(Self { address, _server: AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, routes).into_future())) })
    }

    /// The environment that makes a replica send its spans here, and read them from here.
    pub fn variables(&self, replica: &str) -> [(&'static str, String); 5] {
        [
            ("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", self.address)),
            ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "http/protobuf".into()),
            ("OTEL_RESOURCE_ATTRIBUTES", format!("service.instance.id={replica}")),
            ("OTEL_BSP_SCHEDULE_DELAY", "200".into()),
            ("FAIRLEAD_TRACE_BUFFER", self.address.to_string()),
        ]
    }
}

fn text(attributes: &[KeyValue], key: &str) -> Option<String> {
    match attributes.iter().find(|attribute| attribute.key == key)?.value.as_ref()?.value.as_ref()? {
        Value::StringValue(text) => Some(abridge(text)),
        _ => None,
    }
}

fn outline(span: otlp::Span, replica: &str) -> Span {
    Span {
        id: abridge(&hex::encode(&span.span_id)),
        parent: abridge(&hex::encode(&span.parent_span_id)),
        name: abridge(&span.name),
        times: [span.start_time_unix_nano / 1000, span.end_time_unix_nano / 1000],
        error: span.status.filter(|status| status.code() == Outcome::Error).map(|status| abridge(&status.message)),
        replica: replica.into(),
        object: text(&span.attributes, "fairlead.object"),
        namespace: text(&span.attributes, "fairlead.namespace"),
        cluster: text(&span.attributes, "fairlead.cluster"),
    }
}

async fn receive(State(kept): State<Arc<Mutex<Kept>>>, body: Bytes) -> StatusCode {
    let Ok(request) = ExportTraceServiceRequest::decode(body) else { return StatusCode::BAD_REQUEST };
    for batch in request.resource_spans {
        let replica = batch.resource.and_then(|it| text(&it.attributes, "service.instance.id")).unwrap_or_default();
        for span in batch.scope_spans.into_iter().flat_map(|scope| scope.spans) {
            kept.lock().add(abridge(&hex::encode(&span.trace_id)), outline(span, &replica));
        }
    }
    StatusCode::OK
}

async fn read(State(kept): State<Arc<Mutex<Kept>>>, Path(id): Path<String>) -> String {
    serde_json::json!(kept.lock().traces.get(&id).map_or(&[][..], Vec::as_slice)).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_trace_goes_whole_and_no_trace_takes_it_all() {
        let mut kept = Kept::default();
        for trace in 0..SPANS / SPANS_A_TRACE + 1 {
            (0..SPANS_A_TRACE + 9).for_each(|_| kept.add(trace.to_string(), Span::default()));
        }
        assert_eq!([kept.count, kept.traces.values().map(Vec::len).sum()], [SPANS; 2]);
        assert_eq!(["0", "1"].map(|trace| kept.traces.get(trace).map(Vec::len)), [None, Some(SPANS_A_TRACE)]);
    }
}
