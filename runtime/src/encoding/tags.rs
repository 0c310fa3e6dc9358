//! The tags of the tagged encoding.

/// Starts the tagged encoding. MessagePack never uses this byte.
pub(super) const TAGGED: u8 = 0xC1;

pub(super) const END: u8 = 0x00;
pub(super) const UNIT: u8 = 0x01;
pub(super) const NONE: u8 = 0x02;
pub(super) const SOME: u8 = 0x03;
pub(super) const FALSE: u8 = 0x04;
pub(super) const TRUE: u8 = 0x05;
pub(super) const STRING: u8 = 0x06;
pub(super) const BYTES: u8 = 0x07;
pub(super) const SEQUENCE: u8 = 0x08;
pub(super) const MAP: u8 = 0x09;
pub(super) const F32: u8 = 0x0A;
pub(super) const F64: u8 = 0x0B;
pub(super) const U128: u8 = 0x0C;
pub(super) const I128: u8 = 0x0D;
/// The tag of a narrower integer is one of these, plus its width in bytes.
pub(super) const UNSIGNED: u8 = 0x10;
pub(super) const SIGNED: u8 = 0x20;

/// The error of the tagged encoding, which is only a message.
pub(super) type Fault = serde::de::value::Error;
