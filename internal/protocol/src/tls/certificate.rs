//! What a certificate says of itself. Nothing here checks that it is to be trusted.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use x509_parser::prelude::{ASN1Time, FromDer, GeneralName, X509Certificate};

/// Every server's certificate also has these names, since etcd and a gateway call themselves there.
pub const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

/// RFC 5280's bound.
const MAX_SERIAL_BYTES: usize = 20;

/// The number by which an authority knows a certificate. It is written in hexadecimal.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Serial(Vec<u8>);

impl Serial {
    /// From a big-endian number.
    pub(crate) fn new(bytes: &[u8]) -> Self {
        Self(bytes.iter().copied().skip_while(|byte| *byte == 0).collect())
    }

    #[cfg(feature = "authority")]
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Display for Serial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl FromStr for Serial {
    type Err = &'static str;

    /// Also as `openssl` prints it: in capitals, with colons, or after `serial=`.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let digits = text.trim().trim_start_matches("serial=").chars().filter(|it| *it != ':');
        let digits: Option<Vec<_>> = digits.map(|it| it.to_digit(16)).collect();
        let digits = digits.unwrap_or_default();
        let byte = |pair: &[u32]| pair.iter().fold(0, |byte, digit| byte << 4 | *digit as u8);
        Some(Self::new(&Vec::from_iter(digits.rchunks(2).rev().map(byte))))
            .filter(|serial| (1..=MAX_SERIAL_BYTES).contains(&serial.0.len()))
            .ok_or("write up to 40 hexadecimal digits, as `milonga certs list` shows them")
    }
}

pub(crate) fn parse(der: &[u8]) -> Option<X509Certificate<'_>> {
    X509Certificate::from_der(der).ok().map(|(_, certificate)| certificate)
}

pub(crate) fn system_time(time: ASN1Time) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(time.timestamp().try_into().unwrap_or(0))
}

/// When a certificate in DER stops being valid, or none if this is not a certificate.
pub fn expiry(der: &[u8]) -> Option<SystemTime> {
    parse(der).map(|certificate| system_time(certificate.validity().not_after))
}

/// The names and addresses that a certificate is good for, beyond [`LOOPBACK`].
pub(crate) fn hosts(der: &[u8]) -> Vec<String> {
    let host = |name: &GeneralName| match *name {
        GeneralName::DNSName(name) => Some(name.to_owned()),
        GeneralName::IPAddress(bytes) => {
            let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
            Some(v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()?.to_string())
        }
        _ => None,
    };
    let certificate = parse(der);
    let names = certificate.as_ref().and_then(|it| it.subject_alternative_name().ok()?);
    let hosts = names.iter().flat_map(|names| &names.value.general_names).filter_map(host);
    hosts.filter(|host| !LOOPBACK.contains(&host.as_str())).collect()
}
