//! The name of a row, a super column or a column, and its key.

use serde::{Deserialize, Serialize};

/// Ends each part of a key. No UTF-8 has the bytes from `F5` up, so a text's bytes are each stored
/// one higher, which keeps their order and leaves this free.
const END: u8 = 0;
const ABSENT: u8 = 0;
const PRESENT: u8 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct ColumnPath {
    pub(super) row: String,
    /// The super column.
    pub(super) group: Option<String>,
    /// None for the whole row or super column.
    pub(super) name: Option<String>,
}

fn push(key: &mut Vec<u8>, part: Option<&str>) {
    match part {
        None => key.push(ABSENT),
        Some(text) => {
            key.extend([PRESENT].into_iter().chain(text.bytes().map(|it| it + 1)).chain([END]))
        }
    }
}

fn pop(key: &mut &[u8]) -> Option<Option<String>> {
    if *key.split_off_first()? == ABSENT {
        return Some(None);
    }
    let text = key.split_off(..key.iter().position(|byte| *byte == END)?)?;
    key.split_off_first();
    String::from_utf8(text.iter().map(|byte| byte - 1).collect()).ok().map(Some)
}

impl ColumnPath {
    fn parts(&self, count: usize) -> Vec<u8> {
        let mut key = Vec::new();
        let parts = [Some(self.row.as_str()), self.group.as_deref(), self.name.as_deref()];
        parts.into_iter().take(count).for_each(|part| push(&mut key, part));
        key
    }

    /// Keys sort by row, super column and name, with what is absent first.
    pub(super) fn key(&self) -> Vec<u8> {
        self.parts(3)
    }

    /// What the keys of its row, and no others, start with.
    pub(super) fn row_key(&self) -> Vec<u8> {
        self.parts(1)
    }

    /// What its key and those of all that it holds, and no others, start with.
    pub(super) fn prefix(&self) -> Vec<u8> {
        self.parts(if self.name.is_some() { 3 } else { 1 + usize::from(self.group.is_some()) })
    }

    pub(super) fn from_key(mut key: &[u8]) -> Option<Self> {
        Some(Self { row: pop(&mut key)??, group: pop(&mut key)?, name: pop(&mut key)? })
    }

    /// The super column and the row that hold it.
    pub(super) fn ancestors(&self) -> impl Iterator<Item = Self> + use<> {
        let parent = |path: &Self| match path {
            Self { name: Some(_), .. } => Some(Self { name: None, ..path.clone() }),
            Self { group: Some(_), .. } => Some(Self { group: None, ..path.clone() }),
            _ => None,
        };
        std::iter::successors(parent(self), parent)
    }
}
