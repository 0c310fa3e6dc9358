//! What a server does with its connections, on a real reactor, around a small handler.

mod bad_input;
mod budget;
mod clients;
mod peer;
mod soft_state;
mod stage;
mod taken;
mod waiters;
