//! Naming an append whose outcome is unknown, and finding it out later.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use milonga_protocol::transport::Routes;
use milonga_protocol::wire::{Epoch, EpochId, Offset, Stamp};

use crate::context::CallContext;
use crate::retry::AttemptError;
use crate::{Error, tail};

/// Names an append whose outcome is unknown, for [`Client::settle`](crate::Client::settle). As
/// text it can be kept, or given to another process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AppendId {
    pub(super) offset: Offset,
    /// The one that granted the offset.
    pub(super) epoch: EpochId,
}

impl AppendId {
    /// The only offset that the entry can have.
    pub fn offset(self) -> Offset {
        self.offset
    }

    pub(super) fn plus(self, count: usize) -> Self {
        Self { offset: self.offset.plus(count), ..self }
    }

    pub(super) fn unknown(self, cause: &str) -> Error {
        Error::OutcomeUnknown { offset: self.offset, cause: cause.into(), id: Some(self) }
    }
}

impl fmt::Display for AppendId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let EpochId { epoch, origin } = self.epoch;
        write!(f, "{}-{epoch}-{:08x}", self.offset, u32::from_be_bytes(origin))
    }
}

impl FromStr for AppendId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (offset, rest) = text.trim().split_once('-')?;
            let (epoch, origin) = rest.split_once('-').filter(|(_, origin)| origin.len() == 8)?;
            let origin = u32::from_str_radix(origin, 16).ok()?.to_be_bytes();
            let epoch = EpochId { epoch: epoch.parse().ok().filter(|it| *it > Epoch(0))?, origin };
            Some(Self { offset: offset.parse().ok().filter(|it| *it < Offset::END)?, epoch })
        };
        parse().ok_or_else(|| "it is not the id of an append, such as 1042-3-9f86d081".into())
    }
}

/// The offset of the append if it was done, or none if it never will be.
pub(crate) fn settle(
    context: &CallContext,
    id: AppendId,
) -> BoxFuture<'_, Result<Option<Offset>, Error>> {
    let AppendId { offset, epoch: EpochId { epoch, origin } } = id;
    let settle = move |routes: Arc<Routes>| async move {
        let layout = &routes.layout;
        if origin != layout.epoch_id().origin {
            let why = format!("the append {id} was to another cluster, or before a restore");
            return Err(Error::Incompatible(why).into());
        } else if epoch > layout.epoch {
            return Err(AttemptError::Behind(epoch));
        } else if epoch < layout.epoch && offset >= layout.base {
            // The base is above everything that any unit of this layout held when it was sealed.
            return Ok(None);
        } else if offset >= layout.base
            && let tail = tail::check(&routes).await?
            && offset >= tail
        {
            return Err(Error::BeyondTail { offset, tail }.into());
        }
        let entry = match routes.chain(offset) {
            Some(chain) => chain.fill(offset).await?,
            None => None,
        };
        let entry = entry.ok_or_else(|| id.unknown("the offset has been trimmed"))?;
        Ok((entry.stamp == Stamp::Data(epoch)).then_some(offset))
    };
    context.retries(Duration::ZERO).repeat(settle).boxed()
}
