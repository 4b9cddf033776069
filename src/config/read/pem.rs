//! Certificates and keys from PEM files.

use std::path::Path;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use super::account;
use super::table::Parsed;

/// The one provider. It is passed to every builder, so a program that embeds us may install another.
pub fn crypto() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

pub fn read_certificates(path: &Path) -> Parsed<Vec<CertificateDer<'static>>> {
    let read =
        CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<std::result::Result<Vec<_>, _>>);
    match read {
        Ok(chain) if chain.is_empty() => Err(format!("{} holds no PEM certificate", path.display())),
        Ok(chain) => Ok(chain),
        Err(pem::Error::Io(error)) => Err(account::cannot_read(path, &error)),
        Err(error) => Err(format!("cannot read the certificate {}: {error}", path.display())),
    }
}

pub fn read_certified_key(cert: &Path, key: &Path) -> Parsed<Arc<CertifiedKey>> {
    let chain = read_certificates(cert)?;
    let private = PrivateKeyDer::from_pem_file(key).map_err(|error| match error {
        pem::Error::Io(error) => account::cannot_read(key, &error),
        _ => format!("cannot read an unencrypted PEM private key from {}: {error}", key.display()),
    })?;
    CertifiedKey::from_der(chain, private, &crypto()).map(Arc::new).map_err(|error| {
        format!("the key {} does not fit the certificate {}: {error}", key.display(), cert.display())
    })
}
