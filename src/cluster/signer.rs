//! Proof of the cluster's secret, which itself never leaves the node.

use aws_lc_rs::aead::{AES_256_GCM, Aad, Nonce, RandomizedNonceKey};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use subtle::ConstantTimeEq;

use crate::config;
use crate::policy::KeyBuilder;

#[derive(Clone)]
pub struct Signer(Hmac<Sha256>);

impl Signer {
    pub fn new(settings: &config::Cluster) -> Self {
        let mut key = [0; 64];
        let digest = KeyBuilder::default().part(&settings.name).part(settings.secret.expose()).finish();
        key[..16].copy_from_slice(&digest.0);
        Self(Hmac::new(&key.into()))
    }

    pub fn sign(&self, parts: &[&[u8]]) -> String {
        let mut mac = self.0.clone();
        for part in parts {
            mac.update(&(part.len() as u64).to_le_bytes());
            mac.update(part);
        }
        hex::encode(mac.finalize().into_bytes())
    }

    /// Encrypts a message for the other nodes.
    pub fn seal(&self, mut message: Vec<u8>) -> Option<Vec<u8>> {
        let nonce = self.cipher()?.seal_in_place_append_tag(Aad::empty(), &mut message).ok()?;
        Some([nonce.as_ref(), &message[..]].concat())
    }

    pub fn open(&self, sealed: &[u8]) -> Option<Vec<u8>> {
        let (nonce, message) = sealed.split_first_chunk()?;
        Some(
            self.cipher()?
                .open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), &mut message.to_vec())
                .ok()?
                .to_vec(),
        )
    }

    /// Its key is the signature of a text that is never signed for anyone, since what is signed has two parts.
    fn cipher(&self) -> Option<RandomizedNonceKey> {
        RandomizedNonceKey::new(&AES_256_GCM, &hex::decode(self.sign(&[b"sealing key"])).ok()?).ok()
    }

    pub fn verifies(&self, parts: &[&[u8]], signature: &[u8]) -> bool {
        self.sign(parts).as_bytes().ct_eq(signature).into()
    }
}
