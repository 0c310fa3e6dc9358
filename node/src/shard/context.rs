//! All that a shard can do to the world.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use milonga_protocol::wire::{Entry, Layout, Request, UnitAck, UnitAnswer};
use milonga_server::reactor::DriveIo;
use milonga_server::shell::Caller;

use super::durable::Durable;
use super::reply_to::ReplyTo;

/// What runs a shard. No method takes a bare `Reply`, so [`ShardContext::acknowledge`] is the only
/// way to say that a change is made.
pub(crate) trait ShardContext {
    /// When the current batch of events began.
    fn now(&self) -> Instant;
    fn wall_clock(&self) -> SystemTime;

    /// Says that a write is on its way to the drive, which acknowledges nothing.
    fn say_taken(&mut self, to: &ReplyTo);

    fn acknowledge(&mut self, to: Durable<ReplyTo>, ack: UnitAck);
    fn answer(&mut self, to: ReplyTo, answer: impl Into<UnitAnswer>);
    /// Answers a read with an entry whose body is `body`.
    fn send_entry(&mut self, caller: Caller, entry: Entry, body: &[u8]);
    /// Gives a request back, to come again once its connection has room for `bytes`.
    fn defer(&mut self, caller: Caller, request: Request, bytes: usize);
    /// Offers a layout to clients.
    fn publish(&mut self, layout: Arc<Layout>);
    fn submit(&mut self, io: DriveIo);
}
