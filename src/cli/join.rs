//! `fairlead join`

mod access;
mod agent;
pub mod pull;
mod push;
mod route;
mod undo;

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Value, json};

pub use self::push::role_name;
use self::{route::Route, undo::Undo};
use super::{
    interruption,
    kubeconfig::{self, Hub},
    output::printable,
    say,
};
use crate::{
    api::{
        cluster::{Cluster, ClusterSpec, PUSH, TOKEN_KEY},
        json,
        marks::{CLUSTER_FINALIZER, SYSTEM},
        names::{CLUSTER_NAMESPACE, MAX_CLUSTER_NAME, PULL, agent_namespace, is_dns_label},
        object::{Meta, Name, OwnerReference, decode},
        resource::{CLUSTERS, Resource, SERVICE_ACCOUNTS},
    },
    applier::identity_of,
    runtime::{
        client::{Client, Selection},
        error, tls,
        version::OLDEST_MEMBER,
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
    pub how: How,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum Mode {
    #[default]
    Push,
    Pull,
}

#[derive(clap::Args, Default)]
pub struct How {
    /// Whether the hub writes to the member, or an agent in the member fetches from the hub
    #[arg(long, default_value = "push")]
    mode: Mode,
    /// For pull mode: an image of Fairlead that you have built, and that the member can fetch
    #[arg(long, value_name = "IMAGE", required_if_eq("mode", "pull"), value_parser = image)]
    agent_image: Option<String>,
    /// For pull mode: the hub's address as the member sees it [default: the one in the hub's kubeconfig]
    #[arg(long, value_name = "URL", value_parser = endpoint)]
    hub_endpoint: Option<String>,
    /// For push mode: the member's address as the hub sees it [default: the one in the member's kubeconfig]
    #[arg(long, value_name = "URL", value_parser = endpoint)]
    cluster_endpoint: Option<String>,
    /// The proxy from the hub to the member, or from the agent to the hub [default: the kubeconfig's, with its address]
    #[arg(long, value_name = "URL", value_parser = proxy, hide_env_values = true)]
    proxy_url: Option<String>,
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

fn proxy(text: &str) -> Result<String, String> {
    let is_proxy = |url: http::Uri| matches!(url.scheme_str(), Some("http" | "https" | "socks5" | "socks5h"));
    text.parse().is_ok_and(is_proxy).then(|| text.into()).ok_or("use an http, https or socks5 URL".into())
}

pub fn cluster_name(name: &str) -> Result<String, String> {
    let is_legal = is_dns_label(name) && name.len() <= MAX_CLUSTER_NAME;
    is_legal
        .then(|| name.into())
        .ok_or(format!("use at most {MAX_CLUSTER_NAME} lower-case letters, digits and inner hyphens"))
}

/// What both modes work from.
struct Joining<'a> {
    name: &'a str,
    hub: Client,
    member: Client,
    member_id: String,
    /// The Cluster, if this member has joined under this name before.
    earlier: Option<ClusterSpec>,
}

pub async fn run(args: Args) -> Result<()> {
    for warning in join(&args, interruption()?).await? {
        eprintln!("warning: {}", printable(warning));
    }
    say(format_args!("cluster {} joined", args.name));
    if args.how.mode == Mode::Pull {
        let namespace = agent_namespace(&args.name);
        say(format_args!("it turns Ready once its agent runs, in the member's namespace {namespace}"));
    }
    Ok(())
}

/// Returns its warnings. A first join that fails, or is `interrupted`, removes what it has made.
pub async fn join(args: &Args, interrupted: impl Future<Output = ()>) -> Result<Vec<String>> {
    let mut undo = None;
    let outcome = tokio::select! {
        outcome = try_to_join(args, &mut undo) => outcome,
        () = interrupted => Err(anyhow!("interrupted")),
    };
    match (outcome, undo) {
        (Err(failure), Some(undo)) => Err(anyhow!("{failure:#}. {}", undo.run().await)),
        (outcome, _) => outcome,
    }
}

async fn try_to_join(args: &Args, undo: &mut Option<Undo>) -> Result<Vec<String>> {
    let How { mode, agent_image, hub_endpoint, cluster_endpoint, proxy_url } = &args.how;
    ensure!(
        *mode == Mode::Pull || (agent_image.is_none() && hub_endpoint.is_none()),
        "--agent-image and --hub-endpoint need --mode pull"
    );
    ensure!(*mode == Mode::Push || cluster_endpoint.is_none(), "--cluster-endpoint needs --mode push");
    let (name, hub) = (&args.name, args.hub.connect_installed().await?);
    let config = kubeconfig::load(Some(&args.cluster_kubeconfig), args.cluster_context.clone()).await?;
    let member = Client::unlimited(config.clone()).context("cannot use the member's kubeconfig")?;
    let member_id =
        identity_of(&member).await.with_context(|| format!("cannot reach the member at {}", config.cluster_url))?;
    ensure!(
        member_id != identity_of(&hub).await?,
        "--cluster-kubeconfig leads to the hub itself, which cannot be a member"
    );
    let earlier = find_registration(&hub, name, &member_id, if *mode == Mode::Pull { PULL } else { PUSH }).await?;
    let joining = Joining { name, hub, member, member_id, earlier };
    // One that has joined must be able to renew its credentials, however old it is.
    if joining.earlier.is_none() {
        OLDEST_MEMBER.require_of(&joining.member).await?;
        let (on_hub, in_member) = if *mode == Mode::Pull { pull::made_for(name) } else { push::made_for(name) };
        *undo = Some(Undo::prepare(&joining, on_hub, in_member).await?);
    }
    let given = |endpoint: &Option<String>| (endpoint.clone(), proxy_url.clone());
    match agent_image {
        Some(image) => {
            let hub_config = args.hub.config().await?;
            let route = Route::of(&hub_config).for_agent(given(hub_endpoint))?;
            pull::Agent { joining: &joining, image, hub_config, route }.deploy().await.map(|()| Vec::new())
        }
        None => {
            let route = Route::of(&config).for_hub(given(cluster_endpoint), joining.earlier.as_ref());
            joining.push(&config, route).await
        }
    }
}

/// The member's Cluster, if it has joined under this name before. Any other overlap is refused.
async fn find_registration(hub: &Client, name: &str, id: &str, mode: &str) -> Result<Option<ClusterSpec>> {
    let mut found = None;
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
            (true, true) => found = Some(spec),
            (false, false) => {}
        }
    }
    Ok(found)
}

impl Joining<'_> {
    /// Creates the Cluster, unless this member has it already, perhaps from a join that runs beside this one.
    async fn register(&self, spec: &Value) -> error::Result<Meta> {
        let metadata = json!({"name": self.name, "finalizers": [CLUSTER_FINALIZER]});
        let stored = self.hub.ensure(&CLUSTERS, json!({"metadata": metadata, "spec": spec})).await?;
        let is_ours = ["id", "syncMode"].iter().all(|field| stored["spec"][field] == spec[field]);
        is_ours.then(|| Meta::of(&stored)).ok_or_else(|| "another join has just made it".to_owned().into())
    }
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

/// The CAs that a kubeconfig names.
fn pem_of(config: &kube::Config) -> Option<String> {
    config.root_cert.as_deref().map(tls::to_pem)
}
