//! HTTP/3. quinn speaks QUIC, and h3 keeps the control stream and codes the fields.
//!
//! h3 is never given a request's stream. It would buffer a frame of any length, end a body at an empty DATA frame,
//! and panic on one that is cut short. So the frames are taken apart here, and h3 sees only whole heads.

mod adapter;
mod connection;
mod control;
mod dispatch;
mod fields;
pub(super) mod frames;
mod ids;
mod link;
mod listener;
mod reader;
mod receive;
mod request;
mod resets;
mod send;
mod sharing;
mod socket;

pub use self::listener::open;
