//! The view of one object.

use maud::{Markup, html};

use super::{LINES, back, badge, command, link, table};
use crate::inspect::explain::{ClusterReport, Explanation, Reference, others::Overview};

const CLUSTERS_SHOWN: usize = 100;
const HEADS: [&str; 7] = ["Cluster", "Replicas", "Copy", "Room", "Score", "Overrides", "Note"];

pub fn render(it: &Explanation, trace_url: Option<&str>) -> Markup {
    let in_full = in_full(&it.object);
    html! {
        section #explanation {
            (back())
            h2 { (it.object) }
            p { "It " (it.summary) "." }
            @for problem in &it.problems { p.notice { (problem.cause) br; b { "Fix: " } (problem.fix) } }
            @for note in it.suspended.iter().chain(&it.notes) { p.quiet { (note) } }
            dl {
                @if let Some(policy) = &it.policy { dt { "Policy" } dd { (policy) } }
                @for miss in it.near_misses.iter().take(LINES) {
                    dt { "Lost" }
                    dd { (miss.policy) ": " (miss.reason) @if let Some(fix) = &miss.fix { div.quiet { "Fix: " (fix) } } }
                }
                @if it.near_misses.len() > LINES { dt { "Lost" } dd { "and " (it.near_misses.len() - LINES) " more: " (in_full) } }
                @for line in &it.scaling { dt { "Scaling" } dd { (line) } }
                @for rollout in &it.rollouts { dt { "Rollout" } dd { (rollout.headline()) } }
                @for found in it.drift.iter().take(LINES) { dt { "Drift" } dd { "in " (found.cluster) ", " (found.drift) } }
                @if it.drift.len() > LINES { dt { "Drift" } dd { "and " (it.drift.len() - LINES) " more: " (command(&["drift"], &it.object.namespace)) } }
                @for needed in &it.dependencies { dt { "Needs" } dd { (needed) } }
                @if !it.required_by.is_empty() { dt { "Needed by" } dd { (it.required_by[..it.required_by.len().min(LINES)].join(", ")) } }
                @if it.required_by.len() > LINES { dt { "Needed by" } dd { "and " (it.required_by.len() - LINES) " more: " (in_full) } }
                @if let Some(replica) = &it.replica { dt { "Replica" } dd { (replica) } }
                @if let Some(id) = &it.trace_id {
                    dt { "Trace" }
                    dd { @if let Some(url) = trace_url { a #trace href=(url.replace("{}", id)) rel="noreferrer" { (id) } } @else { (id) } }
                }
                @for warning in &it.warnings { dt { "Warning" } dd { (warning) } }
                @if !it.unreadable.is_empty() { dt { "Not readable by you" } dd { (it.unreadable.join(", ")) } }
            }
            @if !it.clusters.is_empty() {
                (table(HEADS, it.clusters.iter().take(CLUSTERS_SHOWN).map(|cluster| row(cluster, it))))
            }
            @if it.clusters.len() > CLUSTERS_SHOWN {
                p.quiet { "and " (it.clusters.len() - CLUSTERS_SHOWN) " more; " code { "fairlead explain --all-clusters" } " lists them all" }
            }
        }
    }
}

/// For a cluster, a policy or an override.
pub fn overview(it: &Overview) -> Markup {
    html! {
        section #explanation {
            (back())
            h2 { (it.object) }
            p { "It " (it.summary) "." }
            @for note in &it.notes { p { (note) } }
            dl {
                @for (title, items) in [("Has", &it.objects), ("Lost", &it.lost)] {
                    @for item in items.iter().take(LINES) { dt { (title) } dd { (item.object) @if let Some(note) = &item.note { ": " (note) } } }
                    @if items.len() > LINES { dt { (title) } dd { "and " (items.len() - LINES) " more: " (in_full(&it.object)) } }
                }
                @if !it.unreadable.is_empty() { dt { "Not readable by you" } dd { (it.unreadable.join(", ")) } }
            }
        }
    }
}

fn in_full(object: &Reference) -> Markup {
    let subject = format!("{}/{}", object.kind.to_lowercase(), object.name);
    command(&["explain", &subject, "-o", "json"], &object.namespace)
}

fn row(it: &ClusterReport, whole: &Explanation) -> [Markup; 7] {
    let tone = match it.state {
        _ if it.trouble.is_some() => "bad",
        Some("applied") => "good",
        Some("failed" | "unreachable") => "bad",
        _ => "wary",
    };
    [
        html! { a href=(link(&[("cluster", &it.name)])) { (it.name) } },
        html! { @if let Some(count) = it.replicas { (count) } },
        html! { @if it.state.is_some() { (badge(tone, &it.condition())) } },
        html! { @if let Some(count) = it.room { (count) } },
        html! { (it.scoring()) },
        html! { (it.overrides.join(", ")) },
        html! { span title=[it.filter.and_then(|filter| whole.legend.get(filter))] { (it.remark()) } },
    ]
}
