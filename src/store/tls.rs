//! Gives `sslmode` and `sslrootcert` the meanings that they have in `psql`.

use std::sync::Arc;

use anyhow::Context;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{CryptoProvider, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
};
use tokio_postgres_rustls::MakeRustlsConnect;
use url::Url;

/// The URL without what tokio-postgres does not understand, and the connector that stands for it.
pub fn split_off(text: &str) -> anyhow::Result<(String, MakeRustlsConnect)> {
    let provider = crate::net::tls_provider();
    let (base, query) = text.split_once('?').unwrap_or((text, ""));
    let options = Url::parse(&format!("postgres://options?{query}"))?;
    let option = |name: &str| options.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned());
    let (mode, root_file) = (option("sslmode").unwrap_or_default(), option("sslrootcert"));

    let mut kept: Vec<_> =
        query.split('&').filter(|pair| !pair.is_empty() && !pair.starts_with("sslrootcert=")).collect();
    for pair in &mut kept {
        *pair = match *pair {
            "sslmode=verify-full" | "sslmode=verify-ca" | "sslmode=no-verify" => "sslmode=require",
            "sslmode=allow" => "sslmode=prefer",
            other => other,
        };
    }
    let base = if base.matches('/').count() > 3 { base.trim_end_matches('/') } else { base };
    let url = if kept.is_empty() { base.to_owned() } else { format!("{base}?{}", kept.join("&")) };

    let checks_chain = mode.starts_with("verify-") || root_file.is_some();
    let verifier = Verifier {
        chain: checks_chain.then(|| chain_verifier(root_file.as_deref(), &provider)).transpose()?,
        checks_name: mode == "verify-full",
        algorithms: provider.signature_verification_algorithms,
    };
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth();
    Ok((url, MakeRustlsConnect::new(config)))
}

fn chain_verifier(
    root_file: Option<&str>,
    provider: &Arc<CryptoProvider>,
) -> anyhow::Result<Arc<WebPkiServerVerifier>> {
    let certificates = match root_file {
        None | Some("system") => rustls_native_certs::load_native_certs().certs,
        Some(path) => CertificateDer::pem_file_iter(path)
            .and_then(Iterator::collect)
            .with_context(|| format!("cannot read {path}, the sslrootcert of DATABASE_URL"))?,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider.clone())
        .build()
        .context("DATABASE_URL needs an sslrootcert that holds a certificate")
}

#[derive(Debug)]
struct Verifier {
    /// Without it the connection is encrypted, and the server's identity is taken on trust.
    chain: Option<Arc<WebPkiServerVerifier>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.chain.as_ref().map(|chain| chain.verify_server_cert(certificate, intermediates, name, ocsp, now)) {
            None => Ok(ServerCertVerified::assertion()),
            Some(Err(Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            ))) if !self.checks_name => Ok(ServerCertVerified::assertion()),
            Some(verdict) => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        rustls::crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        rustls::crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
