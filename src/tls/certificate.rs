//! One certificate with its key, and what it says of its names and dates.

use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use crate::clock::Time;
use crate::config::pem;
use crate::config::tls::names_in;
use crate::net::BoxError;

#[derive(Clone, Debug)]
pub struct Certificate {
    pub key: Arc<CertifiedKey>,
    /// In lower case, with any `*.`.
    pub names: Vec<String>,
    pub valid_from: Time,
    pub valid_until: Time,
}

/// A certificate from an ACME authority.
pub struct Issued {
    pub certificate: Certificate,
    pub directory: String,
    /// The key, and then the chain.
    pub pem: String,
}

impl Issued {
    /// Fails unless the key fits the certificate, and that is for `name`.
    pub fn new(name: &str, directory: &str, pem: String) -> Result<Arc<Self>, BoxError> {
        let chain = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>()?;
        let key =
            CertifiedKey::from_der(chain, PrivateKeyDer::from_pem_slice(pem.as_bytes())?, &pem::crypto())?;
        let certificate = Certificate::new(Arc::new(key));
        if !certificate.names.iter().any(|own| own == name) {
            return Err("the certificate is for another name".into());
        }
        Ok(Arc::new(Self { certificate, directory: directory.into(), pem }))
    }
}

/// It leaves out the key.
impl std::fmt::Debug for Issued {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.certificate.fmt(out)
    }
}

impl Certificate {
    pub fn leaf(&self) -> Option<&CertificateDer<'static>> {
        self.key.cert.first()
    }

    pub fn new(key: Arc<CertifiedKey>) -> Self {
        let leaf = key
            .cert
            .first()
            .and_then(|der| x509_parser::parse_x509_certificate(der).ok())
            .map(|(_, leaf)| leaf);
        let time = |seconds: Option<i64>| Time(seconds.unwrap_or(0).max(0) as u64 * 1000);
        Self {
            names: names_in(&key),
            valid_from: time(leaf.as_ref().map(|leaf| leaf.validity().not_before.timestamp())),
            valid_until: time(leaf.as_ref().map(|leaf| leaf.validity().not_after.timestamp())),
            key: key.clone(),
        }
    }
}
