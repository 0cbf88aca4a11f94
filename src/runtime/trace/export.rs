//! Sends spans over OTLP, as the standard `OTEL_*` variables say. It has a thread of its own, and drops what piles up.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use opentelemetry::{KeyValue, trace::TracerProvider};
use opentelemetry_http::{HttpClient, HttpError};
use opentelemetry_otlp::{
    Protocol, SpanExporter, WithExportConfig, WithHttpConfig, WithTonicConfig,
    tonic_types::transport::{Certificate, ClientTlsConfig, Identity},
};
use opentelemetry_sdk::{Resource, trace::SdkTracerProvider};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use ureq::tls::{ClientCert, PrivateKey, TlsConfig};

use crate::runtime::tls;

const LAST_FLUSH: Duration = Duration::from_secs(2);

pub struct Exporter(SdkTracerProvider);

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn setting(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}")).or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

type Chain = Vec<CertificateDer<'static>>;

fn file_in(name: &str) -> Result<Option<Vec<u8>>> {
    setting(name).map(std::fs::read).transpose().with_context(|| format!("cannot read OTEL_EXPORTER_OTLP_{name}"))
}

fn certificates_in(name: &str) -> Result<Option<Chain>> {
    let Some(text) = file_in(name)? else { return Ok(None) };
    let chain = CertificateDer::pem_slice_iter(&text).collect::<Result<Chain, _>>().unwrap_or_default();
    ensure!(!chain.is_empty(), "OTEL_EXPORTER_OTLP_{name} is no file of PEM certificates");
    Ok(Some(chain))
}

/// The client's certificates, and its key in PEM.
fn identity() -> Result<Option<(Chain, Vec<u8>)>> {
    let (chain, key) = (certificates_in("CLIENT_CERTIFICATE")?, file_in("CLIENT_KEY")?);
    ensure!(chain.is_some() == key.is_some(), "set both OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and _CLIENT_KEY");
    Ok(chain.zip(key))
}

impl Exporter {
    /// None unless the environment asks for traces.
    pub fn start() -> Result<Option<Self>> {
        let is_wanted =
            variable("OTEL_TRACES_EXPORTER").map_or(setting("ENDPOINT").is_some(), |names| names.contains("otlp"));
        if !is_wanted || variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
            return Ok(None);
        }
        tls::choose_provider();
        let (roots, identity) = (certificates_in("CERTIFICATE")?.unwrap_or_else(tls::usual_roots), identity()?);
        let protocol = setting("PROTOCOL").map(|name| name.to_lowercase());
        // OpenTelemetry's specification asks for a warning and the default.
        if let Some(protocol) = protocol.as_deref().filter(|name| !["grpc", "http/protobuf"].contains(name)) {
            tracing::warn!(protocol, "OTEL_EXPORTER_OTLP_PROTOCOL is not grpc or http/protobuf; using the latter");
        }
        let exporter = if protocol.as_deref() == Some("grpc") {
            let mut config = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(tls::to_pem(&roots)));
            if let Some((chain, key)) = identity {
                config = config.identity(Identity::from_pem(tls::to_pem(&chain), key));
            }
            SpanExporter::builder().with_tonic().with_protocol(Protocol::Grpc).with_tls_config(config).build()
        } else {
            let builder = SpanExporter::builder().with_http().with_protocol(Protocol::HttpBinary);
            builder.with_http_client(Blocking::new(&roots, identity)?).build()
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
    fn new(roots: &[CertificateDer], identity: Option<(Chain, Vec<u8>)>) -> Result<Self> {
        let mut tls = TlsConfig::builder().root_certs(tls::for_ureq(roots));
        if let Some((chain, key)) = identity {
            let chain: Vec<_> = chain.iter().map(|der| ureq::tls::Certificate::from_der(der).to_owned()).collect();
            let key = PrivateKey::from_pem(&key).context("OTEL_EXPORTER_OTLP_CLIENT_KEY has no key")?;
            tls = tls.client_cert(Some(ClientCert::new_with_certs(&chain, key)));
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
