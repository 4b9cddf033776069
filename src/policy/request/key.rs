//! Keys. Every part is length-prefixed, so that no two different tuples share an input.

use aws_lc_rs::digest;
use sha2::{Digest, Sha256};
use smallvec::SmallVec;

use crate::config::Route;

/// The first half of a SHA-256 digest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct Key(#[serde(with = "hex")] pub [u8; 16]);

#[derive(Clone, Default)]
pub struct KeyBuilder(Sha256);

impl Key {
    /// The key under which every variant of a URL is stored. GET and HEAD share it.
    pub fn of_url(route: &Route, https: bool, authority: &[u8], target: &str) -> Self {
        let mut input = SmallVec::<[u8; 256]>::from_slice(&route.fingerprint);
        input.push(https.into());
        for part in [authority, target.as_bytes()] {
            input.extend_from_slice(&(part.len() as u32).to_le_bytes());
            input.extend_from_slice(part);
        }
        // Every request pays for this. On a processor without SHA instructions, aws-lc takes a third fewer than sha2.
        let digest = digest::digest(&digest::SHA256, &input);
        Self(std::array::from_fn(|index| digest.as_ref()[index]))
    }

    /// Evenly spread bits, for choosing a shard or a slot.
    pub fn bits(self) -> u64 {
        u128::from_le_bytes(self.0) as u64
    }
}

impl std::fmt::Display for Key {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&hex::encode(self.0))
    }
}

impl KeyBuilder {
    pub fn part(&mut self, part: impl AsRef<[u8]>) -> &mut Self {
        let part = part.as_ref();
        self.0.update((part.len() as u32).to_le_bytes());
        self.0.update(part);
        self
    }

    /// Any number of parts; none at all differs from one that is empty.
    pub fn parts<P: AsRef<[u8]>>(&mut self, parts: impl IntoIterator<Item = P>) -> &mut Self {
        for part in parts {
            self.part(part);
        }
        self.0.update(u32::MAX.to_le_bytes());
        self
    }

    pub fn finish(&mut self) -> Key {
        let digest = self.0.finalize_reset();
        Key(std::array::from_fn(|index| digest[index]))
    }
}
