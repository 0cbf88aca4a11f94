//! HTTP: health, metrics and the fleet page.

pub mod page;

use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
};

use anyhow::Context;
use axum::{
    Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::get,
};
use tokio::net::TcpListener;

use crate::runtime::{actors::Actors, lease::Membership};

#[derive(Clone)]
struct Process {
    actors: Actors,
    membership: Arc<Membership>,
}

/// `[::]` is every address of both families, on a kernel without IPv6 too.
pub async fn listen(address: SocketAddr) -> anyhow::Result<TcpListener> {
    let mut addresses = vec![address];
    addresses.extend(
        (address.ip() == Ipv6Addr::UNSPECIFIED).then(|| SocketAddr::new(Ipv4Addr::UNSPECIFIED.into(), address.port())),
    );
    TcpListener::bind(&addresses[..]).await.with_context(|| format!("cannot listen on {address}"))
}

pub fn start(actors: &Actors, listener: TcpListener, membership: Arc<Membership>, page: Option<Router>) {
    let routes =
        Router::new().route("/healthz", get(health)).route("/readyz", get(readiness)).route("/metrics", get(metrics));
    let routes = routes.with_state(Process { actors: actors.clone(), membership }).merge(page.unwrap_or_default());
    // Probes do not wait for passes, nor passes for the page.
    actors.on_own_thread().run("HTTP server", async move {
        let serve_from_this_thread = async { axum::serve(TcpListener::from_std(listener.into_std()?)?, routes).await };
        if let Err(error) = serve_from_this_thread.await {
            tracing::error!(%error, "cannot serve HTTP");
        }
    });
}

async fn health(State(process): State<Process>) -> (StatusCode, String) {
    if let Err(stuck) = process.membership.heartbeat.require_recent() {
        return (StatusCode::SERVICE_UNAVAILABLE, format!("{stuck}\n"));
    }
    match process.actors.deaths().borrow().as_slice() {
        [] => (StatusCode::OK, "ok\n".into()),
        dead => (StatusCode::SERVICE_UNAVAILABLE, format!("dead actors: {}\n", dead.join(", "))),
    }
}

async fn readiness(State(process): State<Process>) -> (StatusCode, &'static str) {
    if process.membership.is_ready() {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "not synced with the hub, or not holding a Lease\n")
    }
}

async fn metrics(State(process): State<Process>) -> impl IntoResponse {
    ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], process.actors.metrics.render())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn health_fails_once_an_actor_has_died() {
        actix::System::new().block_on(async {
            let process = Process { actors: Actors::new(), membership: Arc::new(Membership::new()) };
            assert_eq!(health(State(process.clone())).await.0, StatusCode::OK);
            process.actors.run("broken", async {});
            process.actors.deaths().changed().await.unwrap();
            assert_eq!(health(State(process)).await, (StatusCode::SERVICE_UNAVAILABLE, "dead actors: broken\n".into()));
        });
    }
}
