//! The bytes and the arithmetic that clients and servers must agree on.

mod entries;
mod frames;
mod golden;
mod handshakes;
mod layouts;
mod stored;
mod strategies;
