//! Simulated members: enough of the Kubernetes API for an applier, served from memory over TLS.
//!
//! They share one port, and a request's token says which is meant. They default, validate and run nothing.

mod listener;
mod made_up;
mod requests;
mod store;

use std::{collections::HashMap, path::Path, sync::Arc};

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use parking_lot::{Mutex, RwLock};
use serde_json::{Value, json};
use tokio::task::JoinSet;
use uuid::Uuid;

use self::{listener::TlsListener, store::Store};
use crate::api::{Api, CLUSTERS, JSON, SECRETS};

const DISCOVERY: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
const SECRET_NAMESPACE: &str = "karmada-cluster";

struct Member {
    store: Mutex<Store>,
    /// They are made up as they are listed.
    pods: usize,
    nodes: usize,
}

struct Members {
    by_token: RwLock<HashMap<String, Arc<Member>>>,
    /// By path. They are the hub's own, so that a simulated member serves as many kinds as a real one.
    documents: HashMap<&'static str, Bytes>,
    has_rollouts: bool,
}

pub struct Simulator {
    _server: JoinSet<()>,
    members: Arc<Members>,
    hub: Api,
    url: String,
    authority: String,
}

impl Simulator {
    /// `dir` has the fleet's certificates.
    pub async fn start(hub: &Api, dir: &Path, has_rollouts: bool) -> Result<Self> {
        let mut documents = HashMap::from([("/readyz", "ok".into()), ("/version", hub.read("/version", JSON).await?)]);
        for path in ["/api", "/apis"] {
            let mut list: Value = serde_json::from_slice(&hub.read(path, DISCOVERY).await?)?;
            let is_built_in = |group: &Value| {
                let name = group["metadata"]["name"].as_str().unwrap_or_default();
                !name.contains('.') || name.ends_with(".k8s.io")
            };
            list["items"].as_array_mut().into_iter().for_each(|groups| groups.retain(is_built_in));
            documents.insert(path, list.to_string().into());
        }
        let members = Arc::new(Members { by_token: RwLock::default(), documents, has_rollouts });
        let (listener, mut server) = (TlsListener::bind(dir).await?, JoinSet::new());
        let url = format!("https://{}", axum::serve::Listener::local_addr(&listener)?);
        let routes = axum::Router::new().fallback(requests::answer).with_state(members.clone());
        server.spawn(async { drop(axum::serve(listener, routes).await) });
        let authority = BASE64_STANDARD.encode(std::fs::read(dir.join("ca.crt"))?);
        Ok(Self { _server: server, members, hub: hub.clone(), url, authority })
    }

    /// Makes a member, and registers it on the hub.
    pub async fn join(&self, name: &str, nodes: usize, pods: usize) -> Result<Api> {
        let (token, mut store) = (Uuid::new_v4().to_string(), Store::default());
        let id = Uuid::new_v4().to_string();
        store.put("namespaces", json!({"metadata": {"name": "kube-system", "uid": id}}));
        self.members.by_token.write().insert(token.clone(), Arc::new(Member { store: Mutex::new(store), pods, nodes }));

        let data = json!({"token": BASE64_STANDARD.encode(&token), "caBundle": self.authority});
        self.hub.create(SECRETS, SECRET_NAMESPACE, json!({"metadata": {"name": name}, "data": data})).await?;
        let secret = json!({"namespace": SECRET_NAMESPACE, "name": name});
        let spec = json!({"id": id, "syncMode": "Push", "apiEndpoint": self.url, "secretRef": secret});
        self.hub.create(CLUSTERS, "", json!({"metadata": {"name": name}, "spec": spec})).await?;

        let kubeconfig = json!({
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "clusters": [{"name": name, "cluster": {"server": self.url, "certificate-authority-data": self.authority}}],
            "users": [{"name": name, "user": {"token": token}}],
        });
        Api::connect(name, serde_json::from_value(kubeconfig)?, Some(name)).await
    }
}
