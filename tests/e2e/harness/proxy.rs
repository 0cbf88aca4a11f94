//! A proxy in front of one API server, which records requests and injects faults.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    Router,
    body::{Body, to_bytes},
    extract::{Request, State},
    response::{IntoResponse, Response},
};
use fairlead::local::Fleet;
use futures::StreamExt;
use http::{StatusCode, header};
use parking_lot::Mutex;
use serde_json::json;
use tokio::{net::TcpListener, sync::watch};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{RUNTIME, api::Api, eventually, objects::spec, world::World};

#[derive(Clone, Debug)]
pub struct Seen {
    pub method: String,
    pub uri: String,
    pub at: Instant,
}

impl Seen {
    pub fn is_lease(&self) -> bool {
        self.uri.contains("/leases")
    }

    pub fn is_write(&self) -> bool {
        self.method != "GET" && !self.is_lease() && !self.uri.contains("dryRun")
    }
}

pub enum Fault {
    None,
    Hang,
    Refuse(u16),
    /// The client gets this, as from an API that the server does not have.
    Answer(serde_json::Value),
    /// 429, with this Retry-After.
    Throttle(u32),
    /// The server does it, and the client hears that it failed.
    LoseReply,
    /// The client hears at once that it failed, and the server gets it after this long.
    LandLate(Duration),
    /// The same, but the server gets it when the token is cancelled.
    LandWhen(CancellationToken),
    /// The client waits, and the server gets it when the token is cancelled.
    HoldUntil(CancellationToken),
    /// The server does it, and then this runs, and the client hears nothing.
    Then(Box<dyn FnOnce() + Send>),
    /// The body is changed on its way in, as by a mutating webhook.
    Mutate(fn(&mut serde_json::Value)),
}

type Rule = Box<dyn FnMut(&Seen) -> Fault + Send>;

struct Shared {
    upstream: kube::Client,
    rule: Mutex<Rule>,
    log: Mutex<Vec<Seen>>,
    streams: Mutex<CancellationToken>,
    /// Watches whose URI contains this deliver nothing for now.
    stalled: watch::Sender<Option<String>>,
    late: tokio_util::task::TaskTracker,
}

pub struct Proxy {
    pub url: String,
    shared: Arc<Shared>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl Proxy {
    /// Returns the flag that sends a replica through the proxy.
    pub fn before_hub(world: &World) -> (Self, String) {
        let proxy = Self::before(&world.fleet, &world.hub);
        let path = world.kubeconfig(&world.hub, json!({"server": proxy.url}), None);
        (proxy, format!("--kubeconfig={path}"))
    }

    /// Sends every replica through the proxy.
    pub fn before_member(world: &World, number: usize) -> Self {
        let proxy = Self::before(&world.fleet, &world.members[number - 1]);
        world.hub.patch(&format!("Cluster/member{number}"), spec(json!({"apiEndpoint": proxy.url})));
        proxy
    }

    pub fn before(fleet: &Fleet, server: &Api) -> Self {
        let mut config = kube::Config::new(server.url.parse().unwrap());
        let authority = pem::parse(std::fs::read(fleet.processes.dir().join("ca.crt")).unwrap()).unwrap();
        (config.root_cert, config.default_retry) = (Some(vec![authority.into_contents()]), false);
        RUNTIME.block_on(async {
            let shared = Arc::new(Shared {
                upstream: config.try_into().unwrap(),
                rule: Mutex::new(Box::new(|_| Fault::None)),
                log: Mutex::default(),
                streams: Mutex::default(),
                stalled: watch::Sender::new(None),
                late: Default::default(),
            });
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let url = format!("http://{}", listener.local_addr().unwrap());
            let routes = Router::new().fallback(handle).with_state(shared.clone());
            Self {
                url,
                shared,
                _server: AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, routes).into_future())),
            }
        })
    }

    pub fn inject(&self, rule: impl FnMut(&Seen) -> Fault + Send + 'static) {
        *self.shared.rule.lock() = Box::new(rule);
    }

    /// Does `cause`, and then `meanwhile` while the requests that `is_meant` picks are held up, once there is one.
    #[track_caller]
    pub fn interrupt(&self, is_meant: fn(&Seen) -> bool, cause: impl FnOnce(), meanwhile: impl FnOnce()) {
        let (arrived, release) = (CancellationToken::new(), CancellationToken::new());
        let (tell, hold) = (arrived.clone(), release.clone());
        self.inject(move |seen| {
            if !is_meant(seen) {
                return Fault::None;
            }
            tell.cancel();
            Fault::HoldUntil(hold.clone())
        });
        cause();
        eventually("the request's arrival", true, || arrived.is_cancelled());
        meanwhile();
        release.cancel();
    }

    /// Swallows everything, as a network partition does.
    pub fn black_out(&self) {
        self.inject(|_| Fault::Hang);
        self.stall_watches("");
    }

    pub fn stall_watches(&self, containing: &str) {
        self.shared.stalled.send_replace(Some(containing.into()));
    }

    pub fn sever_watches(&self) {
        std::mem::take(&mut *self.shared.streams.lock()).cancel();
    }

    pub fn heal(&self) {
        self.inject(|_| Fault::None);
        self.shared.stalled.send_replace(None);
    }

    pub fn has_late_requests(&self) -> bool {
        !self.shared.late.is_empty()
    }

    /// The requests since the last call.
    pub fn take_log(&self) -> Vec<Seen> {
        std::mem::take(&mut self.shared.log.lock())
    }
}

async fn handle(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    let (mut parts, body) = request.into_parts();
    let Ok(mut body) = to_bytes(body, usize::MAX).await else { return StatusCode::BAD_REQUEST.into_response() };
    let seen = Seen { method: parts.method.to_string(), uri: parts.uri.to_string(), at: Instant::now() };
    // Taken first, so that a watch which the rule let through is severed even if its reply has yet to begin.
    let severed = shared.streams.lock().clone();
    let fault = (shared.rule.lock())(&seen);
    shared.log.lock().push(seen.clone());
    if let Fault::Mutate(mutate) = fault {
        let mut object = serde_json::from_slice(&body).unwrap();
        mutate(&mut object);
        body = object.to_string().into();
    }
    [header::HOST, header::CONTENT_LENGTH].iter().for_each(|name| drop(parts.headers.remove(name)));
    let upstream = shared.upstream.clone();
    let forward = async move { upstream.send(http::Request::from_parts(parts, body.into())).await };
    if let Fault::HoldUntil(token) = &fault {
        token.cancelled().await;
    }
    match fault {
        Fault::None | Fault::Mutate(_) | Fault::HoldUntil(_) => {
            return forward
                .await
                .map_or(StatusCode::BAD_GATEWAY.into_response(), |reply| relay(&shared, seen, severed, reply));
        }
        Fault::Hang => std::future::pending().await,
        Fault::Refuse(status) => return StatusCode::from_u16(status).unwrap().into_response(),
        Fault::Answer(body) => return body.to_string().into_response(),
        Fault::Throttle(seconds) => {
            return (StatusCode::TOO_MANY_REQUESTS, [(header::RETRY_AFTER, seconds)]).into_response();
        }
        Fault::LoseReply => drop(forward.await),
        Fault::LandLate(delay) => {
            drop(shared.late.spawn(async move { (tokio::time::sleep(delay).await, forward.await) }))
        }
        Fault::LandWhen(token) => drop(shared.late.spawn(async move { (token.cancelled().await, forward.await) })),
        Fault::Then(action) => {
            drop(forward.await);
            action();
            std::future::pending().await
        }
    }
    StatusCode::GATEWAY_TIMEOUT.into_response()
}

fn relay(
    shared: &Shared,
    seen: Seen,
    severed: CancellationToken,
    reply: http::Response<kube::client::Body>,
) -> Response {
    if !seen.uri.contains("watch=1") {
        return reply.map(Body::new);
    }
    let (severed, stalled) = (severed.cancelled_owned(), shared.stalled.subscribe());
    reply.map(|body| {
        let chunks = Body::new(body).into_data_stream().then(move |chunk| {
            let (mut stalled, uri) = (stalled.clone(), seen.uri.clone());
            async move {
                let _ = stalled.wait_for(|part| part.as_ref().is_none_or(|part| !uri.contains(part))).await;
                chunk
            }
        });
        Body::from_stream(chunks.take_until(severed))
    })
}
