//! Gives the hub an account in a member.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::{
    Joining, create_owned, full_rights, grant, issued_token, pem_of, route::Route, system_object, token_request,
    undo::Objects,
};
use crate::{
    api::{
        cluster::{CA_KEY, ClusterSpec, PUSH, SERVER_NAME_KEY, SecretReference, TOKEN_KEY},
        json,
        names::{CLUSTER_NAMESPACE, execution_namespace},
        object::{Meta, Name, OwnerReference},
        resource::{CLUSTER_ROLE_BINDINGS, CLUSTER_ROLES, CLUSTERS, NAMESPACES, SECRETS, SERVICE_ACCOUNTS},
    },
    applier::{identity_of, member_config},
    runtime::{
        client::{Client, Part},
        despite_races,
        error::Error,
        poll,
    },
};

const PATIENCE: Duration = Duration::from_secs(60);
const DEADLINE: Duration = Duration::from_secs(10);

pub fn role_name(cluster: &str) -> Name {
    Name::global(format!("karmada-controller-manager:karmada-{cluster}"))
}

fn account_name(cluster: &str) -> String {
    format!("karmada-{cluster}")
}

/// On the hub, and in the member.
pub(super) fn made_for(cluster: &str) -> (Objects, Objects) {
    let account = Name::new(CLUSTER_NAMESPACE, account_name(cluster));
    let on_hub = vec![
        (&SECRETS, Name::new(CLUSTER_NAMESPACE, cluster)),
        (&NAMESPACES, Name::global(execution_namespace(cluster))),
    ];
    let in_member = vec![
        (&CLUSTER_ROLE_BINDINGS, role_name(cluster)),
        (&SERVICE_ACCOUNTS, account.clone()),
        (&SECRETS, account),
        (&CLUSTER_ROLES, role_name(cluster)),
        (&NAMESPACES, Name::global(CLUSTER_NAMESPACE)),
    ];
    (on_hub, in_member)
}

impl Joining<'_> {
    /// Returns its warnings.
    pub(super) async fn push(&self, config: &kube::Config, route: Route) -> Result<Vec<String>> {
        let (name, hub, member, own_route) = (self.name, &self.hub, &self.member, Route::of(config));
        let role = system_object("", &role_name(name).name, full_rights());
        let role = member.ensure(&CLUSTER_ROLES, role).await.context("cannot create a ClusterRole in the member")?;
        let role = Meta::of(&role);
        let obtain = async || {
            let issued = create_account(member, name, &role).await?;
            anyhow::Ok((self.working_credentials(config, &own_route, &issued).await?, issued))
        };
        let (mut data, issued) = poll(PATIENCE, obtain).await.context("cannot get a working token from the member")?;
        let mut warnings = Vec::from_iter(route.loopback_warning());
        let mut config = config.clone();
        if route != own_route {
            // What the kubeconfig says of certificates is about its own address.
            let earlier = self.earlier.as_ref().filter(|it| it.api_endpoint.as_ref() == Some(&route.endpoint));
            let stored = match earlier {
                Some(_) => hub.get(&SECRETS, &Name::new(CLUSTER_NAMESPACE, name)).await?,
                None => None,
            };
            if let Some(earlier) = earlier {
                config.accept_invalid_certs = earlier.insecure_skip_tls_verification == Some(true);
            }
            let endpoint = &route.endpoint;
            match self.working_credentials(&config, &route, &issued).await {
                Ok(working) => data = working,
                // The hub's network is not this machine's.
                Err(why @ Error::Unreachable(_)) if !is_about_certificate(&why) => {
                    data[CA_KEY] = BASE64_STANDARD.encode(authorities(&config, &issued).join("\n")).into();
                    if let Some(stored) = stored {
                        [CA_KEY, SERVER_NAME_KEY].iter().for_each(|key| data[key] = stored["data"][key].clone());
                    }
                    warnings.push(format!("{endpoint} is not checked, since it cannot be reached from here: {why}"));
                }
                Err(error) => {
                    let advice = "if its certificate has another name, set tls-server-name in the member's kubeconfig";
                    return Err(anyhow!("the member's token does not work at {endpoint}: {error}; {advice}"));
                }
            }
        }

        let spec = self.spec(&config, &route);
        // Spelt out, so that a route which no longer needs these loses them.
        let mut patch = json!({"spec": spec});
        json::set(&mut patch, &["spec", "proxyURL"], spec.proxy_url.clone());
        json::set(&mut patch, &["spec", "insecureSkipTLSVerification"], spec.insecure_skip_tls_verification);
        let register =
            async || hub.patch(&CLUSTERS, &self.register(&json!(spec)).await?, Part::Main, patch.clone()).await;
        let cluster = despite_races(register).await.with_context(|| format!("cannot write Cluster {name}"))?;
        let owner = OwnerReference::controller(&CLUSTERS.api_version, &CLUSTERS.kind, &Meta::of(&cluster));
        let mut secret = system_object(CLUSTER_NAMESPACE, name, json!({"data": data}));
        json::set(&mut secret, &["metadata", "ownerReferences"], json!([owner]));
        // The garbage collector may be about to take the Secret of an earlier join.
        let store = async || {
            let stored = hub.ensure(&SECRETS, json::without_nulls(&secret)).await?;
            hub.patch(&SECRETS, &Meta::of(&stored), Part::Main, secret.clone()).await
        };
        despite_races(store).await.map(|_| warnings).context("cannot store the member's token on the hub")
    }

    fn spec(&self, config: &kube::Config, route: &Route) -> ClusterSpec {
        ClusterSpec {
            id: Some(self.member_id.clone()),
            sync_mode: PUSH.into(),
            api_endpoint: Some(route.endpoint.clone()),
            secret_ref: Some(SecretReference { namespace: CLUSTER_NAMESPACE.into(), name: self.name.into() }),
            insecure_skip_tls_verification: config.accept_invalid_certs.then_some(true),
            proxy_url: route.proxy.clone(),
            ..ClusterSpec::default()
        }
    }

    /// The data for the hub's Secret, with the first authority that the endpoint's certificate is from.
    async fn working_credentials(&self, config: &kube::Config, route: &Route, issued: &Value) -> Result<Value, Error> {
        let (spec, mut failure) = (self.spec(config, route), None);
        let server_name = config.tls_server_name.as_ref().map(|name| BASE64_STANDARD.encode(name));
        // The empty one stands for the system's.
        for authority in authorities(config, issued).into_iter().chain([String::new()]) {
            let authority = BASE64_STANDARD.encode(authority);
            let data = json!({TOKEN_KEY: issued[TOKEN_KEY], CA_KEY: authority, SERVER_NAME_KEY: server_name});
            let attempt =
                async { identity_of(&Client::new(member_config(&spec, &data).await?, None, DEADLINE)?).await };
            match attempt.await {
                Ok(id) if id == self.member_id => return Ok(data),
                Ok(_) => return Err(Error::Invalid("it leads to another cluster".into())),
                Err(error) if is_about_certificate(&error) => failure = failure.or(Some(error)),
                Err(error) => return Err(failure.unwrap_or(error)),
            }
        }
        Err(failure.unwrap_or(Error::Stale))
    }
}

fn is_about_certificate(error: &Error) -> bool {
    error.to_string().contains("certificate")
}

/// In PEM. The member's own does not sign its endpoint when a load balancer is in front, so the kubeconfig's follows.
fn authorities(config: &kube::Config, issued: &Value) -> Vec<String> {
    let own = issued["ca.crt"].as_str().and_then(|text| String::from_utf8(BASE64_STANDARD.decode(text).ok()?).ok());
    own.into_iter().chain(pem_of(config)).collect()
}

/// Returns the data of the account's token Secret. The role owns it all, so that one delete revokes it all.
async fn create_account(member: &Client, cluster: &str, role: &Meta) -> Result<Value> {
    // That of a join that was undone may still be on its way out.
    member.ensure(&NAMESPACES, system_object("", CLUSTER_NAMESPACE, json!({}))).await?;
    let account = account_name(cluster);
    let owner = OwnerReference::controller(&CLUSTER_ROLES.api_version, &CLUSTER_ROLES.kind, role);
    create_owned(member, &SERVICE_ACCOUNTS, system_object(CLUSTER_NAMESPACE, &account, json!({})), &owner).await?;
    let binding = system_object("", &role.name, grant(&CLUSTER_ROLES, &role.name, CLUSTER_NAMESPACE, &account));
    create_owned(member, &CLUSTER_ROLE_BINDINGS, binding, &owner).await?;
    issued_token(create_owned(member, &SECRETS, token_request(&account), &owner).await?)
}
