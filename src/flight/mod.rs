//! Who is fetching what, and the body that many read while it is written.

mod fill;
mod hit_for_miss;
mod result;
mod sharing;
mod table;

pub use self::fill::{Fill, FillWriter, Reader};
pub use self::hit_for_miss::HitForMiss;
pub use self::result::{ErrorPage, FetchResult, Fetched, Shared};
pub use self::sharing::{Sharing, SharingNotes};
pub use self::table::{FetchScope, Flight, Flights, Permit, Waiter};
