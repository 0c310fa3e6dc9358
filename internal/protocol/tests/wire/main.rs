//! The bytes and the arithmetic that clients and servers must agree on.

mod batches;
mod entries;
mod frames;
mod golden;
mod handshakes;
mod layouts;
mod stored;
mod strategies;
mod tables;
mod taken;
