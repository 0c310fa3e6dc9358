//! The real loop, on loopback sockets and temporary files.

mod drives;
mod mail;
mod running;
mod sockets;
