//! A simulated network in front of one server: 200 ms there and back, 5 Mbit/s each way, and a NAT that can forget.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::mpsc,
    time::{Instant, sleep_until},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{RUNTIME, api::Api};

const ONE_WAY: Duration = Duration::from_millis(100);
const TIME_FOR_A_BYTE: Duration = Duration::from_nanos(1600);

pub struct Link {
    /// Its host is not in the server's certificate.
    pub url: String,
    state: Arc<Mutex<CancellationToken>>,
    _server: AbortOnDropHandle<()>,
}

impl Link {
    pub fn to(server: &Api) -> Self {
        let (upstream, state) = (server.url.replace("https://", ""), Arc::new(Mutex::new(CancellationToken::new())));
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.2:0")).unwrap();
        let (url, current) = (format!("https://{}", listener.local_addr().unwrap()), state.clone());
        let serve = async move {
            let (wires, mut connections) = (Arc::new([(); 2].map(|()| Mutex::new(Instant::now()))), Vec::new());
            while let Ok((near, _)) = listener.accept().await {
                let (upstream, wires, forgotten) = (upstream.clone(), wires.clone(), current.lock().clone());
                connections.push(AbortOnDropHandle::new(tokio::spawn(async move {
                    let (mut near, Ok(mut far)) = (near, TcpStream::connect(upstream).await) else { return };
                    let ((from_near, to_near), (from_far, to_far)) = (near.split(), far.split());
                    tokio::select! {
                        () = carry(from_near, to_far, &wires[0]) => {}
                        () = carry(from_far, to_near, &wires[1]) => {}
                        // Both ends stay open, and nothing arrives any more.
                        () = forgotten.cancelled() => std::future::pending().await,
                    }
                })));
            }
        };
        Self { url, state, _server: AbortOnDropHandle::new(RUNTIME.spawn(serve)) }
    }

    pub fn forget_connections(&self) {
        std::mem::take(&mut *self.state.lock()).cancel();
    }
}

/// `wire` is when the direction that all connections share is next free.
async fn carry(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin, wire: &Mutex<Instant>) {
    let (send, mut under_way) = mpsc::channel::<(Instant, Vec<u8>)>(16);
    let read = async move {
        let mut buffer = [0; 16384];
        while let Ok(length @ 1..) = from.read(&mut buffer).await {
            let sent = {
                let mut free = wire.lock();
                *free = Instant::now().max(*free) + TIME_FOR_A_BYTE * length as u32;
                *free
            };
            let _ = send.send((sent + ONE_WAY, buffer[..length].into())).await;
        }
    };
    let write = async {
        while let Some((arrival, bytes)) = under_way.recv().await {
            sleep_until(arrival).await;
            let _ = to.write_all(&bytes).await;
        }
    };
    tokio::join!(read, write);
}
