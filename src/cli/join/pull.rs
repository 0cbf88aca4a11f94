//! Sets up a pull agent, and takes it away again.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::{
    Joining, access, agent, create_owned, full_rights, issued_token, pem_of, route::Route, system_object,
    token_request, undo::Objects,
};
use crate::{
    api::{
        cluster::TOKEN_KEY,
        json,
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

pub(super) struct Agent<'a> {
    pub joining: &'a Joining<'a>,
    pub image: &'a str,
    pub hub_config: kube::Config,
    pub route: Route,
}

/// The ClusterRole in the member, which owns all the rest there.
pub fn role_name(cluster: &str) -> Name {
    Name::global(agent_namespace(cluster))
}

/// On the hub, and in the member. The admission policy is not among them, since every agent shares it.
pub(super) fn made_for(cluster: &str) -> (Objects, Objects) {
    let mut on_hub = account_of(cluster);
    on_hub.push((&NAMESPACES, Name::global(execution_namespace(cluster))));
    let mut in_member =
        agent::objects(cluster, "", "").map(|(resource, object)| (resource, Name::of(&object))).to_vec();
    in_member.extend([(&CLUSTER_ROLES, role_name(cluster)), (&NAMESPACES, Name::global(agent_namespace(cluster)))]);
    (on_hub, in_member)
}

fn account_of(cluster: &str) -> Objects {
    let mut made: Vec<_> = access::rights(cluster, &[]).iter().map(|(kind, it)| (*kind, Name::of(it))).collect();
    made.push((&SECRETS, Name::new(CLUSTER_NAMESPACE, agent_account(cluster))));
    made.push((&LEASES, Name::new(CLUSTER_NAMESPACE, cluster)));
    made
}

impl Agent<'_> {
    pub async fn deploy(&self) -> Result<()> {
        let mut role = system_object("", &role_name(self.joining.name).name, full_rights());
        let hub_id = identity_of(&self.joining.hub).await?;
        json::set_annotation(&mut role, HUB, &hub_id);
        let role = self
            .joining
            .member
            .ensure(&CLUSTER_ROLES, role)
            .await
            .context("cannot create a ClusterRole in the member")?;
        let role = Meta::of(&role);
        ensure!(
            role.annotation(HUB) == Some(&hub_id),
            "the member has an agent called {} for another hub; use another name, or delete its ClusterRole {}",
            self.joining.name,
            role.name
        );

        let is_guarded = self.guard().await.with_context(|| format!("cannot install {}", access::GUARD))?;
        let cluster = self.register().await.with_context(|| format!("cannot write Cluster {}", self.joining.name))?;
        let admit = async || {
            let issued = self.admit(&cluster).await?;
            self.try_out(&issued, is_guarded).await.map(|()| issued)
        };
        let issued = poll(PATIENCE, admit).await.context("cannot make the agent's account on the hub")?;

        let kubeconfig = self.kubeconfig(&issued)?;
        let owner = OwnerReference::controller(&CLUSTER_ROLES.api_version, &CLUSTER_ROLES.kind, &role);
        let deploy = async || {
            // One that was there before stays its maker's, and outlasts the agent.
            create_owned(&self.joining.member, &NAMESPACES, agent::namespace(self.joining.name), &owner).await?;
            for (resource, object) in agent::objects(self.joining.name, self.image, &kubeconfig) {
                put(&self.joining.member, resource, object, &owner).await?;
            }
            anyhow::Ok(())
        };
        poll(PATIENCE, deploy).await.context("cannot deploy the agent in the member")
    }

    /// Says whether the hub can have the guard.
    async fn guard(&self) -> Result<bool> {
        let catalog = Catalog::default().refreshed(&self.joining.hub).await?;
        if catalog.find(&ADMISSION_POLICIES.api_version, &ADMISSION_POLICIES.kind).is_none() {
            eprintln!("warning: this hub has no ValidatingAdmissionPolicies, so the agent can edit its own Works");
            return Ok(false);
        }
        for (resource, object) in access::guard() {
            let update = async || {
                let stored = Meta::of(&self.joining.hub.ensure(resource, object.clone()).await?);
                self.joining.hub.patch(resource, &stored, Part::Main, object.clone()).await
            };
            despite_races(update).await?;
        }
        Ok(true)
    }

    async fn register(&self) -> Result<Meta> {
        // The agent's Role goes in it, and no decision engine may be running yet.
        self.joining
            .hub
            .ensure(&NAMESPACES, system_object("", &execution_namespace(self.joining.name), json!({})))
            .await?;
        Ok(self.joining.register(&json!({"id": self.joining.member_id, "syncMode": PULL})).await?)
    }

    /// Returns the data of the account's token Secret. The Cluster owns it all, so that none outlasts it.
    async fn admit(&self, cluster: &Meta) -> Result<Value> {
        let owner = OwnerReference::controller(&CLUSTERS.api_version, &CLUSTERS.kind, cluster);
        // A new cluster's Lease starts out released, since nobody can be writing for it.
        let spec = if self.joining.earlier.is_some() { json!({}) } else { json!({"holderIdentity": ""}) };
        create_owned(
            &self.joining.hub,
            &LEASES,
            system_object(CLUSTER_NAMESPACE, self.joining.name, json!({"spec": spec})),
            &owner,
        )
        .await?;
        let configurations = self.joining.hub.list(&Selection::all(&INTERPRETER_WEBHOOKS)).await?;
        let webhooks = configurations.iter().flat_map(|configuration| json::items(&configuration["webhooks"]));
        let services = webhooks.filter_map(|webhook| webhook["clientConfig"]["service"]["name"].as_str());
        for (resource, object) in access::rights(self.joining.name, &services.collect::<Vec<_>>()) {
            put(&self.joining.hub, resource, object, &owner).await?;
        }
        let request = token_request(&agent_account(self.joining.name));
        let account = self.joining.hub.get(&SERVICE_ACCOUNTS, &Name::of(&request)).await?.unwrap_or_default();
        let secret = create_owned(&self.joining.hub, &SECRETS, request, &owner).await?;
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
        let lease = agent.get(&LEASES, &Name::new(CLUSTER_NAMESPACE, self.joining.name)).await?;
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
    fn kubeconfig(&self, issued: &Value) -> Result<String> {
        let config = &self.hub_config;
        let is_public = config.root_cert.is_none() && !config.accept_invalid_certs;
        let authorities = pem_of(config).unwrap_or_default() + &decoded(&issued["ca.crt"]).unwrap_or_default();
        let cluster = json!({
            "server": self.route.endpoint,
            "proxy-url": self.route.proxy,
            "certificate-authority-data": (!is_public && !authorities.is_empty()).then(|| BASE64_STANDARD.encode(authorities)),
            "tls-server-name": config.tls_server_name.as_ref().filter(|_| self.route.endpoint == Route::of(config).endpoint),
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
    for (resource, name) in account_of(&cluster.name) {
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
