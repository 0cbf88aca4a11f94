//! The commands that look into members, through the hub and with the user's rights there.

pub mod describe;
pub mod events;
pub mod get;
pub mod logs;

use std::{collections::BTreeSet, process::ExitCode};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, stream};
use serde_json::Value;

use super::{join::cluster_name, kubeconfig::Hub, output::printable};
use crate::{
    api::{
        binding::Binding,
        json::{self, items},
        object::{Name, decode},
        query::{ListQuery, QuerySpec},
        resource::{BINDINGS, CLUSTERS, QUERIES, Resource},
    },
    decide::{interpret::ready_count, moves::Move, verdict},
    runtime::{
        client::{Client, Selection, field_value},
        discovery::Catalog,
        error::Error,
        queries::ask,
    },
};

const CLUSTERS_AT_ONCE: usize = 64;

#[derive(clap::Args)]
pub struct Scope {
    /// Only these members [default: those where the workload runs, or else anything of the namespace]
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = cluster_name)]
    cluster: Vec<String>,
    /// The namespace [default: the context's]
    #[arg(long, short)]
    namespace: Option<String>,
    #[command(flatten)]
    hub: Hub,
}

/// A look at some objects of one kind, in some members.
struct Look {
    hub: Client,
    resource: Resource,
    /// Empty for all, or for a cluster-scoped kind.
    namespace: String,
    name: Option<String>,
    clusters: Vec<String>,
    /// Those that are about the objects, for what a member that cannot be asked has reported.
    bindings: Vec<Binding>,
    has_failed: std::cell::Cell<bool>,
}

impl Scope {
    /// `object` is KIND or KIND/NAME.
    async fn look_at(self, object: &str, name: Option<&str>, is_everywhere: bool) -> Result<Look> {
        let (kind, name) = object.split_once('/').map_or((object, name), |(kind, name)| (kind, Some(name)));
        let (hub, catalog): (_, Catalog) = self.hub.connect().await?;
        let is_served = catalog.find(&QUERIES.api_version, &QUERIES.kind).is_some();
        ensure!(is_served, "the hub does not serve {}; run `fairlead install` first", QUERIES.kind);
        let resource = catalog.spelt(kind).with_context(|| format!("the hub has no kind {kind}"))?.clone();
        let is_global = is_everywhere || !resource.namespaced;
        let namespace = if is_global { String::new() } else { self.hub.namespace(self.namespace).await };

        let (mut bindings, mut used, mut own) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
        let visit = |object: Value| {
            let Ok(binding) = decode::<Binding>(&object) else { return };
            let (spec, key) = (&binding.spec, binding.template());
            let leaving = spec.graceful_eviction_tasks.iter().map(|task| task.from_cluster.clone());
            let losing = Move::on(&binding.metadata).unwrap_or_default().from.into_keys();
            let clusters: Vec<_> =
                spec.destinations().into_iter().map(String::from).chain(leaving).chain(losing).collect();
            if key.is(resource.group(), &resource.kind) && name.is_none_or(|name| name == key.name.name) {
                own.extend(clusters.iter().filter(|_| name.is_some()).cloned());
                bindings.push(binding);
            }
            used.extend(clusters);
        };
        let near = Selection::all(if resource.namespaced { &BINDINGS.namespaced } else { &BINDINGS.cluster });
        let listed = hub.for_each(&near.within(&namespace), visit).await;
        let mut clusters = self.cluster;
        if clusters.is_empty() {
            listed.context("cannot tell where it runs; give --cluster")?;
            clusters.extend(if own.is_empty() && !is_global { used } else { own });
        }
        if clusters.is_empty() {
            let all = hub.list(&Selection::all(&CLUSTERS).metadata_only()).await;
            clusters.extend(
                all.context("nothing in the namespace is propagated; give --cluster")?
                    .iter()
                    .map(|it| Name::of(it).name),
            );
        }
        Ok(Look { hub, resource, namespace, name: name.map(Into::into), clusters, bindings, has_failed: false.into() })
    }
}

fn list_of(resource: &Resource) -> ListQuery {
    ListQuery {
        api_version: resource.api_version.to_string(),
        resource: resource.plural.to_string(),
        ..ListQuery::default()
    }
}

impl Look {
    fn query(&self, cluster: &str) -> QuerySpec {
        let within = Some(self.namespace.clone()).filter(|namespace| !namespace.is_empty());
        QuerySpec { within, cluster: Some(cluster.into()), ..QuerySpec::default() }
    }

    /// The objects themselves.
    fn subject(&self, labels: Option<String>) -> ListQuery {
        let fields = self.name.as_ref().map(|name| format!("metadata.name={}", field_value(name)));
        ListQuery { labels, fields, ..list_of(&self.resource) }
    }

    async fn pages(&self, cluster: &str, mut list: ListQuery) -> Result<Vec<Value>, Error> {
        let mut pages = Vec::new();
        loop {
            let page = ask(&self.hub, &QuerySpec { list: Some(list.clone()), ..self.query(cluster) }).await?;
            list.next = page["metadata"]["continue"].as_str().filter(|token| !token.is_empty()).map(Into::into);
            pages.push(page);
            if list.next.is_none() {
                return Ok(pages);
            }
        }
    }

    async fn list(&self, cluster: &str, list: ListQuery) -> Result<Vec<Value>, Error> {
        let mut objects = Vec::new();
        for page in self.pages(cluster, list).await? {
            for mut object in items(&page["items"]).iter().cloned() {
                json::remove(&mut object, &["metadata", "managedFields"]);
                json::copy(&page, &mut object, &["apiVersion"]);
                json::set(&mut object, &["kind"], page["kind"].as_str().and_then(|kind| kind.strip_suffix("List")));
                objects.push(object);
            }
        }
        Ok(objects)
    }

    /// Asks all members at once, and names on standard error those that give no answer.
    async fn in_each<T>(&self, read: impl AsyncFn(&str) -> Result<T, Error>) -> Result<Vec<(&str, T)>> {
        let asked = stream::iter(&self.clusters).map(async |cluster| (cluster.as_str(), read(cluster).await));
        let (mut replies, mut answers) =
            (asked.buffer_unordered(CLUSTERS_AT_ONCE).collect::<Vec<_>>().await, Vec::new());
        replies.sort_by_key(|(cluster, _)| *cluster);
        for (cluster, reply) in replies {
            match reply {
                Ok(answer) => answers.push((cluster, answer)),
                Err(error) if error.code().is_some() => {
                    return Err(error).context("the hub refuses to ask the members");
                }
                Err(error) => self.complain(cluster, &error),
            }
        }
        Ok(answers)
    }

    fn complain(&self, cluster: &str, error: &Error) {
        self.has_failed.set(true);
        eprintln!("{}", printable(format!("error: {cluster}: {error}")));
        for binding in &self.bindings {
            let Some(copy) = binding.status.aggregated_status.iter().find(|it| it.cluster_name == cluster) else {
                continue;
            };
            let worst = verdict::of_copy(Some(copy), binding.spec.suspends_dispatch_to(cluster), false).next();
            let ready = copy.status.as_ref().filter(|_| binding.spec.replicas.is_some());
            let ready = ready.map(|status| format!(", with {} ready", ready_count(&status.0))).unwrap_or_default();
            let state = worst.map_or("it is healthy".into(), |finding| finding.message);
            eprintln!("{}", printable(format!("  its last report of {}: {state}{ready}", binding.template())));
        }
    }

    /// Fails if one object was named, and no member that answered has it.
    fn finish(&self, found: usize) -> Result<ExitCode> {
        match (&self.name, found) {
            _ if self.has_failed.get() => return Ok(ExitCode::FAILURE),
            (Some(name), 0) => {
                anyhow::bail!("there is no {} {name} in {}", self.resource.kind, self.clusters.join(", "))
            }
            (None, 0) => eprintln!("No resources found."),
            _ => {}
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// The label selector of a workload's pods.
fn pods_of(workload: &Value) -> Option<String> {
    let (selector, text) =
        (&workload["spec"]["selector"], |value: &Value| value.as_str().unwrap_or_default().to_owned());
    let labels = [
        &selector["matchLabels"],
        selector,
        &workload["spec"]["jobTemplate"]["spec"]["template"]["metadata"]["labels"],
    ];
    let labels = labels.into_iter().filter_map(Value::as_object).find(|labels| labels.values().all(Value::is_string));
    let mut terms: Vec<_> = labels.into_iter().flatten().map(|(key, value)| format!("{key}={}", text(value))).collect();
    for test in items(&selector["matchExpressions"]) {
        let (key, values) = (text(&test["key"]), items(&test["values"]).iter().map(text).collect::<Vec<_>>().join(","));
        terms.push(match test["operator"].as_str() {
            Some("Exists") => key,
            Some("DoesNotExist") => format!("!{key}"),
            _ => format!("{key} {} ({values})", text(&test["operator"]).to_lowercase()),
        });
    }
    (!terms.is_empty()).then(|| terms.join(","))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_workloads_selector_becomes_one_for_a_list() {
        let tests =
            json!([{"key": "t", "operator": "NotIn", "values": ["x", "y"]}, {"key": "u", "operator": "DoesNotExist"}]);
        for (selector, expected) in [
            (json!({"matchLabels": {"app": "web"}, "matchExpressions": tests}), Some("app=web,t notin (x,y),!u")),
            (json!({"app": "web"}), Some("app=web")),
            (json!({}), None),
            (json!(null), None),
        ] {
            assert_eq!(pods_of(&json!({"spec": {"selector": selector}})).as_deref(), expected);
        }
    }
}
