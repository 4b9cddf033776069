//! Selectors: a purge as understood, independent of the configuration it was understood under.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

/// Stored in the journal and sent to peers, so its serial form is fixed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Selection {
    pub selectors: Vec<Selector>,
    pub soft: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Selector {
    pub scope: Scope,
    pub what: What,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    Everywhere,
    Site(String),
    Host(String),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum What {
    All,
    /// In lower case.
    Tag(String),
    /// A path, under any query.
    Path(String),
    /// A path with exactly this query.
    Target(String),
    Prefix(String),
}

impl Selection {
    pub fn everything() -> Self {
        Self { selectors: vec![Selector { scope: Scope::Everywhere, what: What::All }], soft: false }
    }
}

impl Scope {
    pub const KINDS: usize = 3;

    pub fn parts(&self) -> (usize, &str) {
        match self {
            Self::Everywhere => (0, ""),
            Self::Site(name) => (1, name),
            Self::Host(name) => (2, name),
        }
    }
}

impl What {
    pub const KINDS: usize = 5;
    pub const ALL: usize = 0;
    pub const TAG: usize = 1;
    pub const PATH: usize = 2;
    pub const TARGET: usize = 3;
    pub const PREFIX: usize = 4;

    /// A selector that covers this one and is at least `bytes` shorter.
    pub fn shortened_by(&self, bytes: usize) -> Self {
        let (Self::Path(url) | Self::Target(url) | Self::Prefix(url)) = self else { return Self::All };
        // The kind's name may grow by two letters, and an escape must not be cut in half.
        let start = &url[..url.floor_char_boundary(url.len().saturating_sub(bytes + 2))];
        let end = start.rfind('%').filter(|at| at + 3 > start.len()).unwrap_or(start.len());
        Self::Prefix(start[..end].into())
    }

    /// Its kind, and its text in the form that is compared.
    pub fn parts(&self) -> (usize, Cow<'_, [u8]>) {
        match self {
            Self::All => (Self::ALL, Cow::Borrowed(b"")),
            Self::Tag(tag) => (Self::TAG, tag.as_bytes().into()),
            Self::Path(path) => (Self::PATH, decoded(path)),
            Self::Target(target) => (Self::TARGET, decoded(target)),
            Self::Prefix(prefix) => (Self::PREFIX, decoded(prefix)),
        }
    }
}

/// URLs are compared decoded, so that one purge reaches `/é`, `/%C3%A9` and `/%c3%a9`.
pub fn decoded(url: &str) -> Cow<'_, [u8]> {
    percent_decode_str(url).into()
}
