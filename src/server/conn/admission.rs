//! Whether there is room for one more connection.

use std::net::IpAddr;
use std::sync::Arc;

use tokio::runtime::Handle;

use super::activity::Activity;
use super::footprint;
use crate::memory::{Part, Slack};
use crate::net::descriptors;
use crate::observe::Count;
use crate::server::workers::Assignment;
use crate::server::{Port, ServerContext};

pub enum Transport {
    Tcp,
    Quic,
}

impl Port {
    /// Private ports have a limit of their own and need no room, so that a flood of visitors cannot lock operators out.
    pub fn admit(
        &self,
        peer: IpAddr,
        transport: Transport,
        assign: impl Fn(usize) -> Option<Assignment>,
        server: &ServerContext,
    ) -> Option<(Arc<Activity>, Handle)> {
        let refuse = |cause: &str| {
            tracing::warn!("cannot accept connections for now: {cause}");
            server.counters.add(Count::ConnectionsRefused, 1);
            None
        };
        let is_tls = self.tls.is_some();
        let mut charge = server.budget.charge(Part::Connections, 0);
        let public_limit = if self.beside_visitors { server.connection_limit() } else { 0 };
        let limit = public_limit + self.private.as_ref().map_or(0, |_| descriptors::plan().private);
        if self.beside_visitors && server.visitors.count() >= public_limit - public_limit / 8 {
            server.budget.shortage.notify_one();
        }
        let Some(assignment) = assign(limit) else {
            return refuse("`limits.connections`, or the limit on open files, is reached");
        };
        let runtime = assignment.runtime.clone();
        let (bytes, slack) = match transport {
            Transport::Tcp => {
                (footprint::ACCEPTED + if is_tls { footprint::TLS } else { 0 }, Slack::Newcomer)
            }
            // Its client can fall back to TCP, which takes less, so the last of the room is kept for that.
            Transport::Quic => (footprint::QUIC, Slack::LeaveLast),
        };
        if self.private.is_some() {
            return Some((Arc::new(Activity::new(peer, is_tls, None, assignment, None)), runtime));
        }
        if !charge.try_grow_within(bytes, slack) {
            return refuse("`cache.visitor_memory` is used up");
        }
        Some((
            server.visitors.add(|entry| Activity::new(peer, is_tls, Some(charge), assignment, Some(entry))),
            runtime,
        ))
    }
}
