//! The connection that h3 is given. Its one-way streams are real, and its request streams are buffers in memory.

use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::{Buf, Bytes};
use h3::error::Code;
use h3::proto::varint::VarInt;
use h3::quic::{self, ConnectionErrorIncoming, StreamErrorIncoming, StreamId, WriteBuf};
use parking_lot::Mutex;

use super::control::OneWay;

pub type H3 = h3::server::Connection<Adapter, Bytes>;
type Polled<T> = Poll<Result<T, StreamErrorIncoming>>;

pub struct Adapter(h3_quinn::Connection, quinn::Connection);

/// Holds the one frame that h3 is about to read, or has just written. Nothing that h3 does with it has to wait.
#[derive(Clone, Default)]
pub struct Slot(Arc<Mutex<Option<Bytes>>>);

impl Adapter {
    pub fn new(connection: &quinn::Connection) -> Self {
        Self(h3_quinn::Connection::new(connection.clone()), connection.clone())
    }
}

impl quic::Connection<Bytes> for Adapter {
    type RecvStream = OneWay;
    type OpenStreams = Self;

    fn poll_accept_recv(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<Result<OneWay, ConnectionErrorIncoming>> {
        quic::Connection::<Bytes>::poll_accept_recv(&mut self.0, context).map_ok(OneWay::new)
    }

    /// The connection's own loop accepts requests.
    fn poll_accept_bidi(&mut self, _: &mut Context<'_>) -> Poll<Result<Slot, ConnectionErrorIncoming>> {
        Poll::Pending
    }

    fn opener(&self) -> Self {
        Self::new(&self.1)
    }
}

impl quic::OpenStreams<Bytes> for Adapter {
    type BidiStream = Slot;
    type SendStream = h3_quinn::SendStream<Bytes>;

    fn poll_open_bidi(&mut self, _: &mut Context<'_>) -> Polled<Slot> {
        Poll::Ready(Err(StreamErrorIncoming::Unknown("a server makes no request".into())))
    }

    fn poll_open_send(&mut self, context: &mut Context<'_>) -> Polled<Self::SendStream> {
        self.0.poll_open_send(context)
    }

    fn close(&mut self, code: Code, reason: &[u8]) {
        quic::OpenStreams::<Bytes>::close(&mut self.0, code, reason);
    }
}

impl Slot {
    pub fn put(&self, frame: Bytes) {
        *self.0.lock() = Some(frame);
    }

    pub fn take(&self) -> Option<Bytes> {
        self.0.lock().take()
    }
}

impl quic::RecvStream for Slot {
    type Buf = Bytes;

    fn poll_data(&mut self, _: &mut Context<'_>) -> Polled<Option<Bytes>> {
        Poll::Ready(Ok(self.take()))
    }

    fn stop_sending(&mut self, _: u64) {}

    fn recv_id(&self) -> StreamId {
        VarInt::from_u32(0).into()
    }
}

impl quic::SendStream<Bytes> for Slot {
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Polled<()> {
        Poll::Ready(Ok(()))
    }

    fn send_data<T: Into<WriteBuf<Bytes>>>(&mut self, frame: T) -> Result<(), StreamErrorIncoming> {
        let mut frame = frame.into();
        self.put(frame.copy_to_bytes(frame.remaining()));
        Ok(())
    }

    fn poll_finish(&mut self, _: &mut Context<'_>) -> Polled<()> {
        Poll::Ready(Ok(()))
    }

    fn reset(&mut self, _: u64) {}

    fn send_id(&self) -> StreamId {
        quic::RecvStream::recv_id(self)
    }
}

impl quic::BidiStream<Bytes> for Slot {
    type SendStream = Self;
    type RecvStream = Self;

    fn split(self) -> (Self, Self) {
        (self.clone(), self)
    }
}
