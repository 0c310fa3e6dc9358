//! A stream that the user named. Streams need no creating, so a misspelt name is an empty stream.

use std::fmt;
use std::str::FromStr;

use milonga_client::StreamId;

use crate::output;

#[derive(Clone)]
pub(super) struct NamedStream {
    name: String,
}

impl FromStr for NamedStream {
    type Err = &'static str;

    /// An empty name is refused, since it is most likely a script's unset variable.
    fn from_str(name: &str) -> Result<Self, Self::Err> {
        if name.is_empty() { Err("a name cannot be empty") } else { Ok(Self { name: name.into() }) }
    }
}

impl fmt::Display for NamedStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the stream {:?}", self.name)
    }
}

impl NamedStream {
    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn id(&self) -> StreamId {
        StreamId::named(&self.name)
    }

    pub(super) fn warn_of_no_entries(&self) {
        output::note(format_args!("warning: {self} has no entries"));
    }
}
