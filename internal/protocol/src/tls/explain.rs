//! From a failed handshake to its remedy.

use std::io;

use rustls::{AlertDescription, CertificateError, Error};

/// What went wrong and what to do, if it was TLS that failed and not the socket beneath.
pub fn explain(error: &io::Error) -> Option<String> {
    use CertificateError::*;
    let error = error.get_ref()?.downcast_ref::<Error>()?;
    Some(match error {
        Error::InvalidMessage(_) => {
            "it does not use TLS; leave out --tls, or start it with a certificate".into()
        }
        Error::InvalidCertificate(UnknownIssuer | BadSignature) => {
            "its certificate is of another authority; use a folder that was made for this cluster"
                .into()
        }
        Error::InvalidCertificate(ApplicationVerificationFailure) => {
            "its certificate does not have the role to serve".into()
        }
        Error::InvalidCertificate(Revoked) => {
            "its certificate is revoked; give it a new one with `milonga certs issue`".into()
        }
        Error::InvalidCertificate(why) => {
            format!(
                "its certificate is refused: {why}; give it a new one with `milonga certs issue`"
            )
        }
        Error::AlertReceived(AlertDescription::CertificateExpired) => {
            "it refuses this certificate as expired; check both clocks, or issue a new one".into()
        }
        Error::AlertReceived(AlertDescription::CertificateRevoked) => {
            format!("it refuses this certificate as revoked; {}", crate::tls::ISSUE_ADVICE)
        }
        Error::AlertReceived(alert) => format!("it refuses this certificate ({alert:?})"),
        other => format!("TLS failed: {other}"),
    })
}
