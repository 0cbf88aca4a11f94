//! Who is looking at the page, and what the hub lets them read.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::{Duration, Instant},
};

use axum::http::{HeaderMap, StatusCode, header, uri::Authority};
use dashmap::DashMap;
use quick_cache::sync::Cache;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::Refusal;
use crate::{
    api::resource::{ACCESS_REVIEWS, CLUSTERS, Resource},
    runtime::{
        client::Client,
        error::{Error, Result},
    },
};

/// How long a token, and what it may read, are taken on trust.
const TRUST: Duration = Duration::from_secs(30);
const VIEWERS: usize = 64;

pub struct Door {
    config: kube::Config,
    needs_token: bool,
    viewers: Cache<[u8; 32], Arc<Viewer>>,
}

pub struct Viewer {
    pub hub: Client,
    since: Instant,
    /// By plural and namespace. None for someone on this machine, who sees what Fairlead does.
    rights: Option<DashMap<(String, String), bool>>,
}

impl Door {
    pub fn new(config: kube::Config, address: SocketAddr, insists_on_token: bool) -> Self {
        Self { config, needs_token: insists_on_token || !address.ip().is_loopback(), viewers: Cache::new(VIEWERS) }
    }

    pub(super) async fn admit(&self, headers: &HeaderMap, own: &Client) -> Result<Arc<Viewer>, Refusal> {
        let text = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let token = text(header::AUTHORIZATION).strip_prefix("Bearer ").unwrap_or_default().trim();
        if token.is_empty() {
            return match self.is_open_to(text(header::HOST)) {
                true => Ok(Arc::new(Viewer { hub: own.clone(), since: Instant::now(), rights: None })),
                false => Err(Refusal::new(StatusCode::UNAUTHORIZED, "This page needs a Kubernetes token for the hub.")),
            };
        }
        let key = Sha256::digest(token).into();
        if let Some(known) = self.viewers.get(&key).filter(|viewer| viewer.since.elapsed() < TRUST) {
            return Ok(known);
        }
        // Nothing of Fairlead's own credentials, a client certificate least of all, may go along.
        let auth_info = kube::config::AuthInfo { token: Some(token.to_owned().into()), ..Default::default() };
        let mut config = self.config.clone();
        config.auth_info = auth_info;
        let viewer =
            Arc::new(Viewer { hub: Client::unlimited(config)?, since: Instant::now(), rights: Some(DashMap::new()) });
        // This fails unless the hub knows the token.
        viewer.may_list(&CLUSTERS, "").await?;
        self.viewers.insert(key, viewer.clone());
        Ok(viewer)
    }

    /// Another member can point its own name at loopback, so the name counts as well as the address.
    fn is_open_to(&self, host: &str) -> bool {
        let is_local = |name: &str| {
            name == "localhost" || name.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
        };
        !self.needs_token && host.parse().is_ok_and(|authority: Authority| is_local(authority.host()))
    }
}

impl Viewer {
    /// For a request that was sent with this viewer's client.
    pub(super) fn refusal(&self, error: Error) -> Refusal {
        if self.rights.is_some() { error.into() } else { Refusal::of_hub(error) }
    }

    /// The empty namespace stands for all of them.
    pub async fn may_list(&self, resource: &Resource, namespace: &str) -> Result<bool> {
        let Some(rights) = &self.rights else { return Ok(true) };
        let key = (resource.plural.to_string(), namespace.to_owned());
        if let Some(known) = rights.get(&key).map(|known| *known) {
            return Ok(known);
        }
        let asked =
            json!({"verb": "list", "group": resource.group(), "resource": resource.plural, "namespace": namespace});
        let review = self.hub.create(&ACCESS_REVIEWS, json!({"spec": {"resourceAttributes": asked}})).await?;
        Ok(*rights.entry(key).or_insert(review["status"]["allowed"] == true))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_by_a_loopback_name_needs_no_token() {
        for (address, insists, host, is_open) in [
            ("127.0.0.1:80", false, "127.0.0.1:80", true),
            ("127.0.0.1:80", false, "localhost", true),
            ("[::1]:80", false, "[::1]:80", true),
            ("127.0.0.1:80", false, "localhost.example", false),
            ("127.0.0.1:80", false, "", false),
            ("127.0.0.1:80", true, "localhost", false),
            ("0.0.0.0:80", false, "localhost", false),
            ("[::]:80", false, "127.0.0.1", false),
        ] {
            let door = Door::new(kube::Config::new(Default::default()), address.parse().unwrap(), insists);
            assert_eq!(door.is_open_to(host), is_open, "{address} as {host}");
        }
    }
}
