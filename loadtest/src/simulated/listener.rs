//! TLS on loopback. Without it, a connection would cost the control plane less than one to a real member.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    path::Path,
    sync::Arc,
};

use anyhow::Result;
use axum::serve::Listener;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    task::JoinSet,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use crate::api::tls_provider;

/// Hundreds of members are dialled at once.
const BACKLOG: u32 = 4096;

pub struct TlsListener {
    socket: TcpListener,
    acceptor: TlsAcceptor,
    handshakes: JoinSet<io::Result<(TlsStream<TcpStream>, SocketAddr)>>,
}

impl TlsListener {
    pub async fn bind(dir: &Path) -> Result<Self> {
        let chain = vec![CertificateDer::from_pem_file(dir.join("tls.crt"))?];
        let key = PrivateKeyDer::from_pem_file(dir.join("tls.key"))?;
        let config =
            rustls::ServerConfig::builder_with_provider(tls_provider().into()).with_safe_default_protocol_versions()?;
        let config = config.with_no_client_auth().with_single_cert(chain, key)?;
        let socket = TcpSocket::new_v4()?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        Ok(Self { socket: socket.listen(BACKLOG)?, acceptor: Arc::new(config).into(), handshakes: JoinSet::new() })
    }
}

impl Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            tokio::select! {
                (stream, peer) = Listener::accept(&mut self.socket) => {
                    let acceptor = self.acceptor.clone();
                    self.handshakes.spawn(async move {
                        stream.set_nodelay(true)?;
                        Ok((acceptor.accept(stream).await?, peer))
                    });
                }
                Some(finished) = self.handshakes.join_next() => {
                    if let Ok(Ok(connection)) = finished {
                        return connection;
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }
}
