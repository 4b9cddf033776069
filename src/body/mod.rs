//! Bodies: as they are stored, on their way to a client, and read whole.

mod content;
mod file;
mod gather;
mod outgoing;

pub use self::content::{Content, SEGMENT, Slicing};
pub use self::file::{CHUNK, FileBody};
pub use self::gather::{Gathered, gather};
pub use self::outgoing::{Body, BodyStream, InMemory, Polled};
