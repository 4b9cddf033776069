//! Which node owns a key. It is pure, and its hashes are fixed: nodes of every version must agree.

mod multi_probe;
mod ring;
#[cfg(test)]
mod tests;

use either::Either;

use self::multi_probe::MultiProbe;
use self::ring::Ring;
use crate::config::Placement;
use crate::policy::Key;

pub enum Owners {
    Ring(Ring),
    MultiProbe(MultiProbe),
}

impl Owners {
    /// Takes each node's number, name and weight.
    pub fn new<'a>(placement: Placement, nodes: impl IntoIterator<Item = (usize, &'a str, u8)>) -> Self {
        match placement {
            Placement::Ring => Self::Ring(Ring::new(nodes)),
            Placement::MultiProbe => Self::MultiProbe(MultiProbe::new(nodes)),
        }
    }

    /// Every node once: the key's owner, then the node that would own it without that one, and so on.
    pub fn walk(&self, key: Key) -> impl Iterator<Item = usize> {
        match self {
            Self::Ring(ring) => Either::Left(ring.walk(key)),
            Self::MultiProbe(probes) => Either::Right(probes.walk(key)),
        }
    }

    /// The fraction of all keys that each of `nodes` numbers owns.
    pub fn shares(&self, nodes: usize) -> Vec<f64> {
        match self {
            Self::Ring(ring) => ring.shares(nodes),
            Self::MultiProbe(probes) => probes.shares(nodes),
        }
    }
}
