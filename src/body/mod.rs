//! Bodies: as they are stored, on their way to a client, and read whole.

mod collect;
mod content;
mod file;
pub mod http2;
mod in_place;
mod outgoing;

pub use self::collect::{Bounds, Reservation, Stop, collect};
pub use self::content::{Content, SEGMENT, Slicing};
pub use self::file::{CHUNK, FileBody};
pub use self::in_place::{Holding, collect_in_place, collect_in_place_while, collect_in_place_within};
pub use self::outgoing::{Body, BodyStream, Counted, Polled, UNCOUNTED};
