//! What a certificate's holder may do.

use std::fmt;

use crate::wire::Rights;
use rustls::pki_types::CertificateDer;
use webpki::EndEntityCert;

/// A certificate names its role in a URI among its subject's alternative names: this, and then the
/// role's name.
pub(crate) const URI_PREFIX: &str = "urn:milonga:role:";

/// Who holds a certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A node, a sequencer with its controller, or a gateway.
    Server,
    /// An operator.
    Admin,
    /// An application.
    Client,
    /// An application that only reads.
    Reader,
    /// Something that watches the cluster, and sees none of its data.
    Monitor,
    /// A ZooKeeper client. It has no way to the log, where it could go around the ACLs.
    ZkClient,
}

impl Role {
    /// Every role.
    pub const ALL: [Self; 6] =
        [Self::Server, Self::Admin, Self::Client, Self::Reader, Self::Monitor, Self::ZkClient];

    /// Its name, in certificates and on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Server => "server",
            Self::Admin => "admin",
            Self::Client => "client",
            Self::Reader => "reader",
            Self::Monitor => "monitor",
            Self::ZkClient => "zk-client",
        }
    }

    /// The role with this name.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|role| role.name() == name)
    }

    /// What it may ask of nodes and sequencers.
    pub fn rights(self) -> Option<Rights> {
        match self {
            Self::Server | Self::Admin => Some(Rights::Admin),
            Self::Client => Some(Rights::Write),
            Self::Reader => Some(Rights::Read),
            Self::Monitor => Some(Rights::Monitor),
            Self::ZkClient => None,
        }
    }

    /// Whether it has at least these rights.
    pub fn may(self, rights: Rights) -> bool {
        self.rights() >= Some(rights)
    }

    /// Whether its folder also has a certificate for etcd.
    pub fn uses_etcd(self) -> bool {
        matches!(self, Self::Server | Self::Admin)
    }

    /// The role that a certificate names, if it names exactly one.
    pub(crate) fn of(certificate: &CertificateDer) -> Option<Self> {
        let certificate = EndEntityCert::try_from(certificate).ok()?;
        let mut names =
            certificate.valid_uri_names().filter_map(|uri| uri.strip_prefix(URI_PREFIX));
        Self::named(names.next().filter(|_| names.next().is_none())?)
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
