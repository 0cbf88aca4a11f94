//! The fleet page: a shell, and the views that it keeps fetching. All text is escaped here, by maud.

mod census;
mod explanation;
mod overview;
mod viewer;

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
use serde::Deserialize;

use self::census::Census;
pub use self::viewer::Door;
use crate::{
    api::object::Name,
    inspect::explain::explain,
    runtime::{actors::Actors, client::Client, discovery::Catalog, error::Error},
};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub struct Page {
    actors: Actors,
    hub: Client,
    door: Door,
    trace_url: Option<String>,
    /// Started by the first visitor, so that a page that nobody opens costs nothing.
    census: OnceLock<Census>,
}

struct Refusal(StatusCode, String);

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let passed_on =
            error.code().filter(|code| [401, 403].contains(code)).and_then(|code| StatusCode::from_u16(code).ok());
        Self(passed_on.unwrap_or(StatusCode::BAD_GATEWAY), error.to_string())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, fragment(html! { p.notice { (self.1) } })).into_response()
    }
}

fn fragment(markup: Markup) -> Html<String> {
    Html(markup.into_string())
}

pub fn routes(actors: &Actors, hub: &Client, door: Door, trace_url: Option<String>) -> Router {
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
            trace_url,
            census: OnceLock::new(),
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
    Query(search): Query<overview::Search>,
) -> Result<Html<String>, Refusal> {
    let viewer = page.door.admit(&headers, &page.hub).await?;
    let census = page.census.get_or_init(|| Census::watching(&page.actors, &page.hub));
    Ok(fragment(overview::render(&census.seen_by(&viewer).await?, &search)))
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
) -> Result<Html<String>, Refusal> {
    let (viewer, unknown) = (page.door.admit(&headers, &page.hub).await?, |why| Refusal(StatusCode::NOT_FOUND, why));
    let catalog = Catalog::default().refreshed(&viewer.hub).await?;
    let resource =
        catalog.spelt(&subject.kind).ok_or_else(|| unknown(format!("the hub has no kind {}", subject.kind)))?;
    let namespace = match subject.namespace.as_str() {
        _ if !resource.namespaced => "",
        "" => "default",
        named => named,
    };
    let found = explain(&viewer.hub, &catalog, resource, &Name::new(namespace, subject.name)).await;
    Ok(fragment(explanation::render(&found.map_err(|error| unknown(format!("{error:#}")))?, page.trace_url.as_deref())))
}

fn badge(tone: &str, text: &str) -> Markup {
    html! { span class={ "badge " (tone) } { (text) } }
}

/// The part of the page's address after `#`.
fn link(parameters: &[(&str, &str)]) -> String {
    let given = parameters.iter().filter(|(_, value)| !value.is_empty());
    format!("#{}", form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish())
}
