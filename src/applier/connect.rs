//! Turns a Cluster and its Secret into a connection, and does so again whenever the Secret changes.

use std::{sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::{Context, health, member::Member};
use crate::{
    api::{
        cluster::{CA_KEY, Cluster, ClusterSpec, SERVER_NAME_KEY, TOKEN_KEY},
        names::IDENTITY_NAMESPACE,
        object::{Meta, Name},
        resource::{NAMESPACES, SECRETS},
    },
    runtime::{
        actors::Actors,
        client::{Client, Selection, describe},
        error::{Error, Result},
        shard::Fence,
        store::{Change, Store, no_terms},
        watch::start_watcher,
    },
};

const MEMBER_DEADLINE: Duration = Duration::from_secs(15);

/// What identifies a Kubernetes cluster, whatever it is called and however it is reached.
pub async fn identity_of(cluster: &Client) -> Result<String> {
    let namespace = cluster.get(&NAMESPACES, &Name::global(IDENTITY_NAMESPACE)).await?;
    Ok(Meta::of(&namespace.ok_or(Error::Unreachable("the cluster has no kube-system namespace yet".into()))?).uid)
}

/// The identity of the cluster that joined, if it is not the one that was `found`. Karmada's may be of another form.
pub fn other_cluster<'a>(spec: &'a ClusterSpec, found: &str) -> Option<&'a str> {
    spec.id.as_deref().filter(|joined| uuid::Uuid::try_parse(joined).is_ok() && *joined != found)
}

/// The way to a push member, by the credentials that the hub has now.
pub async fn stored_config(hub: &Client, cluster: &Cluster) -> Result<kube::Config> {
    let secret = cluster.spec.secret_ref.as_ref().ok_or_else(|| "the hub has no credentials for it".to_owned())?;
    let secret = hub.get(&SECRETS, &Name::new(&secret.namespace, &secret.name)).await?.unwrap_or_default();
    Ok(member_config(&cluster.spec, &secret["data"]).await?)
}

/// `secret_data` is the `data` of the Secret that the Cluster names.
pub async fn member_config(spec: &ClusterSpec, secret_data: &Value) -> Result<kube::Config, String> {
    let endpoint = spec.api_endpoint.as_deref().filter(|url| !url.is_empty()).ok_or("spec.apiEndpoint is empty")?;
    let text = |key| String::from_utf8(BASE64_STANDARD.decode(secret_data.get(key)?.as_str()?).ok()?).ok();
    let token =
        text(TOKEN_KEY).filter(|token| !token.trim().is_empty()).ok_or("the Secret in spec.secretRef has no token")?;
    if !token.trim().bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err("the token in spec.secretRef's Secret has characters that no token has".into());
    }
    let cluster = json!({
        "server": if endpoint.contains("://") { endpoint.to_owned() } else { format!("https://{endpoint}") },
        "certificate-authority-data": secret_data[CA_KEY].as_str().filter(|ca| !ca.is_empty()),
        "insecure-skip-tls-verify": spec.insecure_skip_tls_verification,
        "tls-server-name": text(SERVER_NAME_KEY).map(|name| name.trim().to_owned()),
        "proxy-url": spec.proxy_url.as_ref().filter(|url| !url.is_empty()),
    });
    let kubeconfig = json!({
        "current-context": "member",
        "contexts": [{"name": "member", "context": {"cluster": "member", "user": "member"}}],
        "clusters": [{"name": "member", "cluster": cluster}],
        "users": [{"name": "member", "user": {"token": token.trim()}}],
    });
    let kubeconfig: Kubeconfig = serde_json::from_value(kubeconfig).map_err(|_| "the credentials cannot be read")?;
    let config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await;
    config
        .map_err(|error| format!("spec.apiEndpoint, spec.proxyURL or the caBundle is malformed: {}", describe(&error)))
}

pub async fn follow(actors: Actors, context: Context, cluster: Arc<Cluster>, fence: Fence, warm: CancellationToken) {
    let context = Context { hub: context.hub.fenced(fence.clone()), ..context };
    let rotated = Arc::new(Notify::new());
    let waker = rotated.clone();
    let secrets = Store::new(
        &SECRETS,
        |secret| Ok(secret["data"].clone()),
        no_terms,
        move |change: Change<Value>| {
            if change.old != change.new {
                waker.notify_one();
            }
        },
    );
    let secret = cluster.spec.secret_ref.as_ref().map(|secret| Name::new(&secret.namespace, &secret.name));
    let agent = context.settings.agent.as_ref();
    let secret = secret.filter(|name| agent.is_none() && name.is_namespaced() && !name.name.is_empty());
    if let Some(name) = &secret {
        start_watcher(&actors, &context.hub, Selection::all(&SECRETS).only(name), secrets.clone());
        secrets.synced().await;
    }
    let credentials = || secret.as_ref().and_then(|name| secrets.get(name));
    loop {
        let in_use = credentials();
        let config = match (agent, &in_use) {
            (Some(agent), _) => Ok(agent.member.clone()),
            (None, Some(data)) => member_config(&cluster.spec, data).await,
            (None, None) => Err("spec.secretRef names no Secret that exists".into()),
        };
        let [client, prober] = [Some(context.settings.member_rate), None].map(|rate| {
            let client = Client::new(config.clone()?, rate, MEMBER_DEADLINE)?;
            Ok(client.measured(&actors.metrics, "member").fenced(fence.clone()))
        });
        let (session, _stops_when_dropped) = actors.group();
        let member = Member::watching(session.clone(), context.clone(), &cluster, client);
        session.run("member health", health::follow(member.clone(), prober));
        session.run("member start-up", member.serve(fence.clone(), warm.clone()));
        while credentials() == in_use {
            rotated.notified().await;
        }
    }
}
