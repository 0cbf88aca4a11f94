//! Sends spans over OTLP, as the standard `OTEL_*` variables say. It has a thread of its own, and drops what piles up.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use opentelemetry::{KeyValue, trace::TracerProvider};
use opentelemetry_http::{HttpClient, HttpError};
use opentelemetry_otlp::{
    SpanExporter, WithHttpConfig, WithTonicConfig,
    tonic_types::transport::{Certificate, ClientTlsConfig},
};
use opentelemetry_sdk::{Resource, trace::SdkTracerProvider};
use ureq::tls::{RootCerts, TlsConfig};

use crate::runtime::client::choose_tls_provider;

const LAST_FLUSH: Duration = Duration::from_secs(2);

pub struct Exporter(SdkTracerProvider);

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn setting(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}")).or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

impl Exporter {
    /// None unless the environment asks for traces.
    pub fn start() -> Result<Option<Self>> {
        let is_wanted =
            variable("OTEL_TRACES_EXPORTER").map_or(setting("ENDPOINT").is_some(), |names| names.contains("otlp"));
        if !is_wanted || variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
            return Ok(None);
        }
        choose_tls_provider();
        let authority = setting("CERTIFICATE")
            .map(std::fs::read)
            .transpose()
            .context("cannot read OTEL_EXPORTER_OTLP_CERTIFICATE")?;
        let exporter = match setting("PROTOCOL").as_deref() {
            Some("grpc") => {
                let tls =
                    ClientTlsConfig::new().with_webpki_roots().ca_certificates(authority.map(Certificate::from_pem));
                SpanExporter::builder().with_tonic().with_tls_config(tls).build()
            }
            None | Some("http/protobuf") => {
                SpanExporter::builder().with_http().with_http_client(Blocking::new(authority)?).build()
            }
            Some(other) => bail!("OTEL_EXPORTER_OTLP_PROTOCOL is {other}; use grpc or http/protobuf"),
        };
        let mut resource =
            Resource::builder().with_attribute(KeyValue::new("process.pid", i64::from(std::process::id())));
        let is_named =
            variable("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|attributes| attributes.contains("service.name="));
        if variable("OTEL_SERVICE_NAME").is_none() && !is_named {
            resource = resource.with_service_name("fairlead");
        }
        let exporter = exporter.context("cannot use the OTEL_EXPORTER_OTLP_* settings")?;
        let provider =
            SdkTracerProvider::builder().with_resource(resource.build()).with_batch_exporter(exporter).build();
        super::TRACER.get_or_init(|| provider.tracer("fairlead"));
        Ok(Some(Self(provider)))
    }

    pub async fn flush(self) {
        let _ = tokio::task::spawn_blocking(move || self.0.shutdown_with_timeout(LAST_FLUSH)).await;
    }
}

#[derive(Debug)]
struct Blocking(ureq::Agent);

impl Blocking {
    fn new(authority: Option<Vec<u8>>) -> Result<Self> {
        let mut tls = TlsConfig::builder();
        if let Some(pem) = authority {
            let certificate =
                ureq::tls::Certificate::from_pem(&pem).context("OTEL_EXPORTER_OTLP_CERTIFICATE has no certificate")?;
            tls = tls.root_certs(RootCerts::new_with_certs(&[certificate]));
        }
        let timeout =
            Duration::from_millis(setting("TIMEOUT").and_then(|millis| millis.parse().ok()).unwrap_or(10_000));
        let mut config = ureq::Agent::config_builder().tls_config(tls.build()).timeout_global(Some(timeout));
        // A collector without TLS is next door, and no proxy is meant for it.
        if !setting("ENDPOINT").is_some_and(|url| url.starts_with("https:")) {
            config = config.proxy(None);
        }
        Ok(Self(config.http_status_as_error(false).build().into()))
    }
}

#[async_trait::async_trait]
impl HttpClient for Blocking {
    async fn send_bytes(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>, HttpError> {
        let (head, mut body) = self.0.run(request.map(Vec::from))?.into_parts();
        Ok(http::Response::from_parts(head, body.read_to_vec()?.into()))
    }
}
