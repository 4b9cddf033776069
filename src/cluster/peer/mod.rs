//! Talking to one other node. `fetch/` decides when to ask, and `proxy/` answers.

mod client;
mod wire;

pub use self::client::{Dialer, Peer, PeerBody};
pub use self::wire::{
    ACME, CHANGED, COOKIE_NAMES, CopyDetails, FETCH, PING, PeerReply, PeerRequest, Want, attach_timing,
    take_timing,
};
