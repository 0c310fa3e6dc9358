//! The text of a token: `name=value` or `name="value"`, with commas between.

use std::collections::BTreeMap;

/// The RFC's bound on a response.
const MAX_BYTES: usize = 4096;

/// A token's values, by their names in lower case.
pub(super) struct Directives(BTreeMap<Vec<u8>, Vec<u8>>);

impl Directives {
    /// None if it is malformed, or has a name twice.
    pub(super) fn parse(token: &[u8]) -> Option<Self> {
        let (mut rest, mut all) = (Some(token).filter(|it| it.len() < MAX_BYTES)?, BTreeMap::new());
        while let Some(start) = rest.iter().position(|it| *it != b',' && !it.is_ascii_whitespace())
        {
            let (name, after) = split_before(&rest[start..], b'=');
            let value;
            (value, rest) = take_value(after.strip_prefix(b"=")?.trim_ascii_start())?;
            if all.insert(name.trim_ascii_end().to_ascii_lowercase(), value).is_some() {
                return None;
            }
        }
        Some(Self(all))
    }

    pub(super) fn get(&self, name: &str) -> Option<&[u8]> {
        self.0.get(name.as_bytes()).map(Vec::as_slice)
    }
}

fn split_before(text: &[u8], end: u8) -> (&[u8], &[u8]) {
    text.split_at(text.iter().position(|byte| *byte == end).unwrap_or(text.len()))
}

/// The value that a text starts with, and what follows it.
fn take_value(text: &[u8]) -> Option<(Vec<u8>, &[u8])> {
    let Some(quoted) = text.strip_prefix(b"\"") else {
        let (value, rest) = split_before(text, b',');
        return Some((value.trim_ascii_end().into(), rest));
    };
    let (mut bytes, mut value) = (quoted.iter(), Vec::new());
    loop {
        match *bytes.next()? {
            b'"' => return Some((value, bytes.as_slice())),
            b'\\' => value.push(*bytes.next()?),
            byte => value.push(byte),
        }
    }
}

/// A value, in its quotes.
pub(super) fn quote(value: &str) -> String {
    format!("\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\""))
}
