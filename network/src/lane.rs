//! Messages on one stream, cut into frames that take turns, so that none waits for another's end.
//!
//! A frame is the message's kind (1 byte), number (8) and whole length (4), little-endian, and then
//! the next `CHUNK_BYTES` of it, or the rest if that is less.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use dunlin_common::codec::MESSAGE_BYTES_MAX;
use futures::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;

/// Room for the facts about over 20,000 members.
pub const GOSSIP_BYTES_MAX: usize = 16 << 20;
const HEADER_BYTES: usize = 13;
/// With its header, one of yamux's frames.
pub const CHUNK_BYTES: usize = crate::muxer::FRAME_BYTES - HEADER_BYTES;
/// A buffer is at most this many times what has arrived. Doubling would copy much more.
const GROWTH: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// A request for the server's `Handler`.
    Call,
    /// A request about membership.
    Gossip,
    Reply,
    Ping,
    /// A ping from an end that has no more use for the link.
    Idle,
}

impl Kind {
    const ALL: [Self; 5] = [Self::Call, Self::Gossip, Self::Reply, Self::Ping, Self::Idle];

    fn bytes_max(self) -> usize {
        match self {
            Self::Call | Self::Reply => MESSAGE_BYTES_MAX,
            Self::Gossip => GOSSIP_BYTES_MAX,
            Self::Ping | Self::Idle => 0,
        }
    }
}

pub struct Outgoing {
    pub kind: Kind,
    pub number: u64,
    /// At most `MESSAGE_BYTES_MAX`. Shared with a caller that may have to repeat it.
    pub body: Arc<Vec<u8>>,
}

/// Sends what is queued, until the stream fails or the queue closes.
pub async fn write(
    mut stream: impl AsyncWrite + Unpin,
    mut queue: mpsc::UnboundedReceiver<Outgoing>,
) -> io::Result<()> {
    let mut turns = VecDeque::new();
    let mut frames = Vec::new();
    loop {
        if turns.is_empty() {
            stream.flush().await?;
            let Some(message) = queue.recv().await else { return Ok(()) };
            turns.push_back((message, 0));
        }
        turns.extend(std::iter::from_fn(|| queue.try_recv().ok()).map(|message| (message, 0)));
        while frames.len() < CHUNK_BYTES
            && let Some((message, sent)) = turns.pop_front()
        {
            let end = message.body.len().min(sent + CHUNK_BYTES);
            frames.push(message.kind as u8);
            frames.extend(message.number.to_le_bytes());
            frames.extend((message.body.len() as u32).to_le_bytes());
            frames.extend_from_slice(&message.body[sent..end]);
            if end < message.body.len() {
                turns.push_back((message, end));
            }
        }
        stream.write_all(&frames).await?;
        frames.clear();
    }
}

/// Delivers whole messages until the stream fails or ends. Sets `heard` whenever any byte arrives.
pub async fn read(
    mut stream: impl AsyncRead + Unpin,
    heard: &AtomicBool,
    mut deliver: impl FnMut(Kind, u64, Vec<u8>),
) -> io::Result<()> {
    let mut unfinished = HashMap::<_, Vec<u8>>::new();
    loop {
        let mut header = [0; HEADER_BYTES];
        fill(&mut stream, &mut header, heard).await?;
        let [kind, number @ .., a, b, c, d] = header;
        let kind = *Kind::ALL.get(usize::from(kind)).ok_or(io::ErrorKind::InvalidData)?;
        let (number, length) = (u64::from_le_bytes(number), u32::from_le_bytes([a, b, c, d]) as usize);
        let mut body = unfinished.remove(&(kind, number)).unwrap_or_default();
        let start = body.len();
        if !(start..=kind.bytes_max()).contains(&length) {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let end = length.min(start + CHUNK_BYTES);
        if end > body.capacity() {
            body.try_reserve_exact(length.min(end.saturating_mul(GROWTH)) - start)?;
        }
        body.resize(end, 0);
        fill(&mut stream, &mut body[start..], heard).await?;
        if end == length {
            deliver(kind, number, body);
        } else {
            unfinished.insert((kind, number), body);
        }
        // yamux's streams never yield while they have data.
        tokio::task::consume_budget().await;
    }
}

async fn fill(stream: &mut (impl AsyncRead + Unpin), mut buffer: &mut [u8], heard: &AtomicBool) -> io::Result<()> {
    while !buffer.is_empty() {
        let count = stream.read(buffer).await?;
        if count == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        heard.store(true, Ordering::Relaxed);
        buffer = &mut buffer[count..];
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn frames(bodies: &[Vec<u8>]) -> Vec<u8> {
        let (queue, queued) = mpsc::unbounded_channel();
        for (number, body) in (0..).zip(bodies) {
            queue.send(Outgoing { kind: Kind::Call, number, body: Arc::new(body.clone()) }).unwrap();
        }
        drop(queue);
        let mut wire = Vec::new();
        write(&mut wire, queued).await.unwrap();
        wire
    }

    async fn messages(wire: &[u8]) -> (Vec<(u64, Vec<u8>)>, io::ErrorKind) {
        let mut messages = Vec::new();
        let end = read(wire, &AtomicBool::default(), |_, number, body| messages.push((number, body))).await;
        (messages, end.unwrap_err().kind())
    }

    #[tokio::test]
    async fn messages_arrive_whole_and_the_short_overtake_the_long() {
        let mut random = fastrand::Rng::with_seed(1);
        let lengths = [9 * CHUNK_BYTES, 2 * CHUNK_BYTES + 1, CHUNK_BYTES + 1, CHUNK_BYTES, CHUNK_BYTES - 1, 1, 0];
        let bodies = lengths.map(|length| (0..length).map(|_| random.u8(..)).collect::<Vec<_>>());
        let (arrived, _) = messages(&frames(&bodies).await).await;
        assert_eq!(arrived.iter().map(|(number, _)| *number).collect::<Vec<_>>(), [3, 4, 5, 6, 2, 1, 0]);
        assert!(arrived.iter().all(|(number, body)| *body == bodies[*number as usize]));
    }

    #[tokio::test]
    async fn a_wrong_header_or_a_cut_message_delivers_nothing() {
        let wire = frames(&[vec![1; 2 * CHUNK_BYTES]]).await;
        assert_eq!(messages(&wire[..wire.len() - 1]).await, (vec![], io::ErrorKind::UnexpectedEof));
        let second_length = HEADER_BYTES + CHUNK_BYTES + 9;
        for (at, bytes) in [(0, &[9][..]), (9, &[0xff; 4]), (second_length, &[1, 0, 0, 0])] {
            let mut wire = wire.clone();
            wire[at..at + bytes.len()].copy_from_slice(bytes);
            assert_eq!(messages(&wire).await, (vec![], io::ErrorKind::InvalidData));
        }
    }
}
