//! `fairlead join`

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::{
    kubeconfig::{self, Hub},
    say,
};
use crate::{
    api::{
        cluster::{CA_KEY, Cluster, ClusterSpec, PUSH, SecretReference, TOKEN_KEY},
        json,
        marks::{CLUSTER_FINALIZER, SYSTEM},
        names::{CLUSTER_NAMESPACE, MAX_CLUSTER_NAME, is_dns_label},
        object::{Meta, Name, OwnerReference, decode},
        resource::{CLUSTER_ROLE_BINDINGS, CLUSTER_ROLES, CLUSTERS, NAMESPACES, Resource, SECRETS, SERVICE_ACCOUNTS},
    },
    applier::{identity_of, member_config},
    runtime::{
        client::{Client, Part, Selection, own_proxy},
        poll,
    },
};

#[derive(clap::Args)]
pub struct Args {
    /// What to call the member
    #[arg(value_parser = cluster_name)]
    pub name: String,
    #[command(flatten)]
    pub hub: Hub,
    /// The member's kubeconfig, with the rights of an administrator
    #[arg(long, value_name = "FILE")]
    pub cluster_kubeconfig: PathBuf,
    /// The context in it [default: its current context]
    #[arg(long, value_name = "NAME")]
    pub cluster_context: Option<String>,
}

fn cluster_name(name: &str) -> Result<String, String> {
    let is_legal = is_dns_label(name) && name.len() <= MAX_CLUSTER_NAME;
    is_legal
        .then(|| name.into())
        .ok_or(format!("use at most {MAX_CLUSTER_NAME} lower-case letters, digits and inner hyphens"))
}

pub fn role_name(cluster: &str) -> Name {
    Name::global(format!("karmada-controller-manager:karmada-{cluster}"))
}

pub async fn run(args: Args) -> Result<()> {
    join(&args).await?;
    say(format_args!("cluster {} joined", args.name));
    Ok(())
}

pub async fn join(args: &Args) -> Result<()> {
    let (name, hub) = (&args.name, args.hub.connect_installed().await?);
    let config = kubeconfig::load(Some(&args.cluster_kubeconfig), args.cluster_context.clone()).await?;
    let member = Client::unlimited(config.clone())?;
    let id =
        identity_of(&member).await.with_context(|| format!("cannot reach the member at {}", config.cluster_url))?;
    ensure!(id != identity_of(&hub).await?, "--cluster-kubeconfig leads to the hub itself, which cannot be a member");
    let existing = find_registration(&hub, name, &id).await?;

    let spec = ClusterSpec {
        id: Some(id),
        sync_mode: PUSH.into(),
        api_endpoint: Some(config.cluster_url.to_string().trim_end_matches('/').into()),
        secret_ref: Some(SecretReference { namespace: CLUSTER_NAMESPACE.into(), name: name.clone() }),
        insecure_skip_tls_verification: config.accept_invalid_certs.then_some(true),
        proxy_url: own_proxy(&config).map(|url| url.to_string()),
        ..ClusterSpec::default()
    };
    let role = create_role(&member, name).await.context("cannot create a ClusterRole in the member")?;
    let obtain = async || working_credentials(&spec, &config, &create_account(&member, name, &role).await?).await;
    let credentials =
        poll(Duration::from_secs(60), obtain).await.context("cannot get a working token from the member")?;

    let register = async || {
        let Some(current) = hub.get(&CLUSTERS, &Name::global(name)).await?.filter(|_| existing) else {
            return hub
                .create(&CLUSTERS, json!({"metadata": {"name": name, "finalizers": [CLUSTER_FINALIZER]}, "spec": spec}))
                .await;
        };
        // Spelt out, so that a route which no longer needs these loses them.
        let mut route = json!(spec);
        json::set(&mut route, &["proxyURL"], spec.proxy_url.clone());
        json::set(&mut route, &["insecureSkipTLSVerification"], spec.insecure_skip_tls_verification);
        hub.patch(&CLUSTERS, &Meta::of(&current), Part::Main, json!({"spec": route})).await
    };
    let cluster =
        poll(Duration::from_secs(3), register).await.with_context(|| format!("cannot write Cluster {name}"))?;
    let owner = OwnerReference::controller(&CLUSTERS.api_version, &CLUSTERS.kind, &Meta::of(&cluster));
    let mut secret = system_object(CLUSTER_NAMESPACE, name, json!({"data": credentials}));
    json::set(&mut secret, &["metadata", "ownerReferences"], json!([owner]));
    let stored = hub.ensure(&SECRETS, secret.clone()).await.context("cannot store the member's token on the hub")?;
    hub.patch(&SECRETS, &Meta::of(&stored), Part::Main, secret)
        .await
        .context("cannot store the member's token on the hub")?;
    Ok(())
}

/// Whether this member has joined under this name before. Any other overlap is refused.
async fn find_registration(hub: &Client, name: &str, id: &str) -> Result<bool> {
    let mut found = false;
    for cluster in hub.list(&Selection::all(&CLUSTERS)).await? {
        let Cluster { metadata, spec, .. } = decode(&cluster).map_err(anyhow::Error::msg)?;
        match (metadata.name == name, spec.id.as_deref() == Some(id)) {
            (false, true) => {
                bail!("this member has already joined as {0}; run `fairlead unjoin {0}` first", metadata.name)
            }
            (true, false) => bail!("a different member has already joined as {name}"),
            (true, true) if metadata.is_deleting() => bail!("cluster {name} is still leaving the fleet"),
            (true, true) if spec.sync_mode != PUSH => bail!("cluster {name} has joined in {} mode", spec.sync_mode),
            (true, true) => found = true,
            (false, false) => {}
        }
    }
    Ok(found)
}

fn system_object(namespace: &str, name: &str, mut body: Value) -> Value {
    let metadata = json!({"metadata": {"namespace": namespace, "name": name, "labels": {SYSTEM: "true"}}});
    json_patch::merge(&mut body, &metadata);
    body
}

async fn create_role(member: &Client, cluster: &str) -> Result<Meta> {
    member.ensure(&NAMESPACES, system_object("", CLUSTER_NAMESPACE, json!({}))).await?;
    let rules =
        json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}, {"nonResourceURLs": ["*"], "verbs": ["get"]}]);
    Ok(Meta::of(
        &member.ensure(&CLUSTER_ROLES, system_object("", &role_name(cluster).name, json!({"rules": rules}))).await?,
    ))
}

/// Returns the data of the account's token Secret. The role owns it all, so that one delete revokes it all.
async fn create_account(member: &Client, cluster: &str, role: &Meta) -> Result<Value> {
    let account = format!("karmada-{cluster}");
    let owner = OwnerReference::controller(&CLUSTER_ROLES.api_version, &CLUSTER_ROLES.kind, role);
    let create = async |resource: &Resource, mut object: Value| {
        json::set(&mut object, &["metadata", "ownerReferences"], json!([owner]));
        let stored = member.ensure(resource, object).await?;
        let meta = Meta::of(&stored);
        ensure!(
            meta.owner_references.is_empty() || meta.is_owned_by(&role.uid),
            "an earlier {} is still there",
            resource.kind
        );
        Ok(stored)
    };
    create(&SERVICE_ACCOUNTS, system_object(CLUSTER_NAMESPACE, &account, json!({}))).await?;
    let grant = json!({
        "roleRef": {"apiGroup": CLUSTER_ROLES.group(), "kind": CLUSTER_ROLES.kind, "name": role.name},
        "subjects": [{"kind": SERVICE_ACCOUNTS.kind, "namespace": CLUSTER_NAMESPACE, "name": account}],
    });
    create(&CLUSTER_ROLE_BINDINGS, system_object("", &role.name, grant)).await?;
    let request = json!({
        "type": "kubernetes.io/service-account-token",
        "metadata": {"annotations": {"kubernetes.io/service-account.name": account}},
    });
    let data = create(&SECRETS, system_object(CLUSTER_NAMESPACE, &account, request)).await?["data"].take();
    ensure!(data[TOKEN_KEY].is_string(), "no token was issued; is the member's kube-controller-manager running?");
    Ok(data)
}

/// The member's own CA does not sign its endpoint when a load balancer is in front, so the kubeconfig's is tried too.
async fn working_credentials(spec: &ClusterSpec, config: &kube::Config, issued: &Value) -> Result<Value> {
    let to_pem = |der: &Vec<u8>| pem::encode(&pem::Pem::new("CERTIFICATE", der.clone()));
    let trusted =
        config.root_cert.as_ref().map(|chain| BASE64_STANDARD.encode(chain.iter().map(to_pem).collect::<String>()));
    let mut failure = anyhow!("the member has no CA");
    for authority in [issued["ca.crt"].as_str().map(String::from), trusted] {
        let data = json!({TOKEN_KEY: issued[TOKEN_KEY], CA_KEY: authority.unwrap_or_default()});
        let attempt = async { identity_of(&Client::unlimited(member_config(spec, &data).await?)?).await };
        match attempt.await {
            Ok(_) => return Ok(data),
            Err(error) => failure = error.into(),
        }
    }
    Err(failure)
}
