//! Who is fetching what, and the body that many read while it is written.

mod fill;
mod markers;
#[cfg(test)]
mod model;
mod table;

pub use self::fill::{Fill, FillWriter, Reader};
pub use self::markers::Markers;
pub use self::table::{Boarding, Flight, Flights, Landing, Manifest, Permit, Seat, Shared};
