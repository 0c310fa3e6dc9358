//! Operating the log's streams: what each keeps, who reads it, and how large it is.
//!
//! Retention and the positions of consumers are two objects, each created on first use. All their
//! updates may use the reserve of a full log, since they are how it is emptied. So both have limits.

mod consumer;
mod error;
mod list;
mod positions;
mod reader;
mod reference;
mod retention;
mod table;

use std::fmt;

use milonga_runtime::Runtime;
use milonga_runtime::internal::{Registration, register};

pub use self::consumer::Consumer;
pub use self::error::StreamError;
pub use self::list::{ConsumerInfo, StreamInfo};
pub(crate) use self::positions::PositionsView;
pub use self::reader::ConsumerReader;
pub use self::reference::StreamRef;
pub use self::retention::Retention;
pub(crate) use self::retention::RetentionView;
use self::table::Table;

register!(Registration::of::<RetentionView>());
register!(Registration::of::<PositionsView>());

/// The streams of a log. Clones share views. Making one asks no server and appends nothing.
///
/// ```no_run
/// # use milonga_objects::{Retention, Runtime, StreamError, Streams};
/// # async fn example(runtime: Runtime) -> Result<(), StreamError> {
/// let streams = Streams::new(&runtime);
/// streams.retain("orders", Retention::FOREVER.with_size(1 << 30)).await?;
///
/// let mut reader = streams.consumer("orders", "billing").await?.reader().await?;
/// for entry in reader.next_many().await? {
///     println!("{:?}", entry.payload);
/// }
/// reader.commit().await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Streams {
    runtime: Runtime,
    retention: Table<RetentionView>,
    positions: Table<PositionsView>,
}

impl fmt::Debug for Streams {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Streams").field(&self.runtime).finish()
    }
}

impl Streams {
    /// Streams that have a [`Retention`], empty or not.
    pub const MAX_RETAINED: usize = 1 << 17;
    /// Consumers, of all streams together.
    pub const MAX_CONSUMERS: usize = 1 << 16;
    /// Bytes in a consumer's name. A stream's can be longer, but is then not remembered.
    pub const MAX_NAME: usize = milonga_runtime::client::MAX_NAME;

    /// Those of this runtime's log.
    pub fn new(runtime: &Runtime) -> Self {
        Self {
            runtime: runtime.clone(),
            retention: Table::named("milonga:retention"),
            positions: Table::named("milonga:consumers"),
        }
    }

    /// The tables have the name too, so nothing depends on whether the units hear it.
    async fn tell_name(&self, stream: &StreamRef) {
        if let Some(name) = stream.short_name() {
            let _ = self.runtime.client().name_streams(&[name]).await;
        }
    }
}
