//! Decides whether a server is the one that the URL means.

use anyhow::ensure;
use rustls::{
    CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};

use super::certificate::{Certificate, VERSION_1};

#[derive(Debug)]
pub enum Trust {
    /// The connection is encrypted, but the server's identity is not checked.
    Anyone,
    /// The public authorities. They certify anyone, so the name is always checked.
    System(RootCertStore),
    /// The certificates of the operator's `sslrootcert` file.
    File(RootCertStore, Vec<CertificateDer<'static>>),
}

impl Trust {
    pub fn system() -> anyhow::Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        ensure!(!roots.is_empty(), "this system has no root certificates: name a file with sslrootcert");
        Ok(Self::System(roots))
    }

    pub fn file(certificates: Vec<CertificateDer<'static>>) -> anyhow::Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        ensure!(!roots.is_empty(), "no certificate of sslrootcert can be read");
        Ok(Self::File(roots, certificates))
    }
}

#[derive(Debug)]
pub struct Verifier {
    pub trust: Trust,
    pub checks_name: bool,
    pub algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if Certificate::read(presented).is_ok_and(|certificate| certificate.is_version_1()) {
            return Err(Error::General(format!("the server's certificate {VERSION_1}")));
        }
        let chains_to = |roots| {
            let parsed = ParsedCertificate::try_from(presented)?;
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, self.algorithms.all)
        };
        match &self.trust {
            Trust::Anyone => {}
            Trust::System(roots) => {
                chains_to(roots)?;
                verify_server_name(&presented.try_into()?, name)?;
            }
            Trust::File(roots, listed) => {
                let certificate = Certificate::read(presented)?;
                if listed.contains(presented) {
                    certificate.check_dates(now)?;
                } else {
                    chains_to(roots)?;
                }
                if self.checks_name && !certificate.is_for(name) {
                    return Err(CertificateError::NotValidForName.into());
                }
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        presented: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, presented, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        presented: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, presented, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
