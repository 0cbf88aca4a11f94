//! Turns a Cluster and its Secret into a connection, and does so again whenever the Secret changes.

use std::{sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::{Context, member::Member};
use crate::{
    api::{
        cluster::{CA_KEY, Cluster, ClusterSpec, TOKEN_KEY},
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

/// `secret_data` is the `data` of the Secret that the Cluster names.
pub async fn member_config(spec: &ClusterSpec, secret_data: &Value) -> Result<kube::Config, String> {
    let endpoint = spec.api_endpoint.as_deref().filter(|url| !url.is_empty()).ok_or("spec.apiEndpoint is empty")?;
    let token =
        secret_data[TOKEN_KEY].as_str().and_then(|text| String::from_utf8(BASE64_STANDARD.decode(text).ok()?).ok());
    let token = token.filter(|token| !token.trim().is_empty()).ok_or("the Secret in spec.secretRef has no token")?;
    if !token.trim().bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err("the token in spec.secretRef's Secret has characters that no token has".into());
    }
    let cluster = json!({
        "server": if endpoint.contains("://") { endpoint.to_owned() } else { format!("https://{endpoint}") },
        "certificate-authority-data": secret_data[CA_KEY].as_str().filter(|ca| !ca.is_empty()),
        "insecure-skip-tls-verify": spec.insecure_skip_tls_verification,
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
        let client = config.map_err(Error::Invalid).and_then(|config| {
            Ok(Client::new(config, Some(context.settings.member_rate), MEMBER_DEADLINE)?
                .measured(&actors.metrics, "member")
                .fenced(fence.clone()))
        });
        let (session, _stops_when_dropped) = actors.group();
        let member = Member::watching(session.clone(), context.clone(), &cluster, client);
        session.run("member start-up", member.serve(fence.clone(), warm.clone()));
        while credentials() == in_use {
            rotated.notified().await;
        }
    }
}
