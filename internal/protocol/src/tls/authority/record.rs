//! An authority's copies of what it has issued, by which a lost certificate can still be named.

use std::path::Path;
use std::time::SystemTime;
use std::{fs, io};

use rustls::pki_types::CertificateDer;

use super::AuthorityError;
use super::disk::{self, at};
use crate::tls::files::File;
use crate::tls::{Role, Serial, certificate};

const FOLDER: &str = "issued";
/// Starts a copy's first line, which readers of PEM skip.
const NOTE: &str = "Folder: ";

/// A certificate of an authority.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Issued {
    /// Its number. A folder's certificate for etcd has the same.
    pub serial: Serial,
    /// Its role.
    pub role: Option<Role>,
    /// What it may serve as, beyond loopback.
    pub hosts: Vec<String>,
    /// When it ends.
    pub expiry: SystemTime,
    /// Where it was written, if this is from the authority's record. A relative path starts beside
    /// the authority's folder.
    pub folder: Option<String>,
}

impl Issued {
    /// The first certificate of a file.
    pub(super) fn read(file: &File) -> Result<(Self, CertificateDer<'static>), AuthorityError> {
        let der: CertificateDer = file.items("certificate")?.remove(0);
        let parsed = certificate::parse(&der).ok_or_else(|| file.unusable("it is not X.509"))?;
        let text = String::from_utf8_lossy(file.bytes()?);
        let issued = Self {
            serial: Serial::new(parsed.raw_serial()),
            role: Role::of(&der),
            hosts: certificate::hosts(&der),
            expiry: certificate::system_time(parsed.validity().not_after),
            folder: text.lines().next().and_then(|line| line.strip_prefix(NOTE)).map(Into::into),
        };
        Ok((issued, der))
    }
}

pub(super) fn add(
    authority: &Path,
    serial: &Serial,
    pem: &str,
    folder: &Path,
) -> Result<(), AuthorityError> {
    let [authority, folder] = [authority, folder].map(|it| fs::canonicalize(it).map_err(at(it)));
    let (authority, folder) = (authority?, folder?);
    // What `certs init` made is moved about as one tree.
    let folder =
        authority.parent().and_then(|top| folder.strip_prefix(top).ok()).unwrap_or(&folder);
    let record = authority.join(FOLDER);
    let text = format!("{NOTE}{}\n{pem}", folder.display().to_string().replace('\n', " "));
    disk::make_folder(&record)?;
    disk::replace(&record, &format!("{serial}.pem"), text.as_bytes())
}

/// By folder.
pub(super) fn all(authority: &Path) -> Result<Vec<Issued>, AuthorityError> {
    let record = authority.join(FOLDER);
    let entries = match fs::read_dir(&record) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.map_err(at(&record))?,
    };
    let mut all = Vec::new();
    for entry in entries {
        let path = entry.map_err(at(&record))?.path();
        if path.extension().is_some_and(|it| it == "pem") {
            all.push(Issued::read(&File::read(path))?.0);
        }
    }
    all.sort_by_key(|it| (it.folder.clone(), it.expiry));
    Ok(all)
}
