//! Appending. Work is done by the run or the part, and each entry has its own outcome.
//!
//! | Step | File |
//! |---|---|
//! | A call puts its entry into the open run, and gets a receipt. | `queue`, `lane`, `entries`, `payloads` |
//! | The run takes its offsets, and sees each entry through any failure until it lands once. | `run` |
//! | Each of its parts goes down one chain. | `part` |
//! | Its callers are woken. | `receipt` |

mod cache;
mod condition;
mod entries;
mod id;
mod lane;
mod part;
mod payloads;
mod producer;
mod queue;
mod receipt;
mod run;

pub(crate) use self::cache::AppendCache;
pub(crate) use self::condition::append_after;
pub(crate) use self::entries::StreamSet;
pub use self::id::AppendId;
pub(crate) use self::id::settle;
pub use self::producer::Producer;
pub(crate) use self::queue::Appender;
pub use self::receipt::{AppendTimes, Receipt};
pub(crate) use self::run::Order;
