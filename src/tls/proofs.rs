//! Answers to the challenges that an authority may soon send, for this node's orders and for its peers'.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use hashlink::LinkedHashMap;
use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use sha2::{Digest, Sha256};

use crate::config::pem;
use crate::net::BoxError;

/// The protocol that an authority asks for in a TLS-ALPN challenge (RFC 8737).
pub const ACME_PROTOCOL: &[u8] = b"acme-tls/1";
/// Of each kind. That is enough for 64 nodes that each have as many orders as they may.
const MAX_PROOFS: usize = 2048;
/// For a token, a name or a proof. Real proofs have about 90 bytes.
pub const MAX_PROOF_LENGTH: usize = 512;
/// Longer than an order waits for a challenge's result.
const LIFETIME: Duration = Duration::from_mins(5);

#[derive(Default)]
pub struct Proofs {
    by_token: Recent<String>,
    by_name: Recent<Arc<ServerConfig>>,
    /// Whether `by_name` has any. It spares handshakes the lock.
    has_tls_alpn: AtomicBool,
}

/// Oldest first, each with the time at which it was set.
type Recent<T> = Mutex<LinkedHashMap<String, (Instant, T)>>;

impl Proofs {
    pub fn http(&self, token: &str) -> Option<String> {
        self.by_token.lock().get(token).map(|(_, proof)| proof.clone())
    }

    pub fn set_http(&self, token: &str, proof: &str) {
        if token.len().max(proof.len()) <= MAX_PROOF_LENGTH {
            insert(&mut self.by_token.lock(), token, proof.to_owned());
        }
    }

    pub fn has_tls_alpn(&self) -> bool {
        self.has_tls_alpn.load(SeqCst)
    }

    /// What to finish the authority's handshake with.
    pub fn tls_alpn(&self, name: &str) -> Option<Arc<ServerConfig>> {
        self.by_name.lock().get(name).map(|(_, config)| config.clone())
    }

    pub fn set_tls_alpn(&self, name: &str, proof: &str) -> Result<(), BoxError> {
        if name.len() > MAX_PROOF_LENGTH {
            return Err("the name is too long".into());
        }
        let config = tls_alpn_config(name, proof)?;
        let mut by_name = self.by_name.lock();
        insert(&mut by_name, name, config);
        self.has_tls_alpn.store(true, SeqCst);
        Ok(())
    }

    pub fn forget_old(&self) {
        self.by_token.lock().retain(|_, (set, _)| set.elapsed() < LIFETIME);
        let mut by_name = self.by_name.lock();
        by_name.retain(|_, (set, _)| set.elapsed() < LIFETIME);
        self.has_tls_alpn.store(!by_name.is_empty(), SeqCst);
    }
}

fn insert<T>(recent: &mut LinkedHashMap<String, (Instant, T)>, key: &str, value: T) {
    recent.insert(key.to_owned(), (Instant::now(), value));
    if recent.len() > MAX_PROOFS {
        recent.pop_front();
    }
}

/// A self-signed certificate that carries the proof's digest. Its key does not matter, so each node makes its own.
fn tls_alpn_config(name: &str, proof: &str) -> Result<Arc<ServerConfig>, BoxError> {
    let key = rcgen::KeyPair::generate()?;
    let mut params = rcgen::CertificateParams::new([name.to_owned()])?;
    params.custom_extensions = vec![rcgen::CustomExtension::new_acme_identifier(&Sha256::digest(proof))];
    let chain = vec![params.self_signed(&key)?.der().clone()];
    let crypto = pem::crypto();
    let signer =
        crypto.key_provider.load_private_key(PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
    // `CertifiedKey::from_der` would refuse the extension, which is critical.
    let resolver = SingleCertAndKey::from(CertifiedKey::new(chain, signer));
    let builder = ServerConfig::builder_with_provider(crypto).with_safe_default_protocol_versions()?;
    let mut config = builder.with_no_client_auth().with_cert_resolver(Arc::new(resolver));
    config.alpn_protocols = vec![ACME_PROTOCOL.to_vec()];
    config.session_storage = Arc::new(rustls::server::NoServerSessionStorage {});
    Ok(Arc::new(config))
}
