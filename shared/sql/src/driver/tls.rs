//! How far a server's certificate is checked, and against which authorities.

use std::sync::Arc;

use feedflip_core::config::SslMode;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs};
use rustls::crypto::{verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use super::{Cause, Result, SqlError};

pub(crate) struct Tls {
    pub mode: SslMode,
    /// Empty unless certificates are checked.
    pub authorities: Vec<CertificateDer<'static>>,
}

impl Tls {
    /// `pem` has the authorities to trust in place of the system's. As with the servers' own
    /// clients, giving it means that it is used.
    pub fn new(mode: SslMode, pem: Option<&str>) -> Result<Self> {
        let authorities = match pem {
            _ if mode == SslMode::Disable => Vec::new(),
            Some(pem) => {
                let found =
                    Vec::from_iter(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten());
                if found.is_empty() {
                    return Err(SqlError::new(
                        Cause::Other,
                        "the CA file holds no certificate in PEM",
                    ));
                }
                return Ok(Self { mode: mode.max(SslMode::VerifyCa), authorities: found });
            }
            None if mode >= SslMode::VerifyCa => rustls_native_certs::load_native_certs().certs,
            None => Vec::new(),
        };
        Ok(Self { mode, authorities })
    }

    pub fn client_config(&self) -> Result<ClientConfig> {
        let provider = aws_lc_rs::default_provider();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(self.authorities.iter().cloned());
        let algorithms = provider.signature_verification_algorithms;
        let verifier = Arc::new(Verifier { mode: self.mode, roots, algorithms });
        let builder = ClientConfig::builder_with_provider(Arc::new(provider))
            .with_safe_default_protocol_versions()
            .map_err(|error| SqlError::new(Cause::Tls, error.to_string()))?;
        Ok(builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth())
    }
}

/// Makes the checks that `mode` asks for. The verifier of rustls always makes all of them.
#[derive(Debug)]
struct Verifier {
    mode: SslMode,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.mode < SslMode::VerifyCa {
            return Ok(ServerCertVerified::assertion());
        }
        let (parsed, all) = (ParsedCertificate::try_from(certificate)?, self.algorithms.all);
        verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, now, all)?;
        if self.mode == SslMode::VerifyFull {
            verify_server_name(&parsed, host)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
