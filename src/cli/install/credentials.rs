//! `fairlead install --credentials`: accounts on the hub, and their credentials where the pods run.

use std::str::FromStr;

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::{PATIENCE, put};
use crate::{
    api::{
        accounts::{self, ACCOUNTS, KUBECONFIG_KEY, TOKEN_KEY},
        names::is_dns_subdomain,
        object::{Meta, Name},
        resource::SECRETS,
    },
    applier::identity_of,
    cli::{
        kubeconfig::{self, Hub},
        say,
    },
    runtime::{
        client::{Client, Part, own_proxy},
        despite_races, poll, tls,
    },
};

#[derive(Clone, Debug, PartialEq)]
pub struct Delivery {
    account: &'static str,
    secret: String,
}

impl FromStr for Delivery {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (account, secret) = text.split_once('=').ok_or("use ACCOUNT=SECRET")?;
        let account = ACCOUNTS.into_iter().find(|known| *known == account);
        let account = account.ok_or_else(|| format!("the account must be one of {}", ACCOUNTS.join(", ")))?;
        let delivery = is_dns_subdomain(secret).then(|| Self { account, secret: secret.into() });
        delivery.ok_or("that is no legal name for a Secret".into())
    }
}

pub async fn deliver(hub: &Hub, deliveries: &[Delivery]) -> Result<()> {
    let config = hub.config().await?;
    let hub = Client::unlimited(config.clone())?;
    let host = kubeconfig::load(None, None).await.context("cannot find the cluster for --credentials")?;
    let (namespace, address) = (host.default_namespace.clone(), host.cluster_url.clone());
    let host = Client::unlimited(host)?;
    for (resource, object) in accounts::all() {
        let name = format!("{} {}", resource.kind, Name::of(&object));
        let outcome = put(&hub, resource, object).await;
        say(format_args!("{name} {}", outcome.with_context(|| format!("cannot install {name}"))?));
    }
    for Delivery { account, secret } in deliveries {
        let token = poll(PATIENCE, async || working_token(&hub, &config, account).await).await;
        let token = token.with_context(|| format!("cannot get a token for {}", accounts::account_name(account)))?;
        let data = json!({
            KUBECONFIG_KEY: BASE64_STANDARD.encode(kubeconfig_for(&config).to_string()),
            TOKEN_KEY: BASE64_STANDARD.encode(token),
        });
        let name = Name::new(&namespace, secret);
        let store = async || {
            let stored = host.ensure(&SECRETS, json!({"metadata": Meta::named(name.clone())})).await?;
            host.patch(&SECRETS, &Meta::of(&stored), Part::Main, json!({"data": data})).await
        };
        despite_races(store).await.with_context(|| format!("cannot write the Secret {name} at {address}"))?;
        say(format_args!("Secret {name} at {address} has the credentials of {}", accounts::account_name(account)));
    }
    Ok(())
}

/// Tried first, so that no pod starts before the hub honours its rights.
async fn working_token(hub: &Client, config: &kube::Config, account: &str) -> Result<String> {
    let secret = hub.ensure(&SECRETS, accounts::token_request(account)).await?;
    let token = secret["data"][TOKEN_KEY].as_str();
    let token = token.context("none was issued; is the hub's kube-controller-manager running?")?;
    let token = String::from_utf8(BASE64_STANDARD.decode(token)?)?;
    let mut config = config.clone();
    config.auth_info = kube::config::AuthInfo { token: Some(token.clone().into()), ..Default::default() };
    identity_of(&Client::unlimited(config)?).await?;
    Ok(token)
}

/// The administrator's way to the hub, and nothing of who they are. A token in a file is read again when it changes.
fn kubeconfig_for(config: &kube::Config) -> Value {
    let authority = config.root_cert.as_deref().map(tls::to_pem);
    let cluster = json!({
        "server": config.cluster_url.to_string().trim_end_matches('/'),
        "certificate-authority-data": authority.map(|pem| BASE64_STANDARD.encode(pem)),
        "insecure-skip-tls-verify": config.accept_invalid_certs.then_some(true),
        "tls-server-name": config.tls_server_name,
        "proxy-url": own_proxy(config).map(|url| url.to_string()),
    });
    crate::api::json::without_nulls(&json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "hub",
        "contexts": [{"name": "hub", "context": {"cluster": "hub", "user": "fairlead"}}],
        "clusters": [{"name": "hub", "cluster": cluster}],
        "users": [{"name": "fairlead", "user": {"tokenFile": TOKEN_KEY}}],
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_delivery_names_a_known_account_and_a_legal_secret() {
        assert_eq!("api=page".parse(), Ok(Delivery { account: "api", secret: "page".into() }));
        for (text, complaint) in
            [("api", "ACCOUNT=SECRET"), ("admin=x", "one of api"), ("all=../x", "legal"), ("all=", "legal")]
        {
            assert!(text.parse::<Delivery>().unwrap_err().contains(complaint), "{text}");
        }
    }

    #[test]
    fn nothing_of_the_administrator_is_handed_on() {
        let mut config = kube::Config::new("https://hub.example:6443".parse().unwrap());
        config.auth_info.token = Some("hunter2".to_owned().into());
        let handed = kubeconfig_for(&config);
        assert_eq!(handed["users"], json!([{"name": "fairlead", "user": {"tokenFile": "token"}}]));
        assert_eq!(handed["clusters"][0]["cluster"], json!({"server": "https://hub.example:6443"}));
    }
}
