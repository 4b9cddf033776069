//! A purge on its way from its sender to the ledger.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::history::Detail;
use crate::purge::{Purge, Selection};

/// A purge that has been understood, and not yet applied. The journal holds repeats in this form.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Order {
    /// Who sent it, for the record.
    pub source: String,
    /// What a webhook's sender called it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub event: Option<String>,
    pub selection: Selection,
    pub understood: Purge,
    pub notes: Vec<String>,
    #[serde(default)]
    pub detail: Detail,
    /// Runs before each timed repeat, and gives a note for the record. It does not outlive the process.
    #[serde(skip)]
    pub before_repeat: Option<BeforeRepeat>,
}

#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct Receipt {
    pub id: u64,
    /// The members of the cluster that have not confirmed it.
    pub unconfirmed: Vec<String>,
    /// What else was purged for lack of room, in words.
    pub widened: Option<String>,
}

pub type BeforeRepeat = Arc<dyn Fn() -> BoxFuture<'static, String> + Send + Sync>;

impl Order {
    pub fn new(source: &str, selection: Selection, understood: Purge, notes: Vec<String>) -> Self {
        let detail = Detail::default();
        Self { source: source.into(), event: None, selection, understood, notes, detail, before_repeat: None }
    }

    /// In place of purges that cannot be carried out as they were asked for.
    pub fn of_everything(source: &str, why: &str) -> Self {
        Self::new(source, Selection::everything(), Purge { all: true, ..Purge::default() }, vec![why.into()])
    }
}
