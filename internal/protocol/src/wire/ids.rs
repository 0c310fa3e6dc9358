//! Positions and names.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use uuid::Uuid;

macro_rules! counter {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(
            Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize,
            Deserialize,
        )]
        pub struct $name(pub u64);

        impl $name {
            /// The one after this.
            #[must_use]
            pub const fn next(self) -> Self {
                Self(self.0.saturating_add(1))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl FromStr for $name {
            type Err = std::num::ParseIntError;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                text.parse().map(Self)
            }
        }
    };
}

counter! {
    /// A position in the log, counted from zero.
    Offset
}

counter! {
    /// The number of a layout. The first is 1, and each reconfiguration adds one.
    Epoch
}

impl Offset {
    /// Above every offset that can be written.
    pub const END: Self = Self(1 << 62);

    /// The one that is `count` after this.
    #[must_use]
    pub const fn plus(self, count: usize) -> Self {
        Self(self.0.saturating_add(count as u64))
    }

    /// How far it is above `earlier`, if it is.
    pub const fn since(self, earlier: Self) -> usize {
        self.0.saturating_sub(earlier.0) as usize
    }
}

macro_rules! identity {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(Uuid);

        impl $name {
            /// A new id that nothing else has.
            pub fn random() -> Self {
                Self(Uuid::new_v4())
            }

            /// The id with these bytes.
            pub const fn from_bytes(bytes: [u8; 16]) -> Self {
                Self(Uuid::from_bytes(bytes))
            }

            /// The bytes of this id.
            pub const fn to_bytes(self) -> [u8; 16] {
                self.0.into_bytes()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}({})", stringify!($name), self.0)
            }
        }
    };
}

identity! {
    /// A stream: a subsequence of the log that can be read and trimmed by itself.
    StreamId
}

identity! {
    /// A cluster. Its drives and its connections carry this, so that two clusters never mix.
    ClusterId
}

identity! {
    /// A unit: one drive, from one `format` to the next.
    UnitId
}

identity! {
    /// One run of a server. A restarted server has a new id.
    ProcessId
}

/// An epoch, told from the one of that number in an earlier cluster of the same name.
///
/// A request to a unit needs none, since no two clusters have a unit in common.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct EpochId {
    /// Its number.
    pub epoch: Epoch,
    /// Four random bytes of the cluster's [origin](crate::wire::Layout::origin).
    pub origin: [u8; 4],
}

impl EpochId {
    /// An epoch of the cluster with this origin.
    pub const fn new(origin: UnitId, epoch: Epoch) -> Self {
        let [a, b, c, d, ..] = origin.to_bytes();
        Self { epoch, origin: [a, b, c, d] }
    }
}

/// The streams of one entry, which need no allocation at the usual count.
pub type Streams = SmallVec<[StreamId; 4]>;

const STREAM_NAMES: Uuid = Uuid::from_bytes(*b"milonga:streams.");
const CLUSTER_NAMES: Uuid = Uuid::from_bytes(*b"milonga:clusters");

impl StreamId {
    /// Stands for no stream, in a trim or a count: its mark drops the entries that are on none. No
    /// name gives it, and no entry is on it.
    pub const NONE: Self = Self(Uuid::from_bytes(*b"milonga:nostream"));

    /// The stream with this name. Streams need no creating: every name has one, empty at first.
    pub fn named(name: impl AsRef<[u8]>) -> Self {
        Self(Uuid::new_v5(&STREAM_NAMES, name.as_ref()))
    }
}

impl ClusterId {
    /// The cluster with this name.
    pub fn named(name: &str) -> Self {
        Self(Uuid::new_v5(&CLUSTER_NAMES, name.as_bytes()))
    }
}

/// Where a server listens, as `HOST:PORT`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Address(Arc<str>);

impl Address {
    const MAX_LEN: usize = 260;

    /// The whole `HOST:PORT`.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The part before the port.
    pub fn host(&self) -> &str {
        self.0.rsplit_once(':').map_or(&self.0, |(host, _)| host)
    }

    /// The host, without the brackets of an IPv6 address.
    pub fn bare_host(&self) -> &str {
        self.host().trim_matches(['[', ']'])
    }

    /// The part after the host.
    pub fn port(&self) -> u16 {
        let port = self.0.rsplit(':').next().and_then(|port| port.parse().ok());
        port.expect("an address is checked when it is made")
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let well_formed = text.rsplit_once(':').is_some_and(|(host, port)| {
            let allowed = |c: char| c.is_ascii_alphanumeric() || "._-:[]%".contains(c);
            let is_port = port.parse::<u16>().is_ok() && !port.starts_with('+');
            !host.is_empty() && host.chars().all(allowed) && is_port
        });
        if well_formed && text.len() <= Self::MAX_LEN {
            Ok(Self(text.to_ascii_lowercase().into()))
        } else {
            let start: String = text.chars().take(80).collect();
            Err(format!("{start:?} is not an address; write HOST:PORT, as in 127.0.0.1:7400"))
        }
    }
}

impl TryFrom<String> for Address {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<std::net::SocketAddr> for Address {
    fn from(address: std::net::SocketAddr) -> Self {
        Self(address.to_string().into())
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
