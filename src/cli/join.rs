//! `fairlead join`

mod access;
mod agent;
pub mod pull;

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
        names::{CLUSTER_NAMESPACE, MAX_CLUSTER_NAME, PULL, agent_namespace, is_dns_label},
        object::{Meta, Name, OwnerReference, decode},
        resource::{CLUSTER_ROLE_BINDINGS, CLUSTER_ROLES, CLUSTERS, NAMESPACES, Resource, SECRETS, SERVICE_ACCOUNTS},
    },
    applier::{identity_of, member_config},
    runtime::{
        client::{Client, Part, Selection, own_proxy},
        despite_races, poll,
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
    #[command(flatten)]
    pub agent: AgentArgs,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum Mode {
    #[default]
    Push,
    Pull,
}

#[derive(clap::Args, Default)]
pub struct AgentArgs {
    /// Whether the hub writes to the member, or an agent in the member fetches from the hub
    #[arg(long, default_value = "push")]
    mode: Mode,
    /// For pull mode: an image of Fairlead that you have built, and that the member can fetch
    #[arg(long, value_name = "IMAGE", required_if_eq("mode", "pull"), value_parser = image)]
    agent_image: Option<String>,
    /// For pull mode: the hub's address as the member sees it [default: the one in the hub's kubeconfig]
    #[arg(long, value_name = "URL", value_parser = endpoint)]
    hub_endpoint: Option<String>,
}

fn image(text: &str) -> Result<String, String> {
    let is_word = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic());
    is_word.then(|| text.into()).ok_or("use an image's name, without spaces".into())
}

fn endpoint(text: &str) -> Result<String, String> {
    let is_plain = |url: http::Uri| {
        url.scheme_str() == Some("https")
            && url.host().is_some_and(|host| !host.is_empty())
            && !text.contains(['@', '?', '#'])
    };
    let url = text.parse().is_ok_and(is_plain).then(|| text.trim_end_matches('/').into());
    url.ok_or("use an https URL, without user, query or fragment".into())
}

pub fn cluster_name(name: &str) -> Result<String, String> {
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
    if args.agent.mode == Mode::Pull {
        let namespace = agent_namespace(&args.name);
        say(format_args!("it turns Ready once its agent runs, in the member's namespace {namespace}"));
    }
    Ok(())
}

pub async fn join(args: &Args) -> Result<()> {
    let AgentArgs { mode, agent_image, hub_endpoint } = &args.agent;
    ensure!(
        *mode == Mode::Pull || (agent_image.is_none() && hub_endpoint.is_none()),
        "--agent-image and --hub-endpoint need --mode pull"
    );
    let (name, hub) = (&args.name, args.hub.connect_installed().await?);
    let config = kubeconfig::load(Some(&args.cluster_kubeconfig), args.cluster_context.clone()).await?;
    let member = Client::unlimited(config.clone())?;
    let id =
        identity_of(&member).await.with_context(|| format!("cannot reach the member at {}", config.cluster_url))?;
    ensure!(id != identity_of(&hub).await?, "--cluster-kubeconfig leads to the hub itself, which cannot be a member");
    let existing = find_registration(&hub, name, &id, if *mode == Mode::Pull { PULL } else { PUSH }).await?;
    if let Some(image) = agent_image {
        let (hub_config, hub_endpoint) = (args.hub.config().await?, hub_endpoint.as_deref());
        let (hub, member) = (&hub, &member);
        let joining =
            pull::Joining { name, image, hub, hub_config, hub_endpoint, member, member_id: id, has_joined: existing };
        return joining.run().await;
    }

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
    let cluster = despite_races(register).await.with_context(|| format!("cannot write Cluster {name}"))?;
    let owner = OwnerReference::controller(&CLUSTERS.api_version, &CLUSTERS.kind, &Meta::of(&cluster));
    let mut secret = system_object(CLUSTER_NAMESPACE, name, json!({"data": credentials}));
    json::set(&mut secret, &["metadata", "ownerReferences"], json!([owner]));
    // The garbage collector may be about to take the Secret of an earlier join.
    let store = async || {
        let stored = hub.ensure(&SECRETS, secret.clone()).await?;
        hub.patch(&SECRETS, &Meta::of(&stored), Part::Main, secret.clone()).await
    };
    despite_races(store).await.map(drop).context("cannot store the member's token on the hub")
}

/// Whether this member has joined under this name before. Any other overlap is refused.
async fn find_registration(hub: &Client, name: &str, id: &str, mode: &str) -> Result<bool> {
    let mut found = false;
    for cluster in hub.list(&Selection::all(&CLUSTERS)).await? {
        let Cluster { metadata, spec, .. } = decode(&cluster).map_err(anyhow::Error::msg)?;
        match (metadata.name == name, spec.id.as_deref() == Some(id)) {
            (false, true) => {
                bail!("this member has already joined as {0}; run `fairlead unjoin {0}` first", metadata.name)
            }
            (true, false) => bail!("a different member has already joined as {name}"),
            (true, true) if metadata.is_deleting() => bail!("cluster {name} is still leaving the fleet"),
            (true, true) if spec.sync_mode != mode => bail!(
                "cluster {name} has joined in {} mode; to change that, unjoin it first, which deletes its copies",
                spec.sync_mode
            ),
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

fn full_rights() -> Value {
    let on_objects = json!({"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]});
    json!({"rules": [on_objects, {"nonResourceURLs": ["*"], "verbs": ["get"]}]})
}

fn grant(kind: &Resource, role: &str, namespace: &str, account: &str) -> Value {
    json!({
        "roleRef": {"apiGroup": kind.group(), "kind": kind.kind, "name": role},
        "subjects": [{"kind": SERVICE_ACCOUNTS.kind, "namespace": namespace, "name": account}],
    })
}

fn token_request(account: &str) -> Value {
    let request = json!({
        "type": "kubernetes.io/service-account-token",
        "metadata": {"annotations": {"kubernetes.io/service-account.name": account}},
    });
    system_object(CLUSTER_NAMESPACE, account, request)
}

fn issued_token(mut secret: Value) -> Result<Value> {
    let data = secret["data"].take();
    ensure!(data[TOKEN_KEY].is_string(), "no token was issued; is its kube-controller-manager running?");
    Ok(data)
}

/// Creates the object unless it exists. One that an earlier owner left behind is about to be collected.
async fn create_owned(
    client: &Client,
    resource: &Resource,
    mut object: Value,
    owner: &OwnerReference,
) -> Result<Value> {
    let name = Name::of(&object);
    json::set(&mut object, &["metadata", "ownerReferences"], json!([owner]));
    let stored = client.ensure(resource, object).await.with_context(|| format!("{} {name}", resource.kind))?;
    let meta = Meta::of(&stored);
    let is_current = !meta.is_deleting() && (meta.owner_references.is_empty() || meta.is_owned_by(&owner.uid));
    ensure!(is_current, "an earlier {} {name} is still there", resource.kind);
    Ok(stored)
}

async fn create_role(member: &Client, cluster: &str) -> Result<Meta> {
    member.ensure(&NAMESPACES, system_object("", CLUSTER_NAMESPACE, json!({}))).await?;
    Ok(Meta::of(&member.ensure(&CLUSTER_ROLES, system_object("", &role_name(cluster).name, full_rights())).await?))
}

/// Returns the data of the account's token Secret. The role owns it all, so that one delete revokes it all.
async fn create_account(member: &Client, cluster: &str, role: &Meta) -> Result<Value> {
    let account = format!("karmada-{cluster}");
    let owner = OwnerReference::controller(&CLUSTER_ROLES.api_version, &CLUSTER_ROLES.kind, role);
    create_owned(member, &SERVICE_ACCOUNTS, system_object(CLUSTER_NAMESPACE, &account, json!({})), &owner).await?;
    let binding = system_object("", &role.name, grant(&CLUSTER_ROLES, &role.name, CLUSTER_NAMESPACE, &account));
    create_owned(member, &CLUSTER_ROLE_BINDINGS, binding, &owner).await?;
    issued_token(create_owned(member, &SECRETS, token_request(&account), &owner).await?)
}

/// The CAs that a kubeconfig names.
fn pem_of(config: &kube::Config) -> Option<String> {
    let to_pem = |der: &Vec<u8>| pem::encode(&pem::Pem::new("CERTIFICATE", der.clone()));
    config.root_cert.as_ref().map(|chain| chain.iter().map(to_pem).collect())
}

/// The member's own CA does not sign its endpoint when a load balancer is in front, so the kubeconfig's is tried too.
async fn working_credentials(spec: &ClusterSpec, config: &kube::Config, issued: &Value) -> Result<Value> {
    let trusted = pem_of(config).map(|authorities| BASE64_STANDARD.encode(authorities));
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
