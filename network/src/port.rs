//! The server's one port: tells libp2p from everything else by the first byte.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

pub type Accepted = (TcpStream, SocketAddr);

/// The length of `/multistream/1.0.0\n`. HTTP starts with a letter, and TLS with 22.
const LIBP2P_FIRST_BYTE: u8 = 19;
/// Sent before libp2p's own on a connection that is for relaying.
pub const RELAY_FIRST_BYTE: u8 = 18;
/// How long a connection may take to send its first byte and be taken from the queue.
const FIRST_BYTE_TIMEOUT: Duration = Duration::from_secs(10);
const QUEUED_CONNECTIONS_MAX: usize = 128;
/// Lets descriptors come free without spinning.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

pub fn queue() -> (mpsc::Sender<Accepted>, mpsc::Receiver<Accepted>) {
    mpsc::channel(QUEUED_CONNECTIONS_MAX)
}

#[derive(Clone)]
pub struct Queues {
    pub links: mpsc::Sender<Accepted>,
    pub relaying: mpsc::Sender<Accepted>,
    pub others: mpsc::Sender<Accepted>,
}

pub async fn accept(listener: TcpListener, queues: Queues) {
    let mut failing = false;
    loop {
        match listener.accept().await {
            Ok(accepted) => {
                failing = false;
                tokio::spawn(timeout(FIRST_BYTE_TIMEOUT, sort(accepted, queues.clone())));
            }
            Err(error) => {
                if !std::mem::replace(&mut failing, true) {
                    tracing::warn!("connections cannot be accepted for now: {error}");
                }
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

async fn sort(mut accepted: Accepted, queues: Queues) -> io::Result<()> {
    let mut first = [0];
    accepted.0.set_nodelay(true)?;
    if accepted.0.peek(&mut first).await? == 0 {
        return Ok(());
    }
    let queue = match first {
        [LIBP2P_FIRST_BYTE] => queues.links,
        [RELAY_FIRST_BYTE] => accepted.0.read_u8().await.map(|_| queues.relaying)?,
        _ => queues.others,
    };
    queue.send(accepted).await.map_err(io::Error::other)
}
