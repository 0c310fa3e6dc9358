//! Stands in for `crc32fast` while fuzzing. Every checksum is zero, so that changed bytes reach the
//! parsers behind the checksums.

use std::cell::RefCell;

thread_local! {
    static RECORDED: RefCell<Option<Vec<u32>>> = const { RefCell::new(None) };
}

/// Runs `read` with true checksums, and gives each that it computed. Stored data can then be given
/// zeros in their place.
pub fn record(read: impl FnOnce()) -> Vec<u32> {
    RECORDED.set(Some(Vec::new()));
    read();
    RECORDED.take().unwrap_or_default()
}

pub fn hash(bytes: &[u8]) -> u32 {
    let mut hasher = Hasher::new();
    hasher.update(bytes);
    hasher.finalize()
}

#[derive(Clone, Debug, Default)]
pub struct Hasher {
    initial: u32,
    /// Kept only while checksums are recorded.
    bytes: Vec<u8>,
}

impl Hasher {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn new_with_initial(initial: u32) -> Self {
        Self { initial, bytes: Vec::new() }
    }

    pub fn update(&mut self, bytes: &[u8]) {
        if RECORDED.with_borrow(Option::is_some) {
            self.bytes.extend_from_slice(bytes);
        }
    }

    pub fn combine(&mut self, later: &Self) {
        self.update(&later.bytes);
    }

    pub fn reset(&mut self) {
        *self = Self::new();
    }

    pub fn finalize(self) -> u32 {
        RECORDED.with_borrow_mut(|recorded| {
            let Some(recorded) = recorded else { return 0 };
            let shift = |sum: u32, _| (sum >> 1) ^ ((sum & 1) * 0xedb8_8320);
            let add = |sum, byte: &u8| (0..8).fold(sum ^ u32::from(*byte), shift);
            let sum = !self.bytes.iter().fold(!self.initial, add);
            recorded.push(sum);
            sum
        })
    }
}
