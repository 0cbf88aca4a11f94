//! The view of the whole fleet, or of one cluster.

use std::collections::HashSet;

use maud::{Markup, html};

use super::{
    LINES, badge,
    census::{Row, Seen, Staged},
    clusters, command,
    control::Control,
    filter::{Filter, paged},
    link,
    outline::{Scaler, State},
    table,
};
use crate::api::{object::ObjectKey, rollout::Phase};

const A_PAGE: usize = 50;
/// Of a message. The explanation has it all.
const LETTERS: usize = 300;

/// `control` is None if the viewer may not read Leases.
pub fn render(seen: &Seen, control: Option<&Control>, filter: &Filter) -> Markup {
    let (rows, hidden) = (filter.rows(seen), html! { p.quiet { "You may not read these." } });
    let stuck = seen.rows.iter().filter(|it| it.state < State::Suspended).count();
    let (shown, pager) = paged(&rows, filter.workloads, A_PAGE, |workloads| Filter { workloads, ..filter.clone() });
    let keys: Option<HashSet<_>> = filter.is_narrow().then(|| rows.iter().map(|row| &row.workload.key).collect());
    let concerns = |key: &ObjectKey| keys.as_ref().map_or(filter.allows(key), |keys| keys.contains(key));
    let rollouts: Vec<_> = seen.rollouts.iter().filter(|it| concerns(&it.rollout.template())).collect();
    let scalers: Vec<_> = seen.scalers.iter().filter(|it| concerns(&it.target)).map(|it| &**it).collect();
    html! {
        p.notice hidden[seen.unlisted.is_empty()] { "Fairlead cannot watch " (seen.unlisted.join(", ")) " on the hub, so those may be missing or old." }
        div { @if let Some(control) = control { (control.holds()) } }
        div.columns {
            section #clusters {
                @match &seen.clusters {
                    Some(all) => (clusters::render(all, filter, seen.now)),
                    None => { h2 { "Clusters" } (hidden) }
                }
            }
            section #shards { h2 { "Shards" } (control.map_or(hidden.clone(), Control::shard_map)) }
        }
        (few("rollouts", "Rollouts", &rollouts, ["State", "Workload", "Stages", "Now"], |it| rollout(it)))
        section #workloads {
            h2 { "Workloads" small { (seen.rows.len()) " in all, " (stuck) " stuck" } }
            @if shown.is_empty() { p.quiet { "None to show." } }
            (table(["State", "Name", "Kind", "Policy", "Clusters"], shown.iter().map(|it| workload(it))))
            (pager)
        }
        (few("autoscalers", "Autoscalers", &scalers, ["State", "Autoscaler", "Target", "Now"], |it| scaler(it)))
    }
}

fn few<T, const N: usize>(
    id: &str,
    title: &str,
    all: &[T],
    heads: [&str; N],
    row: impl Fn(&T) -> [Markup; N],
) -> Markup {
    html! {
        section id=(id) hidden[all.is_empty()] {
            h2 { (title) }
            (table(heads, all.iter().take(LINES).map(row)))
            @if all.len() > LINES { p.quiet { "and " (all.len() - LINES) " more, which a filter can find" } }
        }
    }
}

fn brief(message: impl ToString) -> String {
    let mut text = message.to_string();
    if let Some((at, _)) = text.char_indices().nth(LETTERS) {
        text.replace_range(at.., "…");
    }
    text
}

pub fn named(key: &ObjectKey) -> Markup {
    let kind = format!("{}.{}", key.kind, key.group);
    html! { a href=(link(&[("kind", &kind), ("namespace", &key.name.namespace), ("name", &key.name.name)])) { (key.name) } }
}

fn workload(row @ Row { workload, state, .. }: &Row) -> [Markup; 5] {
    let places = html! {
        (workload.places)
        @if !workload.leaving.is_empty() { div.quiet { "leaving " (brief(workload.leaving.join(", "))) } }
        @if let Some(worst) = row.worst() { div class=(if worst.cause.is_by_choice() { "wary" } else { "why" }) { (brief(worst)) } }
        @if let Some(drift) = &workload.drift { div { (brief(drift)) " " (command(&["drift"], &workload.key.name.namespace)) } }
    };
    let state =
        html! { (badge(state.tone(), state.name())) @if workload.drift.is_some() { (badge("wary", "Drifted")) } };
    [state, named(&workload.key), html! { (workload.key.kind) }, html! { (workload.policy) }, places]
}

fn rollout(Staged { rollout, finding, stages }: &Staged) -> [Markup; 4] {
    let (key, status) = (rollout.template(), &rollout.status);
    let reached: Vec<_> = status.passed_stages.iter().chain(&status.stage).cloned().collect();
    let stages = html! {
        @for stage in if stages.is_empty() { &reached } else { &**stages } {
            @if status.stage.as_ref() == Some(stage) { (badge("wary", &format!("▶ {stage}"))) }
            @else if status.passed_stages.contains(stage) { (badge("good", &format!("✓ {stage}"))) }
            @else { (badge("plain", stage)) }
        }
    };
    let verb = match status.phase {
        Some(Phase::AwaitingApproval) => "approve",
        Some(Phase::Paused) => "resume",
        Some(Phase::Failed) => "abort",
        Some(Phase::Aborted) => "retry",
        _ => "status",
    };
    let object = format!("{}.{}", key.kind.to_lowercase(), key.group);
    let object = format!("{}/{}", object.trim_end_matches('.'), key.name.name);
    let now = html! { (brief(status.message.as_deref().unwrap_or_default())) br; (command(&["rollout", verb, &object], &key.name.namespace)) };
    [badge(State::of(Some(finding)).tone(), status.phase.unwrap_or_default().name()), named(&key), stages, now]
}

fn scaler(Scaler { key, target, summary, finding }: &Scaler) -> [Markup; 4] {
    let state = if finding.is_some() { badge("bad", "Stuck") } else { badge("good", "Active") };
    let now = html! { (summary) @if let Some(finding) = finding { div.why { (brief(finding)) } } };
    [state, html! { (key.kind) " " (key.name.name) }, named(target), now]
}
