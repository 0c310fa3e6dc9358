//! The real loop, on loopback sockets and temporary files.

mod drives;
mod messages;
mod running;
mod sockets;
