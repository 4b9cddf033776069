//! Proof of the cluster's secret, which itself never leaves the node.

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

    pub fn verifies(&self, parts: &[&[u8]], signature: &[u8]) -> bool {
        self.sign(parts).as_bytes().ct_eq(signature).into()
    }
}
