//! Sets up a pull agent, and takes it away again.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::{access, agent, create_owned, full_rights, issued_token, pem_of, system_object, token_request};
use crate::{
    api::{
        cluster::TOKEN_KEY,
        json,
        marks::CLUSTER_FINALIZER,
        names::{CLUSTER_NAMESPACE, PULL, agent_account, agent_namespace, execution_namespace},
        object::{Meta, Name, OwnerReference},
        resource::{
            ADMISSION_POLICIES, CLUSTER_ROLES, CLUSTERS, INTERPRETER_WEBHOOKS, LEASES, NAMESPACES, Resource, SECRETS,
            SERVICE_ACCOUNTS,
        },
    },
    applier::identity_of,
    runtime::{
        client::{Client, Part, Selection},
        despite_races,
        discovery::Catalog,
        poll,
    },
};

/// On an agent's ClusterRole in its member: the identity of the hub that it serves.
const HUB: &str = "fairlead.dev/hub";
const TOKEN_ACCOUNT: &str = "kubernetes.io/service-account.uid";
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Joining<'a> {
    pub name: &'a str,
    pub image: &'a str,
    pub hub: &'a Client,
    pub hub_config: kube::Config,
    pub hub_endpoint: Option<&'a str>,
    pub member: &'a Client,
    pub member_id: String,
    pub has_joined: bool,
}

/// The ClusterRole in the member, which owns all the rest there.
pub fn role_name(cluster: &str) -> Name {
    Name::global(agent_namespace(cluster))
}

impl Joining<'_> {
    pub async fn run(&self) -> Result<()> {
        let server = self.server()?;
        let mut role = system_object("", &role_name(self.name).name, full_rights());
        let hub_id = identity_of(self.hub).await?;
        json::set_annotation(&mut role, HUB, &hub_id);
        let role =
            self.member.ensure(&CLUSTER_ROLES, role).await.context("cannot create a ClusterRole in the member")?;
        let role = Meta::of(&role);
        ensure!(
            role.annotation(HUB) == Some(&hub_id),
            "the member has an agent called {} for another hub; use another name, or delete its ClusterRole {}",
            self.name,
            role.name
        );

        let is_guarded = self.guard().await.with_context(|| format!("cannot install {}", access::GUARD))?;
        let cluster = self.register().await.with_context(|| format!("cannot write Cluster {}", self.name))?;
        let admit = async || {
            let issued = self.admit(&cluster).await?;
            self.try_out(&issued, is_guarded).await.map(|()| issued)
        };
        let issued = poll(PATIENCE, admit).await.context("cannot make the agent's account on the hub")?;

        let kubeconfig = self.kubeconfig(&server, &issued)?;
        let owner = OwnerReference::controller(&CLUSTER_ROLES.api_version, &CLUSTER_ROLES.kind, &role);
        let deploy = async || {
            // One that was there before stays its maker's, and outlasts the agent.
            create_owned(self.member, &NAMESPACES, agent::namespace(self.name), &owner).await?;
            for (resource, object) in agent::objects(self.name, self.image, &kubeconfig) {
                put(self.member, resource, object, &owner).await?;
            }
            anyhow::Ok(())
        };
        poll(PATIENCE, deploy).await.context("cannot deploy the agent in the member")
    }

    fn server(&self) -> Result<String> {
        let url = &self.hub_config.cluster_url;
        let is_local = |host: &str| {
            host == "localhost"
                || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
        };
        match self.hub_endpoint {
            Some(endpoint) => Ok(endpoint.into()),
            None if url.host().is_none_or(is_local) || url.scheme_str() != Some("https") => {
                bail!("an agent cannot use the hub's address {url}; give --hub-endpoint")
            }
            None => Ok(url.to_string().trim_end_matches('/').into()),
        }
    }

    /// Says whether the hub can have the guard.
    async fn guard(&self) -> Result<bool> {
        let catalog = Catalog::default().refreshed(self.hub).await?;
        if catalog.find(&ADMISSION_POLICIES.api_version, &ADMISSION_POLICIES.kind).is_none() {
            eprintln!("warning: this hub has no ValidatingAdmissionPolicies, so the agent can edit its own Works");
            return Ok(false);
        }
        for (resource, object) in access::guard() {
            let update = async || {
                let stored = Meta::of(&self.hub.ensure(resource, object.clone()).await?);
                self.hub.patch(resource, &stored, Part::Main, object.clone()).await
            };
            despite_races(update).await?;
        }
        Ok(true)
    }

    async fn register(&self) -> Result<Meta> {
        if self.has_joined {
            let cluster = self.hub.get(&CLUSTERS, &Name::global(self.name)).await?;
            return Ok(Meta::of(&cluster.context("it has just left the fleet")?));
        }
        // The agent's Role goes in it, and no decision engine may be running yet.
        self.hub.ensure(&NAMESPACES, system_object("", &execution_namespace(self.name), json!({}))).await?;
        let metadata = json!({"name": self.name, "finalizers": [CLUSTER_FINALIZER]});
        let cluster = json!({"metadata": metadata, "spec": {"id": self.member_id, "syncMode": PULL}});
        Ok(Meta::of(&self.hub.create(&CLUSTERS, cluster).await?))
    }

    /// Returns the data of the account's token Secret. The Cluster owns it all, so that none outlasts it.
    async fn admit(&self, cluster: &Meta) -> Result<Value> {
        let owner = OwnerReference::controller(&CLUSTERS.api_version, &CLUSTERS.kind, cluster);
        // A new cluster's Lease starts out released, since nobody can be writing for it.
        let spec = if self.has_joined { json!({}) } else { json!({"holderIdentity": ""}) };
        create_owned(self.hub, &LEASES, system_object(CLUSTER_NAMESPACE, self.name, json!({"spec": spec})), &owner)
            .await?;
        let configurations = self.hub.list(&Selection::all(&INTERPRETER_WEBHOOKS)).await?;
        let webhooks = configurations.iter().flat_map(|configuration| json::items(&configuration["webhooks"]));
        let services = webhooks.filter_map(|webhook| webhook["clientConfig"]["service"]["name"].as_str());
        for (resource, object) in access::rights(self.name, &services.collect::<Vec<_>>()) {
            put(self.hub, resource, object, &owner).await?;
        }
        let request = token_request(&agent_account(self.name));
        let account = self.hub.get(&SERVICE_ACCOUNTS, &Name::of(&request)).await?.unwrap_or_default();
        let secret = create_owned(self.hub, &SECRETS, request, &owner).await?;
        // The hub goes on accepting a deleted account's token for some seconds, so trying it proves nothing.
        let is_current = json::annotation(&secret, TOKEN_ACCOUNT).is_none_or(|uid| uid == Meta::of(&account).uid);
        ensure!(is_current, "an earlier account's token is still there");
        issued_token(secret)
    }

    /// The token is handed out only once it works, and the hub refuses it what the guard forbids.
    async fn try_out(&self, issued: &Value, is_guarded: bool) -> Result<()> {
        let mut config = self.hub_config.clone();
        config.auth_info = serde_json::from_value(json!({"token": decoded(&issued[TOKEN_KEY])?}))?;
        let agent = Client::unlimited(config)?;
        let lease = agent.get(&LEASES, &Name::new(CLUSTER_NAMESPACE, self.name)).await?;
        let mut lease = lease.context("the cluster's Lease is gone")?;
        if !is_guarded {
            return Ok(());
        }
        let seen = Meta::of(&lease);
        json::set_label(&mut lease, "probe", &uuid::Uuid::new_v4().to_string());
        match agent.dry_run_replace(&LEASES, &seen, lease).await {
            Err(error) if error.code() == Some(403) && error.to_string().contains(access::GUARD) => Ok(()),
            Err(error) => Err(error.into()),
            Ok(_) => Err(anyhow!("the hub does not enforce {}", access::GUARD)),
        }
    }

    /// The hub may show the member another certificate than it shows us, so both CAs that we know are trusted.
    fn kubeconfig(&self, server: &str, issued: &Value) -> Result<String> {
        let config = &self.hub_config;
        let is_public = config.root_cert.is_none() && !config.accept_invalid_certs;
        let authorities = pem_of(config).unwrap_or_default() + &decoded(&issued["ca.crt"]).unwrap_or_default();
        let cluster = json!({
            "server": server,
            "certificate-authority-data": (!is_public && !authorities.is_empty()).then(|| BASE64_STANDARD.encode(authorities)),
            "tls-server-name": config.tls_server_name.as_ref().filter(|_| self.hub_endpoint.is_none()),
        });
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "hub",
            "contexts": [{"name": "hub", "context": {"cluster": "hub", "user": "agent"}}],
            "clusters": [{"name": "hub", "cluster": json::without_nulls(&cluster)}],
            "users": [{"name": "agent", "user": {"token": decoded(&issued[TOKEN_KEY])?}}],
        });
        Ok(kubeconfig.to_string())
    }
}

fn decoded(field: &Value) -> Result<String> {
    let bytes = field.as_str().and_then(|text| BASE64_STANDARD.decode(text).ok());
    bytes.and_then(|bytes| String::from_utf8(bytes).ok()).context("the agent's token Secret cannot be read")
}

/// Creates the object, or sets its fields again and keeps those that others added.
async fn put(client: &Client, resource: &Resource, object: Value, owner: &OwnerReference) -> Result<()> {
    let stored = Meta::of(&create_owned(client, resource, object.clone(), owner).await?);
    let patched = client.patch(resource, &stored, Part::Main, object).await;
    patched.map(drop).with_context(|| format!("{} {}", resource.kind, stored.key()))
}

/// For a cluster that has left. The garbage collector would do the same, but in its own time.
pub async fn revoke(hub: &Client, cluster: &Meta) -> Result<()> {
    let mut made: Vec<_> = access::rights(&cluster.name, &[]).iter().map(|(kind, it)| (*kind, Name::of(it))).collect();
    made.push((&SECRETS, Name::new(CLUSTER_NAMESPACE, agent_account(&cluster.name))));
    made.push((&LEASES, Name::new(CLUSTER_NAMESPACE, &cluster.name)));
    for (resource, name) in made {
        let delete = async || match hub.get(resource, &name).await?.map(|live| Meta::of(&live)) {
            Some(live) if live.is_owned_by(&cluster.uid) => hub.delete(resource, &live).await.map(drop),
            _ => Ok(()),
        };
        despite_races(delete).await.with_context(|| format!("{} {name}", resource.kind))?;
    }
    Ok(())
}

pub async fn remove_agent(hub: &Client, member: &Client, cluster: &str) -> Result<()> {
    let role = member.get(&CLUSTER_ROLES, &role_name(cluster)).await?.map(|role| Meta::of(&role));
    let hub_id = identity_of(hub).await?;
    if let Some(role) = role.filter(|role| role.annotation(HUB) == Some(&hub_id)) {
        member.delete(&CLUSTER_ROLES, &role).await?;
    }
    Ok(())
}
