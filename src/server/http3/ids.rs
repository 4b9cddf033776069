//! Connection ids, which say whose a datagram is. A UDP socket is shared by all threads, and after an upgrade by two
//! or more processes. So an id is the tag of one edge's listener, the number of a thread, and random bytes.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use quinn::{ConnectionId, ConnectionIdGenerator};
use quinn_proto::InvalidCid;

/// Ids pass between two releases in an upgrade, so their length and the tag's place must stay.
const LENGTH: usize = 13;
/// How long packets with an unknown id are ignored before one is answered with a stateless reset.
///
/// A client that changes its address gives up its old id, and its last packets from the old address may arrive after
/// it has said so. A reset in answer to one of those would make ngtcp2 end a connection that is well. A client whose
/// connection is really gone keeps sending, and is told.
const LATE_PACKETS: Duration = Duration::from_millis(250);

pub type Tag = [u8; 4];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Owner {
    pub tag: Tag,
    pub thread: u8,
}

impl Owner {
    /// RFC 8999, 5. A client's first id is its own choice of 8 bytes or more, so it names any tag and thread.
    pub fn of(datagram: &[u8]) -> Option<Self> {
        let is_long = datagram.first()? & 0x80 != 0;
        let (tag, rest) = datagram.get(if is_long { 6 } else { 1 }..)?.split_first_chunk()?;
        Some(Self { tag: *tag, thread: *rest.first()? })
    }
}

/// The ids of one thread's endpoint.
pub struct Ids {
    owner: Owner,
    /// When each unknown id was first seen. An id's last byte chooses its place, which it takes from any other.
    unknown: Mutex<[Option<(ConnectionId, Instant)>; 256]>,
}

impl Ids {
    pub fn new(owner: Owner) -> Self {
        Self { owner, unknown: Mutex::new([None; 256]) }
    }

    fn is_reset_due(&self, id: ConnectionId, now: Instant) -> bool {
        let place = &mut self.unknown.lock()[usize::from(id.last().copied().unwrap_or(0))];
        let first_seen = place.filter(|(known, _)| *known == id).map_or(now, |(_, time)| time);
        *place = Some((id, first_seen));
        now - first_seen >= LATE_PACKETS
    }
}

impl ConnectionIdGenerator for Ids {
    fn generate_cid(&mut self) -> ConnectionId {
        let mut id = random::<LENGTH>();
        id[..4].copy_from_slice(&self.owner.tag);
        id[4] = self.owner.thread;
        ConnectionId::new(&id)
    }

    /// quinn asks only about an id that no connection has, and sends a stateless reset if it is valid.
    fn validate(&self, id: &ConnectionId) -> Result<(), InvalidCid> {
        self.is_reset_due(*id, Instant::now()).then_some(()).ok_or(InvalidCid)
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
    let mut ids = Ids::new(owner);
    let id = ids.generate_cid();
    assert_ne!(id, ids.generate_cid());
    for header in [&[0x40][..], &[0xc0, 0, 0, 0, 1, 13]] {
        let datagram = [header, &id].concat();
        assert_eq!(Owner::of(&datagram), Some(owner));
        assert!((0..header.len() + 5).all(|length| Owner::of(&datagram[..length]).is_none()));
    }
}

#[test]
fn an_unknown_id_is_reset_only_if_its_packets_keep_coming() {
    let ids = Ids::new(Owner { tag: [0; 4], thread: 0 });
    let [one, with_same_place, other] = [[1, 7], [2, 7], [1, 8]].map(|bytes| ConnectionId::new(&bytes));
    let start = Instant::now();
    for (id, millis, expected) in [
        (one, 0, false),
        (other, 100, false),
        (one, 249, false),
        (one, 250, true),
        (other, 250, false),
        (one, 251, true),
        (with_same_place, 300, false),
        (other, 350, true),
        (with_same_place, 550, true),
    ] {
        assert_eq!(
            ids.is_reset_due(id, start + Duration::from_millis(millis)),
            expected,
            "{id} at {millis} ms"
        );
    }
}
