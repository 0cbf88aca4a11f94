//! Which kinds an API server serves.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{
    client::Client,
    error::{Error, Result},
};
use crate::api::{json::items, object::split_api_version, resource::Resource};

/// Kubernetes 1.29 knows only the second.
const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
    application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList,application/json";
const ROOTS: [&str; 2] = ["/api", "/apis"];

#[derive(Clone, Debug, PartialEq)]
pub struct Served {
    pub resource: Resource,
    pub watchable: bool,
    pub short_names: Vec<String>,
    /// Its version is the first that its group lists.
    pub is_preferred: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Catalog {
    /// By apiVersion.
    pub versions: BTreeMap<String, Vec<Served>>,
    /// The apiVersions that could not be read. They keep what was last known of them.
    pub failed: Vec<String>,
    /// The ETag of each of the `ROOTS`, if that had all there is to know.
    tags: [Option<String>; 2],
}

impl Catalog {
    pub fn find(&self, api_version: &str, kind: &str) -> Option<&Served> {
        self.versions.get(api_version)?.iter().find(|served| served.resource.kind == kind)
    }

    /// Every kind that can be listed, in the best of its versions that `is_usable` allows.
    pub fn kinds(&self, is_usable: impl Fn(&Resource) -> bool) -> Vec<&Resource> {
        let mut usable: Vec<_> =
            self.versions.values().flatten().filter(|served| served.watchable && is_usable(&served.resource)).collect();
        usable.sort_by_cached_key(|it| (it.is_preferred, kube::core::Version::parse(it.resource.version()).priority()));
        let best = usable.iter().map(|Served { resource, .. }| ((resource.group(), &resource.kind), resource));
        best.collect::<BTreeMap<_, _>>().into_values().collect()
    }

    pub fn find_any_version(&self, group: &str, kind: &str) -> Option<&Served> {
        self.versions.values().flatten().find(|served| served.resource.kind == kind && served.resource.group() == group)
    }

    /// Reads a kind as kubectl does: `deploy`, `Deployment`, `deployments.apps` or `deployments.v1.apps`.
    pub fn spelt(&self, spelling: &str) -> Option<&Resource> {
        let spelling = spelling.to_lowercase();
        let (name, qualifier) = spelling.split_once('.').unwrap_or((&spelling, ""));
        let fits = |Served { resource, short_names, .. }: &&Served| {
            let is_named = resource.plural == name
                || resource.kind.eq_ignore_ascii_case(name)
                || short_names.iter().any(|short| short == name);
            let in_full = format!("{}.{}.", resource.version(), resource.group());
            is_named
                && (qualifier.is_empty()
                    || [format!("{}.", resource.group()), in_full]
                        .iter()
                        .any(|text| text.starts_with(&format!("{}.", qualifier.trim_end_matches('.')))))
        };
        let rank = |served: &&Served| {
            let group = served.resource.group();
            (!group.is_empty(), group.contains('.') && !group.ends_with(".k8s.io"), !served.is_preferred)
        };
        self.versions.values().flatten().filter(fits).min_by_key(rank).map(|served| &served.resource)
    }

    /// Why no kind is spelt so. `server` is whose catalog it is, in words.
    pub fn why_unknown(&self, server: &str, spelling: &str) -> String {
        match self.failed.join(", ") {
            failed if failed.is_empty() => format!("{server} has no kind {spelling}; see `kubectl api-resources`"),
            failed => format!("{server} has no kind {spelling}, unless it is in {failed}, whose discovery has failed"),
        }
    }

    /// The apiVersions that serve the kind, with the preferred one first.
    pub fn versions_of(&self, resource: &Resource) -> Vec<String> {
        let is_same =
            |served: &&Served| served.resource.kind == resource.kind && served.resource.group() == resource.group();
        let mut found: Vec<_> = self.versions.values().flatten().filter(is_same).collect();
        found.sort_by_key(|served| !served.is_preferred);
        found.iter().map(|served| served.resource.api_version.to_string()).collect()
    }

    pub fn has_failed_in(&self, group: &str) -> bool {
        self.failed.iter().any(|api_version| split_api_version(api_version).0 == group)
    }

    /// Asks the server again. One broken aggregated API fails only its own entry.
    pub async fn refreshed(&self, client: &Client) -> Result<Self> {
        let ask = async |at: usize, tag: Option<&str>| client.get_if_changed(ROOTS[at], AGGREGATED, tag).await;
        let replies = [ask(0, self.tags[0].as_deref()).await?, ask(1, self.tags[1].as_deref()).await?];
        if replies.iter().all(Option::is_none) {
            return Ok(self.clone());
        }
        let (mut found, mut tags) = (Vec::new(), [None, None]);
        for (at, reply) in replies.into_iter().enumerate() {
            let reply = if reply.is_some() { reply } else { ask(at, None).await? };
            let (reply, tag) = reply.ok_or_else(|| Error::Unreachable(format!("{} is empty", ROOTS[at])))?;
            if reply["kind"] == "APIGroupDiscoveryList" {
                found.extend(read_aggregated(&reply));
                tags[at] = tag;
            } else {
                found.extend(fetch_each_version(client, ROOTS[at], &reply).await);
            }
        }
        Ok(Self { tags, ..self.updated(found) })
    }

    fn updated(&self, found: Vec<Found>) -> Self {
        let (mut next, mut groups) = (Self::default(), BTreeSet::new());
        for (api_version, kinds) in found {
            let is_preferred = groups.insert(split_api_version(&api_version).0.to_owned());
            if kinds.is_none() {
                next.failed.push(api_version.clone());
            }
            if let Some(mut kinds) = kinds.or_else(|| self.versions.get(&api_version).cloned()) {
                kinds.iter_mut().for_each(|served| served.is_preferred = is_preferred);
                kinds.sort_by(|a, b| a.resource.plural.cmp(&b.resource.plural));
                next.versions.insert(api_version, kinds);
            }
        }
        next
    }
}

/// An apiVersion, and its kinds if they could be read.
type Found = (String, Option<Vec<Served>>);

fn served(api_version: &str, kind: &Value, plural: &Value, namespaced: bool, entry: &Value) -> Option<Served> {
    let plural = plural.as_str().filter(|plural| !plural.contains('/'))?.to_owned().into();
    let kind = kind.as_str()?.to_owned().into();
    let resource = Resource { api_version: api_version.to_owned().into(), kind, plural, namespaced };
    let short_names = items(&entry["shortNames"]).iter().filter_map(Value::as_str).map(Into::into).collect();
    Some(Served {
        resource,
        watchable: items(&entry["verbs"]).iter().any(|verb| verb == "watch"),
        short_names,
        is_preferred: false,
    })
}

fn read_aggregated(list: &Value) -> Vec<Found> {
    let mut found = Vec::new();
    for group in items(&list["items"]) {
        for version in items(&group["versions"]) {
            let parts = [&group["metadata"]["name"], &version["version"]].map(|part| part.as_str().unwrap_or_default());
            let api_version = parts.join("/").trim_start_matches('/').to_owned();
            let kinds = items(&version["resources"]).iter().filter_map(|r| {
                served(&api_version, &r["responseKind"]["kind"], &r["resource"], r["scope"] == "Namespaced", r)
            });
            let kinds = (version["freshness"] != "Stale").then(|| kinds.collect());
            found.push((api_version, kinds));
        }
    }
    found
}

/// Servers without aggregated discovery need a request for each version.
async fn fetch_each_version(client: &Client, root: &str, index: &Value) -> Vec<Found> {
    let grouped =
        items(&index["groups"]).iter().flat_map(|group| items(&group["versions"])).map(|v| &v["groupVersion"]);
    let api_versions = items(&index["versions"]).iter().chain(grouped).filter_map(Value::as_str);
    let requests = api_versions.map(|api_version| async move {
        let list = client.get_path(&format!("{root}/{api_version}"), "application/json").await.ok();
        let kinds = list.map(|list| {
            let read = |r: &Value| served(api_version, &r["kind"], &r["name"], r["namespaced"] == true, r);
            items(&list["resources"]).iter().filter_map(read).collect()
        });
        (api_version.to_owned(), kinds)
    });
    futures::future::join_all(requests.collect::<Vec<_>>()).await
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn kinds_are_spelt_as_in_kubectl() {
        let version = |name| json!({"version": name, "resources": [{"resource": "deployments", "responseKind": {"kind": "Deployment"}, "shortNames": ["deploy"]}]});
        let groups = ["a.example", "apps"]
            .map(|group| json!({"metadata": {"name": group}, "versions": [version("v2"), version("v1")]}));
        let catalog = Catalog::default().updated(read_aggregated(&json!({"items": groups})));
        for (spelling, expected) in [
            ("deploy", Some("apps/v2")),
            ("Deployment", Some("apps/v2")),
            ("deployments.v1.apps", Some("apps/v1")),
            ("deployment.a.example", Some("a.example/v2")),
            ("deployments.a", Some("a.example/v2")),
            ("deployments.ap", None),
            ("dep", None),
        ] {
            assert_eq!(catalog.spelt(spelling).map(|resource| &*resource.api_version), expected, "{spelling}");
        }
    }

    #[test]
    fn a_failed_version_keeps_its_kinds_and_a_removed_one_loses_them() {
        let list = |version| json!({"items": [{"metadata": {"name": "a.example"}, "versions": [version]}]});
        let gizmos = json!([{"resource": "gizmos", "responseKind": {"kind": "Gizmo"}, "verbs": ["watch"]}]);
        let good = Catalog::default().updated(read_aggregated(&list(json!({"version": "v1", "resources": gizmos}))));
        let stale = good.updated(read_aggregated(&list(json!({"version": "v1", "freshness": "Stale"}))));
        assert!(stale.find("a.example/v1", "Gizmo").is_some_and(|served| served.watchable));
        assert!(stale.has_failed_in("a.example"));
        assert_eq!(stale.updated(Vec::new()), Catalog::default());
    }
}
