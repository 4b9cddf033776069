//! What becomes of a purge once this edge has stopped serving from its store.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

use super::order::{Order, Receipt};
use crate::clock::Time;
use crate::origin::CookieNameBits;
use crate::policy::Key;

/// It may go to another release, so its form must stay.
#[derive(Serialize, Deserialize)]
pub enum Handed {
    Purge(Order),
    Repeat {
        id: u64,
        due: Time,
        order: Order,
    },
    /// URLs that a visitor has changed.
    Changed {
        site: String,
        keys: Vec<Key>,
    },
    /// The cookies that origins have set. Without a disk, the next process has no other way to know them.
    CookieNames(CookieNameBits),
}

/// Takes purges in place of a retired edge. An error continues "the purge is in force on this node, but".
pub type Successor = Arc<dyn Fn(Handed) -> BoxFuture<'static, Result<Receipt, String>> + Send + Sync>;

/// For an edge that is shutting down.
pub fn nobody() -> Successor {
    Arc::new(|_| Box::pin(async { Err("the edge is shutting down".into()) }))
}
