//! A folder that holds a certificate, its key, and the authority to trust.

use std::fmt;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::{CertificateError, CipherSuite, ClientConfig, RootCertStore, ServerConfig};
use serde::{Deserialize, Serialize};

use crate::Role;
use crate::role::URI_PREFIX;
use crate::verify::Verifier;

/// The names of a set of files in a folder.
pub(crate) struct Files {
    pub(crate) authority: &'static str,
    pub(crate) certificate: &'static str,
    pub(crate) key: &'static str,
}

pub(crate) const CLUSTER: Files =
    Files { authority: "ca.pem", certificate: "cert.pem", key: "key.pem" };
pub(crate) const ETCD: Files =
    Files { authority: "etcd-ca.pem", certificate: "etcd-cert.pem", key: "etcd-key.pem" };

/// Past the last date that a certificate can hold.
const END_OF_TIME: Duration = Duration::from_secs(1 << 40);

/// Why a folder of credentials cannot be used.
#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot use {}: {problem}", path.display())]
pub struct CredentialsError {
    path: PathBuf,
    problem: String,
}

fn unusable(path: &Path, problem: impl ToString) -> CredentialsError {
    CredentialsError { path: path.into(), problem: problem.to_string() }
}

/// What one process shows and trusts. It is serialized as the path of its folder.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "PathBuf", into = "PathBuf")]
pub struct Credentials(Arc<Loaded>);

struct Loaded {
    folder: PathBuf,
    role: Role,
    expiry: SystemTime,
    to_servers: Arc<ClientConfig>,
    to_hosts: Arc<ClientConfig>,
    accepting: Arc<ServerConfig>,
}

impl Credentials {
    /// Reads a folder, and checks that its certificate is its authority's and is valid now.
    pub fn load(folder: impl AsRef<Path>) -> Result<Self, CredentialsError> {
        let folder = folder.as_ref();
        let folder = std::path::absolute(folder).map_err(|error| unusable(folder, error))?;
        let Material { roots, chain, key } = Material::read(&folder, &CLUSTER)?;
        let path = folder.join(CLUSTER.certificate);
        let refused = |error: rustls::Error| unusable(&path, error);

        let members =
            WebPkiClientVerifier::builder_with_provider(roots.clone(), provider()).build();
        let members = members.map_err(|error| unusable(&path, error))?;
        members.verify_client_cert(&chain[0], &chain[1..], UnixTime::now()).map_err(|error| {
            unusable(&path, format!("{error}; `milonga certs issue` makes a new certificate"))
        })?;
        let no_role = || unusable(&path, format!("it needs one URI of the form {URI_PREFIX}ROLE"));
        let role = Role::of(&chain[0]).ok_or_else(no_role)?;
        let expiry = expiry(&*members, &chain).ok_or_else(|| unusable(&path, "it has no end"))?;

        let dialling = |verifier: Verifier| {
            let config = ClientConfig::builder_with_provider(provider())
                .with_safe_default_protocol_versions()?
                .dangerous()
                .with_custom_certificate_verifier(Arc::new(verifier));
            config.with_client_auth_cert(chain.clone(), key.clone_key()).map(Arc::new)
        };
        let to_servers = dialling(Verifier::Server(roots, members.clone())).map_err(refused)?;
        let to_hosts = dialling(Verifier::Host(members.clone())).map_err(refused)?;
        let accepting = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .and_then(|config| {
                config.with_client_cert_verifier(members).with_single_cert(chain, key)
            });
        let mut accepting = accepting.map_err(refused)?;
        // Connections last, so resuming them would save nothing, and would cost memory for each.
        accepting.send_tls13_tickets = 0;
        accepting.session_storage = Arc::new(rustls::server::NoServerSessionStorage {});
        let accepting = Arc::new(accepting);
        Ok(Self(Arc::new(Loaded { folder, role, expiry, to_servers, to_hosts, accepting })))
    }

    /// Where they were read from.
    pub fn folder(&self) -> &Path {
        &self.0.folder
    }

    /// The certificate's role.
    pub fn role(&self) -> Role {
        self.0.role
    }

    /// When the certificate stops being valid.
    pub fn expiry(&self) -> SystemTime {
        self.0.expiry
    }

    /// The settings of a listener, which admits only the authority's certificates.
    pub fn accepting(&self) -> Arc<ServerConfig> {
        self.0.accepting.clone()
    }

    pub(crate) fn to_servers(&self) -> Arc<ClientConfig> {
        self.0.to_servers.clone()
    }

    pub(crate) fn to_hosts(&self) -> Arc<ClientConfig> {
        self.0.to_hosts.clone()
    }

    /// Reads the folder's second set of files, for calls to etcd.
    pub fn for_etcd(&self) -> Result<ClientConfig, CredentialsError> {
        if !self.folder().join(ETCD.certificate).exists() {
            let problem = format!(
                "it has no {}; etcd takes a server's or an admin's folder, and this is a {}'s",
                ETCD.certificate,
                self.role()
            );
            return Err(unusable(self.folder(), problem));
        }
        let Material { roots, chain, key } = Material::read(self.folder(), &ETCD)?;
        ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .and_then(|it| it.with_root_certificates(roots).with_client_auth_cert(chain, key))
            .map_err(|error| unusable(&self.folder().join(ETCD.certificate), error))
    }
}

/// Settings for a client that needs some, and has no credentials. Every handshake fails.
pub fn trusting_nobody() -> ClientConfig {
    ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .expect("ring has suites for the default versions")
        .with_root_certificates(RootCertStore::empty())
        .with_no_client_auth()
}

/// The verifier names the end of a certificate that it refuses as expired, which saves a parser.
fn expiry(verifier: &dyn ClientCertVerifier, chain: &[CertificateDer]) -> Option<SystemTime> {
    let never = UnixTime::since_unix_epoch(END_OF_TIME);
    match verifier.verify_client_cert(&chain[0], &chain[1..], never).err()? {
        rustls::Error::InvalidCertificate(CertificateError::ExpiredContext {
            not_after, ..
        }) => Some(SystemTime::UNIX_EPOCH + Duration::from_secs(not_after.as_secs())),
        _ => None,
    }
}

/// AES-128 goes first: it takes 10 rounds a block to AES-256's 14, and every entry is encrypted
/// once for each copy.
pub(crate) fn provider() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "it lacks a post-quantum key exchange, as the manual says")]
    let mut provider = ring::default_provider();
    provider.cipher_suites.sort_by_key(|it| it.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
    Arc::new(provider)
}

struct Material {
    roots: Arc<RootCertStore>,
    /// Never empty.
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
}

impl Material {
    fn read(folder: &Path, files: &Files) -> Result<Self, CredentialsError> {
        let (mut roots, path) = (RootCertStore::empty(), folder.join(files.authority));
        for root in read_all(&path, "certificate")? {
            roots.add(root).map_err(|error| unusable(&path, error))?;
        }
        let chain = read_all(&folder.join(files.certificate), "certificate")?;
        let path = folder.join(files.key);
        let key = read_all(&path, "unencrypted private key")?.remove(0);
        if fs::metadata(&path).is_ok_and(|file| file.permissions().mode() & 0o007 != 0) {
            return Err(unusable(&path, "every user has access to this key; `chmod 600` it"));
        }
        Ok(Self { roots: Arc::new(roots), chain, key })
    }
}

/// The one or more items of a PEM file.
fn read_all<T: PemObject>(path: &Path, kind: &str) -> Result<Vec<T>, CredentialsError> {
    let text = fs::read(path).map_err(|error| unusable(path, error))?;
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
    match T::pem_slice_iter(text).collect::<Result<Vec<_>, _>>() {
        Ok(items) if items.is_empty() => Err(unusable(path, format!("it holds no {kind} in PEM"))),
        items => items.map_err(|error| unusable(path, format!("it is not PEM: {error}"))),
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Credentials").field(&self.role()).field(&self.folder()).finish()
    }
}

impl TryFrom<PathBuf> for Credentials {
    type Error = CredentialsError;

    fn try_from(folder: PathBuf) -> Result<Self, CredentialsError> {
        Self::load(folder)
    }
}

impl From<Credentials> for PathBuf {
    fn from(credentials: Credentials) -> Self {
        credentials.folder().into()
    }
}
