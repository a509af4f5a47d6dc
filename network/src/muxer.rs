//! yamux with large frames. libp2p's own wrapper fixes them at 16 KiB, and each costs a task's wake-up.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use futures::future::{Ready, ok};
use futures::{AsyncRead, AsyncWrite};
use libp2p::core::muxing::{StreamMuxer, StreamMuxerEvent};
use libp2p::core::upgrade::{InboundConnectionUpgrade, OutboundConnectionUpgrade, UpgradeInfo};
use yamux::{Config, Connection, ConnectionError, Mode, Stream};

pub const FRAME_BYTES: usize = 128 << 10;

#[derive(Clone)]
pub struct Yamux {
    pub streams_max: usize,
}

pub struct Muxer<S> {
    connection: Connection<S>,
    /// Opened by the other end, and no more than `streams_max`.
    arrived: VecDeque<Stream>,
    taker: Option<Waker>,
}

impl Yamux {
    fn start<S: AsyncRead + AsyncWrite + Unpin>(self, socket: S, mode: Mode) -> Ready<Result<Muxer<S>, Infallible>> {
        let mut config = Config::default();
        config.set_max_num_streams(self.streams_max).set_split_send_size(FRAME_BYTES);
        ok(Muxer { connection: Connection::new(socket, config, mode), arrived: VecDeque::new(), taker: None })
    }
}

impl UpgradeInfo for Yamux {
    type Info = &'static str;
    type InfoIter = [&'static str; 1];

    fn protocol_info(&self) -> Self::InfoIter {
        ["/yamux/1.0.0"]
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> InboundConnectionUpgrade<S> for Yamux {
    type Output = Muxer<S>;
    type Error = Infallible;
    type Future = Ready<Result<Muxer<S>, Infallible>>;

    fn upgrade_inbound(self, socket: S, _: Self::Info) -> Self::Future {
        self.start(socket, Mode::Server)
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> OutboundConnectionUpgrade<S> for Yamux {
    type Output = Muxer<S>;
    type Error = Infallible;
    type Future = Ready<Result<Muxer<S>, Infallible>>;

    fn upgrade_outbound(self, socket: S, _: Self::Info) -> Self::Future {
        self.start(socket, Mode::Client)
    }
}

type Polled<T> = Poll<Result<T, ConnectionError>>;

impl<S: AsyncRead + AsyncWrite + Unpin> StreamMuxer for Muxer<S> {
    type Substream = Stream;
    type Error = ConnectionError;

    fn poll_inbound(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled<Stream> {
        self.taker = Some(cx.waker().clone());
        self.arrived.pop_front().map_or(Poll::Pending, |stream| Poll::Ready(Ok(stream)))
    }

    fn poll_outbound(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled<Stream> {
        self.connection.poll_new_outbound(cx)
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled<()> {
        self.connection.poll_close(cx)
    }

    /// Looking for new streams is what moves the bytes of all of them.
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled<StreamMuxerEvent> {
        loop {
            let stream = ready!(self.connection.poll_next_inbound(cx)).ok_or(ConnectionError::Closed)??;
            self.arrived.push_back(stream);
            self.taker.take().into_iter().for_each(Waker::wake);
        }
    }
}
