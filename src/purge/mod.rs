//! What a purge selects, and the ledger by which it is final.

mod commit_counter;
mod confirmation;
pub(crate) mod journal;
mod ledger;
mod place;
mod request;
mod selector;
mod shares;
pub(crate) mod tag_filter;
#[cfg(test)]
mod tests;

pub(crate) use self::confirmation::{Confirmation, Purges};
pub use self::ledger::{Dead, Ledger, PurgeState, Subject, Widened};
pub use self::request::{Purge, PurgeError};
pub(crate) use self::selector::{Scope, Selection, Selector, What};
