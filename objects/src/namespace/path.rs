//! Paths, and the keys that order them.

use crate::value::{Blob, Key};

/// Whether ZooKeeper would take it as a node's path.
pub(super) fn is_valid(path: &str) -> bool {
    // ZooKeeper checks UTF-16 units, so it refuses all that needs a surrogate.
    let is_allowed =
        |c: char| !c.is_control() && !matches!(c, '\u{e000}'..='\u{f8ff}' | '\u{fff0}'..);
    let is_name = |name: &str| !matches!(name, "" | "." | "..") && name.chars().all(is_allowed);
    path == "/" || path.strip_prefix('/').is_some_and(|names| names.split('/').all(is_name))
}

/// The path of a node's parent: what comes before the last slash, or the root if nothing does.
/// The root is its own parent.
pub fn parent(path: &str) -> &str {
    match path.rfind('/') {
        Some(0) | None => "/",
        Some(slash) => &path[..slash],
    }
}

/// Whether `path` is `top` or lies below it.
pub fn is_within(path: &str, top: &str) -> bool {
    let rest = path.strip_prefix(top.trim_end_matches('/'));
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// The path with a zero for its last slash, so that a node's children lie side by side. No two
/// strings have the same key, unless neither is a path.
pub(super) fn key(path: &str) -> Key {
    let mut key = Key::from(path.as_bytes());
    match path.rfind('/') {
        _ if path == "/" => key.0.clear(),
        Some(slash) => key.0[slash] = 0,
        None => key.0.insert(0, u8::MAX),
    }
    key
}

/// The path that has this key, unless that is the root's.
pub(super) fn of_key(key: &[u8]) -> String {
    let path = key.iter().map(|byte| if *byte == 0 { b'/' } else { *byte }).collect();
    String::from_utf8(path).expect("keys are made of paths")
}

/// What the keys of a node's children start with, and what those of its other descendants do.
pub(super) fn prefixes(path: &str) -> [Key; 2] {
    let stem = path.strip_suffix('/').unwrap_or(path);
    [0, b'/'].map(|last| Blob(stem.bytes().chain([last]).collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_follow_zookeepers_rules() {
        for path in ["/", "/a", "/a/b.c", "/...", "/é/名", "/a b"] {
            assert!(is_valid(path), "{path:?}");
        }
        for path in ["", "a", "/a/", "//", "/a//b", "/.", "/a/..", "/\0", "/\u{85}", "/💃"] {
            assert!(!is_valid(path), "{path:?}");
        }
    }

    #[test]
    fn no_other_string_has_a_paths_key() {
        for (path, other) in [("/", ""), ("/a", "\0a"), ("/a/b", "/a\0b"), ("/a", "//a")] {
            assert_ne!(key(path), key(other));
        }
    }
}
