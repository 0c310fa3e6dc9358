//! The files of a folder of credentials, as bytes.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustls::pki_types::pem::PemObject;

use crate::tls::ClientAuth;

/// The names of the files that go with one authority.
pub(crate) struct Names {
    pub(crate) authority: &'static str,
    pub(crate) certificate: &'static str,
    pub(crate) key: &'static str,
    pub(crate) revocations: &'static str,
}

pub(crate) const CLUSTER: Names =
    Names { authority: "ca.pem", certificate: "cert.pem", key: "key.pem", revocations: "crl.pem" };
/// The list is in DER, which is all that etcd's later releases read.
pub(crate) const ETCD: Names = Names {
    authority: "etcd-ca.pem",
    certificate: "etcd-cert.pem",
    key: "etcd-key.pem",
    revocations: "etcd-crl.der",
};

/// Whose authority a folder's first files are of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Cluster,
    /// A site's, for a gateway's clients.
    Site(ClientAuth),
}

/// Why a folder of credentials cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot use {}: {problem}", path.display())]
pub struct CredentialsError {
    path: PathBuf,
    problem: String,
}

pub(crate) fn unusable(path: &Path, problem: impl ToString) -> CredentialsError {
    CredentialsError { path: path.into(), problem: problem.to_string() }
}

/// A file, as it was at one time.
#[derive(PartialEq, Eq)]
pub(crate) struct File {
    path: PathBuf,
    bytes: Result<Vec<u8>, String>,
    pub(crate) is_missing: bool,
    pub(crate) is_public: bool,
}

impl File {
    pub(crate) fn read(path: PathBuf) -> Self {
        let bytes = fs::read(&path);
        Self {
            is_missing: bytes.as_ref().is_err_and(|it| it.kind() == io::ErrorKind::NotFound),
            is_public: fs::metadata(&path).is_ok_and(|it| it.permissions().mode() & 0o007 != 0),
            bytes: bytes.map_err(|error| error.to_string()),
            path,
        }
    }

    pub(crate) fn unusable(&self, problem: impl ToString) -> CredentialsError {
        unusable(&self.path, problem)
    }

    pub(crate) fn bytes(&self) -> Result<&[u8], CredentialsError> {
        self.bytes.as_deref().map_err(|error| self.unusable(error))
    }

    /// The one or more items of a PEM file.
    pub(crate) fn items<T: PemObject>(&self, kind: &str) -> Result<Vec<T>, CredentialsError> {
        let text = self.bytes()?;
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        match T::pem_slice_iter(text).collect::<Result<Vec<_>, _>>() {
            Ok(items) if items.is_empty() => {
                Err(self.unusable(format!("it holds no {kind} in PEM")))
            }
            items => items.map_err(|error| self.unusable(format!("it is not PEM: {error}"))),
        }
    }
}

/// The files that go with one authority.
#[derive(PartialEq, Eq)]
pub(crate) struct Files {
    pub(crate) purpose: Purpose,
    pub(crate) authority: File,
    pub(crate) certificate: File,
    pub(crate) key: File,
    pub(crate) revocations: File,
}

/// A whole folder.
#[derive(PartialEq, Eq)]
pub(crate) struct Folder {
    pub(crate) cluster: Files,
    pub(crate) etcd: Files,
}

impl Folder {
    pub(crate) fn read(folder: &Path, purpose: Purpose) -> Self {
        let file = |name| File::read(folder.join(name));
        let files = |names: Names, purpose| Files {
            purpose,
            authority: file(names.authority),
            certificate: file(names.certificate),
            key: file(names.key),
            revocations: file(names.revocations),
        };
        let names = match purpose {
            // Nobody is checked against the authority, so there need be none.
            Purpose::Site(ClientAuth::None) => Names { authority: CLUSTER.certificate, ..CLUSTER },
            _ => CLUSTER,
        };
        Self { cluster: files(names, purpose), etcd: files(ETCD, Purpose::Cluster) }
    }
}
