//! TLS for the connections that the edge opens. The server's certificate is always verified.

use std::io;
use std::sync::LazyLock;

use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, RootCertStore};

use crate::config::pem::crypto;

/// Trusts `roots`, or the system's if there are none.
pub fn client_tls(roots: &[CertificateDer<'static>]) -> io::Result<ClientConfig> {
    static SYSTEM: LazyLock<Vec<CertificateDer<'static>>> =
        LazyLock::new(|| rustls_native_certs::load_native_certs().certs);
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(if roots.is_empty() { &SYSTEM } else { roots }.iter().cloned());
    let builder = ClientConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions();
    Ok(builder.map_err(io::Error::other)?.with_root_certificates(store).with_no_client_auth())
}
