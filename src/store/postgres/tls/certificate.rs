//! Reads the dates and the names of certificates that libpq accepts and rustls does not: those that are their own
//! authority, and those with only a common name. Postgres's manual tells how to make both.

use std::net::IpAddr;

use rustls::{
    CertificateError, Error,
    pki_types::{CertificateDer, ServerName, UnixTime},
};
use x509_cert::{
    Version,
    der::{Decode, oid::db::rfc4519::COMMON_NAME},
    ext::pkix::{SubjectAltName, name::GeneralName},
};

/// The error for a version 1 certificate, whose signatures rustls cannot check.
pub const VERSION_1: &str = "is of X.509 version 1, which is not supported: issue it again with an extension, such as \
                             subjectAltName";

pub struct Certificate(x509_cert::Certificate);

impl Certificate {
    pub fn read(der: &CertificateDer<'_>) -> Result<Self, Error> {
        x509_cert::Certificate::from_der(der).map(Self).map_err(|_| CertificateError::BadEncoding.into())
    }

    pub fn is_version_1(&self) -> bool {
        self.0.tbs_certificate.version == Version::V1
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

/// A leading `*` stands for one label.
fn covers(pattern: &[u8], host: &str) -> bool {
    match (pattern.strip_prefix(b"*."), host.split_once('.')) {
        (Some(domain), Some((_, parent))) => domain.eq_ignore_ascii_case(parent.as_bytes()),
        _ => pattern.eq_ignore_ascii_case(host.as_bytes()),
    }
}
