//! What a caller can ask of a namespace.

use serde::{Deserialize, Serialize};

use super::acl::{Grant, Identity, MAX_ACL};

/// Beyond one ACL of the largest size, spelling out `auth` may add this many times the size of a
/// request.
const MAX_GROWTH: usize = 8;
/// About what a step takes besides its strings.
const STEP_BYTES: usize = 32;

/// When a node is deleted unasked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Lifetime {
    /// Never.
    #[default]
    Persistent,
    /// With the session that created it. It can have no children.
    Ephemeral,
    /// Once it has had children, and has none.
    Container,
    /// Once it has no children, and its data has not been set for this long.
    Ttl {
        /// From 1 to 2⁴⁰ − 1.
        millis: u64,
    },
}

/// How a node is created. The default is persistent, under the very name given, and open to all.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
#[must_use]
pub struct Mode {
    #[serde(skip_serializing_if = "is_default")]
    pub(super) lifetime: Lifetime,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) sequential: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) acl: Option<Vec<Grant>>,
}

impl Default for Mode {
    fn default() -> Self {
        Self::new(Lifetime::Persistent)
    }
}

impl Mode {
    /// A node with this lifetime.
    pub fn new(lifetime: Lifetime) -> Self {
        Self { lifetime, sequential: false, acl: None }
    }

    /// Ends the name with the count of its parent's creates, in ten digits.
    pub fn sequential(self) -> Self {
        Self { sequential: true, ..self }
    }

    /// Gives the node this ACL.
    pub fn acl(self, acl: Vec<Grant>) -> Self {
        Self { acl: Some(acl).filter(|acl| !Grant::is_open(acl)), ..self }
    }
}

/// One step of a [`multi`](super::Namespace::multi). With a `version`, it is refused unless the
/// node's data, or for `SetAcl` its ACL, is at that version.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the variants say what their fields are")]
pub enum Op {
    /// Creates a node.
    Create {
        path: String,
        #[serde(with = "serde_bytes")]
        data: Option<Vec<u8>>,
        mode: Mode,
    },
    /// Deletes a node that has no children.
    Delete { path: String, version: Option<i32> },
    /// Sets a node's data.
    SetData {
        path: String,
        #[serde(with = "serde_bytes")]
        data: Option<Vec<u8>>,
        #[serde(default, skip_serializing_if = "is_default")]
        version: Option<i32>,
    },
    /// Sets a node's ACL.
    SetAcl { path: String, acl: Vec<Grant>, version: Option<i32> },
    /// Changes nothing.
    Check { path: String, version: Option<i32> },
    /// Creates a node from the [`Image`] of one elsewhere, which must not be ephemeral. Its parent
    /// counts it as any new child.
    Adopt { path: String, image: Box<Image> },
    /// Puts an [`Image`] in place, whether or not a node is there, as one step in copying a tree.
    /// The parent's image has counted the child already. Only a superuser may.
    Restore { path: String, image: Box<Image> },
}

impl Op {
    /// The path that it names.
    pub fn path(&self) -> &str {
        let (Self::Create { path, .. }
        | Self::Delete { path, .. }
        | Self::SetData { path, .. }
        | Self::SetAcl { path, .. }
        | Self::Check { path, .. }
        | Self::Adopt { path, .. }
        | Self::Restore { path, .. }) = self;
        path
    }

    /// Whether it asks for an ACL that format 1 refused.
    pub(super) fn names_principal(&self) -> bool {
        self.acl().iter().any(|grant| grant.to.is_principal())
    }

    /// The ACL that its caller asks for, if that is not the open one of a create.
    fn acl(&self) -> &[Grant] {
        match self {
            Self::Create { mode: Mode { acl: Some(acl), .. }, .. } | Self::SetAcl { acl, .. } => {
                acl
            }
            _ => &[],
        }
    }
}

/// What a node takes along to another namespace: all but its children and its zxids.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Image {
    /// Its data.
    #[serde(with = "serde_bytes")]
    pub data: Option<Vec<u8>>,
    /// Its ACL, which is stored as it is, whatever its schemes. An empty one is taken as open.
    pub acl: Vec<Grant>,
    /// When it was created, in milliseconds since 1970.
    pub ctime: i64,
    /// When its data was last set.
    pub mtime: i64,
    /// How often its data was set.
    pub version: i32,
    /// How often its ACL was set.
    pub aversion: i32,
    /// The next sequential suffix.
    pub creates: u64,
    /// When it is deleted unasked.
    pub lifetime: Lifetime,
}

/// The step, if any, at which a request would store too much for its size, if each `auth` in it
/// were spelt out as this caller's authenticated identities. A writer checks this, since a view
/// must play all that the log has.
pub(super) fn overgrown_step(steps: &[Op], caller: &[Identity]) -> Option<usize> {
    let identities = caller.iter().filter(|identity| identity.is_authenticated());
    let spelt_out: usize = identities.map(Identity::entry_bytes).sum();
    if spelt_out == 0 {
        return None;
    }
    let size = |op: &Op| {
        let acl: usize = op.acl().iter().map(|grant| grant.to.entry_bytes()).sum();
        STEP_BYTES + op.path().len() + acl
    };
    let room = MAX_ACL + MAX_GROWTH * steps.iter().map(size).sum::<usize>();
    let mut growth = 0;
    steps.iter().position(|op| {
        // A longer ACL is refused for itself.
        let auths = op.acl().iter().filter(|grant| grant.to.is_creator()).count();
        growth += MAX_ACL.min(auths * spelt_out);
        growth > room
    })
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
