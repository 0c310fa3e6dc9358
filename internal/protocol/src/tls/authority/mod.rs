//! A small certificate authority, in a folder.

mod disk;
mod error;
mod record;
mod signing;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rcgen::{ExtendedKeyUsagePurpose, IsCa, KeyUsagePurpose, SanType};
use rustls::pki_types::ServerName;

use self::disk::at;
pub use self::error::AuthorityError;
pub use self::record::Issued;
use self::signing::SigningKey;
use crate::tls::files::{CLUSTER, ETCD, File};
use crate::tls::role::URI_PREFIX;
use crate::tls::{Role, Serial};

const LOCK: &str = ".lock";

/// The cluster's authority and etcd's. A folder's two certificates have one serial, and the two
/// revocation lists have the same entries, so that one serial shuts a lost folder out of both.
pub struct Authority {
    folder: PathBuf,
    cluster: SigningKey,
    etcd: SigningKey,
}

impl Authority {
    /// How long a certificate lasts, unless its maker says otherwise.
    pub const USUAL_LIFE: Duration = Duration::from_secs(2 * 365 * 24 * 3600);

    /// Makes a new one in a new or empty folder.
    pub fn create(folder: &Path) -> Result<Self, AuthorityError> {
        disk::make_empty_folder(folder)?;
        SigningKey::create(folder, &CLUSTER)?;
        SigningKey::create(folder, &ETCD)?;
        let authority = Self::open(folder)?;
        authority.revoke([]).map(|_| authority)
    }

    /// Opens the one in a folder.
    pub fn open(folder: &Path) -> Result<Self, AuthorityError> {
        let (cluster, etcd) =
            (SigningKey::open(folder, &CLUSTER)?, SigningKey::open(folder, &ETCD)?);
        Ok(Self { folder: folder.into(), cluster, etcd })
    }

    /// Makes a folder of [`Credentials`](crate::tls::Credentials), good for the names or addresses
    /// in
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
        let mut subject = signing::subject(&format!("Milonga {role}"), hosts, life)?;
        subject.subject_alt_names.push(SanType::URI(format!("{URI_PREFIX}{role}").try_into()?));
        subject.is_ca = IsCa::ExplicitNoCa;
        subject.use_authority_key_identifier_extension = true;
        subject.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        // A server dials too: a controller calls nodes, and etcd's JSON gateway calls etcd.
        subject.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        if role == Role::Server {
            subject.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
        }
        let revocations = self.revocations()?;
        disk::make_empty_folder(folder)?;
        let certificate = self.cluster.certify(&subject, &revocations, folder)?;
        let (Issued { serial, .. }, _) =
            Issued::read(&File::read(folder.join(CLUSTER.certificate)))?;
        if role.uses_etcd() {
            subject.serial_number = Some(serial.bytes().to_vec().into());
            self.etcd.certify(&subject, &revocations, folder)?;
        }
        record::add(&self.folder, &serial, &certificate.pem(), folder)
            .map_err(|cause| AuthorityError::Unrecorded(serial, cause.into()))
    }

    /// What it has a record of having issued.
    pub fn issued(&self) -> Result<Vec<Issued>, AuthorityError> {
        record::all(&self.folder)
    }

    /// The certificate in a file, or the one or two in a folder. They must be its own.
    pub fn identify(&self, path: &Path) -> Result<Vec<Issued>, AuthorityError> {
        let files = match path.is_dir() {
            true => {
                let [cluster, etcd] =
                    [CLUSTER, ETCD].map(|it| File::read(path.join(it.certificate)));
                [cluster].into_iter().chain(Some(etcd).filter(|it| !it.is_missing)).collect()
            }
            false => vec![File::read(path.into())],
        };
        let identify = |file: &File| match Issued::read(file)? {
            (issued, _) if issued.role.is_none() => {
                Err(file.unusable("it names no role, so it is no holder's certificate").into())
            }
            (issued, der) if self.cluster.issued(&der) || self.etcd.issued(&der) => Ok(issued),
            _ => Err(file.unusable("another authority issued it").into()),
        };
        files.iter().map(identify).collect()
    }

    /// What it has revoked, each with when. Either list makes up for the loss of the other.
    pub fn revocations(&self) -> Result<BTreeMap<Serial, SystemTime>, AuthorityError> {
        let mut all = self.etcd.revocations(&self.folder)?;
        all.extend(self.cluster.revocations(&self.folder)?);
        Ok(all)
    }

    /// Adds to its revocation lists, and gives the paths of the cluster's and etcd's.
    pub fn revoke(
        &self,
        serials: impl IntoIterator<Item = Serial>,
    ) -> Result<[PathBuf; 2], AuthorityError> {
        // Of two at once, one would write over what the other added. NFS locks only a file that is
        // open for writing.
        let path = self.folder.join(LOCK);
        let lock = fs::File::options().append(true).create(true).mode(0o600).open(&path);
        let _lock = lock.and_then(|file| file.lock().map(|()| file)).map_err(at(&path))?;
        let mut revocations = self.revocations()?;
        for serial in serials {
            revocations.entry(serial).or_insert_with(SystemTime::now);
        }
        let keys = [&self.cluster, &self.etcd];
        for key in keys {
            disk::replace(&self.folder, key.names.revocations, &key.list(&revocations)?)?;
        }
        Ok(keys.map(|key| self.folder.join(key.names.revocations)))
    }
}
