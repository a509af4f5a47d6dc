//! From a socket to requests: TLS or not, and the limits on connections and on a request's head.

use std::collections::VecDeque;
use std::io::{self, Cursor};
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use axum::http::StatusCode;
use axum::{Extension, Router};
use dunlin_common::Error;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::mpsc::Receiver;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tower_layer::Layer;

use crate::Refusal;

const TLS_FIRST_BYTE: u8 = 22;
/// Connections that have shown a token. With the next, well within a process's usual 1,024 files.
const SEATS_MAX: usize = 512;
/// Connections that have not. The oldest gives way to a new one, so they cannot shut users out.
const STRANGERS_MAX: usize = 256;
const HEAD_BYTES_MAX: usize = 32_000;
/// As many as hyper reads.
const HEADERS_MAX: usize = 100;
/// For each of the TLS handshake, the first request's head, and any body.
pub const PATIENCE: Duration = Duration::from_secs(10);
/// From one answer to the end of the next request's head.
const IDLE_PATIENCE: Duration = Duration::from_secs(30);
/// Closing on unread bytes resets a connection, and the client would never see why it was refused.
const LINGER: Duration = Duration::from_secs(2);

pub struct Connection {
    pub is_encrypted: bool,
    pub peer: IpAddr,
    /// Which of this machine's addresses was dialled.
    pub local: IpAddr,
    seats: Arc<Semaphore>,
    seat: OnceLock<OwnedSemaphorePermit>,
    displaced: Notify,
}

impl Connection {
    /// Keeps the connection from being displaced, now that it has shown a token.
    pub fn take_seat(&self) -> Result<(), Refusal> {
        if self.seat.get().is_none() {
            _ = self.seat.set(self.seats.clone().try_acquire_owned().map_err(|_| crowded())?);
        }
        Ok(())
    }
}

fn crowded() -> Refusal {
    let error = Error::unreachable("the server has too many connections open").remedy("try again in a moment");
    Refusal::new(StatusCode::SERVICE_UNAVAILABLE, error)
}

pub fn too_slow() -> Refusal {
    let error = Error::invalid(format!("the request did not arrive within {} s", PATIENCE.as_secs()));
    Refusal::new(StatusCode::REQUEST_TIMEOUT, error.remedy("send it again"))
}

pub fn cut_short() -> Refusal {
    Error::invalid("the request was cut short").remedy("send it again").into()
}

pub async fn accept(router: Router, tls: TlsAcceptor, mut sockets: Receiver<(TcpStream, SocketAddr)>) {
    let (seats, mut strangers) = (Arc::new(Semaphore::new(SEATS_MAX)), VecDeque::<Weak<Connection>>::new());
    while let Some((socket, peer)) = sockets.recv().await {
        // The port has waited for the first byte already.
        let mut first = [0];
        let (Ok(_), Ok(local)) = (socket.peek(&mut first).await, socket.local_addr()) else { continue };
        let connection = Arc::new(Connection {
            is_encrypted: first == [TLS_FIRST_BYTE],
            peer: peer.ip().to_canonical(),
            local: local.ip().to_canonical(),
            seats: seats.clone(),
            seat: OnceLock::new(),
            displaced: Notify::new(),
        });
        strangers.retain(|stranger| stranger.upgrade().is_some_and(|stranger| stranger.seat.get().is_none()));
        if strangers.len() == STRANGERS_MAX
            && let Some(oldest) = strangers.pop_front().and_then(|oldest| oldest.upgrade())
        {
            oldest.displaced.notify_one();
        }
        strangers.push_back(Arc::downgrade(&connection));
        let (router, tls) = (router.clone(), tls.clone());
        tokio::spawn(async move {
            let served = async {
                if connection.is_encrypted {
                    converse(timeout(PATIENCE, tls.accept(socket)).await??, router, &connection).await
                } else {
                    converse(socket, router, &connection).await
                }
            };
            tokio::select! {
                served = served => served.unwrap_or_else(|error| tracing::debug!(%peer, "HTTP ended badly: {error}")),
                () = connection.displaced.notified() => {}
            }
        });
    }
}

async fn converse(stream: impl AsyncRead + AsyncWrite, router: Router, connection: &Arc<Connection>) -> io::Result<()> {
    let (mut reader, mut writer) = tokio::io::split(stream);
    let served = match timeout(PATIENCE, first_head(&mut reader)).await.unwrap_or_else(|_| Err(too_slow())) {
        Ok(head) => {
            let stream = TokioIo::new(tokio::io::join(Cursor::new(head).chain(&mut reader), &mut writer));
            let service = TowerToHyperService::new(Extension(connection.clone()).layer(router));
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(IDLE_PATIENCE).max_buf_size(2 * HEAD_BYTES_MAX);
            http.serve_connection(stream, service).await.map_err(io::Error::other)
        }
        Err(refusal) => writer.write_all(&refusal.into_bytes()).await,
    };
    let linger = async {
        _ = writer.shutdown().await;
        tokio::io::copy(&mut reader, &mut tokio::io::sink()).await
    };
    _ = timeout(LINGER, linger).await;
    served
}

/// Read ahead of hyper, which keeps such limits too but refuses without saying why.
async fn first_head(reader: &mut (impl AsyncRead + Unpin)) -> Result<Vec<u8>, Refusal> {
    let (mut read, mut scanned, mut lines) = (Vec::with_capacity(1024), 0, 0);
    while reader.read_buf(&mut read).await.is_ok_and(|count| count > 0) {
        for end in (scanned..read.len().min(HEAD_BYTES_MAX)).filter(|&end| read[end] == b'\n') {
            if lines > HEADERS_MAX + 1 {
                break;
            }
            if read[..end].ends_with(b"\n\r") || read[..end].ends_with(b"\n") {
                return Ok(read);
            }
            lines += 1;
        }
        if read.len() >= HEAD_BYTES_MAX || lines > HEADERS_MAX + 1 {
            let limit =
                format!("the request's head is over the limit of {HEAD_BYTES_MAX} bytes or {HEADERS_MAX} headers");
            return Err(Refusal::new(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, Error::invalid(limit)));
        }
        scanned = read.len();
    }
    Err(cut_short())
}
