//! Users' names, as the values of labels.

use milonga_protocol::wire::StreamId;

use crate::objects::field;

const MAX_BYTES: usize = 80;

/// A name that is short, and safe to show. Two series with equal labels would spoil a scrape, so one
/// that is cut ends in a hash of all of it.
pub(super) fn label(name: &str) -> String {
    let shown = field(name);
    if shown.len() <= MAX_BYTES {
        return shown.into();
    }
    let hash = StreamId::named(name).to_string();
    format!("{}…{hash:.8}", &shown[..shown.floor_char_boundary(MAX_BYTES)])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_apart_and_become_short_text() {
        assert_eq!([label("orders"), label("a\n\x1b")], ["orders", r#""a\n\x1b""#]);
        let [one, other] = ["1", "2"].map(|end| label(&("€".repeat(500) + end)));
        assert!(one != other && one.len() < 100, "{one} {other}");
    }
}
