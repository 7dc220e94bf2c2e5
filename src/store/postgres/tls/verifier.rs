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

use super::certificate::Certificate;

#[derive(Debug)]
pub enum Trust {
    /// The connection is encrypted, and the server's identity is taken on trust.
    Anyone,
    /// The public authorities. They certify anyone, so the name is always checked.
    System(RootCertStore),
    /// The operator's own.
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
                } else if certificate.is_version_1() {
                    certificate.check_dates(now)?;
                    let mut issuers = listed.iter().filter_map(|root| Certificate::read(root).ok());
                    if !issuers.any(|root| root.check_dates(now).is_ok() && root.issued(&certificate, self.algorithms))
                    {
                        return Err(CertificateError::UnknownIssuer.into());
                    }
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
        if ParsedCertificate::try_from(presented).is_ok() {
            return crypto::verify_tls12_signature(message, presented, signed, &self.algorithms);
        }
        let of_scheme = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let algorithms = of_scheme.flat_map(|(_, algorithms)| algorithms.iter().copied());
        let valid = Certificate::read(presented)?.signed(message, signed.signature(), algorithms);
        valid.then(HandshakeSignatureValid::assertion).ok_or(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        presented: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if ParsedCertificate::try_from(presented).is_ok() {
            return crypto::verify_tls13_signature(message, presented, signed, &self.algorithms);
        }
        let key = Certificate::read(presented)?.public_key()?;
        crypto::verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
