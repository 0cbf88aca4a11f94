//! The clusters' cards.

use std::sync::Arc;

use maud::{Markup, html};

use super::{
    badge, command,
    filter::{Filter, paged},
    link,
};
use crate::{
    api::{cluster::Cluster, time::Seconds},
    decide::{
        schedule::fleet::ClusterInfo,
        verdict::{self, Cause},
    },
};

const A_PAGE: usize = 12;
const GAUGES: [(&str, &str, f64, &str); 3] =
    [("cpu", "CPU", 1e3, ""), ("memory", "Memory", 1e3 * (1 << 30) as f64, " GiB"), ("pods", "Pods", 1e3, "")];

/// Only the one that the filter or the search names, if it does. Those in trouble come first.
pub fn render(all: &[Arc<ClusterInfo>], filter: &Filter, now: Seconds) -> Markup {
    let is_named = |name: &str| name == filter.cluster || filter.q.split_whitespace().any(|word| word == name);
    let is_narrow = !filter.cluster.is_empty() || all.iter().any(|it| is_named(&it.metadata.name));
    let mut chosen: Vec<_> = all.iter().filter(|it| !is_narrow || is_named(&it.metadata.name)).collect();
    chosen
        .sort_by_cached_key(|it| verdict::of_cluster(it, now).first().map_or(usize::MAX, |worst| worst.cause as usize));
    let (shown, pager) = paged(&chosen, filter.clusters, A_PAGE, |clusters| Filter { clusters, ..filter.clone() });
    html! {
        h2 { "Clusters" small { (all.iter().filter(|it| it.is_ready()).count()) " of " (all.len()) " ready" } }
        @if shown.is_empty() { p.quiet { @if is_narrow { "None has that name." } @else { "None has joined." } } }
        div.cards { @for cluster in shown { (card(cluster, is_narrow, now)) } }
        (pager)
    }
}

fn card(cluster: &ClusterInfo, is_whole: bool, now: Seconds) -> Markup {
    let Cluster { metadata, spec, status } = &**cluster;
    let name = &metadata.name;
    let nodes = status.node_summary.as_ref().map(|it| [it.ready_num, it.total_num].map(Option::unwrap_or_default));
    let findings = verdict::of_cluster(cluster, now);
    let state = match findings.first().map(|worst| worst.cause) {
        Some(Cause::ClusterNotReady) => badge("bad", "Not ready"),
        Some(Cause::HealthUnknown) => badge("wary", "Busy"),
        _ => badge("good", "Ready"),
    };
    html! {
        div.card id={ "cluster " (name) } {
            h3 { a href=(link(&[("cluster", name)])) { (name) } (state) }
            p.quiet {
                (status.kubernetes_version.as_deref().unwrap_or_default())
                @if let Some([ready, all]) = nodes { " · " (ready) "/" (all) " nodes" }
                @if is_whole { " · " (spec.sync_mode) @for (key, value) in metadata.labels.iter() { " · " (key) "=" (value) } }
            }
            @for (resource, label, thousandths, unit) in GAUGES {
                @let [all, used] = [&cluster.allocatable, &cluster.allocated].map(|amounts| (amounts.get(resource).map_or(0.0, |amount| *amount as f64) / thousandths * 10.0).round() / 10.0);
                label.gauge { (label) progress max=(all.max(0.1)) value=(used) {} span { (used) " / " (all) (unit) } }
            }
            @for taint in &spec.taints { (badge("wary", &format!("{}:{:?}", taint.key, taint.effect))) }
            @for finding in &findings {
                p.why[!finding.cause.is_by_choice()] {
                    (finding) br;
                    @match finding.cause {
                        Cause::Cordoned => (command(&["uncordon", name], "")),
                        Cause::RepairPaused => (command(&["resume-repair", name], "")),
                        _ => (command(&["explain", &format!("cluster/{name}")], "")),
                    }
                }
            }
        }
    }
}
