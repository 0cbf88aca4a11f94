//! One trace from the buffer that `fairlead up` keeps, in the order of a waterfall.

use std::{
    collections::{BTreeMap, HashSet},
    net::SocketAddr,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

const PATIENCE: Duration = Duration::from_secs(3);
const DEEPEST: usize = 20;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Span {
    pub id: String,
    pub parent: String,
    pub name: String,
    /// In microseconds since the epoch.
    pub times: [u64; 2],
    pub error: Option<String>,
    pub replica: String,
    /// Only a pass has an object, and then these two if it is about a template or a copy.
    pub object: Option<String>,
    pub namespace: Option<String>,
    pub cluster: Option<String>,
}

/// Its JSON form is public.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Waterfall {
    pub micros: u64,
    pub spans: Vec<Line>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Line {
    pub name: String,
    pub depth: usize,
    pub replica: String,
    pub cluster: Option<String>,
    /// After the trace's start.
    pub start_micros: u64,
    pub micros: u64,
    pub error: Option<String>,
}

impl Line {
    pub fn place(&self) -> String {
        self.cluster.as_ref().map_or_else(|| self.replica.clone(), |cluster| format!("{} for {cluster}", self.replica))
    }
}

pub fn in_words(micros: u64) -> String {
    if micros < 1_000_000 { format!("{:.1} ms", micros as f64 / 1e3) } else { format!("{:.2} s", micros as f64 / 1e6) }
}

/// None are there if the buffer has dropped the trace.
pub async fn fetch(buffer: SocketAddr, id: &str) -> Result<Vec<Span>> {
    // The address may come from a Lease, which must not be able to send a command anywhere else.
    ensure!(buffer.ip().is_loopback(), "a trace buffer is on loopback, and {buffer} is not");
    let url = format!("http://{buffer}/traces/{id}");
    let get = move || {
        let config = ureq::Agent::config_builder().proxy(None).max_redirects(0).timeout_global(Some(PATIENCE));
        anyhow::Ok(serde_json::from_slice(&config.build().new_agent().get(url).call()?.body_mut().read_to_vec()?)?)
    };
    tokio::task::spawn_blocking(get).await?.with_context(|| format!("cannot read the trace buffer at {buffer}"))
}

/// A pipeline's trace may span namespaces, so it has only the passes of those that `may_see` allows, with their steps.
pub fn waterfall(mut spans: Vec<Span>, may_see: impl Fn(&str) -> bool) -> Waterfall {
    let is_shown = |span: &&Span| span.object.is_some() && may_see(span.namespace.as_deref().unwrap_or_default());
    let passes: HashSet<_> = spans.iter().filter(is_shown).map(|span| span.id.clone()).collect();
    spans.retain(|span| passes.contains(if span.object.is_some() { &span.id } else { &span.parent }));
    spans.sort_by_key(|span| span.times);
    let mut children = BTreeMap::<_, Vec<_>>::new();
    spans.iter().for_each(|span| children.entry(passes.get(&span.parent)).or_default().push(span));
    let (began, mut trace) = (spans.first().map_or(0, |span| span.times[0]), Waterfall::default());
    let mut pending: Vec<_> = children.remove(&None).into_iter().flatten().rev().map(|root| (root, 0, None)).collect();
    while let Some((span, depth, of_pass)) = pending.pop() {
        let cluster = if span.object.is_some() { span.cluster.clone() } else { of_pass };
        let below = children.remove(&Some(&span.id)).into_iter().flatten().rev();
        pending.extend(below.map(|child| (child, DEEPEST.min(depth + 1), cluster.clone())));
        let (start_micros, micros) = (span.times[0] - began, span.times[1].saturating_sub(span.times[0]));
        trace.micros = trace.micros.max(start_micros + micros);
        let Span { name, replica, error, .. } = span.clone();
        trace.spans.push(Line { name, depth, replica, cluster, start_micros, micros, error });
    }
    trace
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn children_follow_their_parent_and_another_namespace_is_left_out() {
        let span = |id: &str, parent: &str, began: u64, namespace: Option<&str>| Span {
            id: id.into(),
            name: id.into(),
            parent: parent.into(),
            times: [began, began + 5],
            object: namespace.map(Into::into),
            namespace: namespace.map(Into::into),
            ..Span::default()
        };
        let spans = vec![
            span("write", "apply", 14, None),
            span("apply", "ours", 13, Some("shop")),
            span("claim", "ours", 11, None),
            span("ours", "theirs", 10, Some("shop")),
            span("secret", "theirs", 2, None),
            span("theirs", "pipeline", 1, Some("bank")),
            span("loop", "loop", 12, Some("shop")),
        ];
        let shown = |may_see: fn(&str) -> bool| {
            let lines = waterfall(spans.clone(), may_see).spans.into_iter();
            Vec::from_iter(lines.map(|it| format!("{}{}@{}", ">".repeat(it.depth), it.name, it.start_micros))).join(" ")
        };
        assert_eq!(shown(|it| it == "shop"), "ours@0 >claim@1 >apply@3 >>write@4");
        assert_eq!(shown(|_| true), "theirs@0 >secret@1 >ours@9 >>claim@10 >>apply@12 >>>write@13");
    }
}
