//! The ciphers that visitors are offered: aws-lc's, with one exception for speed.
//!
//! aws-lc uses the wide AES instructions (VAES) only together with AVX-512. ring uses them without, and is then about
//! twice as fast. So on such a processor, ring seals the TLS 1.3 records that we send.

use std::sync::{Arc, LazyLock};

use ring::aead;
use rustls::crypto::cipher::{
    AeadKey, Iv, MessageDecrypter, MessageEncrypter, Nonce, OutboundOpaqueMessage, OutboundPlainMessage,
    PrefixedPayload, Tls13AeadAlgorithm, UnsupportedOperationError, make_tls13_aad,
};
use rustls::crypto::{CipherSuiteCommon, CryptoProvider};
use rustls::{
    CipherSuite, ConnectionTrafficSecrets, ContentType, ProtocolVersion, SupportedCipherSuite,
    Tls13CipherSuite,
};

use crate::config::pem;

pub fn provider() -> Arc<CryptoProvider> {
    // rustls needs suites that live for ever, so they are made once.
    static PROVIDER: LazyLock<Arc<CryptoProvider>> =
        LazyLock::new(|| if is_ring_faster() { sealing_by_ring() } else { pem::crypto() });
    PROVIDER.clone()
}

fn is_ring_faster() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("vaes")
        && is_x86_feature_detected!("vpclmulqdq")
        && !is_x86_feature_detected!("avx512f");
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// rustls's own `ring` feature is left off. With two such features on, a program that embeds us would no longer
/// get a default provider.
fn sealing_by_ring() -> Arc<CryptoProvider> {
    let mut provider = CryptoProvider::clone(&pem::crypto());
    for suite in &mut provider.cipher_suites {
        let SupportedCipherSuite::Tls13(usual) = *suite else { continue };
        let algorithm = match usual.common.suite {
            CipherSuite::TLS13_AES_128_GCM_SHA256 => &aead::AES_128_GCM,
            CipherSuite::TLS13_AES_256_GCM_SHA384 => &aead::AES_256_GCM,
            _ => continue,
        };
        *suite = SupportedCipherSuite::Tls13(Box::leak(Box::new(Tls13CipherSuite {
            common: CipherSuiteCommon { ..usual.common },
            aead_alg: Box::leak(Box::new(Gcm { algorithm, usual: usual.aead_alg })),
            ..*usual
        })));
    }
    Arc::new(provider)
}

struct Gcm {
    algorithm: &'static aead::Algorithm,
    usual: &'static dyn Tls13AeadAlgorithm,
}

struct Sealer {
    key: aead::LessSafeKey,
    iv: Iv,
}

impl Tls13AeadAlgorithm for Gcm {
    fn encrypter(&self, key: AeadKey, iv: Iv) -> Box<dyn MessageEncrypter> {
        match aead::UnboundKey::new(self.algorithm, key.as_ref()) {
            Ok(key) => Box::new(Sealer { key: aead::LessSafeKey::new(key), iv }),
            Err(_) => self.usual.encrypter(key, iv),
        }
    }

    fn decrypter(&self, key: AeadKey, iv: Iv) -> Box<dyn MessageDecrypter> {
        self.usual.decrypter(key, iv)
    }

    fn key_len(&self) -> usize {
        self.usual.key_len()
    }

    fn extract_keys(
        &self,
        key: AeadKey,
        iv: Iv,
    ) -> Result<ConnectionTrafficSecrets, UnsupportedOperationError> {
        self.usual.extract_keys(key, iv)
    }
}

/// RFC 8446, 5.2 and 5.3.
impl MessageEncrypter for Sealer {
    fn encrypt(
        &mut self,
        message: OutboundPlainMessage<'_>,
        sequence: u64,
    ) -> Result<OutboundOpaqueMessage, rustls::Error> {
        let length = self.encrypted_payload_len(message.payload.len());
        let mut record = PrefixedPayload::with_capacity(length);
        record.extend_from_chunks(&message.payload);
        record.extend_from_slice(&message.typ.to_array());
        let nonce = aead::Nonce::assume_unique_for_key(Nonce::new(&self.iv, sequence).0);
        let tag = self.key.seal_in_place_separate_tag(
            nonce,
            aead::Aad::from(make_tls13_aad(length)),
            record.as_mut(),
        );
        record.extend_from_slice(tag.map_err(|_| rustls::Error::EncryptError)?.as_ref());
        Ok(OutboundOpaqueMessage::new(ContentType::ApplicationData, ProtocolVersion::TLSv1_2, record))
    }

    /// One byte gives the content's real type.
    fn encrypted_payload_len(&self, plain_length: usize) -> usize {
        plain_length + 1 + self.key.algorithm().tag_len()
    }
}

/// The client opens records with aws-lc, whichever processor this runs on.
#[test]
fn records_that_ring_seals_are_opened_by_aws_lc_also_after_a_change_of_keys() {
    use std::io::{Read, Write};

    use rustls::{ClientConfig, ClientConnection, Connection, RootCertStore, ServerConfig, ServerConnection};

    fn deliver(from: &mut Connection, to: &mut Connection) -> Vec<u8> {
        let mut wire = vec![];
        let mut plain = vec![];
        while from.wants_write() {
            from.write_tls(&mut wire).unwrap();
        }
        let mut wire = &wire[..];
        while !wire.is_empty() {
            to.read_tls(&mut wire).unwrap();
            to.process_new_packets().unwrap();
            to.reader().read_to_end(&mut plain).ok();
        }
        plain
    }

    let issued = rcgen::generate_simple_self_signed(["site.test".into()]).unwrap();
    let server = ServerConfig::builder_with_provider(sealing_by_ring()).with_safe_default_protocol_versions();
    let server = server.unwrap().with_no_client_auth();
    let server = Arc::new(
        server.with_single_cert(vec![issued.cert.der().clone()], issued.signing_key.into()).unwrap(),
    );
    for name in [CipherSuite::TLS13_AES_128_GCM_SHA256, CipherSuite::TLS13_AES_256_GCM_SHA384] {
        let mut provider = CryptoProvider::clone(&pem::crypto());
        let mut roots = RootCertStore::empty();
        provider.cipher_suites.retain(|suite| suite.suite() == name);
        let usual = provider.cipher_suites[0].tls13().unwrap();
        roots.add(issued.cert.der().clone()).unwrap();
        let client =
            ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions();
        let client = client.unwrap().with_root_certificates(roots).with_no_client_auth();
        let client = ClientConnection::new(client.into(), "site.test".try_into().unwrap());
        let (mut client, mut server): (Connection, Connection) =
            (client.unwrap().into(), ServerConnection::new(server.clone()).unwrap().into());
        while server.is_handshaking() {
            deliver(&mut client, &mut server);
            deliver(&mut server, &mut client);
        }
        let ours = server.negotiated_cipher_suite().unwrap().tls13().unwrap();
        assert!(!std::ptr::eq(ours, usual));
        assert_eq!(ours.common.confidentiality_limit, usual.common.confidentiality_limit);
        for length in [1, 15, 16, 17, 127, 129, 16_384, 16_385, 30_001] {
            let sent: Vec<_> = (0..length).map(|at| (at % 251) as u8).collect();
            server.writer().write_all(&sent).unwrap();
            server.refresh_traffic_keys().unwrap();
            server.writer().write_all(&sent).unwrap();
            assert!(deliver(&mut server, &mut client) == sent.repeat(2), "{name:?} {length}");
            deliver(&mut client, &mut server);
        }
    }
}
