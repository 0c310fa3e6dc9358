//! Numbers as data sheets print them.

/// What can stand between the thousands, beside a comma.
const GROUPING: [char; 7] = [' ', '\u{a0}', '\u{2009}', '\u{202f}', '\'', '’', '_'];

/// Why text is not a number.
#[derive(Debug, PartialEq)]
pub(super) enum NotANumber {
    /// It has a comma that parts no thousands. This is the same with a point.
    DecimalComma(String),
    Malformed,
}

#[derive(Debug, PartialEq)]
pub(super) struct Number {
    /// With commas between the thousands and a point before the fraction.
    pub(super) value: f64,
    /// The other way round, for one such as `6.500` that is a number both ways.
    pub(super) or_else: Option<f64>,
}

impl Number {
    pub(super) fn parse(text: &str) -> Result<Self, NotANumber> {
        let Some(value) = read(text, ',') else {
            return Err(match read(text, '.') {
                Some(value) => NotANumber::DecimalComma(value.to_string()),
                None => NotANumber::Malformed,
            });
        };
        Ok(Self { value, or_else: read(text, '.').filter(|other| *other != value) })
    }
}

/// `thousands` is a comma or a point, and the other comes before the fraction.
fn read(text: &str, thousands: char) -> Option<f64> {
    let point = if thousands == ',' { '.' } else { ',' };
    let (whole, fraction) = text.split_once(point).unwrap_or((text, ""));
    let groups = Vec::from_iter(whole.split(|it| it == thousands || GROUPING.contains(&it)));
    if let [first, rest @ ..] = &groups[..]
        && !rest.is_empty()
        && (!(1..=3).contains(&first.len())
            || first.starts_with('0')
            || rest.iter().any(|group| group.len() != 3))
    {
        return None;
    }
    format!("{}.{fraction}", groups.concat()).parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thousands_are_told_from_fractions() {
        let read = |text| Number::parse(text).map(|it| (it.value, it.or_else));
        for text in ["6000", "6 000", "6\u{202f}000", "6'000", "6_000", "6,000.0"] {
            assert_eq!(read(text), Ok((6000.0, None)), "{text}");
        }
        assert_eq!(read("1,000,000"), Ok((1e6, None)));
        assert_eq!(read("0.125"), Ok((0.125, None)));
        assert_eq!(read("6,500"), Ok((6500.0, Some(6.5))));
        assert_eq!(read("6.500"), Ok((6.5, Some(6500.0))));
        for (text, meant) in [("3,5", "3.5"), ("0,125", "0.125"), ("1.000.000", "1000000")] {
            assert_eq!(read(text), Err(NotANumber::DecimalComma(meant.into())));
        }
        for text in ["", ".", "6 00", "1,0,0", "3-4", "2 × 25"] {
            assert_eq!(read(text), Err(NotANumber::Malformed), "{text}");
        }
    }
}
