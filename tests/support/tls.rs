//! A private certificate authority, and an HTTP/2 client.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    folder: tempfile::TempDir,
}

impl Authority {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "Test authority");
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let authority = Self { issuer, folder: tempfile::tempdir().unwrap() };
        std::fs::write(authority.path("ca.pem"), authority.issuer.pem()).unwrap();
        authority
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes `<file>.pem` and `<file>.key`, and returns their entry for `tls.certs`.
    pub fn issue(&self, file: &str, name: &str) -> String {
        let key = KeyPair::generate().unwrap();
        let certificate =
            CertificateParams::new([name.to_owned()]).unwrap().signed_by(&key, &self.issuer).unwrap();
        let (cert_path, key_path) = (self.path(&format!("{file}.pem")), self.path(&format!("{file}.key")));
        std::fs::write(&cert_path, certificate.pem()).unwrap();
        std::fs::write(&key_path, key.serialize_pem()).unwrap();
        format!("{{ cert = {cert_path:?}, key = {key_path:?} }}")
    }

    /// The top-level keys that serve `site.test` over TLS.
    pub fn edge_settings(&self) -> String {
        format!("tls.listen = '127.0.0.1:0'\ntls.certs = [{}]", self.issue("site", "site.test"))
    }

    pub fn server(&self, name: &str) -> Arc<rustls::ServerConfig> {
        self.issue("origin", name);
        let chain = vec![CertificateDer::from_pem_file(self.path("origin.pem")).unwrap()];
        let key = PrivateKeyDer::from_pem_file(self.path("origin.key")).unwrap();
        Arc::new(
            rustls::ServerConfig::builder_with_provider(provider())
                .with_safe_default_protocol_versions()
                .unwrap()
                .with_no_client_auth()
                .with_single_cert(chain, key)
                .unwrap(),
        )
    }

    pub fn client(&self) -> Arc<rustls::ClientConfig> {
        Self::trusting(self.issuer.der().clone())
    }

    pub fn trusting(root: CertificateDer<'static>) -> Arc<rustls::ClientConfig> {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(root).unwrap();
        Arc::new(
            rustls::ClientConfig::builder_with_provider(provider())
                .with_safe_default_protocol_versions()
                .unwrap()
                .with_root_certificates(roots)
                .with_no_client_auth(),
        )
    }
}

/// One request over HTTP/2: by ALPN with `tls`, or else by prior knowledge.
pub fn h2_get(
    address: SocketAddr,
    tls: Option<Arc<rustls::ClientConfig>>,
    request: http::Request<&'static str>,
) -> http::Response<Bytes> {
    trait Io: tokio::io::AsyncRead + tokio::io::AsyncWrite + Send + Unpin {}
    impl<S: tokio::io::AsyncRead + tokio::io::AsyncWrite + Send + Unpin> Io for S {}
    super::block_on(async {
        let socket = tokio::net::TcpStream::connect(address).await.unwrap();
        let stream: Box<dyn Io> = match tls {
            None => Box::new(socket),
            Some(tls) => {
                let mut tls = (*tls).clone();
                tls.alpn_protocols = vec![b"h2".to_vec()];
                let connector = tokio_rustls::TlsConnector::from(Arc::new(tls));
                Box::new(connector.connect("site.test".try_into().unwrap(), socket).await.unwrap())
            }
        };
        let (mut sender, connection) =
            hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await.unwrap();
        tokio::spawn(connection);
        let (parts, body) = sender.send_request(request.map(Full::<Bytes>::from)).await.unwrap().into_parts();
        http::Response::from_parts(parts, body.collect().await.unwrap().to_bytes())
    })
}

fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}
