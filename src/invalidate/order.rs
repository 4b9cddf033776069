//! A purge on its way from its sender to the ledger.

use crate::purge::{Purge, Selection};

/// A purge that has been understood, and not yet applied. The journal holds repeats in this form.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Order {
    /// Who sent it, for the record.
    pub source: String,
    pub selection: Selection,
    pub understood: Purge,
    pub notes: Vec<String>,
}
