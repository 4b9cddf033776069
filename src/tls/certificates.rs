//! The certificates in use, chosen by SNI. A file that turns bad leaves its last good reading in use.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use rustls::ServerConfig;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio_rustls::TlsAcceptor;

use super::certificate::{Certificate, Issued};
use super::ciphers;
use super::demands::Demands;
use super::from_files::FromFiles;
use super::names::{Source, wildcard_for};
use super::proofs::Proofs;
use crate::config::HostIndex;
use crate::config::tls::CertificateFiles;

#[derive(Default)]
pub struct Certificates {
    from_files: RwLock<FromFiles>,
    from_acme: RwLock<FromAcme>,
    last_complaint: Mutex<Vec<String>>,
    pub(super) proofs: Proofs,
    pub(super) demands: Demands,
}

/// A name is in one of the two. They are apart so that no customer's certificate is shown for another name.
#[derive(Default)]
struct FromAcme {
    listed: BTreeMap<String, Arc<Issued>>,
    on_demand: HashMap<String, Arc<Issued>>,
}

impl FromAcme {
    fn get(&self, name: &str) -> Option<&Arc<Issued>> {
        self.listed.get(name).or_else(|| self.on_demand.get(name))
    }
}

impl Certificates {
    /// `hosts` says which site's own certificate is for which name.
    pub fn set_files(&self, files: &[CertificateFiles], hosts: &HostIndex) {
        let all = files.iter().map(|files| (files.clone(), Certificate::new(files.loaded.clone())));
        let indexed = FromFiles::new(all.collect(), hosts.clone());
        *self.from_files.write() = indexed;
    }

    /// Reads the files again. This blocks.
    pub fn refresh_files(&self) {
        let known = self.from_files.read().all.clone();
        let mut changed = HashMap::new();
        let mut complaints = vec![];
        for (files, current) in known {
            match files.read_again() {
                Ok(key) if key.cert != current.key.cert => {
                    changed.insert(files.cert, Certificate::new(key));
                }
                Ok(_) => {}
                Err(complaint) => complaints.push(complaint),
            }
        }
        if !changed.is_empty() {
            let mut from_files = self.from_files.write();
            let mut all = std::mem::take(&mut from_files.all);
            for (files, certificate) in &mut all {
                if let Some(new) = changed.get(&files.cert) {
                    *certificate = new.clone();
                }
            }
            *from_files = FromFiles::new(all, std::mem::take(&mut from_files.hosts));
        }
        for path in changed.keys() {
            tracing::info!("the certificate {} has changed and is now in use", path.display());
        }
        let earlier = std::mem::replace(&mut *self.last_complaint.lock(), complaints.clone());
        for complaint in complaints.iter().filter(|complaint| !earlier.contains(complaint)) {
            tracing::warn!("{complaint}; the earlier certificate stays in use");
        }
    }

    pub(super) fn file_covers(&self, name: &str) -> bool {
        let files = self.from_files.read();
        files
            .sites_own(name)
            .or_else(|| files.shared(name))
            .or_else(|| files.shared(&wildcard_for(name)?))
            .is_some()
    }

    /// The certificate that is valid for `name`. Its site's own wins, then an exact name over a wildcard, and then a file over ACME.
    pub(super) fn covering(&self, name: &str) -> Option<Arc<CertifiedKey>> {
        let exactly = |name: &str| {
            let from_file = self.from_files.read().shared(name).map(|certificate| certificate.key.clone());
            from_file.or_else(|| Some(self.from_acme.read().get(name)?.certificate.key.clone()))
        };
        let sites_own = self.from_files.read().sites_own(name).map(|certificate| certificate.key.clone());
        sites_own.or_else(|| exactly(name)).or_else(|| exactly(&wildcard_for(name)?))
    }

    /// For a client that gives no name, or one that nothing covers.
    fn fallback(&self) -> Option<Arc<CertifiedKey>> {
        let from_file = self.from_files.read().fallback().map(|certificate| certificate.key.clone());
        from_file.or_else(|| Some(self.from_acme.read().listed.values().next()?.certificate.key.clone()))
    }

    pub(super) fn issued(&self, name: &str) -> Option<Arc<Issued>> {
        self.from_acme.read().get(name).cloned()
    }

    pub(super) fn all_issued(&self) -> Vec<(String, Source, Arc<Issued>)> {
        let from_acme = self.from_acme.read();
        let listed = from_acme.listed.iter().map(|entry| (entry, Source::Listed));
        let on_demand = from_acme.on_demand.iter().map(|entry| (entry, Source::OnDemand));
        listed
            .chain(on_demand)
            .map(|((name, issued), source)| (name.clone(), source, issued.clone()))
            .collect()
    }

    pub(super) fn on_demand_count(&self) -> usize {
        self.from_acme.read().on_demand.len()
    }

    pub(super) fn set_issued(&self, name: &str, source: Source, issued: Arc<Issued>) {
        let FromAcme { listed, on_demand } = &mut *self.from_acme.write();
        match source {
            Source::Listed => {
                on_demand.remove(name);
                listed.insert(name.to_owned(), issued);
            }
            Source::OnDemand => {
                listed.remove(name);
                on_demand.insert(name.to_owned(), issued);
            }
        }
    }

    pub(super) fn remove_issued(&self, name: &str) {
        let mut from_acme = self.from_acme.write();
        from_acme.listed.remove(name);
        from_acme.on_demand.remove(name);
    }

    /// The answer to an HTTP challenge.
    pub fn proof(&self, token: &str) -> Option<String> {
        self.proofs.http(token)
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
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        // rustls gives the name in lower case.
        let covering = hello.server_name().and_then(|name| self.covering(name.trim_end_matches('.')));
        covering.or_else(|| self.fallback())
    }
}

/// rustls requires this of a resolver.
impl std::fmt::Debug for Certificates {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Certificates").finish_non_exhaustive()
    }
}
