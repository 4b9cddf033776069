//! A request's claim on the origin when that has a queue. It decides when the request is sent, and never its answer.

use serde::{Deserialize, Serialize};

/// It travels to the key's owner in a cluster. A node that sends none gets the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Standing {
    /// It is for a page that was hot until a moment ago, so many are about to wait for it.
    HotPage,
    /// Its client has had a hit lately.
    Reader,
    /// Crawlers ask for pages. This is anything else, such as a POST or an image.
    #[default]
    NotForPage,
    /// Its client has had no hit, but is new or is logged in.
    Newcomer,
    /// Its client only misses.
    Crawler,
}

impl Standing {
    pub const ALL: [Self; 5] = [Self::HotPage, Self::Reader, Self::NotForPage, Self::Newcomer, Self::Crawler];

    /// The lowest goes first.
    pub fn rank(self) -> u8 {
        match self {
            Self::HotPage => 0,
            Self::Reader => 1,
            Self::NotForPage | Self::Newcomer => 2,
            Self::Crawler => 3,
        }
    }

    /// Whether it goes before all who have had no hit.
    pub fn is_favoured(self) -> bool {
        matches!(self, Self::HotPage | Self::Reader)
    }

    /// Whether it counts under the `Allowance`.
    pub fn needs_allowance(self) -> bool {
        matches!(self, Self::Newcomer | Self::Crawler)
    }

    /// This one, or `other` if that goes sooner.
    pub fn at_least(self, other: Self) -> Self {
        if other.rank() < self.rank() { other } else { self }
    }
}
