//! A small certificate authority, in a folder.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PKCS_ECDSA_P256_SHA256, SanType,
};
use rustls::pki_types::ServerName;

use crate::Role;
use crate::credentials::{CLUSTER, ETCD, Files};
use crate::role::URI_PREFIX;

const DAY: Duration = Duration::from_secs(24 * 3600);
/// A new certificate is valid from this long ago, for machines whose clocks are behind.
const BACKDATING: Duration = DAY;
const AUTHORITY_DAYS: u32 = 20 * 365;

/// Why certificates were not made.
#[derive(Debug, thiserror::Error)]
pub enum AuthorityError {
    /// A file cannot be read or written.
    #[error("{}: {cause}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// Keys are never written over.
    #[error("{} already has files; keys are never replaced, so name a new folder", .0.display())]
    Occupied(PathBuf),
    /// A certificate cannot hold this name.
    #[error("{0:?} is neither a host's name nor an IP address")]
    Host(String),
    /// The library refused.
    #[error("cannot make a certificate: {0}")]
    Make(#[from] rcgen::Error),
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> AuthorityError {
    |cause| AuthorityError::File { path: path.into(), cause }
}

/// A server shakes hands on the core that serves, and P-384 takes it ten times as long.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)
}

/// The cluster's authority and etcd's.
pub struct Authority {
    cluster: Signer,
    etcd: Signer,
}

impl Authority {
    /// How long a certificate lasts, unless its maker says otherwise.
    pub const USUAL_LIFE: Duration = Duration::from_secs(2 * 365 * 24 * 3600);

    /// Makes a new one in a new or empty folder.
    pub fn create(folder: &Path) -> Result<Self, AuthorityError> {
        make_folder(folder)?;
        Signer::create(folder, &CLUSTER)?;
        Signer::create(folder, &ETCD)?;
        Self::open(folder)
    }

    /// Opens the one in a folder.
    pub fn open(folder: &Path) -> Result<Self, AuthorityError> {
        Ok(Self { cluster: Signer::open(folder, &CLUSTER)?, etcd: Signer::open(folder, &ETCD)? })
    }

    /// Makes a folder of [`Credentials`](crate::Credentials), good for the names or addresses in
    /// `hosts`. A server's and an admin's also get files for etcd.
    pub fn issue(
        &self,
        role: Role,
        hosts: &[&str],
        life: Duration,
        folder: &Path,
    ) -> Result<(), AuthorityError> {
        if let Some(host) = hosts.iter().find(|host| ServerName::try_from(**host).is_err()) {
            return Err(AuthorityError::Host((*host).into()));
        }
        let mut subject = subject(&format!("Milonga {role}"), hosts, life)?;
        subject.subject_alt_names.push(SanType::URI(format!("{URI_PREFIX}{role}").try_into()?));
        subject.is_ca = IsCa::ExplicitNoCa;
        subject.use_authority_key_identifier_extension = true;
        subject.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        // A server dials too: a controller calls nodes, and etcd's JSON gateway calls etcd.
        subject.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        if role == Role::Server {
            subject.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
        }
        make_folder(folder)?;
        self.cluster.sign(&subject, folder)?;
        if matches!(role, Role::Server | Role::Admin) {
            self.etcd.sign(&subject, folder)?;
        }
        Ok(())
    }
}

struct Signer {
    files: &'static Files,
    certificate: String,
    issuer: Issuer<'static, KeyPair>,
}

impl Signer {
    /// The same every time, so that signing needs only the key, and no parser of certificates.
    fn identity(files: &Files) -> Result<CertificateParams, rcgen::Error> {
        let name = format!("Milonga {}", files.authority.trim_end_matches(".pem"));
        let mut identity = subject(&name, &[], DAY * AUTHORITY_DAYS)?;
        identity.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        identity.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Ok(identity)
    }

    fn key_path(folder: &Path, files: &Files) -> PathBuf {
        folder.join(files.authority.replace(".pem", "-key.pem"))
    }

    fn create(folder: &Path, files: &Files) -> Result<(), AuthorityError> {
        let key = new_key()?;
        write(&Self::key_path(folder, files), &key.serialize_pem())?;
        write(&folder.join(files.authority), &Self::identity(files)?.self_signed(&key)?.pem())
    }

    fn open(folder: &Path, files: &'static Files) -> Result<Self, AuthorityError> {
        let (certificate, key) = (folder.join(files.authority), Self::key_path(folder, files));
        let pair = KeyPair::from_pem(&fs::read_to_string(&key).map_err(at(&key))?);
        let pair = pair.map_err(io::Error::other).map_err(at(&key))?;
        let certificate = fs::read_to_string(&certificate).map_err(at(&certificate))?;
        Ok(Self { files, certificate, issuer: Issuer::new(Self::identity(files)?, pair) })
    }

    fn sign(&self, subject: &CertificateParams, folder: &Path) -> Result<(), AuthorityError> {
        let key = new_key()?;
        write(&folder.join(self.files.key), &key.serialize_pem())?;
        write(&folder.join(self.files.certificate), &subject.signed_by(&key, &self.issuer)?.pem())?;
        write(&folder.join(self.files.authority), &self.certificate)
    }
}

fn subject(name: &str, hosts: &[&str], life: Duration) -> Result<CertificateParams, rcgen::Error> {
    let mut subject =
        CertificateParams::new(Vec::from_iter(hosts.iter().map(|it| it.to_string())))?;
    subject.distinguished_name.push(DnType::CommonName, name);
    let now = SystemTime::now();
    (subject.not_before, subject.not_after) = ((now - BACKDATING).into(), (now + life).into());
    Ok(subject)
}

fn make_folder(folder: &Path) -> Result<(), AuthorityError> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(at(folder))?;
    match fs::read_dir(folder).map_err(at(folder))?.next() {
        Some(_) => Err(AuthorityError::Occupied(folder.into())),
        None => Ok(()),
    }
}

/// The file is its owner's alone from its first byte.
fn write(path: &Path, text: &str) -> Result<(), AuthorityError> {
    let file = File::options().write(true).create_new(true).mode(0o600).open(path);
    file.and_then(|mut file| file.write_all(text.as_bytes()).and_then(|()| file.sync_all()))
        .map_err(at(path))
}
