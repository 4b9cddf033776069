//! One connection to NATS, and the stream on it. It is not mended: whatever goes wrong, the node
//! starts over with a new one, and so checks the stream's identity again.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::time::Duration;

use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, push};
use async_nats::jetstream::{self, stream};
use async_nats::{Client, ConnectOptions, Event};
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rustls::sign::SingleCertAndKey;
use tokio_util::sync::CancellationToken;

use super::messages::Subjects;
use crate::config::{Nats, NatsServer};
use crate::net::{BoxError, client_tls};

pub const NATS_TIMEOUT: Duration = Duration::from_secs(2);
/// NATS may place a consumer on a server that has just died. So another is asked for after this long.
const CONSUMER_TIMEOUT: Duration = Duration::from_millis(300);
const RETENTION: Duration = Duration::from_secs(7 * 24 * 3600);
const MAX_STREAM_BYTES: i64 = 256 << 20;

pub struct Link {
    pub client: Client,
    pub stream: stream::Stream,
    pub broken: CancellationToken,
    /// The stream's own limit on an entry, as last heard. It is negative if there is none.
    pub max_entry: AtomicI32,
    jetstream: jetstream::Context,
    server: String,
}

impl Link {
    /// Creates the stream if it is missing. One that is there is used as it is.
    pub async fn open(nats: &Nats, server: &NatsServer, subjects: &Subjects) -> Result<Self, BoxError> {
        let broken = CancellationToken::new();
        let on_event = broken.clone();
        let options = options(nats, server)?.event_callback(move |event| {
            if matches!(event, Event::Disconnected | Event::Closed | Event::LameDuckMode) {
                on_event.cancel();
            }
            async {}
        });
        let client = tokio::time::timeout(NATS_TIMEOUT, options.connect(&*server.address)).await??;
        let mut jetstream = jetstream::new(client.clone());
        jetstream.set_timeout(NATS_TIMEOUT);
        let config = stream::Config {
            name: subjects.stream.clone(),
            subjects: vec![subjects.log.clone(), subjects.purge.clone(), subjects.member(">")],
            max_age: RETENTION,
            max_bytes: MAX_STREAM_BYTES,
            num_replicas: nats.replicas,
            ..Default::default()
        };
        let stream = jetstream.get_or_create_stream(config).await;
        let stream =
            stream.map_err(|error| format!("cannot open the stream; is JetStream on (-js)? {error}"))?;
        Ok(Self {
            max_entry: stream.cached_info().config.max_message_size.into(),
            client,
            stream,
            broken,
            jetstream,
            server: server.address.clone(),
        })
    }

    pub fn identity(&self) -> u64 {
        nanoseconds(self.stream.cached_info().created)
    }

    /// Resolves with its sequence once it is stored.
    pub async fn append(&self, subject: String, entry: Bytes) -> Result<u64, BoxError> {
        Ok(self.jetstream.publish(subject, entry).await?.await?.sequence)
    }

    /// The most bytes that the server and the stream take in one entry.
    pub fn max_payload(&self) -> usize {
        let of_stream = usize::try_from(self.max_entry.load(Relaxed)).ok().filter(|limit| *limit > 0);
        self.client.max_payload().min(of_stream.unwrap_or(usize::MAX))
    }

    pub async fn read(&self, from: DeliverPolicy, only: String) -> Result<push::Messages, BoxError> {
        let mut tries = FuturesUnordered::new();
        loop {
            tries.push(self.create_consumer(from, only.clone()));
            if let Ok(Some(first)) = tokio::time::timeout(CONSUMER_TIMEOUT, tries.next()).await {
                return first;
            }
        }
    }

    async fn create_consumer(&self, from: DeliverPolicy, only: String) -> Result<push::Messages, BoxError> {
        let config = push::Config {
            deliver_subject: self.client.new_inbox(),
            deliver_policy: from,
            filter_subject: only,
            ack_policy: AckPolicy::None,
            flow_control: true,
            idle_heartbeat: Duration::from_secs(5),
            memory_storage: true,
            num_replicas: 1,
            ..Default::default()
        };
        Ok(self.stream.create_consumer(config).await?.messages().await?)
    }

    /// Our own address on the route to the server. Connecting a UDP socket sends nothing.
    pub async fn local_ip(&self) -> Result<IpAddr, BoxError> {
        let mut addresses: Vec<_> = tokio::net::lookup_host(&self.server).await?.collect();
        addresses.sort_by_key(std::net::SocketAddr::is_ipv6);
        let server = addresses.first().ok_or("the NATS server has no address")?;
        let socket = std::net::UdpSocket::bind(if server.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" })?;
        socket.connect(server)?;
        Ok(socket.local_addr()?.ip())
    }
}

pub fn nanoseconds(time: impl Into<std::time::SystemTime>) -> u64 {
    time.into().duration_since(std::time::UNIX_EPOCH).unwrap_or_default().as_nanos() as u64
}

fn options(nats: &Nats, server: &NatsServer) -> Result<ConnectOptions, BoxError> {
    let mut tls = client_tls(&nats.ca)?;
    if let Some(files) = &nats.client_cert {
        tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(files.loaded.clone()));
    }
    let options = ConnectOptions::new().name("selvedge").max_reconnects(1).ignore_discovered_servers();
    let options = options.tls_client_config(tls).request_timeout(Some(NATS_TIMEOUT));
    let options = if server.tls { options.require_tls(true) } else { options.tls_optional() };
    let options = if nats.tls_first { options.tls_first() } else { options };
    let options = match (&server.user, &server.secret) {
        (Some(user), Some(password)) => options.user_and_password(user.clone(), password.expose().into()),
        (None, Some(token)) => options.token(token.expose().into()),
        (_, None) => options,
    };
    Ok(match &nats.credentials {
        Some(text) => options.credentials(text)?,
        None => options,
    })
}
