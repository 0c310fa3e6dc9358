//! The first bytes in each direction. Their form is the same in every version.

use crate::wire::ClusterId;

/// The newest protocol that this build speaks.
pub const VERSION: u16 = 2;
/// The oldest protocol that this build speaks.
pub const OLDEST_VERSION: u16 = 2;

const MAGIC: [u8; 7] = *b"milonga";
/// The first bytes of the records that a TLS server and a TLS client begin with.
const TLS_ALERT: u8 = 21;
const TLS_HANDSHAKE: u8 = 22;
const NO_CLUSTER: [u8; 16] = [0; 16];

/// What a connection is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConnectionRole {
    /// The server's end.
    Server = 0,
    /// Appends, reads, fills and trims.
    Client = 1,
    /// Those, and reconfiguration.
    Control = 2,
    /// Either end of a connection between two clients, which carries remote reads.
    Peer = 3,
}

impl ConnectionRole {
    fn talks_to(self, other: Self) -> bool {
        match self {
            Self::Server => matches!(other, Self::Client | Self::Control),
            Self::Client | Self::Control => other == Self::Server,
            Self::Peer => other == Self::Peer,
        }
    }
}

/// Why two ends cannot talk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HandshakeError {
    /// The bytes are not a greeting.
    #[error("the peer does not speak Milonga's protocol")]
    NotMilonga,
    /// The bytes are of TLS, which this end does not speak.
    #[error("the peer uses TLS; give --tls or MILONGA_TLS a folder that `milonga certs` made")]
    Tls,
    /// No version is common to both.
    #[error(
        "the peer speaks protocol versions {oldest} to {newest} and this build speaks \
         {OLDEST_VERSION} to {VERSION}; upgrade the older of the two"
    )]
    Version {
        /// The peer's oldest.
        oldest: u16,
        /// The peer's newest.
        newest: u16,
    },
    /// They belong to different clusters.
    #[error("the peer belongs to another cluster; check the address and the cluster's name")]
    OtherCluster,
}

/// What each end sends first. Both then reach the same verdict with [`Greeting::agree`], so a
/// server that is about to hang up has already told the client why.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Greeting {
    /// The sender's role.
    pub role: ConnectionRole,
    /// The oldest protocol that the sender speaks.
    pub oldest: u16,
    /// The newest protocol that the sender speaks.
    pub newest: u16,
    /// The sender's cluster. A client that was given only addresses has none yet.
    pub cluster: Option<ClusterId>,
}

impl Greeting {
    /// Bytes in a greeting.
    pub const LEN: usize = 28;

    /// This build's greeting.
    pub fn new(role: ConnectionRole, cluster: Option<ClusterId>) -> Self {
        Self { role, oldest: OLDEST_VERSION, newest: VERSION, cluster }
    }

    /// Its bytes.
    pub fn encode(&self) -> [u8; Self::LEN] {
        let mut bytes = [0; Self::LEN];
        bytes[..7].copy_from_slice(&MAGIC);
        bytes[7] = self.role as u8;
        bytes[8..10].copy_from_slice(&self.oldest.to_le_bytes());
        bytes[10..12].copy_from_slice(&self.newest.to_le_bytes());
        bytes[12..].copy_from_slice(&self.cluster.map_or(NO_CLUSTER, ClusterId::to_bytes));
        bytes
    }

    /// The greeting at the start of `input`, if all of it has arrived.
    pub fn decode(input: &[u8]) -> Result<Option<Self>, HandshakeError> {
        if let [TLS_ALERT | TLS_HANDSHAKE, ..] = input {
            return Err(HandshakeError::Tls);
        }
        if input.iter().zip(MAGIC).any(|(byte, expected)| *byte != expected) {
            return Err(HandshakeError::NotMilonga);
        }
        let Some(&[_, _, _, _, _, _, _, role, o0, o1, n0, n1, cluster @ ..]) =
            input.first_chunk::<{ Self::LEN }>()
        else {
            return Ok(None);
        };
        let role = [
            ConnectionRole::Server,
            ConnectionRole::Client,
            ConnectionRole::Control,
            ConnectionRole::Peer,
        ]
        .get(usize::from(role));
        Ok(Some(Self {
            role: *role.ok_or(HandshakeError::NotMilonga)?,
            oldest: u16::from_le_bytes([o0, o1]),
            newest: u16::from_le_bytes([n0, n1]),
            cluster: (cluster != NO_CLUSTER).then_some(ClusterId::from_bytes(cluster)),
        }))
    }

    /// The version in which the sender of this greeting and `peer` will talk.
    pub fn agree(&self, peer: &Self) -> Result<u16, HandshakeError> {
        let version = self.newest.min(peer.newest);
        if !self.role.talks_to(peer.role) {
            Err(HandshakeError::NotMilonga)
        } else if version < self.oldest.max(peer.oldest) {
            Err(HandshakeError::Version { oldest: peer.oldest, newest: peer.newest })
        } else if self.cluster.zip(peer.cluster).is_some_and(|(ours, theirs)| ours != theirs) {
            Err(HandshakeError::OtherCluster)
        } else {
            Ok(version)
        }
    }
}
