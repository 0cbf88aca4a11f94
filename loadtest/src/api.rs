//! A small Kubernetes client. It shares no code with what it measures, and decodes only what its caller names.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http::{Method, Response, StatusCode, header};
use kube::{
    client::Body,
    config::{KubeConfigOptions, Kubeconfig},
};
use parking_lot::Mutex;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::metrics::Writes;

pub const JSON: &str = "application/json";
pub const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
pub const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
const DEADLINE: Duration = Duration::from_secs(90);

/// An apiVersion, a kind and its plural.
#[derive(Clone, Copy)]
pub struct Kind(&'static str, &'static str, &'static str);

pub const AUTOSCALERS: Kind = Kind("autoscaling.karmada.io/v1alpha1", "FederatedHPA", "federatedhpas");
pub const PODS: Kind = Kind("v1", "Pod", "pods");
pub const BINDINGS: Kind = Kind("work.karmada.io/v1alpha2", "ResourceBinding", "resourcebindings");
pub const CLUSTERS: Kind = Kind("cluster.karmada.io/v1alpha1", "Cluster", "clusters");
pub const CONFIG_MAPS: Kind = Kind("v1", "ConfigMap", "configmaps");
pub const DEPLOYMENTS: Kind = Kind("apps/v1", "Deployment", "deployments");
pub const EVENTS: Kind = Kind("v1", "Event", "events");
pub const NAMESPACES: Kind = Kind("v1", "Namespace", "namespaces");
pub const POLICIES: Kind = Kind("policy.karmada.io/v1alpha1", "PropagationPolicy", "propagationpolicies");
pub const ROLLOUTS: Kind = Kind("fairlead.dev/v1alpha1", "FleetRollout", "fleetrollouts");
pub const STRATEGIES: Kind = Kind("fairlead.dev/v1alpha1", "RolloutStrategy", "rolloutstrategies");
pub const SECRETS: Kind = Kind("v1", "Secret", "secrets");
pub const WORKS: Kind = Kind("work.karmada.io/v1alpha1", "Work", "works");

impl Kind {
    /// An empty namespace or name is left out. The name may end in a subresource.
    pub fn path(self, namespace: &str, name: &str) -> String {
        let root = if self.0.contains('/') { "apis" } else { "api" };
        let scope = if namespace.is_empty() { "" } else { "namespaces" };
        let parts = [root, self.0, scope, namespace, self.2, name].into_iter().filter(|part| !part.is_empty());
        parts.fold(String::new(), |path, part| path + "/" + part)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: u64,
    pub annotations: BTreeMap<String, String>,
    #[serde(rename = "continue")]
    next_page: String,
}

#[derive(Deserialize)]
struct Page<T> {
    metadata: Meta,
    items: Option<Vec<T>>,
}

#[derive(Clone)]
pub struct Api {
    pub name: String,
    client: kube::Client,
    /// The load test's own writes, which are not the control plane's.
    sent: Arc<Mutex<Writes>>,
}

impl Api {
    pub async fn connect(name: &str, kubeconfig: Kubeconfig, context: Option<&str>) -> Result<Self> {
        let options = KubeConfigOptions { context: context.map(Into::into), ..Default::default() };
        let config = kube::Config::from_custom_kubeconfig(kubeconfig, &options).await;
        Self::new(name, config.with_context(|| format!("cannot use the kubeconfig's context for {name}"))?)
    }

    pub fn new(name: &str, mut config: kube::Config) -> Result<Self> {
        let _ = tls_provider().install_default();
        if matches!(config.cluster_url.host(), Some("127.0.0.1" | "localhost" | "[::1]")) {
            config.proxy_url = None;
        }
        // Compressing for the observer would cost the hub CPU that is not the control plane's doing.
        config.disable_compression = true;
        Ok(Self { name: name.into(), client: config.try_into()?, sent: Arc::default() })
    }

    pub async fn open(&self, method: &Method, path: &str, accept: &str, body: Vec<u8>) -> Result<Response<Body>> {
        let content_type = if method == Method::PATCH { "application/merge-patch+json" } else { JSON };
        let request = http::Request::builder().method(method).uri(path);
        let request = request.header(header::ACCEPT, accept).header(header::CONTENT_TYPE, content_type);
        Ok(self.client.send(request.body(body.into())?).await?)
    }

    async fn call(&self, method: &Method, path: &str, accept: &str, body: Vec<u8>) -> Result<(StatusCode, Bytes)> {
        let exchange = async {
            let reply = self.open(method, path, accept, body).await?;
            anyhow::Ok((reply.status(), reply.into_body().collect_bytes().await?))
        };
        let failed = || format!("{} did not answer {method} {path}", self.name);
        tokio::time::timeout(DEADLINE, exchange).await.with_context(failed)?.with_context(failed)
    }

    fn accepted(&self, method: &Method, path: &str, (status, body): (StatusCode, Bytes)) -> Result<Bytes> {
        ensure!(
            status.is_success(),
            "{} refused {method} {path}: {status} {}",
            self.name,
            String::from_utf8_lossy(&body)
        );
        Ok(body)
    }

    pub async fn read(&self, path: &str, accept: &str) -> Result<Bytes> {
        self.accepted(&Method::GET, path, self.call(&Method::GET, path, accept, Vec::new()).await?)
    }

    /// Null if there is no such object.
    pub async fn get(&self, kind: Kind, namespace: &str, name: &str) -> Result<Value> {
        let path = kind.path(namespace, name);
        match self.call(&Method::GET, &path, JSON, Vec::new()).await? {
            (StatusCode::NOT_FOUND, _) => Ok(Value::Null),
            reply => Ok(serde_json::from_slice(&self.accepted(&Method::GET, &path, reply)?)?),
        }
    }

    /// Returns the list's resourceVersion too.
    pub async fn list<T: DeserializeOwned>(
        &self,
        kind: Kind,
        namespace: &str,
        accept: &str,
    ) -> Result<(Vec<T>, String)> {
        let (mut items, mut token) = (Vec::new(), String::new());
        loop {
            let path = format!("{}?limit=1000&continue={token}", kind.path(namespace, ""));
            let page: Page<T> = serde_json::from_slice(&self.read(&path, accept).await?)?;
            items.extend(page.items.into_iter().flatten());
            token = form_urlencoded::byte_serialize(page.metadata.next_page.as_bytes()).collect();
            if token.is_empty() {
                return Ok((items, page.metadata.resource_version));
            }
        }
    }

    /// Returns the new object's uid.
    pub async fn create(&self, kind: Kind, namespace: &str, mut object: Value) -> Result<String> {
        #[derive(Deserialize)]
        struct Created {
            metadata: Meta,
        }
        (object["apiVersion"], object["kind"]) = (kind.0.into(), kind.1.into());
        let reply = self.write(Method::POST, kind, namespace, "", &object).await?;
        Ok(serde_json::from_slice::<Created>(&reply)?.metadata.uid)
    }

    pub async fn patch(&self, kind: Kind, namespace: &str, name: &str, patch: &Value) -> Result<()> {
        self.write(Method::PATCH, kind, namespace, name, patch).await.map(drop)
    }

    pub async fn set_status(&self, kind: Kind, namespace: &str, name: &str, status: &Value) -> Result<()> {
        self.patch(kind, namespace, &format!("{name}/status"), &json!({"status": status})).await
    }

    pub async fn delete(&self, kind: Kind, namespace: &str, name: &str) -> Result<()> {
        self.write(Method::DELETE, kind, namespace, name, &json!({})).await.map(drop)
    }

    async fn write(&self, method: Method, kind: Kind, namespace: &str, name: &str, body: &Value) -> Result<Bytes> {
        let path = kind.path(namespace, name);
        let reply = self.call(&method, &path, METADATA, serde_json::to_vec(body)?).await?;
        let subresource = name.split_once('/').unwrap_or_default().1;
        self.sent.lock().add(kind.2, subresource, method.as_str(), reply.0.as_str(), 1);
        self.accepted(&method, &path, reply)
    }

    pub async fn metrics(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.read("/metrics", "text/plain").await?).into())
    }

    pub fn own_writes(&self) -> Writes {
        self.sent.lock().clone()
    }

    /// The server's own count of the writes that others have sent it.
    pub async fn writes(&self) -> Result<Writes> {
        Ok(Writes::counted_in(&self.metrics().await?).since(&self.own_writes()))
    }
}

#[allow(deprecated, reason = "it is the provider that Fairlead is built with")]
pub(crate) fn tls_provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}
