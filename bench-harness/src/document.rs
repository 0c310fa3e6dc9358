//! A TOML file that a user wrote, whose mistakes are told with their lines.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use serde::de::DeserializeOwned;

use crate::{Error, Result};

/// An inventory of a thousand machines takes a tenth of this.
const MAX_MIB: u64 = 1;

/// Reads a file that a user named, which could be endless.
pub(crate) fn read_text(path: &Path, most_mib: u64) -> io::Result<String> {
    let (mut bytes, most) = (Vec::new(), most_mib << 20);
    File::open(path)?.take(most + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > most {
        return Err(io::Error::other(format!("it is over {most_mib} MiB")));
    }
    String::from_utf8(bytes).map_err(|_| io::Error::other("it is not UTF-8"))
}

pub(crate) struct Document {
    /// What messages call it.
    pub(crate) origin: String,
    pub(crate) text: String,
}

impl Document {
    pub(crate) fn read(path: &Path) -> io::Result<Self> {
        let text = read_text(path, MAX_MIB)?;
        Ok(Self { origin: path.display().to_string(), text })
    }

    pub(crate) fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(&self.text)
            .map_err(|error| self.mistake(error.span().map_or(0, |it| it.start), error.message()))
    }

    /// The error for a problem at a byte of the text.
    pub(crate) fn mistake(&self, at: usize, problem: impl Display) -> Error {
        let line = 1 + self.text.bytes().take(at).filter(|byte| *byte == b'\n').count();
        Error::Settings(format!("{}, line {line}: {problem}", self.origin))
    }
}
