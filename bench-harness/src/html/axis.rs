//! Where a value goes along one side of a chart, and which values are marked.

use std::borrow::Cow;
use std::ops::Range;

use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, Ranged, ValueFormatter};
use plotters::coord::types::RangedCoordf64;
use serde::{Deserialize, Serialize};

use crate::words;

/// Fewer than a label's width apart, marks would run into each other.
const MAX_TICKS: usize = 8;
/// Keeps the outermost point off the edge.
const MARGIN: f64 = 1.08;
/// No count of calls has more digits.
const MAX_NINES: f64 = 20.0;

/// What an axis's numbers are.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum AxisUnit {
    Count,
    Seconds,
    /// From 0 to 1.
    Share,
    /// 1 for the 90th percentile, 2 for the 99th, and so on.
    Nines,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Scale {
    /// From zero.
    Linear,
    Log,
    /// The values that occur, evenly spaced.
    Steps,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Axis {
    pub(crate) label: Cow<'static, str>,
    pub(crate) unit: AxisUnit,
    pub(crate) scale: Scale,
}

/// An axis that has been fitted to some values. It has one type whatever its scale, so the
/// plotting library is instantiated once.
pub(super) struct FittedAxis {
    axis: Axis,
    range: Range<f64>,
    ticks: Vec<f64>,
}

impl AxisUnit {
    fn show(self, value: f64) -> String {
        match self {
            _ if value == 0.0 => "0".into(),
            Self::Count => words::compact(value),
            Self::Seconds => words::seconds(value),
            Self::Share => words::percent(value),
            Self::Nines => {
                let digits = (value.ceil() as usize).saturating_sub(2);
                format!("{:.digits$}%", 100.0 - 10_f64.powf(2.0 - value))
            }
        }
    }
}

impl Axis {
    pub(crate) const fn linear(label: &'static str, unit: AxisUnit) -> Self {
        Self { label: Cow::Borrowed(label), unit, scale: Scale::Linear }
    }

    pub(crate) const fn log(label: &'static str, unit: AxisUnit) -> Self {
        Self { label: Cow::Borrowed(label), unit, scale: Scale::Log }
    }

    pub(crate) const fn steps(label: &'static str, unit: AxisUnit) -> Self {
        Self { label: Cow::Borrowed(label), unit, scale: Scale::Steps }
    }

    pub(super) fn can_show(&self, value: f64) -> bool {
        (0.0..1e18).contains(&value) && (value >= 1e-12 || self.scale != Scale::Log)
    }

    pub(super) fn fit(&self, values: impl Iterator<Item = f64>) -> FittedAxis {
        let mut values: Vec<_> = values.filter(|value| self.can_show(*value)).collect();
        values.sort_by(f64::total_cmp);
        values.dedup();
        let [least, most] = [values.first(), values.last()]
            .map(|end| end.copied().filter(|it| *it >= 1e-12).unwrap_or(1.0));
        let (ticks, range) = match (self.scale, self.unit) {
            (Scale::Linear, AxisUnit::Nines) => {
                let most = most.ceil().min(MAX_NINES);
                ((0..=most as u32).map(f64::from).collect(), 0.0..most)
            }
            (Scale::Linear, _) => {
                let range = 0.0..most * MARGIN;
                (RangedCoordf64::from(range.clone()).key_points(MAX_TICKS), range)
            }
            (Scale::Log, _) => {
                let ticks = Some(round_numbers(&[1.0, 2.0, 5.0], least, most))
                    .filter(|it| it.len() <= MAX_TICKS)
                    .unwrap_or_else(|| round_numbers(&[1.0], least, most));
                let (first, last) = (ticks[0], ticks[ticks.len() - 1]);
                let margin = (last / first).powf((MARGIN - 1.0) / 2.0);
                (ticks, first / margin..last * margin)
            }
            (Scale::Steps, _) => {
                if values.len() < 2 {
                    values = vec![0.0, most];
                }
                (values, 0.0..most)
            }
        };
        FittedAxis { axis: self.clone(), range, ticks }
    }
}

/// The fewest consecutive multiples of powers of ten that span `least` and `most`. The library's
/// own log axis marks only the powers, and a latency often stays between two of them.
fn round_numbers(digits: &[f64], least: f64, most: f64) -> Vec<f64> {
    let powers = (-13..=18).map(|power| 10_f64.powi(power));
    let all =
        Vec::from_iter(powers.flat_map(|power| digits.iter().map(move |digit| digit * power)));
    let first = all.partition_point(|it| *it <= least * (1.0 + 1e-9)) - 1;
    let last = all.partition_point(|it| *it < most * (1.0 - 1e-9));
    all[first..=last.max(first + 1)].to_vec()
}

impl Ranged for FittedAxis {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, pixels: (i32, i32)) -> i32 {
        let position = |value: f64| match self.axis.scale {
            Scale::Linear => value,
            Scale::Log => value.ln(),
            Scale::Steps => self.ticks.partition_point(|tick| *tick < value) as f64,
        };
        let ends = position(self.range.start)..position(self.range.end);
        RangedCoordf64::from(ends).map(&position(*value), pixels)
    }

    fn key_points<Hint: KeyPointHint>(&self, _: Hint) -> Vec<f64> {
        self.ticks.clone()
    }

    fn range(&self) -> Range<f64> {
        self.range.clone()
    }
}

impl ValueFormatter<f64> for FittedAxis {
    fn format_ext(&self, value: &f64) -> String {
        self.axis.unit.show(*value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn marks(axis: Axis, values: &[f64]) -> Vec<String> {
        let fitted = axis.fit(values.iter().copied());
        for value in values.iter().filter(|value| axis.can_show(**value)) {
            let pixel = fitted.map(value, (0, 1000));
            assert!((0..=1000).contains(&pixel), "{value} in {:?}", fitted.range);
        }
        fitted.ticks.iter().map(|tick| fitted.format_ext(tick)).collect()
    }

    #[test]
    fn marks_are_round_and_span_the_values() {
        assert_eq!(
            marks(Axis::linear("", AxisUnit::Count), &[3e3, 7.5e5]),
            ["0", "200K", "400K", "600K", "800K"]
        );
        assert_eq!(
            marks(Axis::log("", AxisUnit::Seconds), &[7e-4, 2e-3]),
            ["500 µs", "1 ms", "2 ms"]
        );
        assert_eq!(
            marks(Axis::steps("", AxisUnit::Share), &[0.16, 0.0, 0.01, 0.0]),
            ["0", "1%", "16%"]
        );
        assert_eq!(marks(Axis::linear("", AxisUnit::Nines), &[2.5]), ["0", "90%", "99%", "99.9%"]);
    }

    #[test]
    fn steps_are_evenly_spaced() {
        let values = [0.0, 0.01, 0.16];
        let fitted = Axis::steps("", AxisUnit::Share).fit(values.into_iter());
        assert_eq!(values.map(|value| fitted.map(&value, (0, 100))), [0, 50, 100]);
    }

    #[test]
    fn any_values_get_an_axis() {
        for axis in [Axis::linear, Axis::log, Axis::steps].map(|axis| axis("", AxisUnit::Count)) {
            for values in [
                &[][..],
                &[0.0],
                &[1.0],
                &[1e-12],
                &[f64::NAN, -1.0, f64::INFINITY],
                &[1e-12, 9e17],
            ] {
                assert!(marks(axis.clone(), values).len() >= 2, "{axis:?} of {values:?}");
            }
        }
    }
}
