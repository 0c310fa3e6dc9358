//! Whom a handshake accepts, and the settings for rustls that say so.

use std::sync::Arc;

use crate::wire::Rights;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{NoServerSessionStorage, ParsedCertificate};
use rustls::sign::SingleCertAndKey;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error, RootCertStore,
    ServerConfig, SignatureScheme,
};

use crate::tls::material::provider;
use crate::tls::trust::{Trust, Usage};
use crate::tls::{ClientAuth, Role};

/// What a client of the cluster's servers calls its protocol. No server agrees on one, but a
/// gateway tells by it which authority the client trusts.
pub(crate) const ALPN: &[u8] = b"milonga";
const HAS_SUITES: &str = "ring has suites for the default versions";

/// Who is dialled.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Callee {
    /// A server, under the name that was dialled.
    Server,
    /// An application that hosts an object. Its certificate names no machine, so it is trusted as
    /// far as one that could have written the object anyway.
    Host,
    /// A member of etcd, under the name that was dialled. It has no role.
    Etcd,
}

impl Callee {
    pub(crate) fn usage(self) -> Usage {
        match self {
            Self::Server | Self::Etcd => Usage::Server,
            Self::Host => Usage::Client,
        }
    }
}

/// No session is resumed, by either end: that would skip the check of the certificate, which may
/// have been revoked since. Connections last, so it would save little.
pub(crate) fn dialling(trust: &Trust, callee: Callee) -> Arc<ClientConfig> {
    let mut config = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .expect(HAS_SUITES)
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(OfCallees(trust.clone(), callee)))
        .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(trust.material.own.clone())));
    config.resumption = Resumption::disabled();
    if let Callee::Server = callee {
        config.alpn_protocols = vec![ALPN.into()];
    }
    Arc::new(config)
}

pub(crate) fn accepting(trust: &Trust, client_auth: ClientAuth) -> Arc<ServerConfig> {
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .expect(HAS_SUITES)
        .with_client_cert_verifier(Arc::new(OfCallers(trust.clone(), client_auth)))
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(trust.material.own.clone())));
    config.send_tls13_tickets = 0;
    config.session_storage = Arc::new(NoServerSessionStorage {});
    Arc::new(config)
}

/// Settings for a client that needs some, and has no credentials. Every handshake fails.
pub fn trusting_nobody() -> ClientConfig {
    ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .expect(HAS_SUITES)
        .with_root_certificates(RootCertStore::empty())
        .with_no_client_auth()
}

#[derive(Debug)]
struct OfCallees(Trust, Callee);

impl ServerCertVerifier for OfCallees {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Self(trust, callee) = self;
        trust.check(certificate, intermediates, callee.usage(), now)?;
        if let Usage::Server = callee.usage() {
            verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?;
        }
        let role = Role::of(certificate);
        let has_role = match callee {
            Callee::Server => role == Some(Role::Server),
            Callee::Host => role.is_some_and(|role| role.may(Rights::Write)),
            Callee::Etcd => true,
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
        self.0.material.members.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.material.members.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.material.members.supported_verify_schemes()
    }
}

#[derive(Debug)]
struct OfCallers(Trust, ClientAuth);

impl ClientCertVerifier for OfCallers {
    fn offer_client_auth(&self) -> bool {
        self.1 != ClientAuth::None
    }

    fn client_auth_mandatory(&self) -> bool {
        self.1 == ClientAuth::Need
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.0.check(certificate, intermediates, Usage::Client, now)?;
        Ok(ClientCertVerified::assertion())
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.0.material.members.root_hint_subjects()
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.material.members.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.material.members.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.material.members.supported_verify_schemes()
    }
}
