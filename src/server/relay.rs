//! After an upgrade, a client may send one more request on a connection that the old process has. Closing that
//! connection would fail the request, and answering it could undo a purge. So it is relayed to the process that
//! serves, over a new pair of sockets. Every process inherits the same relay, so it reaches the newest.

use std::io;
use std::net::IpAddr;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use http::{Request, Response, Version, header};
use http_body_util::BodyExt;
use serde::{Deserialize, Serialize};

use crate::invalidate::{Handed, Receipt};
use crate::net::{BoxError, Channel, unix};
use crate::origin::Upload;
use crate::origin::transport::client::connect;
use crate::origin::transport::client::exchange::Listener;
use crate::origin::transport::{Connection, Needs, RequestHead};
use crate::policy::headers::spelling::Spelling;

#[derive(Clone)]
pub struct Relay(Arc<Channel>);

/// What the new process is told of a relayed connection. The two may be different releases.
#[derive(Serialize, Deserialize)]
pub struct Ticket {
    pub destination: Destination,
    pub peer: IpAddr,
    pub tls: bool,
    #[serde(default)]
    pub could_use_udp: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Destination {
    Visitors,
    /// The port for operators or for peers that is bound here.
    Private(String),
    /// Takes the purges of the old process itself.
    Handover,
}

impl Relay {
    pub fn new(socket: socket2::Socket) -> io::Result<Self> {
        Ok(Self(Arc::new(Channel::new(socket)?)))
    }

    pub(super) async fn send(
        &self,
        ticket: &Ticket,
        request: Request<Upload>,
        spelling: Option<Spelling>,
    ) -> io::Result<Response<Box<Connection>>> {
        let (ours, theirs) = UnixStream::pair()?;
        self.0.send(ticket, Some(theirs.as_fd())).await?;
        drop(theirs);
        let needs = Needs::once(request.version() >= Version::HTTP_2);
        let mut connection = connect::over(unix::as_stream(ours)?, needs, None).await?;
        let (parts, upload) = request.into_parts();
        let head = RequestHead { spelling: spelling.as_ref(), ..RequestHead::of(&parts) };
        let response =
            connection.send(&head, upload, Listener { keeps_spelling: true, on_hints: None }).await?;
        Ok(response.map(|()| connection))
    }

    pub async fn hand_on(self, handed: Handed) -> Result<Receipt, String> {
        let exchange = async {
            let request = Request::post("/").header(header::HOST, "localhost");
            let request = request.body(Upload::bytes(serde_json::to_vec(&handed)?.into()))?;
            let ticket = Ticket {
                destination: Destination::Handover,
                peer: unix::PEER,
                tls: false,
                could_use_udp: false,
            };
            let answer = self.send(&ticket, request, None).await?.collect().await?.to_bytes();
            Ok::<_, BoxError>(serde_json::from_slice(&answer)?)
        };
        exchange
            .await
            .unwrap_or_else(|error| Err(format!("has not reached the process that took over ({error})")))
    }
}
