//! The connections to one API server. They are made anew when credentials have changed, or a network has lost them.

use std::{
    thread::{self, ThreadId},
    time::{Duration, Instant},
};

use dashmap::DashMap;
use hyper_timeout::TimeoutConnector;
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::client::{Body, ConfigExt};
use tower::{BoxError, ServiceBuilder};
use tower_http::decompression::DecompressionLayer;

use super::client::describe;
use crate::api::json::fingerprint;

/// How often credentials are looked at, and so at most how often a plugin is run on one thread.
const RECHECK: Duration = Duration::from_secs(5);
const RENEW_BEFORE_EXPIRY: SignedDuration = SignedDuration::from_secs(15);
/// For a connection's reads, and so for a reply's headers. An API server cuts its warnings off at about 8 KiB.
const LARGEST_BUFFER: usize = 16 << 10;

#[derive(Clone)]
struct Pool {
    client: kube::Client,
    /// A fingerprint of the files that its credentials came from.
    files: u64,
    checked: Instant,
    is_suspect: bool,
}

pub struct Pools {
    config: kube::Config,
    /// Each thread has its own sockets, since handing requests and replies between threads costs a third more CPU.
    by_thread: DashMap<ThreadId, Pool>,
}

impl Pools {
    pub fn new(config: kube::Config) -> Result<Self, String> {
        let pools = Self { config, by_thread: DashMap::new() };
        pools.on_this_thread().map(|_| pools)
    }

    pub fn on_this_thread(&self) -> Result<kube::Client, String> {
        let thread = thread::current().id();
        let known = self.by_thread.get(&thread).map(|known| known.clone());
        if let Some(known) = known.as_ref().filter(|known| known.checked.elapsed() < RECHECK) {
            return Ok(known.client.clone());
        }
        let files = self.files();
        let is_expiring = |until: Timestamp| Timestamp::now().duration_until(until) < RENEW_BEFORE_EXPIRY;
        let pool = match known {
            Some(known)
                if known.files == files
                    && !known.is_suspect
                    && !known.client.valid_until().is_some_and(is_expiring) =>
            {
                known
            }
            // Outside the map's lock, since this may run a credential plugin.
            known => match (self.connect(), known) {
                (Ok(client), _) => Pool { client, files, checked: Instant::now(), is_suspect: false },
                // A certificate may have been written and its key not yet, and the old pair may still be good.
                (Err(error), Some(known)) => {
                    tracing::warn!(error, "cannot renew credentials; using the old ones");
                    known
                }
                (Err(error), None) => return Err(error),
            },
        };
        self.by_thread.insert(thread, Pool { checked: Instant::now(), ..pool.clone() });
        Ok(pool.client)
    }

    /// Requests soon go over new connections, with credentials that were read again. Those in flight carry on.
    pub fn renew(&self) {
        self.by_thread.iter_mut().for_each(|mut pool| pool.is_suspect = true);
    }

    /// Like `renew`, from the very next request.
    pub fn close(&self) {
        self.by_thread.clear();
    }

    fn files(&self) -> u64 {
        let user = &self.config.auth_info;
        let read = |path: &Option<String>| std::fs::read(path.as_ref()?).ok();
        fingerprint(&[&user.client_certificate, &user.client_key, &user.token_file].map(read))
    }

    fn connect(&self) -> Result<kube::Client, String> {
        let mut config = self.config.clone();
        // kube would send the file's last newline too.
        if let Some(path) = config.auth_info.token_file.take().filter(|_| config.auth_info.token.is_none()) {
            let token = std::fs::read_to_string(&path).map_err(|error| format!("cannot read {path}: {error}"))?;
            config.auth_info.token = Some(token.trim_start_matches('\u{feff}').trim().into());
        }
        let plugin = config.auth_info.exec.as_ref().and_then(|exec| exec.command.clone());
        // Only kube's own client knows proxies, and when a plugin's certificate expires.
        let is_plain = config.proxy_url.is_none() && config.auth_info.exec.is_none();
        let client = if is_plain { with_small_buffers(&config) } else { kube::Client::try_from(config) };
        client.map_err(|error| match (&error, plugin) {
            (kube::Error::Auth(_), Some(plugin)) => {
                format!("cannot get credentials from {plugin}: {}", describe(&error))
            }
            _ => describe(&error),
        })
    }
}

/// kube lets each connection's buffer grow to 400 KiB and stay so, and a fleet has a dozen connections for each member.
fn with_small_buffers(config: &kube::Config) -> kube::Result<kube::Client> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let mut tls = TimeoutConnector::new(config.rustls_https_connector_with_connector(tcp)?);
    tls.set_connect_timeout(config.connect_timeout);
    tls.set_write_timeout(config.write_timeout);
    let mut pool = legacy::Client::builder(TokioExecutor::new());
    pool.pool_timer(TokioTimer::new()).http1_max_buf_size(LARGEST_BUFFER);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .layer(DecompressionLayer::new().gzip(!config.disable_compression))
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(pool.build::<_, Body>(tls));
    Ok(kube::Client::new(service, &config.default_namespace))
}
