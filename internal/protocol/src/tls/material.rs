//! A certificate, its key, and the authorities to trust.

use std::sync::Arc;
use std::time::SystemTime;

use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::sign::CertifiedKey;
use rustls::{CipherSuite, Error, InconsistentKeys, RootCertStore};
use webpki::EndEntityCert;

use crate::tls::files::{CredentialsError, Files, Purpose};
use crate::tls::revocation::Signer;
use crate::tls::{Role, certificate};

/// AES-128 goes first: it takes 10 rounds a block to AES-256's 14, and every entry is encrypted
/// once for each copy.
pub(crate) fn provider() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "it lacks a post-quantum key exchange, as the manual says")]
    let mut provider = ring::default_provider();
    provider.cipher_suites.sort_by_key(|it| it.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
    Arc::new(provider)
}

/// Three files that have been parsed. The key is the certificate's.
#[derive(Debug)]
pub(crate) struct Material {
    authorities: Vec<CertificateDer<'static>>,
    pub(crate) roots: Arc<RootCertStore>,
    /// The check of any client's certificate against `roots`, which also checks signatures.
    pub(crate) members: Arc<dyn ClientCertVerifier>,
    /// Its chain is never empty.
    pub(crate) own: Arc<CertifiedKey>,
    /// When the first of the chain ends.
    pub(crate) expiry: SystemTime,
    /// Whether the chain was the authorities' and valid, when it was read.
    pub(crate) validity: Result<(), CredentialsError>,
}

impl Material {
    pub(crate) fn parse(files: &Files) -> Result<Self, CredentialsError> {
        let authorities: Vec<CertificateDer> = files.authority.items("certificate")?;
        let mut roots = RootCertStore::empty();
        for root in &authorities {
            roots.add(root.clone()).map_err(|error| files.authority.unusable(error))?;
        }
        let roots = Arc::new(roots);
        let members = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider());
        let members = members.build().map_err(|error| files.authority.unusable(error))?;

        let chain: Vec<CertificateDer> = files.certificate.items("certificate")?;
        let key = files.key.items("unencrypted private key")?.remove(0);
        if files.key.is_public {
            return Err(files.key.unusable("every user has access to this key; `chmod 600` it"));
        }
        let expiry = chain.iter().map(|it| certificate::expiry(it)).min().flatten();
        let expiry = expiry.ok_or_else(|| files.certificate.unusable("it is not X.509"))?;
        let problem = match files.purpose {
            Purpose::Cluster => members
                .verify_client_cert(&chain[0], &chain[1..], UnixTime::now())
                .err()
                .map(|error| format!("{error}; {}", crate::tls::ISSUE_ADVICE)),
            // A site's servers need not be of the authority of its clients.
            Purpose::Site(_) => certificate::parse(&chain[0])
                .filter(|own| !own.validity().is_valid())
                .map(|_| "it has expired, or is not valid yet".into()),
        };
        let validity = problem.map_or(Ok(()), |problem| Err(files.certificate.unusable(problem)));
        let own = CertifiedKey::from_der(chain, key, &provider()).map_err(|error| match error {
            Error::InconsistentKeys(InconsistentKeys::KeyMismatch) => {
                files.key.unusable("it is not the key of the certificate beside it")
            }
            Error::InvalidCertificate(_) => files.certificate.unusable(error),
            _ => files.key.unusable(error),
        })?;
        Ok(Self { authorities, roots, members, own: Arc::new(own), expiry, validity })
    }

    pub(crate) fn role(&self) -> Option<Role> {
        Role::of(&self.own.cert[0])
    }

    /// Those whose revocation lists count: the authorities, and the chain's intermediates.
    pub(crate) fn signers(&self) -> Vec<Signer> {
        self.authorities.iter().chain(&self.own.cert[1..]).filter_map(Signer::of).collect()
    }

    /// When the authority that issued the chain ends. If that is none of those trusted, which etcd
    /// allows, it is when the last of them does.
    pub(crate) fn authority_expiry(&self) -> Option<SystemTime> {
        let last = self.own.cert.last()?;
        let is_issuer = |it| Signer::of(it).is_some_and(|signer| signer.may_have_issued(last));
        self.authorities.iter().map(|it| (is_issuer(it), certificate::expiry(it))).max()?.1
    }

    /// Checks that a running process can go over from `earlier` to this, and still do its job.
    pub(crate) fn can_replace(
        &self,
        earlier: &Self,
        files: &Files,
    ) -> Result<(), CredentialsError> {
        if earlier.validity.is_ok() {
            self.validity.clone()?;
        }
        let refuse = |problem| Err(files.certificate.unusable(problem));
        if let Some(role) = earlier.role().filter(|role| self.role() != Some(*role)) {
            return refuse(format!("it does not have the role {role}; another takes a restart"));
        }
        let hosts = certificate::hosts(&earlier.own.cert[0]);
        let names = Vec::from_iter(hosts.iter().flat_map(|it| ServerName::try_from(it.as_str())));
        let is_good_for = |name| {
            let own = EndEntityCert::try_from(&self.own.cert[0]);
            own.and_then(|own| own.verify_is_valid_for_subject_name(name)).is_ok()
        };
        if self.role() == Some(Role::Server) && !names.is_empty() && !names.iter().any(is_good_for)
        {
            return refuse(format!("it is another host's, and not for {}", hosts.join(" or ")));
        }
        Ok(())
    }
}

impl PartialEq for Material {
    fn eq(&self, other: &Self) -> bool {
        self.authorities == other.authorities
            && self.own.cert == other.own.cert
            && self.validity.is_ok() == other.validity.is_ok()
    }
}
