//! Whom a process that dials will talk to.

use std::sync::Arc;

use milonga_wire::Rights;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::server::danger::ClientCertVerifier;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use crate::Role;
use crate::credentials::provider;

/// Each holds the check of any certificate of the cluster, which also checks signatures.
#[derive(Debug)]
pub(crate) enum Verifier {
    /// A server, under the name that was dialled.
    Server(Arc<RootCertStore>, Arc<dyn ClientCertVerifier>),
    /// An application that hosts an object. Its certificate names no machine, so it is trusted as
    /// far as one that could have written the object anyway.
    Host(Arc<dyn ClientCertVerifier>),
}

impl Verifier {
    fn members(&self) -> &dyn ClientCertVerifier {
        let (Self::Server(_, members) | Self::Host(members)) = self;
        &**members
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let role = Role::of(certificate);
        let has_role = match self {
            Self::Server(roots, _) => {
                let parsed = &ParsedCertificate::try_from(certificate)?;
                let algorithms = provider().signature_verification_algorithms.all;
                verify_server_cert_signed_by_trust_anchor(
                    parsed,
                    roots,
                    intermediates,
                    now,
                    algorithms,
                )?;
                verify_server_name(parsed, name)?;
                role == Some(Role::Server)
            }
            Self::Host(members) => {
                members.verify_client_cert(certificate, intermediates, now)?;
                role.and_then(Role::rights) >= Some(Rights::Write)
            }
        };
        match has_role {
            true => Ok(ServerCertVerified::assertion()),
            false => Err(CertificateError::ApplicationVerificationFailure.into()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.members().verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.members().verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.members().supported_verify_schemes()
    }
}
