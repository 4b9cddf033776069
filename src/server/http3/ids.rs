//! Connection ids, which say whose a datagram is. A UDP socket is shared by all threads, and after an upgrade by two
//! or more processes. So an id is the tag of one edge's listener, the number of a thread, and random bytes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use quinn::{ConnectionId, ConnectionIdGenerator};
use quinn_proto::InvalidCid;

use super::resets::StatelessResets;
use super::socket::ThreadSocket;

/// Ids pass between two releases in an upgrade, so their length and the tag's place must stay.
const LENGTH: usize = 13;

pub type Tag = [u8; 4];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Owner {
    pub tag: Tag,
    pub thread: u8,
}

/// The ids of one thread's endpoint.
#[derive(Clone)]
pub struct Ids {
    pub owner: Owner,
    pub socket: Arc<ThreadSocket>,
    pub resets: Arc<StatelessResets>,
}

impl Owner {
    /// RFC 8999, 5. A client's first id is its own choice of 8 bytes or more, so it names any tag and thread.
    pub fn of(datagram: &[u8]) -> Option<Self> {
        let is_long = datagram.first()? & 0x80 != 0;
        let (tag, rest) = datagram.get(if is_long { 6 } else { 1 }..)?.split_first_chunk()?;
        Some(Self { tag: *tag, thread: *rest.first()? })
    }

    fn new_id(self) -> ConnectionId {
        let mut id = random::<LENGTH>();
        id[..4].copy_from_slice(&self.tag);
        id[4] = self.thread;
        ConnectionId::new(&id)
    }
}

impl ConnectionIdGenerator for Ids {
    fn generate_cid(&mut self) -> ConnectionId {
        self.owner.new_id()
    }

    /// quinn asks only when the datagram that it has just read is for no connection, and sends a stateless reset on `Ok`.
    fn validate(&self, _: &ConnectionId) -> Result<(), InvalidCid> {
        match self.socket.last_sender() {
            Some(sender) if self.resets.is_due(sender, Instant::now()) => Ok(()),
            _ => Err(InvalidCid),
        }
    }

    fn cid_len(&self) -> usize {
        LENGTH
    }

    fn cid_lifetime(&self) -> Option<Duration> {
        None
    }
}

pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    // aws-lc ends the process rather than fail.
    aws_lc_rs::rand::fill(&mut bytes).ok();
    bytes
}

#[test]
fn an_id_names_its_owner_in_both_forms_of_header() {
    let owner = Owner { tag: [9, 8, 7, 6], thread: 5 };
    let id = owner.new_id();
    assert_ne!(id, owner.new_id());
    for header in [&[0x40][..], &[0xc0, 0, 0, 0, 1, 13]] {
        let datagram = [header, &id].concat();
        assert_eq!(Owner::of(&datagram), Some(owner));
        assert!((0..header.len() + 5).all(|length| Owner::of(&datagram[..length]).is_none()));
    }
}
