//! Revocation lists, and the certificates that they name.
//!
//! rustls can check lists too, but only against the first that has the issuer's name, and it fails
//! the handshake if another key signed that one. Every authority that `certs init` makes has the
//! same name, so that would shut out half a cluster during a change of authority.
//!
//! A list only ever takes rights away. So its dates are not looked at, nor is its signer's key
//! usage, and what one list revokes no later list gives back.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use rustls::pki_types::{CertificateDer, CertificateRevocationListDer};
use webpki::EndEntityCert;
use x509_parser::prelude::{
    CertificateRevocationList, FromDer, ReasonCode, RevokedCertificate, SubjectPublicKeyInfo,
    X509Certificate, X509Error,
};

use crate::tls::certificate::{self, Serial};
use crate::tls::files::{CredentialsError, File};

/// The first byte of anything in DER that is a sequence.
const DER_SEQUENCE: u8 = 0x30;

/// An authority's name and public key, in DER.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Signer {
    name: Vec<u8>,
    key: Vec<u8>,
}

impl Signer {
    pub(crate) fn of(authority: &CertificateDer) -> Option<Self> {
        let authority = certificate::parse(authority)?;
        let (name, key) = (authority.subject().as_raw(), authority.public_key().raw);
        Some(Self { name: name.into(), key: key.into() })
    }

    #[cfg(feature = "authority")]
    pub(crate) fn has_key(&self, key: &[u8]) -> bool {
        self.key == key
    }

    fn key(&self) -> Result<SubjectPublicKeyInfo<'_>, X509Error> {
        Ok(SubjectPublicKeyInfo::from_der(&self.key)?.1)
    }

    fn signed(&self, list: &CertificateRevocationList) -> bool {
        list.issuer().as_raw() == self.name
            && self.key().and_then(|key| list.verify_signature(&key)).is_ok()
    }

    /// False only if it is certain that another authority did, so that doubt revokes.
    pub(crate) fn may_have_issued(&self, certificate: &CertificateDer) -> bool {
        let is_anothers = |it: X509Certificate| {
            let verdict = || self.key().and_then(|key| it.verify_signature(Some(&key)));
            it.issuer().as_raw() != self.name
                || verdict() == Err(X509Error::SignatureVerificationError)
        };
        !certificate::parse(certificate).is_some_and(is_anothers)
    }
}

/// One list, whose signature has been checked.
pub(crate) struct List {
    /// None if it is none of those that were offered.
    pub(crate) signer: Option<Signer>,
    /// Each with when it was revoked.
    pub(crate) serials: BTreeMap<Serial, SystemTime>,
}

impl List {
    /// The lists of a file, which has several in PEM or one in DER, or is missing.
    pub(crate) fn all(file: &File, signers: &[Signer]) -> Result<Vec<Self>, CredentialsError> {
        if file.is_missing {
            return Ok(Vec::new());
        }
        let bytes = file.bytes()?;
        let lists: Vec<CertificateRevocationListDer> = match file.items("revocation list") {
            Err(_) if bytes.first() == Some(&DER_SEQUENCE) => vec![bytes.into()],
            lists => lists?,
        };
        let parse =
            |der: &CertificateRevocationListDer| match CertificateRevocationList::from_der(der) {
                Ok(([], list)) => Ok(Self::new(&list, signers)),
                Ok(_) => Err(file.unusable("more follows its list; only PEM can hold several")),
                Err(_) => Err(file.unusable("it is not a whole revocation list")),
            };
        lists.iter().map(parse).collect()
    }

    fn new(list: &CertificateRevocationList, signers: &[Signer]) -> Self {
        let is_revoked = |entry: &&RevokedCertificate| {
            entry.reason_code().is_none_or(|(_, reason)| reason != ReasonCode::RemoveFromCRL)
        };
        let serials = list.iter_revoked_certificates().filter(is_revoked).map(|entry| {
            (Serial::new(entry.raw_serial()), certificate::system_time(entry.revocation_date))
        });
        Self {
            signer: signers.iter().find(|signer| signer.signed(list)).cloned(),
            serials: serials.collect(),
        }
    }
}

/// Revoked certificates.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Revoked(BTreeMap<Signer, BTreeSet<Serial>>);

impl Revoked {
    pub(crate) fn add(&mut self, signer: Signer, serials: impl IntoIterator<Item = Serial>) {
        self.0.entry(signer).or_default().extend(serials);
    }

    /// Adds those of `other`, and says how many of them it lacked that `signers` had revoked.
    pub(crate) fn merge(&mut self, other: &Self, signers: &[Signer]) -> usize {
        let mut lacked = 0;
        for (signer, serials) in &other.0 {
            let before = self.len();
            self.add(signer.clone(), serials.iter().cloned());
            lacked += if signers.contains(signer) { self.len() - before } else { 0 };
        }
        lacked
    }

    pub(crate) fn len(&self) -> usize {
        self.0.values().map(BTreeSet::len).sum()
    }

    /// Whether it has a certificate, or any of the intermediates that come with it.
    pub(crate) fn has_any<'a>(
        &self,
        chain: impl IntoIterator<Item = &'a CertificateDer<'a>>,
    ) -> bool {
        chain.into_iter().any(|certificate| {
            // What this parser refuses can be no part of a path to an authority.
            let Ok(parsed) = EndEntityCert::try_from(certificate) else { return false };
            let serial = Serial::new(parsed.serial());
            let mut listing = self.0.iter().filter(|(_, serials)| serials.contains(&serial));
            listing.any(|(signer, _)| signer.may_have_issued(certificate))
        })
    }
}
