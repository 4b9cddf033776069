//! Who gets a stateless reset, which tells a client that its connection is gone.
//!
//! quinn would send one for any packet with an unknown id. But a client that changes its address gives up its old id,
//! and its last packets from the old address may arrive after it has said so. A reset in answer to one of those makes
//! ngtcp2 end a connection that is well.
//!
//! So a reset goes at once only to an address whose connection has ended. That client may have missed the close, and
//! if it was downloading, it sends one burst of acknowledgements and then waits. Any other gets one if it keeps sending.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use hashlink::LruCache;
use parking_lot::Mutex;

/// How long the late packets from an old address may go on arriving.
const LATE_PACKETS: Duration = Duration::from_millis(250);
/// An address that has been forgotten is treated as any other.
const MAX_ADDRESSES: usize = 4096;

/// One listener's. It has the time from which each address is sent resets.
pub struct StatelessResets(Mutex<LruCache<SocketAddr, Instant>>);

impl Default for StatelessResets {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(MAX_ADDRESSES)))
    }
}

impl StatelessResets {
    /// Ports are used again, so what is known of the address is about an earlier client.
    pub fn note_opened(&self, client: SocketAddr) {
        self.0.lock().remove(&client);
    }

    pub fn note_ended(&self, client: SocketAddr, now: Instant) {
        self.0.lock().insert(client, now);
    }

    /// Call it for each packet with an unknown id.
    pub fn is_due(&self, sender: SocketAddr, now: Instant) -> bool {
        let mut due = self.0.lock();
        if let Some(from) = due.get(&sender) {
            return now >= *from;
        }
        due.insert(sender, now + LATE_PACKETS);
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(port: usize) -> SocketAddr {
        ([192, 0, 2, 1], port as u16).into()
    }

    #[test]
    fn a_sender_is_reset_if_it_keeps_sending_or_its_connection_has_ended() {
        let (resets, start) = (StatelessResets::default(), Instant::now());
        resets.note_ended(address(3), start);
        for (port, millis, expected) in
            [(3, 0, true), (1, 0, false), (2, 100, false), (1, 249, false), (1, 250, true), (2, 250, false)]
        {
            let now = start + Duration::from_millis(millis);
            assert_eq!(resets.is_due(address(port), now), expected, "port {port} at {millis} ms");
        }
    }

    #[test]
    fn a_new_connection_from_a_used_port_may_send_late_packets() {
        let (resets, now) = (StatelessResets::default(), Instant::now());
        resets.note_ended(address(1), now);
        resets.note_opened(address(1));
        assert!(!resets.is_due(address(1), now));
    }

    #[test]
    fn senders_are_bounded_in_number() {
        let (resets, now) = (StatelessResets::default(), Instant::now());
        assert!((0..2 * MAX_ADDRESSES).all(|port| !resets.is_due(address(port), now)));
        assert_eq!(resets.0.lock().len(), MAX_ADDRESSES);
    }
}
