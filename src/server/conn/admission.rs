//! Whether there is room for one more connection.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;

use super::activity::Activity;
use super::footprint::{self, Footprint, Place};
use super::idle::Amount;
use crate::memory::{Part, Slack};
use crate::net::descriptors;
use crate::observe::Count;
use crate::server::workers::Assignment;
use crate::server::{Port, ServerContext};

/// How long a newcomer waits while idle connections are closing, or stalled clients are being dropped.
const ROOM_TIMEOUT: Duration = Duration::from_secs(3);
/// How long it waits at the limit on connections if none is closing. One may just be turning idle.
const GRACE: Duration = Duration::from_millis(100);
/// After a wait in vain, newcomers are refused at once for this long, so that a flood cannot fill the backlog.
const REFUSING: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(2);

#[derive(Clone, Copy)]
pub enum Transport {
    Tcp,
    Quic,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Lack {
    Connections,
    Memory,
}

/// A connection's state, and the thread that is to serve it.
pub type Admitted = (Arc<Activity>, Handle);

/// One listener's way of waiting for room. Later connections stay in the kernel's backlog meanwhile.
#[derive(Default)]
pub struct Admission {
    last_wait_in_vain: Option<Instant>,
}

impl Admission {
    pub async fn admit(
        &mut self,
        port: &Port,
        peer: IpAddr,
        assign: impl Fn(usize) -> Option<Assignment>,
        server: &ServerContext,
    ) -> Option<Admitted> {
        let mut began = None;
        loop {
            let lack = match port.try_admit(peer, Transport::Tcp, &assign, server) {
                Ok(admitted) => return Some(admitted),
                Err(lack) => lack,
            };
            let is_refusing = self.last_wait_in_vain.is_some_and(|time| time.elapsed() < REFUSING);
            let timeout = match lack {
                _ if port.private.is_some() => Duration::ZERO,
                _ if lack.dismiss_idle(server) => ROOM_TIMEOUT,
                _ if is_refusing => Duration::ZERO,
                Lack::Memory => ROOM_TIMEOUT,
                Lack::Connections => GRACE,
            };
            if began.get_or_insert_with(Instant::now).elapsed() >= timeout {
                if !timeout.is_zero() {
                    self.last_wait_in_vain = Some(Instant::now());
                }
                lack.report_refusal(server);
                return None;
            }
            tokio::time::sleep(RETRY).await;
        }
    }
}

impl Lack {
    /// It asks for more than one newcomer needs, so that the next ones do not each wait. False if none is leaving.
    pub fn dismiss_idle(self, server: &ServerContext) -> bool {
        let wanted = match self {
            Self::Connections => Amount { connections: 1 + server.visitor_count() / 64, bytes: 0 },
            Self::Memory => Amount { connections: 1, bytes: server.budget.excess(Part::Connections) },
        };
        server.idle.dismiss(wanted, true)
    }

    pub fn report_refusal(self, server: &ServerContext) {
        let cause = match self {
            Self::Connections => "`limits.connections`, or the limit on open files, is reached",
            Self::Memory => "`cache.visitor_memory` is used up",
        };
        tracing::warn!("cannot accept connections for now: {cause}");
        server.counters.add(Count::ConnectionsRefused, 1);
    }
}

impl Port {
    /// Private ports have a limit of their own and need no room, so that a flood of visitors cannot lock operators out.
    pub fn try_admit(
        &self,
        peer: IpAddr,
        transport: Transport,
        assign: impl Fn(usize) -> Option<Assignment>,
        server: &ServerContext,
    ) -> Result<Admitted, Lack> {
        let is_tls = self.tls.is_some();
        let is_visitor = self.private.is_none();
        if is_visitor && server.excess_connections() > 0 {
            server.budget.shortage.notify_one();
        }
        let public_limit =
            if self.beside_visitors { server.snapshot.load().config.limits.connections } else { 0 };
        let private_limit = if is_visitor { 0 } else { descriptors::plan().private };
        let assignment = assign(public_limit.saturating_add(private_limit)).ok_or(Lack::Connections)?;
        let runtime = assignment.runtime.clone();
        let descriptor = match transport {
            Transport::Tcp if is_visitor => Some(descriptors::for_visitor().ok_or(Lack::Connections)?),
            Transport::Tcp if self.beside_visitors => Some(descriptors::for_peer().ok_or(Lack::Connections)?),
            _ => None,
        };
        let place = Place::new(assignment, descriptor, is_visitor.then(|| server.visitor_tokens.token()));
        if !is_visitor {
            return Ok((Arc::new(Activity::new(peer, is_tls, Footprint::new(None, place), None)), runtime));
        }
        let (bytes, slack) = match transport {
            Transport::Tcp => (footprint::ACCEPTED + if is_tls { footprint::TLS } else { 0 }, Slack::None),
            // Its client can fall back to TCP, which takes less, so the last of the room is kept for that.
            Transport::Quic => (footprint::QUIC, Slack::LeaveLast),
        };
        let mut charge = server.budget.charge(Part::Connections, 0);
        if !charge.try_grow_within(bytes, slack) {
            return Err(Lack::Memory);
        }
        let footprint = Footprint::new(Some(charge), place);
        Ok((server.visitors.add(|entry| Activity::new(peer, is_tls, footprint, Some(entry))), runtime))
    }
}
