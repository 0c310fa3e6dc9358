//! Asking the sequencer about the log's space.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use milonga_protocol::transport::Routes;
use milonga_protocol::wire::{Space, SpaceOp};

use crate::Error;
use crate::context::CallContext;
use crate::retry::AttemptError;

pub(crate) fn ask(
    context: &CallContext,
    op: SpaceOp,
) -> BoxFuture<'_, Result<(Space, String), Error>> {
    let ask = move |routes: Arc<Routes>| {
        let op = op.clone();
        async move { Ok(routes.sequencer.as_ref().ok_or(AttemptError::NoSequencer)?.space(op).await?) }
    };
    context.retries(Duration::ZERO).repeat(ask).boxed()
}
