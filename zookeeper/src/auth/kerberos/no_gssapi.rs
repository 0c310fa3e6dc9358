//! What takes the GSSAPI library's place in a build without the feature `kerberos`.

use std::path::Path;

use super::KerberosError;

/// There can be none.
pub(in crate::auth) enum Context {}

impl Context {
    pub(super) fn new(_: &Path, _: Option<&str>) -> Result<Self, KerberosError> {
        let advice = "install the Debian package, or build with `--features kerberos`";
        Err(KerberosError(format!("this build has no Kerberos; {advice}")))
    }

    pub(super) fn accept(&mut self, _: &[u8]) -> Result<(Option<String>, Vec<u8>), KerberosError> {
        match *self {}
    }

    pub(super) fn wrap(&mut self, _: &[u8]) -> Result<Vec<u8>, KerberosError> {
        match *self {}
    }

    pub(super) fn unwrap(&mut self, _: &[u8]) -> Result<Vec<u8>, KerberosError> {
        match *self {}
    }
}

pub(super) fn default_realm() -> Option<String> {
    None
}
