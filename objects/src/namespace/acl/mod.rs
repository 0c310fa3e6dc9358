//! Who may do what to a node.

use std::collections::BTreeSet;
use std::hint::black_box;
use std::net::IpAddr;
use std::ops::BitOr;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use super::error::Refusal;

mod names;

/// The bytes of a node's ACL, once `auth` entries are spelt out.
pub(super) const MAX_ACL: usize = 16 << 10;
/// About what an entry of an ACL takes besides its strings.
const ENTRY_BYTES: usize = 8;

/// A set of rights, in ZooKeeper's bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rights(pub i32);

impl Rights {
    /// To read the node's data and list its children.
    pub const READ: Self = Self(1);
    /// To set its data.
    pub const WRITE: Self = Self(2);
    /// To create a child.
    pub const CREATE: Self = Self(4);
    /// To delete a child.
    pub const DELETE: Self = Self(8);
    /// To set its ACL.
    pub const ADMIN: Self = Self(16);
    /// All five.
    pub const ALL: Self = Self(31);
}

impl BitOr for Rights {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// Who a caller is, or whom an ACL names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Identity {
    /// `world`, `auth`, `digest`, `sasl`, `x509`, `ip` or `super`.
    pub scheme: String,
    /// `anyone`; nothing; a user and a hash; a user or a Kerberos principal; a certificate's
    /// subject; an address, which in an ACL can have a prefix length.
    pub id: String,
}

impl Identity {
    pub(super) fn new(scheme: &str, id: impl Into<String>) -> Self {
        Self { scheme: scheme.into(), id: id.into() }
    }

    /// In an ACL, every caller.
    pub fn anyone() -> Self {
        Self::new("world", "anyone")
    }

    /// In an ACL, each `digest`, `sasl` and `x509` identity of the caller who sets it.
    pub fn creator() -> Self {
        Self::new("auth", "")
    }

    /// Whoever knows these credentials, written `user:password`.
    pub fn digest(credentials: &str) -> Self {
        let user = credentials.split_once(':').map_or(credentials, |(user, _)| user);
        let hash = BASE64_STANDARD.encode(sha1_smol::Sha1::from(credentials).digest().bytes());
        Self::new("digest", format!("{user}:{hash}"))
    }

    /// Whoever has logged in by SASL under this name.
    pub fn sasl(name: impl Into<String>) -> Self {
        Self::new("sasl", name)
    }

    /// Whoever has shown a certificate with this subject.
    pub fn x509(subject: impl Into<String>) -> Self {
        Self::new("x509", subject)
    }

    /// Whoever calls from this address.
    pub fn ip(address: IpAddr) -> Self {
        Self::new("ip", address.to_canonical().to_string())
    }

    /// A caller whom no ACL binds.
    pub fn superuser() -> Self {
        Self::new("super", "")
    }

    pub(super) fn is_superuser(&self) -> bool {
        self.scheme == "super"
    }

    /// Whether it is a name that a server vouches for.
    pub(super) fn is_principal(&self) -> bool {
        matches!(self.scheme.as_str(), "sasl" | "x509")
    }

    /// Whether `auth` stands for it.
    pub(super) fn is_authenticated(&self) -> bool {
        self.scheme == "digest" || self.is_principal()
    }

    pub(super) fn is_creator(&self) -> bool {
        self.scheme == "auth"
    }

    pub(super) fn entry_bytes(&self) -> usize {
        ENTRY_BYTES + self.scheme.len() + self.id.len()
    }

    fn can_be_granted(&self) -> bool {
        match self.scheme.as_str() {
            "world" => self.id == "anyone",
            "digest" => self.id.trim_end_matches(':').split(':').count() == 2,
            "sasl" => names::is_principal(&self.id),
            "x509" => names::is_distinguished(&self.id),
            "ip" => network(&self.id).is_some(),
            _ => false,
        }
    }

    fn is_named_by(&self, scheme: &str, id: &str) -> bool {
        match scheme {
            _ if scheme != self.scheme => false,
            "ip" => network(id).zip(self.id.parse().ok()).is_some_and(|(network, address)| {
                let ((base, length), address): (_, IpAddr) = (network, address);
                let shared = (left_aligned(base) ^ left_aligned(address)).leading_zeros();
                base.is_ipv4() == address.is_ipv4() && shared >= length
            }),
            "digest" => are_same_secret(id, &self.id),
            // ZooKeeper lets this one name pass for every other of its scheme.
            "sasl" if self.id == "super" => true,
            _ => id == self.id,
        }
    }
}

/// The time that this takes does not tell how much of a hash was guessed.
fn are_same_secret(one: &str, other: &str) -> bool {
    let difference = one.bytes().zip(other.bytes()).fold(0, |bits, (a, b)| bits | (a ^ b));
    one.len() == other.len() && black_box(difference) == 0
}

/// An address and the length of its prefix.
fn network(text: &str) -> Option<(IpAddr, u32)> {
    let (address, length) = text.split_once('/').map_or((text, None), |(a, l)| (a, Some(l)));
    let address: IpAddr = address.parse().ok()?;
    let bits = if address.is_ipv4() { 32 } else { 128 };
    let length = length.map_or(Some(bits), |length| length.parse().ok())?;
    (length <= bits).then_some((address, length))
}

fn left_aligned(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => u128::from(address.to_bits()) << 96,
        IpAddr::V6(address) => address.to_bits(),
    }
}

/// One entry of an ACL.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Grant {
    /// What is allowed.
    pub rights: Rights,
    /// To whom.
    pub to: Identity,
}

impl Grant {
    /// The ACL that allows everyone everything.
    pub fn open() -> Vec<Self> {
        vec![Self { rights: Rights::ALL, to: Identity::anyone() }]
    }

    pub(super) fn is_open(acl: &[Self]) -> bool {
        matches!(acl, [Self { rights: Rights::ALL, to }] if to.scheme == "world" && to.id == "anyone")
    }
}

/// An ACL as a node holds it.
#[derive(Clone, Copy, Debug)]
pub struct Acl<'a> {
    /// Grants in postcard, one after another. The open ACL takes no bytes.
    pub(super) packed: &'a [u8],
    /// The list of identities that its `auth` entries stand for, unless they were spelt out.
    pub(super) creator: &'a [u8],
}

impl<'a> Acl<'a> {
    /// An ACL that refers to no list of identities.
    pub(super) fn plain(packed: &'a [u8]) -> Self {
        Self { packed, creator: &[] }
    }

    /// Checks what a caller asks for, and packs it with each `auth` spelt out.
    pub(super) fn admit(asked: &[Grant], caller: &[Identity]) -> Result<Vec<u8>, Refusal> {
        if Grant::is_open(asked) {
            return Ok(Vec::new());
        }
        let (mut seen, mut packed) = (BTreeSet::new(), Vec::new());
        for Grant { rights, to } in asked.iter().filter(|grant| seen.insert(*grant)) {
            let before = packed.len();
            if to.is_creator() {
                let own = caller.iter().filter(|identity| identity.is_authenticated());
                own.for_each(|to| pack(*rights, to, &mut packed));
            } else if to.can_be_granted() {
                pack(*rights, to, &mut packed);
            }
            if packed.len() == before || packed.len() > MAX_ACL {
                return Err(Refusal::InvalidAcl);
            }
        }
        if packed.is_empty() { Err(Refusal::InvalidAcl) } else { Ok(packed) }
    }

    /// Packs what [`admit`](Self::admit) has passed, with each `auth` left as it is.
    pub(super) fn abridge(asked: &[Grant]) -> Vec<u8> {
        let (mut seen, mut packed) = (BTreeSet::new(), Vec::new());
        for Grant { rights, to } in asked.iter().filter(|grant| seen.insert(*grant)) {
            pack(*rights, to, &mut packed);
        }
        packed
    }

    /// Packs an ACL that some node already has, whatever its schemes.
    pub(super) fn copy(acl: &[Grant]) -> Vec<u8> {
        let mut packed = Vec::new();
        if !Grant::is_open(acl) {
            acl.iter().for_each(|grant| pack(grant.rights, &grant.to, &mut packed));
        }
        packed
    }

    fn entries(self) -> impl Iterator<Item = (i32, &'a str, &'a str)> {
        let mut rest = self.packed;
        let stored = std::iter::from_fn(move || {
            let entry: (i32, &str, &str);
            (entry, rest) = postcard::take_from_bytes(rest).ok()?;
            Some(entry)
        });
        stored.flat_map(move |entry @ (rights, scheme, _)| {
            let list = if scheme == "auth" { self.creator } else { &[] };
            let spelt_out = listed(list).map(move |(scheme, id)| (rights, scheme, id));
            spelt_out.chain(list.is_empty().then_some(entry))
        })
    }

    /// Whether the caller has any of these rights.
    pub fn permits(self, caller: &[Identity], wanted: Rights) -> bool {
        let names_caller = |scheme, id| caller.iter().any(|own| own.is_named_by(scheme, id));
        self.packed.is_empty()
            || caller.iter().any(Identity::is_superuser)
            || self.entries().any(|(rights, scheme, id)| {
                rights & wanted.0 != 0 && (scheme == "world" || names_caller(scheme, id))
            })
    }

    /// Its entries.
    pub fn grants(self) -> Vec<Grant> {
        let grant =
            |(rights, scheme, id)| Grant { rights: Rights(rights), to: Identity::new(scheme, id) };
        if self.packed.is_empty() { Grant::open() } else { self.entries().map(grant).collect() }
    }
}

/// The scheme and the id of each identity in a list.
pub(super) fn listed(mut list: &[u8]) -> impl Iterator<Item = (&str, &str)> {
    std::iter::from_fn(move || {
        let identity: &str;
        (identity, list) = postcard::take_from_bytes(list).ok()?;
        identity.split_once(':')
    })
}

fn pack(rights: Rights, to: &Identity, packed: &mut Vec<u8>) {
    postcard::to_io(&(rights.0, &to.scheme, &to.id), packed).expect("a vector takes every write");
}
