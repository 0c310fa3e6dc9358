//! What a process shows and trusts under one authority, and how new files change that.

use std::iter;
use std::sync::Arc;

use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, Error};

use crate::tls::files::{CredentialsError, File, Files};
use crate::tls::material::{Material, provider};
use crate::tls::revocation::{List, Revoked};

/// What a certificate is used for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Usage {
    Client,
    Server,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Trust {
    pub(crate) material: Arc<Material>,
    pub(crate) revoked: Arc<Revoked>,
}

/// What is wrong with files that could be used in part.
pub(crate) type Problems = Vec<CredentialsError>;

impl Trust {
    /// With nothing to fall back on, every file must be good.
    pub(crate) fn new(files: &Files, problems: &mut Problems) -> Result<Self, CredentialsError> {
        let material = Arc::new(Material::parse(files)?);
        let revoked = Arc::new(read_lists(&files.revocations, &material, problems)?);
        refuse_revoked(&material, &revoked, files)?;
        Ok(Self { material, revoked })
    }

    /// Takes what is good of `files`. A bad certificate does not hold up a list, nor the reverse.
    pub(crate) fn update(&self, files: &Files, problems: &mut Problems) -> Self {
        let material = Material::parse(files).and_then(|new| {
            new.can_replace(&self.material, files)?;
            Ok(Arc::new(new))
        });
        let trusted = material.as_ref().unwrap_or(&self.material);
        let revoked = match read_lists(&files.revocations, trusted, problems) {
            Ok(mut listed) => {
                if let lacked @ 1.. = listed.merge(&self.revoked, &trusted.signers()) {
                    problems.push(files.revocations.unusable(format!(
                        "it is missing or old, and lacks {lacked} of the revocations; they hold \
                         until a restart, so put the latest list there"
                    )));
                }
                Arc::new(listed)
            }
            Err(problem) => {
                problems.push(problem);
                self.revoked.clone()
            }
        };
        let material = material.and_then(|new| refuse_revoked(&new, &revoked, files).map(|()| new));
        let material = material.unwrap_or_else(|problem| {
            problems.push(problem);
            self.material.clone()
        });
        Self { material, revoked }
    }

    /// Checks that a certificate is of an authority, valid at `time`, and not revoked.
    pub(crate) fn check(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        usage: Usage,
        time: UnixTime,
    ) -> Result<(), Error> {
        match usage {
            Usage::Client => {
                self.material.members.verify_client_cert(certificate, intermediates, time)?;
            }
            Usage::Server => verify_server_cert_signed_by_trust_anchor(
                &ParsedCertificate::try_from(certificate)?,
                &self.material.roots,
                intermediates,
                time,
                provider().signature_verification_algorithms.all,
            )?,
        }
        match self.revoked.has_any(iter::once(certificate).chain(intermediates)) {
            true => Err(CertificateError::Revoked.into()),
            false => Ok(()),
        }
    }
}

/// A list of another authority is no error, since one is left over after a change of authority.
fn read_lists(
    file: &File,
    material: &Material,
    problems: &mut Problems,
) -> Result<Revoked, CredentialsError> {
    let mut revoked = Revoked::default();
    for List { signer, serials } in List::all(file, &material.signers())? {
        match signer {
            Some(signer) => revoked.add(signer, serials.into_keys()),
            None => problems.push(
                file.unusable("it has a list that no trusted authority signed, which is ignored"),
            ),
        }
    }
    Ok(revoked)
}

fn refuse_revoked(
    material: &Material,
    revoked: &Revoked,
    files: &Files,
) -> Result<(), CredentialsError> {
    match revoked.has_any(&material.own.cert) {
        true => {
            Err(files.certificate.unusable(format!("it is revoked; {}", crate::tls::ISSUE_ADVICE)))
        }
        false => Ok(()),
    }
}
