//! What a server does with its connections, on a real reactor, around a small handler.

mod bad_input;
mod board;
mod budget;
mod peer;
mod stage;
mod waiters;
