//! A stream that the user named. Streams need no creating, so a misspelt name is an empty stream.

use std::str::FromStr;

use milonga_client::{Client, Error, Offset, StreamId};

use crate::output;

#[derive(Clone)]
pub(super) struct Stream {
    name: String,
}

/// What a stream has.
#[derive(PartialEq, Eq)]
pub(super) enum Kept {
    Entries,
    /// `mark` is its trim mark or the log's, whichever is higher.
    Nothing {
        mark: Offset,
    },
}

impl FromStr for Stream {
    type Err = &'static str;

    /// An empty name is refused, since it is most likely a script's unset variable.
    fn from_str(name: &str) -> Result<Self, Self::Err> {
        if name.is_empty() { Err("a name cannot be empty") } else { Ok(Self { name: name.into() }) }
    }
}

impl Stream {
    pub(super) fn id(&self) -> StreamId {
        StreamId::named(&self.name)
    }

    pub(super) async fn kept(&self, client: &Client) -> Result<Kept, Error> {
        let mut mark = Offset(0);
        loop {
            match client.read_stream(self.id(), Some(mark)).next().await {
                Ok(None) => return Ok(Kept::Nothing { mark }),
                // Trimming is the way to be rid of a damaged entry.
                Ok(Some(_)) | Err(Error::Corrupt(_)) => return Ok(Kept::Entries),
                Err(Error::Trimmed { below, .. }) => mark = below,
                Err(error) => return Err(error),
            }
        }
    }

    pub(super) fn warn_of_no_entries(&self) {
        output::note(format_args!("warning: the stream {:?} has no entries", self.name));
    }
}
