//! One authority's key, and what it signs.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use rcgen::{
    BasicConstraints, Certificate, CertificateParams, CertificateRevocationListParams, DnType,
    IsCa, Issuer, KeyIdMethod, KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256, PublicKeyData,
    RevokedCertParams,
};
use rustls::pki_types::CertificateDer;

use super::AuthorityError;
use super::disk::{self, at};
use crate::tls::Serial;
use crate::tls::files::{File, Names};
use crate::tls::revocation::{List, Signer};

const DAY: Duration = Duration::from_secs(24 * 3600);
/// A new certificate is valid from this long ago, for machines whose clocks are behind.
const BACKDATING: Duration = DAY;
const AUTHORITY_DAYS: u32 = 20 * 365;

/// Each serial, with when it was revoked.
pub(super) type Revocations = BTreeMap<Serial, SystemTime>;

/// A server shakes hands on the core that serves, and P-384 takes it ten times as long.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)
}

pub(super) fn subject(
    name: &str,
    hosts: &[&str],
    life: Duration,
) -> Result<CertificateParams, rcgen::Error> {
    let mut subject =
        CertificateParams::new(Vec::from_iter(hosts.iter().map(|it| it.to_string())))?;
    subject.distinguished_name.push(DnType::CommonName, name);
    let now = SystemTime::now();
    (subject.not_before, subject.not_after) = ((now - BACKDATING).into(), (now + life).into());
    Ok(subject)
}

pub(super) struct SigningKey {
    pub(super) names: &'static Names,
    /// The whole file, which has the other authority too during a change.
    certificates: Vec<u8>,
    signer: Signer,
    issuer: Issuer<'static, KeyPair>,
}

impl SigningKey {
    /// The same every time, so that signing needs only the key.
    fn identity(names: &Names) -> Result<CertificateParams, rcgen::Error> {
        let name = format!("Milonga {}", names.authority.trim_end_matches(".pem"));
        let mut identity = subject(&name, &[], DAY * AUTHORITY_DAYS)?;
        identity.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        identity.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        Ok(identity)
    }

    fn key_name(names: &Names) -> String {
        names.authority.replace(".pem", "-key.pem")
    }

    pub(super) fn create(folder: &Path, names: &Names) -> Result<(), AuthorityError> {
        let key = new_key()?;
        disk::create(&folder.join(Self::key_name(names)), key.serialize_pem())?;
        disk::create(&folder.join(names.authority), Self::identity(names)?.self_signed(&key)?.pem())
    }

    pub(super) fn open(folder: &Path, names: &'static Names) -> Result<Self, AuthorityError> {
        let path = folder.join(Self::key_name(names));
        let key = KeyPair::from_pem(&fs::read_to_string(&path).map_err(at(&path))?);
        let key = key.map_err(io::Error::other).map_err(at(&path))?;
        let file = File::read(folder.join(names.authority));
        let certificates: Vec<CertificateDer> = file.items("certificate")?;
        let public = key.subject_public_key_info();
        let signer = certificates.iter().filter_map(Signer::of).find(|it| it.has_key(&public));
        Ok(Self {
            names,
            certificates: file.bytes()?.into(),
            signer: signer.ok_or_else(|| file.unusable("it is not of the key beside it"))?,
            issuer: Issuer::new(Self::identity(names)?, key),
        })
    }

    pub(super) fn issued(&self, certificate: &CertificateDer) -> bool {
        self.signer.may_have_issued(certificate)
    }

    /// Writes a new key, its certificate, this authority's, and a revocation list.
    pub(super) fn certify(
        &self,
        subject: &CertificateParams,
        revocations: &Revocations,
        folder: &Path,
    ) -> Result<Certificate, AuthorityError> {
        let key = new_key()?;
        let certificate = subject.signed_by(&key, &self.issuer)?;
        disk::create(&folder.join(self.names.key), key.serialize_pem())?;
        disk::create(&folder.join(self.names.certificate), certificate.pem())?;
        disk::create(&folder.join(self.names.authority), &self.certificates)?;
        disk::create(&folder.join(self.names.revocations), self.list(revocations)?)?;
        Ok(certificate)
    }

    /// What its list in `folder` has, if there is one.
    pub(super) fn revocations(&self, folder: &Path) -> Result<Revocations, AuthorityError> {
        let file = File::read(folder.join(self.names.revocations));
        let lists = List::all(&file, std::slice::from_ref(&self.signer))?;
        if lists.iter().any(|list| list.signer.is_none()) {
            return Err(file.unusable("it has a list that another authority signed").into());
        }
        Ok(lists.into_iter().flat_map(|list| list.serials).collect())
    }

    /// The bytes of a list's file. Nothing leaves a list, so its length serves as its number, and
    /// nothing renews one, so it lasts as long as an authority.
    pub(super) fn list(&self, revocations: &Revocations) -> Result<Vec<u8>, rcgen::Error> {
        let entry = |(serial, time): (&Serial, &SystemTime)| RevokedCertParams {
            serial_number: serial.bytes().to_vec().into(),
            revocation_time: (*time).into(),
            reason_code: None,
            invalidity_date: None,
        };
        let now = SystemTime::now();
        let list = CertificateRevocationListParams {
            this_update: now.into(),
            next_update: (now + DAY * AUTHORITY_DAYS).into(),
            crl_number: (revocations.len() as u64).into(),
            issuing_distribution_point: None,
            revoked_certs: revocations.iter().map(entry).collect(),
            key_identifier_method: KeyIdMethod::Sha256,
        };
        let list = list.signed_by(&self.issuer)?;
        Ok(match self.names.revocations.ends_with(".der") {
            true => list.der().to_vec(),
            false => list.pem()?.into(),
        })
    }
}
