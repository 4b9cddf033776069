//! The certificates in use, chosen by SNI. A file that turns bad leaves its last good reading in use.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio_rustls::TlsAcceptor;
use x509_parser::extensions::GeneralName;

use super::ciphers;
use crate::clock::Time;
use crate::config::pem;
use crate::config::tls::CertificateFiles;
use crate::net::BoxError;

/// Each node orders for one name at a time, so this is far more than can be pending.
const MAX_PROOFS: usize = 256;

#[derive(Debug, Default)]
pub struct Certificates {
    from_files: RwLock<Vec<(CertificateFiles, Certificate)>>,
    from_acme: RwLock<BTreeMap<String, Issued>>,
    /// Answers to ACME challenges, by token, newest first.
    proofs: Mutex<VecDeque<(String, String)>>,
    last_complaint: Mutex<Vec<String>>,
}

#[derive(Clone, Debug)]
pub struct Certificate {
    key: Arc<CertifiedKey>,
    names: Vec<String>,
    pub valid_from: Time,
    pub valid_until: Time,
}

/// A certificate from an ACME authority.
#[derive(Clone)]
pub struct Issued {
    pub certificate: Certificate,
    pub directory: String,
    /// The key, and then the chain.
    pub pem: String,
}

impl Issued {
    pub fn new(directory: &str, pem: String) -> Result<Self, BoxError> {
        let chain = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>()?;
        let key =
            CertifiedKey::from_der(chain, PrivateKeyDer::from_pem_slice(pem.as_bytes())?, &pem::crypto())?;
        Ok(Self { certificate: Certificate::new(Arc::new(key)), directory: directory.into(), pem })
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
        let alternatives = leaf.as_ref().and_then(|leaf| leaf.subject_alternative_name().ok()?);
        let names =
            alternatives.iter().flat_map(|extension| &extension.value.general_names).filter_map(|name| {
                match name {
                    GeneralName::DNSName(name) => Some(name.to_ascii_lowercase()),
                    _ => None,
                }
            });
        let time = |seconds: Option<i64>| Time(seconds.unwrap_or(0).max(0) as u64 * 1000);
        Self {
            names: names.collect(),
            valid_from: time(leaf.as_ref().map(|leaf| leaf.validity().not_before.timestamp())),
            valid_until: time(leaf.as_ref().map(|leaf| leaf.validity().not_after.timestamp())),
            key: key.clone(),
        }
    }

    fn has_name(&self, name: &str) -> bool {
        self.names.iter().any(|own| own == name)
    }

    fn has_wildcard_for(&self, name: &str) -> bool {
        name.split_once('.')
            .is_some_and(|(_, parent)| self.names.iter().any(|own| own.strip_prefix("*.") == Some(parent)))
    }
}

impl Certificates {
    pub fn set_files(&self, files: &[CertificateFiles]) {
        *self.from_files.write() =
            files.iter().map(|files| (files.clone(), Certificate::new(files.loaded.clone()))).collect();
    }

    /// Reads the files again. This blocks.
    pub fn refresh_files(&self) {
        let (known, mut complaints) = (self.from_files.read().clone(), vec![]);
        for (files, current) in known {
            match pem::read_certified_key(&files.cert, &files.key) {
                Ok(key) if key.cert != current.key.cert => {
                    tracing::info!("the certificate {} has changed and is now in use", files.cert.display());
                    let mut all = self.from_files.write();
                    all.iter_mut()
                        .filter(|(other, _)| other.cert == files.cert)
                        .for_each(|entry| entry.1 = Certificate::new(key.clone()));
                }
                Ok(_) => {}
                Err(complaint) => complaints.push(complaint),
            }
        }
        let earlier = std::mem::replace(&mut *self.last_complaint.lock(), complaints.clone());
        for complaint in complaints.iter().filter(|complaint| !earlier.contains(complaint)) {
            tracing::warn!("{complaint}; the earlier certificate stays in use");
        }
    }

    pub fn file_covers(&self, name: &str) -> bool {
        self.from_files
            .read()
            .iter()
            .any(|(_, certificate)| certificate.has_name(name) || certificate.has_wildcard_for(name))
    }

    pub fn issued(&self, name: &str) -> Option<Issued> {
        self.from_acme.read().get(name).cloned()
    }

    pub fn set_issued(&self, name: &str, issued: Issued) {
        self.from_acme.write().insert(name.to_owned(), issued);
    }

    pub fn proof(&self, token: &str) -> Option<String> {
        self.proofs.lock().iter().find(|(known, _)| known == token).map(|(_, proof)| proof.clone())
    }

    pub fn set_proof(&self, token: String, proof: String) {
        let mut proofs = self.proofs.lock();
        proofs.push_front((token, proof));
        proofs.truncate(MAX_PROOFS);
    }

    pub fn acceptor(self: &Arc<Self>) -> io::Result<TlsAcceptor> {
        Ok(self.tls(&[b"h2", b"http/1.1", b"http/1.0"])?.into())
    }

    pub fn tls(self: &Arc<Self>, protocols: &[&[u8]]) -> io::Result<Arc<ServerConfig>> {
        let builder =
            ServerConfig::builder_with_provider(ciphers::provider()).with_safe_default_protocol_versions();
        let mut config =
            builder.map_err(io::Error::other)?.with_no_client_auth().with_cert_resolver(self.clone());
        config.alpn_protocols = protocols.iter().map(|name| name.to_vec()).collect();
        config.ticketer = rustls::crypto::aws_lc_rs::Ticketer::new().map_err(io::Error::other)?;
        Ok(Arc::new(config))
    }
}

impl ResolvesServerCert for Certificates {
    /// An exact name wins, then a wildcard, then the first certificate.
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let name = hello.server_name().unwrap_or_default().to_ascii_lowercase();
        let files = self.from_files.read();
        let issued = self.from_acme.read();
        let all = || {
            files
                .iter()
                .map(|(_, certificate)| certificate)
                .chain(issued.values().map(|issued| &issued.certificate))
        };
        let chosen = all().find(|certificate| certificate.has_name(&name));
        chosen
            .or_else(|| all().find(|certificate| certificate.has_wildcard_for(&name)))
            .or(all().next())
            .map(|c| c.key.clone())
    }
}
