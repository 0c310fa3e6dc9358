//! A pinned io_uring loop on each core, and the drives and buffers that it works with.
//!
//! A server is a [`Service`]: a state machine that is told of events and acts through a
//! [`ServiceHost`], with no I/O and no clock of its own. [`Reactor`] is the host in production; a
//! simulation can be another. Memory that the kernel is using is owned by the loop, and is given
//! back only with the completion.
#![allow(unsafe_code)]

mod backing;
mod buffer;
mod connection;
mod drive;
mod drives;
mod event_loop;
mod inbox;
mod pace;
mod ring;
mod service;
mod stopper;
mod threads;
mod transfer;

pub use backing::Backing;
pub use buffer::{BLOCK, Buffer};
pub use drive::{Drive, DriveError, Medium};
pub use drives::Drives;
pub use pace::Pace;
pub use service::{ConnectionId, DriveIo, Flow, Service, ServiceHost};
pub use stopper::Stopper;
pub use threads::{Reactor, ReactorError, Threads, allowed_cpus, check_io_uring};
pub use transfer::Transfer;
