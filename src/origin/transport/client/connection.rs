//! One open connection to a server, by either version of HTTP.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::Either;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1};
use parking_lot::Mutex;

use super::http2::Multiplexed;
use crate::memory::Charge;
use crate::origin::transport::{Spelling, Upload};

/// What a request needs of a connection.
#[derive(Clone, Copy)]
pub struct Needs {
    /// The most header lines that it reads.
    pub header_lines: usize,
    /// Whether the letter case of a response's header names is to be remembered. HTTP/2 has none to pass on.
    pub header_case: bool,
    /// Over TLS, the server may still choose HTTP/1.1.
    pub http2: bool,
    /// How long it may sit unused.
    pub idle_timeout: Duration,
}

pub struct Connection {
    pub sender: Sender,
    /// A Unix socket has none.
    pub address: Option<SocketAddr>,
    pub opened_for: Needs,
    /// For the buffers that it has whether it is used or not.
    pub _charge: Option<Box<Charge>>,
}

pub enum Sender {
    /// With the way that the next request's header names are to be written.
    Http1(http1::SendRequest<Upload>, Arc<Mutex<Option<Spelling>>>),
    Http2(Multiplexed),
}

impl Connection {
    pub fn is_multiplexed(&self) -> bool {
        matches!(self.sender, Sender::Http2(_))
    }

    pub fn send(
        &mut self,
        request: Request<Upload>,
        spelling: Option<&Spelling>,
    ) -> impl Future<Output = Result<Response<Incoming>, TrySendError<Request<Upload>>>> + use<> {
        match &mut self.sender {
            Sender::Http1(sender, next) => {
                if let Some(spelling) = spelling {
                    *next.lock() = Some(spelling.clone());
                }
                Either::Left(sender.try_send_request(request))
            }
            Sender::Http2(sender) => Either::Right(Box::pin(sender.send(request))),
        }
    }

    /// For a request that is not tried again.
    pub async fn ask(&mut self, request: Request<Upload>) -> std::io::Result<Response<Incoming>> {
        self.send(request, None).await.map_err(|error| std::io::Error::other(error.into_error()))
    }

    /// Waits until its last response has been read. False if it has closed.
    pub async fn ready(&mut self) -> bool {
        match &mut self.sender {
            Sender::Http1(sender, _) => sender.ready().await.is_ok(),
            Sender::Http2(sender) => !sender.is_closed(),
        }
    }

    pub fn can_take(&self, needs: Needs) -> bool {
        self.opened_for.http2 == needs.http2
            && match &self.sender {
                Sender::Http1(sender, _) => {
                    self.opened_for.header_lines >= needs.header_lines
                        && self.opened_for.header_case >= needs.header_case
                        && sender.is_ready()
                }
                Sender::Http2(sender) => sender.has_room(),
            }
    }

    pub fn is_closed(&self) -> bool {
        match &self.sender {
            Sender::Http1(sender, _) => sender.is_closed(),
            Sender::Http2(sender) => sender.is_closed(),
        }
    }

    /// Another handle, for one more request, if it can carry several at once.
    pub fn share(&self) -> Option<Self> {
        let Sender::Http2(sender) = &self.sender else { return None };
        Some(Self { sender: Sender::Http2(sender.clone()), _charge: None, ..*self })
    }

    pub fn is_same(&self, other: &Self) -> bool {
        matches!((&self.sender, &other.sender), (Sender::Http2(one), Sender::Http2(other)) if one.is_same(other))
    }
}
