//! What the two processes of an upgrade say to each other, over the new one's standard input.

use serde::{Deserialize, Serialize};

use crate::edge::ports::Label;

/// Set for a process that is to take over.
pub const VARIABLE: &str = "SELVEDGE_TAKE_OVER";

/// The two may be different releases, so these must stay as they are.
#[derive(Serialize, Deserialize)]
pub enum Message {
    /// From the shell that starts the new process under systemd.
    Started(u32),
    /// It comes with the socket.
    Port(Label),
    NoMorePorts,
    Prepared,
    /// It may come with the socket for the copies in memory.
    Released,
    Serving,
    Failed(String),
}
