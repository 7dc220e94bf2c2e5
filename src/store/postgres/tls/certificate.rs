//! Reads the certificates that libpq accepts and rustls does not: those of version 1, those that are their own
//! authority, and those with only a common name. Postgres's manual tells how to make all three.

use std::net::IpAddr;

use rustls::{
    CertificateError, Error,
    crypto::WebPkiSupportedAlgorithms,
    pki_types::{CertificateDer, ServerName, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime},
};
use x509_cert::{
    Version,
    der::{Decode, Encode, EncodeValue, oid::db::rfc4519::COMMON_NAME},
    ext::pkix::{BasicConstraints, NameConstraints, SubjectAltName, name::GeneralName},
    spki::AlgorithmIdentifierOwned,
};

pub struct Certificate(x509_cert::Certificate);

impl Certificate {
    pub fn read(der: &CertificateDer<'_>) -> Result<Self, Error> {
        x509_cert::Certificate::from_der(der).map(Self).map_err(|_| CertificateError::BadEncoding.into())
    }

    pub fn is_version_1(&self) -> bool {
        self.0.tbs_certificate.version == Version::V1
    }

    pub fn public_key(&self) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
        let der = self.0.tbs_certificate.subject_public_key_info.to_der();
        der.map(Into::into).map_err(|_| CertificateError::BadEncoding.into())
    }

    pub fn check_dates(&self, now: UnixTime) -> Result<(), Error> {
        let validity = self.0.tbs_certificate.validity;
        if now.as_secs() < validity.not_before.to_unix_duration().as_secs() {
            return Err(CertificateError::NotValidYet.into());
        }
        if now.as_secs() > validity.not_after.to_unix_duration().as_secs() {
            return Err(CertificateError::Expired.into());
        }
        Ok(())
    }

    /// Whether this certificate's key made the signature, by one of these algorithms.
    pub fn signed(
        &self,
        message: &[u8],
        signature: &[u8],
        algorithms: impl Iterator<Item = &'static dyn SignatureVerificationAlgorithm>,
    ) -> bool {
        let key = &self.0.tbs_certificate.subject_public_key_info;
        let mut for_key = algorithms.filter(|algorithm| is(&key.algorithm, &algorithm.public_key_alg_id()));
        for_key
            .any(|algorithm| algorithm.verify_signature(key.subject_public_key.raw_bytes(), message, signature).is_ok())
    }

    /// An authority with limits on its names vouches for nothing here, as they are not checked.
    pub fn issued(&self, other: &Self, algorithms: WebPkiSupportedAlgorithms) -> bool {
        let (own, other) = (&self.0.tbs_certificate, &other.0);
        let is_authority = match own.get::<BasicConstraints>() {
            Ok(Some((_, constraints))) => constraints.ca,
            _ => self.is_version_1() && own.subject == own.issuer,
        };
        let used = algorithms.all.iter().filter(|known| is(&other.signature_algorithm, &known.signature_alg_id()));
        is_authority
            && matches!(own.get::<NameConstraints>(), Ok(None))
            && own.subject == other.tbs_certificate.issuer
            && other
                .tbs_certificate
                .to_der()
                .is_ok_and(|body| self.signed(&body, other.signature.raw_bytes(), used.copied()))
    }

    /// The common name counts only when there is no alternative name of the host's kind.
    pub fn is_for(&self, host: &ServerName<'_>) -> bool {
        let (own, host) = (&self.0.tbs_certificate, host.to_str());
        let Ok(alternatives) = own.get::<SubjectAltName>() else { return false };
        let address = host.parse::<IpAddr>().ok().map(|address| match address {
            IpAddr::V4(address) => address.octets().to_vec(),
            IpAddr::V6(address) => address.octets().to_vec(),
        });
        let mut common_name_counts = true;
        for name in alternatives.iter().flat_map(|(_, names)| &names.0) {
            let (fits, is_address) = match name {
                GeneralName::DnsName(name) => (covers(name.as_bytes(), &host), false),
                GeneralName::IpAddress(octets) => (address.as_deref() == Some(octets.as_bytes()), true),
                _ => continue,
            };
            if fits {
                return true;
            }
            common_name_counts &= is_address != address.is_some();
        }
        let common_name = own.subject.0.iter().flat_map(|part| part.0.iter()).find(|field| field.oid == COMMON_NAME);
        common_name_counts && common_name.is_some_and(|name| covers(name.value.value(), &host))
    }
}

/// rustls names an algorithm by the content of its identifier, without the header.
fn is(identifier: &AlgorithmIdentifierOwned, content: &[u8]) -> bool {
    let mut encoded = Vec::new();
    identifier.encode_value(&mut encoded).is_ok() && encoded == content
}

/// A leading `*` stands for one label.
fn covers(pattern: &[u8], host: &str) -> bool {
    match (pattern.strip_prefix(b"*."), host.split_once('.')) {
        (Some(domain), Some((_, parent))) => domain.eq_ignore_ascii_case(parent.as_bytes()),
        _ => pattern.eq_ignore_ascii_case(host.as_bytes()),
    }
}
