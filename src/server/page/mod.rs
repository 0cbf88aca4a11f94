//! The fleet page: a shell, and the views that it keeps fetching. All text is escaped here, by maud.

mod census;
mod clusters;
mod control;
mod explanation;
mod filter;
mod outline;
mod overview;
mod refusal;
mod related;
mod viewer;
mod waterfall;

use std::sync::{Arc, OnceLock};

use axum::{
    Router,
    extract::{Query, State},
    http::{HeaderMap, HeaderValue, StatusCode, header},
    middleware::map_response,
    response::{Html, IntoResponse, Response},
    routing::get,
};
use maud::{Markup, html};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::Semaphore;

pub use self::viewer::Door;
use self::{
    census::Census,
    control::{Control, Gaps},
    filter::Filter,
    refusal::Refusal,
    related::Related,
};
use crate::{
    api::{
        names::SYSTEM_NAMESPACE,
        object::{Meta, Name},
        resource::LEASES,
    },
    inspect::{
        explain::{explain, others, read},
        replicas::Traces,
    },
    runtime::{actors::Actors, client::Client, discovery::Catalog, error::Error},
};

/// The most that a list without pages shows.
const LINES: usize = 20;
const EXPLANATIONS_AT_ONCE: usize = 2;
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub struct Page {
    actors: Actors,
    hub: Client,
    door: Door,
    traces: Traces,
    /// Started by the first visitor, so that a page that nobody opens costs nothing.
    watches: OnceLock<(Census, Related)>,
    /// As last read, so that the hub need only say that it has not changed.
    catalog: Mutex<Arc<Catalog>>,
    gaps: Gaps,
    /// An explanation lists what the page has yet to list itself, which may be every binding on the hub.
    explaining: Semaphore,
}

impl Page {
    fn watches(&self) -> &(Census, Related) {
        self.watches.get_or_init(|| {
            let census = Census::watching((&self.actors, &self.hub));
            let related = Related::watching((&self.actors, &self.hub), &census);
            (census, related)
        })
    }
}

/// The header tells a view from the page of a proxy.
fn view(markup: Markup) -> Response {
    ([("fairlead-view", "1")], Html(markup.into_string())).into_response()
}

pub fn routes(actors: &Actors, hub: &Client, door: Door, traces: Traces) -> Router {
    let asset = |type_: &'static str, text: &'static str| get(async move || ([(header::CONTENT_TYPE, type_)], text));
    Router::new()
        .route("/", asset("text/html; charset=utf-8", include_str!("assets/page.html")))
        .route("/page.css", asset("text/css; charset=utf-8", include_str!("assets/page.css")))
        .route("/page.js", asset("text/javascript; charset=utf-8", include_str!("assets/page.js")))
        .route("/view/fleet", get(fleet))
        .route("/view/explain", get(one_object))
        .layer(map_response(guarded))
        .with_state(Arc::new(Page {
            actors: actors.clone(),
            hub: hub.clone(),
            door,
            traces,
            watches: OnceLock::new(),
            catalog: Mutex::default(),
            gaps: Gaps::default(),
            explaining: Semaphore::new(EXPLANATIONS_AT_ONCE),
        }))
}

async fn guarded(mut response: Response) -> Response {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

async fn fleet(
    State(page): State<Arc<Page>>,
    headers: HeaderMap,
    Query(filter): Query<Filter>,
) -> Result<Response, Refusal> {
    let viewer = page.door.admit(&headers, &page.hub).await?;
    let (census, _) = page.watches();
    let control = Control::read(&page.hub, &page.gaps).await?;
    let seen = census.seen_by(&viewer, control.now).await?;
    let shows_control = viewer.may_list(&LEASES, SYSTEM_NAMESPACE).await?;
    Ok(view(control.frame(overview::render(&seen, shows_control.then_some(&control), &filter))))
}

#[derive(Deserialize)]
struct Subject {
    kind: String,
    #[serde(default)]
    namespace: String,
    name: String,
}

async fn one_object(
    State(page): State<Arc<Page>>,
    headers: HeaderMap,
    Query(subject): Query<Subject>,
) -> Result<Response, Refusal> {
    let (viewer, unknown) =
        (page.door.admit(&headers, &page.hub).await?, |why| Refusal::new(StatusCode::NOT_FOUND, why));
    let ((census, related), known) = (page.watches(), page.catalog.lock().clone());
    let catalog = async { known.refreshed(&viewer.hub).await.map(Arc::new).map_err(|error| viewer.refusal(error)) };
    let (control, catalog) = tokio::try_join!(Control::read(&page.hub, &page.gaps), catalog)?;
    *page.catalog.lock() = catalog.clone();
    let resource =
        catalog.spelt(&subject.kind).ok_or_else(|| unknown(catalog.why_unknown("The hub", &subject.kind)))?;
    let namespace = match subject.namespace.as_str() {
        _ if !resource.namespaced => "",
        "" => "default",
        named => named,
    };
    let refusal = |error: anyhow::Error| match error.downcast_ref::<Error>() {
        Some(of_hub) => viewer.refusal(of_hub.clone()),
        None => unknown(format!("{error:#}")),
    };
    let (name, _turn) = (Name::new(namespace, subject.name), page.explaining.acquire().await);
    if others::is_explained_here(resource) {
        let found = others::explain(&viewer.hub, &catalog, resource, &name).await.map_err(refusal)?;
        return Ok(view(control.frame(explanation::overview(&found))));
    }
    let template = read::template(&viewer.hub, resource, &name).await.map_err(refusal)?;
    let watched = related.to(&resource.key(name), &Meta::of(&template), census, &viewer).await?;
    let found = explain(&viewer.hub, &catalog, resource, &template, &watched).await.map_err(refusal)?;
    let trace = match page.traces.buffer.zip(found.trace_id.as_deref()) {
        Some((buffer, id)) => waterfall::of(buffer, id, &viewer).await?,
        None => Markup::default(),
    };
    Ok(view(control.frame(html! { (explanation::render(&found, page.traces.url.as_deref())) (trace) })))
}

fn back() -> Markup {
    html! { p { a #back href="#" { "← The fleet" } } }
}

/// The page changes nothing itself, so it shows what to paste into a shell.
fn command(words: &[&str], namespace: &str) -> Markup {
    let within = ["-n", namespace].into_iter().filter(|_| !namespace.is_empty());
    let line = shlex::try_join(["fairlead"].iter().chain(words).copied().chain(within));
    html! { code { (line.unwrap_or_default()) } }
}

/// Each cell repeats its heading, for a narrow screen.
fn table<const N: usize>(heads: [&str; N], rows: impl Iterator<Item = [Markup; N]>) -> Markup {
    html! {
        table {
            thead { tr { @for head in heads { th { (head) } } } }
            tbody { @for row in rows { tr { @for (head, cell) in heads.iter().zip(row) { td data-head=(head) { (cell) } } } } }
        }
    }
}

fn badge(tone: &str, text: &str) -> Markup {
    html! { span class={ "badge " (tone) } { (text) } }
}

/// The part of the page's address after `#`.
fn link(parameters: &[(&str, &str)]) -> String {
    let given = parameters.iter().filter(|(_, value)| !value.is_empty());
    format!("#{}", form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_in_a_command_stays_one_word_and_stays_text() {
        let shown = command(&["explain", "role/a; $(b) <c>"], "shop").into_string();
        assert_eq!(shown, "<code>fairlead explain 'role/a; $(b) &lt;c&gt;' -n shop</code>");
    }
}
