//! An object's last change, span by span.

use std::{collections::BTreeSet, net::SocketAddr};

use maud::{Markup, html};

use super::{Refusal, table, viewer::Viewer};
use crate::{
    api::resource::BINDINGS,
    inspect::trace::{self, Line, Waterfall, in_words},
};

const LINES: usize = 150;

/// As much of the trace as the viewer may see.
pub async fn of(buffer: SocketAddr, id: &str, viewer: &Viewer) -> Result<Markup, Refusal> {
    let spans = match trace::fetch(buffer, id).await {
        Ok(spans) => spans,
        Err(error) => return Ok(html! { p.notice { (format!("{error:#}")) } }),
    };
    let mut allowed = BTreeSet::new();
    for namespace in BTreeSet::from_iter(spans.iter().map(|span| span.namespace.clone().unwrap_or_default())) {
        let bindings = if namespace.is_empty() { &BINDINGS.cluster } else { &BINDINGS.namespaced };
        if viewer.may_list(bindings, &namespace).await? {
            allowed.insert(namespace);
        }
    }
    Ok(render(&trace::waterfall(spans, |namespace| allowed.contains(namespace))))
}

fn render(trace: &Waterfall) -> Markup {
    html! {
        section #waterfall {
            h2 { "Last change" small { (in_words(trace.micros)) } }
            @if trace.spans.is_empty() { p.quiet { "Its spans have yet to arrive, or have made way for newer ones." } }
            (table(["Span", "Where", "Took", "When"], trace.spans.iter().take(LINES).map(|line| row(line, trace.micros))))
            @if trace.spans.len() > LINES { p.quiet { "and " (trace.spans.len() - LINES) " more; " code { "fairlead trace" } " prints them all" } }
        }
    }
}

/// A bar is drawn by attributes, since the page's policy allows no inline style.
fn row(line: &Line, total: u64) -> [Markup; 4] {
    let percent = |micros: u64| micros as f64 * 99.0 / total.max(1) as f64;
    let tone = if line.error.is_some() {
        "bad"
    } else if line.name == "healthy" {
        "good"
    } else {
        "bar"
    };
    [
        html! { span.indent { ("\u{2003}".repeat(line.depth)) } (line.name) @if let Some(error) = &line.error { div.why { (error) } } },
        html! { (line.place()) },
        html! { (in_words(line.micros)) },
        html! {
            svg class=(tone) role="img" aria-label={ "after " (in_words(line.start_micros)) } {
                rect x={ (format!("{:.2}", percent(line.start_micros))) "%" } width={ (format!("{:.2}", percent(line.micros).max(0.5))) "%" } height="100%" {}
            }
        },
    ]
}
