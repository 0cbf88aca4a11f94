//! Which address and proxy a join stores. Those that work where it runs may not work from a pod.

use std::net::IpAddr;

use anyhow::{Result, ensure};

use crate::{api::cluster::ClusterSpec, runtime::client::own_proxy};

#[derive(Clone, Debug, PartialEq)]
pub struct Route {
    pub endpoint: String,
    pub proxy: Option<String>,
}

/// The endpoint and the proxy that flags name.
pub type Given = (Option<String>, Option<String>);

fn is_loopback(url: &str) -> bool {
    let is_local = |host: &str| {
        let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
        host == "localhost" || address.is_ok_and(|address| address.is_loopback() || address.is_unspecified())
    };
    url.parse::<http::Uri>().is_ok_and(|url| url.host().is_some_and(is_local))
}

impl Route {
    pub fn of(config: &kube::Config) -> Self {
        let plain = |url: &http::Uri| url.to_string().trim_end_matches('/').to_owned();
        Self { endpoint: plain(&config.cluster_url), proxy: own_proxy(config).as_ref().map(plain) }
    }

    /// A kubeconfig's proxy is for the kubeconfig's address.
    fn unless(self, (endpoint, proxy): Given) -> Self {
        match endpoint {
            Some(endpoint) => Self { endpoint, proxy },
            None => Self { proxy: proxy.or(self.proxy), ..self },
        }
    }

    /// Whether its first hop is on the machine that takes it.
    fn is_local(&self) -> bool {
        is_loopback(self.proxy.as_ref().unwrap_or(&self.endpoint))
    }

    /// Joining again through a tunnel must not take away the address that the hub uses.
    pub fn for_hub(self, given: Given, stored: Option<&ClusterSpec>) -> Self {
        let stored =
            stored.and_then(|spec| Some(Self { endpoint: spec.api_endpoint.clone()?, proxy: spec.proxy_url.clone() }));
        stored.filter(|stored| self.is_local() && !stored.is_local()).unwrap_or(self).unless(given)
    }

    pub fn for_agent(self, given: Given) -> Result<Self> {
        let is_usable = !is_loopback(&self.endpoint) && self.endpoint.starts_with("https:");
        ensure!(
            is_usable || given.0.is_some(),
            "an agent cannot use the hub's address {}; give --hub-endpoint",
            self.endpoint
        );
        Ok(Self { proxy: self.proxy.filter(|proxy| !is_loopback(proxy)), ..self }.unless(given))
    }

    pub fn loopback_warning(&self) -> Option<String> {
        let (what, flag) = match self.proxy {
            Some(_) => ("the proxy", "--proxy-url"),
            None => (&*self.endpoint, "--cluster-endpoint"),
        };
        let advice = format!("if Fairlead runs in a pod or on another machine, join again with {flag}");
        self.is_local().then(|| format!("{what} is a loopback address; {advice}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each is written "ENDPOINT" or "ENDPOINT PROXY", as hosts.
    fn given(text: &str) -> Given {
        let mut urls = text.split(' ').map(|host| (!host.is_empty()).then(|| format!("https://{host}")));
        (urls.next().flatten(), urls.next().flatten())
    }

    fn route(text: &str) -> Route {
        Route { endpoint: given(text).0.unwrap(), proxy: given(text).1 }
    }

    #[test]
    fn the_hub_gets_the_route_that_it_is_likeliest_to_reach() {
        for (kubeconfig, flags, stored, expected, warns) in [
            ("east proxy", "", "", "east proxy", false),
            ("127.0.0.1:1", "", "", "127.0.0.1:1", true),
            ("0.0.0.0:1", "", "", "0.0.0.0:1", true),
            ("east localhost:2", "", "", "east localhost:2", true),
            ("[::1]:1 mine", "east", "", "east", false),
            ("east mine", " theirs", "", "east theirs", false),
            ("localhost:1", "", "east theirs", "east theirs", false),
            ("localhost:1", "west", "east theirs", "west", false),
            ("west", "", "east theirs", "west", false),
            ("localhost:1", "", "localhost:2", "localhost:1", true),
        ] {
            let stored =
                ClusterSpec { api_endpoint: given(stored).0, proxy_url: given(stored).1, ..Default::default() };
            let chosen = route(kubeconfig).for_hub(given(flags), Some(&stored));
            assert_eq!((chosen.loopback_warning().is_some(), chosen), (warns, route(expected)), "{kubeconfig}");
        }
    }

    #[test]
    fn an_agent_gets_no_loopback_address_unless_it_is_given() {
        for (kubeconfig, flags, expected) in [
            ("hub proxy", "", Some("hub proxy")),
            ("hub localhost:2", "", Some("hub")),
            ("hub mine", "outer theirs", Some("outer theirs")),
            ("localhost:1", "", None),
            ("localhost:1", "localhost:2", Some("localhost:2")),
        ] {
            assert_eq!(route(kubeconfig).for_agent(given(flags)).ok(), expected.map(route), "{kubeconfig}");
        }
    }
}
