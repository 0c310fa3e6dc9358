//! `milonga._native`: the calls of the Rust libraries, for the Python package beside this.
//!
//! A method that may wait gives a [`Call`](call::Call), which Python either blocks on or polls from
//! its event loop. So each is written once. `_native.pyi` has the types, and the Python classes have
//! the defaults and the documentation.
//!
//! - No task and no future runs Python or takes the GIL. So background work goes on whatever Python
//!   does, and nothing here outlives the interpreter in need of it.
//! - A call's future is polled by its caller, and is never spawned. So giving up a call drops its
//!   future there and then, with the promises that the libraries make for that.
//! - The child of a fork neither uses nor drops what its parent made.

mod args;
mod call;
mod client;
mod consumer;
mod counter;
mod driver;
mod failure;
mod held;
mod keys;
mod lease;
mod locks;
mod map;
mod producer;
mod queue;
mod reader;
mod session;
mod set;
mod transaction;
mod value;
mod wakeups;

use std::sync::{Mutex, MutexGuard, PoisonError};

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The Rust half of the package. It is private, and changes freely.
#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        call::Call,
        client::{Client, connect},
        consumer::Consumer,
        counter::Counter,
        locks::Lock,
        map::{Feed, Items, Map},
        producer::{Producer, Receipt},
        queue::{Delivery, Queue, Worker},
        reader::{Entry, Reader},
        set::Set,
        transaction::{Attempts, Transaction, abandon, commit, has_conflict},
        wakeups::Wakeups,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
