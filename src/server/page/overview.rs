//! The view of the whole fleet.

use std::sync::Arc;

use maud::{Markup, html};
use serde::Deserialize;

use super::{
    badge,
    census::{Seen, Standing, Workload},
    link,
};
use crate::{
    api::{cluster::Cluster, names::ROLES, quantity::amounts_of},
    inspect::replicas::Replicas,
    runtime::shard::Shards,
};

const WORKLOADS_A_PAGE: usize = 50;
const CLUSTERS_A_PAGE: usize = 12;
/// As many as page.css has.
const COLOURS: usize = 8;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Search {
    q: String,
    workloads: usize,
    clusters: usize,
}

impl Search {
    fn at(&self, workloads: usize, clusters: usize) -> String {
        link(&[("q", &self.q), ("workloads", &workloads.to_string()), ("clusters", &clusters.to_string())])
    }
}

pub fn render(seen: &Seen, search: &Search) -> Markup {
    let (query, hidden) = (search.q.to_lowercase(), html! { p.quiet { "You may not read these." } });
    let mut workloads: Vec<_> =
        seen.workloads.iter().filter(|it| query.split_whitespace().all(|word| it.words.contains(word))).collect();
    workloads.sort_by_key(|it| it.standing);
    let stuck = seen.workloads.iter().filter(|it| it.standing < Standing::Suspended).count();
    let (shown, pager) = paged(&workloads, search.workloads, WORKLOADS_A_PAGE, |page| search.at(page, search.clusters));
    html! {
        div.columns {
            section #clusters {
                h2 { "Clusters" @if let Some(all) = &seen.clusters { small { (all.iter().filter(|it| it.is_ready()).count()) " of " (all.len()) " ready" } } }
                (seen.clusters.as_ref().map_or(hidden.clone(), |all| clusters(all, &query, search)))
            }
            section #shards { h2 { "Shards" } (seen.replicas.as_ref().map_or(hidden, shard_map)) }
        }
        section #workloads {
            h2 { "Workloads" small { (seen.workloads.len()) " in all, " (stuck) " stuck" } }
            @if shown.is_empty() { p.quiet { "None to show." } } @else {
                table {
                    thead { tr { th { "State" } th { "Name" } th { "Kind" } th { "Policy" } th { "Clusters" } } }
                    tbody { @for workload in shown { (row(workload)) } }
                }
            }
            (pager)
        }
    }
}

/// A page past the end is the last one.
fn paged<T>(all: &[T], page: usize, size: usize, to: impl Fn(usize) -> String) -> (&[T], Markup) {
    let last = all.len().saturating_sub(1) / size;
    let page = page.min(last);
    let range = page * size..all.len().min((page + 1) * size);
    let pager = html! {
        @if last > 0 {
            nav {
                @if page > 0 { a rel="prev" href=(to(page - 1)) { "Previous" } }
                span { (range.start + 1) "–" (range.end) " of " (all.len()) }
                @if page < last { a rel="next" href=(to(page + 1)) { "Next" } }
            }
        }
    };
    (&all[range], pager)
}

fn row(Workload { key, policy, places, standing, why, .. }: &Workload) -> Markup {
    let tone = match standing {
        Standing::Stuck | Standing::Unhealthy => "bad",
        Standing::Pending | Standing::Suspended => "wary",
        Standing::Applied => "good",
    };
    let subject = [
        ("kind", &*format!("{}.{}", key.kind, key.group)),
        ("namespace", &key.name.namespace),
        ("name", &key.name.name),
    ];
    html! {
        tr {
            td { (badge(tone, &format!("{standing:?}"))) }
            td { a href=(link(&subject)) { (key.name) } }
            td { (key.kind) }
            td { (policy) }
            td { (places) @if !why.is_empty() { div.why { (why) } } }
        }
    }
}

/// Those that the search names come first, and then those that are not ready.
fn clusters(all: &[Arc<Cluster>], query: &str, search: &Search) -> Markup {
    let mut all: Vec<_> = all.iter().collect();
    all.sort_by_key(|it| (!query.split_whitespace().any(|word| it.metadata.name.contains(word)), it.is_ready()));
    let (shown, pager) = paged(&all, search.clusters, CLUSTERS_A_PAGE, |page| search.at(search.workloads, page));
    html! {
        @if shown.is_empty() { p.quiet { "None has joined." } }
        div.cards { @for cluster in shown { (card(cluster)) } }
        (pager)
    }
}

fn card(cluster: &Cluster) -> Markup {
    let (status, name) = (&cluster.status, &cluster.metadata.name);
    let summary = status.resource_summary.clone().unwrap_or_default();
    let [offered, taken] = [&summary.allocatable, &summary.allocated].map(amounts_of);
    let nodes =
        status.node_summary.as_ref().map(|nodes| [nodes.ready_num, nodes.total_num].map(Option::unwrap_or_default));
    html! {
        div.card {
            h3 { a href=(link(&[("q", name)])) { (name) } @if cluster.is_ready() { (badge("good", "Ready")) } @else { (badge("bad", "Not ready")) } }
            p.quiet {
                (status.kubernetes_version.as_deref().unwrap_or_default())
                @if let Some([ready, all]) = nodes { " · " (ready) "/" (all) " nodes" }
            }
            @for (resource, label, thousandths, unit) in [("cpu", "CPU", 1e3, ""), ("memory", "Memory", 1e3 * f64::from(1 << 30), " GiB"), ("pods", "Pods", 1e3, "")] {
                @let [all, used] = [&offered, &taken].map(|amounts| (amounts.get(resource).map_or(0.0, |amount| *amount as f64) / thousandths * 10.0).round() / 10.0);
                label.gauge { (label) progress max=(all.max(0.1)) value=(used) {} span { (used) " / " (all) (unit) } }
            }
            @for taint in &cluster.spec.taints { (badge("wary", &format!("{}:{:?}", taint.key, taint.effect))) }
        }
    }
}

fn shard_map(control: &Replicas) -> Markup {
    let colour = |name: Option<&str>| {
        let position = control.replicas.iter().position(|replica| Some(replica.name.as_str()) == name);
        position.map_or("unserved".into(), |position| format!("colour{}", position % COLOURS))
    };
    html! {
        @for role in ROLES {
            p.quiet { (role) }
            div.shards { @for shard in Shards::ALL.iter() { @let owner = control.owner(role, shard); i class=(colour(owner)) title=(owner.unwrap_or("no replica")) {} } }
        }
        ul.legend {
            @for replica in &control.replicas {
                li {
                    i class=(colour(Some(&replica.name))) {} (replica.name)
                    @if replica.leaving { (badge("wary", "leaving")) } @else if control.leader.as_ref() == Some(&replica.name) { (badge("plain", "leader")) }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_page_number_gives_a_page() {
        for (count, page, expected) in [(0, 0, 0..0), (4, 1, 2..4), (5, 2, 4..5), (5, usize::MAX, 4..5)] {
            let all: Vec<_> = (0..count).collect();
            assert_eq!(paged(&all, page, 2, |page| page.to_string()).0, Vec::from_iter(expected));
        }
    }
}
