//! Gives the parameters for TLS the meanings that they have in libpq.

mod certificate;
mod verifier;

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use certificate::{Certificate, VERSION_1};
use rustls::{
    ClientConfig, SupportedProtocolVersion,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
    version::{TLS12, TLS13},
};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;
use verifier::{Trust, Verifier};

use crate::config::ConnInfo;

#[derive(Clone, Copy, PartialEq, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    /// As in node-postgres: encrypted, but the certificate is not verified.
    NoVerify,
    VerifyCa,
    VerifyFull,
}

pub struct Tls {
    pub connector: MakeRustlsConnect,
    pub first_try: SslMode,
    /// The mode to try if the handshake fails, or if the server's `pg_hba.conf` rejects the first try.
    pub second_try: Option<SslMode>,
}

impl Tls {
    /// Reads the TLS parameters, and removes them from `info`.
    pub fn new(info: &mut ConnInfo) -> Result<Self> {
        let root = info.take("sslrootcert");
        let mode = mode(info, root.as_deref())?;
        let (certificate, key) = (info.take("sslcert"), info.take("sslkey"));
        let provider = crate::net::tls_provider();

        let verifier = Verifier {
            trust: trust(mode, root)?,
            checks_name: mode == Mode::VerifyFull,
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&versions(info)?)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match given_or_usual(certificate, "postgresql.crt").filter(|_| mode != Mode::Disable) {
            Some(certificate) => builder.with_client_cert_resolver(Arc::new(identity(certificate, key, &provider)?)),
            None => builder.with_no_client_auth(),
        };
        config.enable_sni = info.take("sslsni").is_none_or(|switch| switch != "0");
        if info.get("sslnegotiation") == Some("direct") {
            ensure!(!matches!(mode, Mode::Allow | Mode::Prefer), "sslnegotiation=direct needs sslmode=require or more");
            config.alpn_protocols = vec![b"postgresql".into()];
        }

        let (first_try, second_try) = match mode {
            Mode::Disable => (SslMode::Disable, None),
            Mode::Allow => (SslMode::Disable, Some(SslMode::Require)),
            Mode::Prefer => (SslMode::Prefer, Some(SslMode::Disable)),
            Mode::Require | Mode::NoVerify | Mode::VerifyCa | Mode::VerifyFull => (SslMode::Require, None),
        };
        Ok(Self { connector: MakeRustlsConnect::new(config), first_try, second_try })
    }
}

/// Whether the handshake failed because of a version 1 certificate. libpq would have encrypted that connection, so
/// falling back to plain text would send in the clear what the operator believes to be protected.
pub fn is_version_1_refusal(error: &tokio_postgres::Error) -> bool {
    std::error::Error::source(error).is_some_and(|cause| cause.to_string().contains(VERSION_1))
}

fn mode(info: &mut ConnInfo, root: Option<&str>) -> Result<Mode> {
    let given = info.take("sslmode").map(|mode| mode.parse()).transpose();
    let given = given.ok().context("sslmode must be disable, allow, prefer, require, verify-ca or verify-full")?;
    let mode = given.unwrap_or(if root == Some("system") { Mode::VerifyFull } else { Mode::Prefer });
    ensure!(
        root != Some("system") || mode == Mode::VerifyFull,
        "sslrootcert=system needs sslmode=verify-full, since anyone can get a certificate from those authorities"
    );
    let only_sockets = info.get("host").is_some_and(|hosts| hosts.split(',').all(|host| host.starts_with('/')));
    Ok(if only_sockets && info.get("hostaddr").is_none() { Mode::Disable } else { mode })
}

fn trust(mode: Mode, root: Option<String>) -> Result<Trust> {
    if matches!(mode, Mode::Disable | Mode::NoVerify) {
        return Ok(Trust::Anyone);
    }
    if root.as_deref() == Some("system") {
        return Trust::system();
    }
    match given_or_usual(root, "root.crt") {
        Some(path) => Trust::file(certificates(path, "sslrootcert")?),
        None if matches!(mode, Mode::VerifyCa | Mode::VerifyFull) => Trust::system(),
        None => Ok(Trust::Anyone),
    }
}

fn identity(certificate: PathBuf, key: Option<String>, provider: &CryptoProvider) -> Result<SingleCertAndKey> {
    let chain = certificates(certificate, "sslcert")?;
    ensure!(!Certificate::read(&chain[0])?.is_version_1(), "sslcert {VERSION_1}");
    let path = given_or_usual(key, "postgresql.key").context("sslcert needs its sslkey")?;
    let bytes = std::fs::read(&path).with_context(|| format!("cannot read {}, the sslkey", path.display()))?;
    let key = PrivateKeyDer::from_pem_slice(&bytes).ok().or_else(|| bytes.try_into().ok());
    let key = key.and_then(|key| provider.key_provider.load_private_key(key).ok()).with_context(|| {
        format!("{}, the sslkey, must be an RSA, ECDSA or Ed25519 key with no passphrase", path.display())
    })?;
    let identity = CertifiedKey::new(chain, key);
    identity.keys_match().with_context(|| format!("{}, the sslkey, is not the key of sslcert", path.display()))?;
    Ok(identity.into())
}

fn certificates(path: PathBuf, parameter: &str) -> Result<Vec<CertificateDer<'static>>> {
    let all: Vec<_> = CertificateDer::pem_file_iter(&path)
        .and_then(Iterator::collect)
        .with_context(|| format!("cannot read {}, the {parameter}", path.display()))?;
    ensure!(!all.is_empty(), "{}, the {parameter}, holds no certificate in PEM form", path.display());
    Ok(all)
}

fn given_or_usual(given: Option<String>, usual_name: &str) -> Option<PathBuf> {
    let usual = || Some(std::env::home_dir()?.join(".postgresql").join(usual_name)).filter(|path| path.is_file());
    given.map(PathBuf::from).or_else(usual)
}

fn versions(info: &mut ConnInfo) -> Result<Vec<&'static SupportedProtocolVersion>> {
    let mut minor = |name: &str, default: u8| match info.take(name).map(|text| text.to_lowercase()).as_deref() {
        None => Ok(default),
        Some("tlsv1" | "tlsv1.1") => Ok(1),
        Some("tlsv1.2") => Ok(2),
        Some("tlsv1.3") => Ok(3),
        Some(_) => bail!("{name} must be TLSv1.2 or TLSv1.3"),
    };
    let allowed = minor("ssl_min_protocol_version", 2)?..=minor("ssl_max_protocol_version", 3)?;
    let known = [(3, &TLS13), (2, &TLS12)].into_iter().filter(|(minor, _)| allowed.contains(minor));
    let versions: Vec<_> = known.map(|(_, version)| version).collect();
    ensure!(!versions.is_empty(), "ssl_min_protocol_version and ssl_max_protocol_version rule out TLS 1.2 and 1.3");
    Ok(versions)
}
