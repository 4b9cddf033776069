//! While a site's slots at the origin are in demand, a response that is passed on is read into spare memory before it is
//! sent. Its slot is then free for the next request, however slowly its visitor reads.

use std::sync::Arc;
use std::time::Duration;

use crate::body::{Body, Bounds, collect_in_place_within};
use crate::memory::{Budget, Charge, Part};

/// The buffers on the way take a body of up to this size anyway.
const SMALL: u64 = 32 << 10;
const MAX_LENGTH: u64 = 1 << 20;
/// An origin that has stated a length has the whole body ready.
const WHOLE_TIMEOUT: Duration = Duration::from_secs(1);
/// Any other may be sending a page as it is made, and its visitor can use the start.
const STREAMED_TIMEOUT: Duration = Duration::from_millis(100);

/// The room to read `body` ahead, if that is worthwhile. It leaves half of the part to those who cannot do without.
#[inline]
pub fn room_for(body: &mut Body, budget: &Arc<Budget>) -> Option<Charge> {
    let length = body.remaining().unwrap_or(MAX_LENGTH);
    if length <= SMALL || length > MAX_LENGTH {
        return None;
    }
    // An event stream's place is under a cap of its own, which has no overflow.
    let slots = body.slot()?.cap().filter(|cap| cap.overflow.is_some())?;
    let is_wanted = slots.free() * 2 < slots.size();
    let is_spare = budget.used(Part::Downloads) + length <= budget.limit(Part::Downloads) / 2;
    (is_wanted && is_spare && budget.has_plenty()).then(|| budget.reserve_spare(Part::Downloads, length))?
}

/// What does not come in time, or does not fit, follows as it would have.
pub async fn run(body: &mut Body, room: Charge) {
    let timeout = if body.remaining().is_some() { WHOLE_TIMEOUT } else { STREAMED_TIMEOUT };
    collect_in_place_within(body, Bounds { limit: MAX_LENGTH as usize, timeout }, room).await.ok();
}
