//! Writing an authority's files. Each is its owner's alone from its first byte, and durable.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use super::AuthorityError;

pub(super) fn at(path: &Path) -> impl FnOnce(io::Error) -> AuthorityError {
    |cause| AuthorityError::File { path: path.into(), cause }
}

pub(super) fn make_folder(folder: &Path) -> Result<(), AuthorityError> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(at(folder))
}

pub(super) fn make_empty_folder(folder: &Path) -> Result<(), AuthorityError> {
    make_folder(folder)?;
    match fs::read_dir(folder).map_err(at(folder))?.next() {
        Some(_) => Err(AuthorityError::Occupied(folder.into())),
        None => Ok(()),
    }
}

/// Writes a file that is not there.
pub(super) fn create(path: &Path, bytes: impl AsRef<[u8]>) -> Result<(), AuthorityError> {
    let file = File::options().write(true).create_new(true).mode(0o600).open(path);
    file.and_then(|mut file| file.write_all(bytes.as_ref()).and_then(|()| file.sync_all()))
        .map_err(at(path))
}

/// Writes a file that may be there. A crash leaves it as it was, or whole.
pub(super) fn replace(folder: &Path, name: &str, bytes: &[u8]) -> Result<(), AuthorityError> {
    let path = folder.join(name);
    let write = || {
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(bytes)?;
        draft.as_file().sync_all()?;
        draft.persist(&path)?;
        File::open(folder)?.sync_all()
    };
    write().map_err(at(&path))
}
