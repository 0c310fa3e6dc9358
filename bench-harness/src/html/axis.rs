//! Where a value goes along one side of a chart, and which values are marked.

use serde::Serialize;

use crate::words;

/// Fewer than a label's width apart, marks would run into each other.
const MAX_TICKS: usize = 8;

/// What an axis's numbers are.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Unit {
    Count,
    Seconds,
    /// From 0 to 1.
    Share,
    /// 1 for the 90th percentile, 2 for the 99th, and so on.
    Nines,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Scale {
    /// From zero.
    Linear,
    Log,
    /// The values that occur, evenly spaced.
    Steps,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Axis {
    pub(crate) label: &'static str,
    pub(crate) unit: Unit,
    pub(crate) scale: Scale,
}

/// An axis that has been fitted to some values.
pub(super) struct Ruler {
    scale: Scale,
    /// Rising, and at least two. The first and the last are the axis's ends.
    pub(super) ticks: Vec<f64>,
}

impl Unit {
    pub(super) fn show(self, value: f64) -> String {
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
    pub(crate) const fn linear(label: &'static str, unit: Unit) -> Self {
        Self { label, unit, scale: Scale::Linear }
    }

    pub(crate) const fn log(label: &'static str, unit: Unit) -> Self {
        Self { label, unit, scale: Scale::Log }
    }

    pub(crate) const fn steps(label: &'static str, unit: Unit) -> Self {
        Self { label, unit, scale: Scale::Steps }
    }

    pub(super) fn can_show(&self, value: f64) -> bool {
        (0.0..1e18).contains(&value) && (value >= 1e-12 || self.scale != Scale::Log)
    }

    pub(super) fn fit(&self, values: impl Iterator<Item = f64>) -> Ruler {
        let mut values: Vec<_> = values.filter(|value| self.can_show(*value)).collect();
        values.sort_by(f64::total_cmp);
        values.dedup();
        let [least, most] = [values.first(), values.last()]
            .map(|end| end.copied().filter(|it| *it >= 1e-12).unwrap_or(1.0));
        let mut ticks = match (self.scale, self.unit) {
            (Scale::Steps, _) => values,
            (Scale::Linear, Unit::Nines) => (0..=most.ceil() as u32).map(f64::from).collect(),
            (Scale::Linear, _) => {
                let step = round_numbers(&[1.0, 2.0, 5.0])
                    .find(|step| step * (MAX_TICKS - 2) as f64 >= most);
                let step = step.unwrap_or(most);
                (0..=(most / step - 1e-9).ceil() as u32).map(|nth| f64::from(nth) * step).collect()
            }
            (Scale::Log, _) => {
                let spanning = |digits| {
                    let all: Vec<_> = round_numbers(digits).collect();
                    let first = all.partition_point(|it| *it <= least * (1.0 + 1e-9)) - 1;
                    all[first..=all.partition_point(|it| *it < most * (1.0 - 1e-9))].to_vec()
                };
                Some(spanning(&[1.0, 2.0, 5.0]))
                    .filter(|it| it.len() <= MAX_TICKS)
                    .unwrap_or_else(|| spanning(&[1.0]))
            }
        };
        while ticks.len() < 2 {
            ticks.push(ticks.last().map_or(1.0, |last| if *last > 0.0 { last * 2.0 } else { 1.0 }));
        }
        Ruler { scale: self.scale, ticks }
    }
}

fn round_numbers(digits: &'static [f64]) -> impl Iterator<Item = f64> {
    (-13..=18).flat_map(move |power| digits.iter().map(move |digit| digit * 10_f64.powi(power)))
}

impl Ruler {
    /// From 0 at the first tick to 1 at the last.
    pub(super) fn place(&self, value: f64) -> f64 {
        let (first, last) = (self.ticks[0], self.ticks[self.ticks.len() - 1]);
        match self.scale {
            Scale::Linear => value / last,
            Scale::Log => (value / first).ln() / (last / first).ln(),
            Scale::Steps => {
                self.ticks.partition_point(|tick| *tick < value) as f64
                    / (self.ticks.len() - 1) as f64
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn marks(axis: Axis, values: &[f64]) -> Vec<String> {
        let ruler = axis.fit(values.iter().copied());
        for value in values.iter().filter(|value| axis.can_show(**value)) {
            assert!(
                (-1e-6..1.000_001).contains(&ruler.place(*value)),
                "{value} in {:?}",
                ruler.ticks
            );
        }
        ruler.ticks.iter().map(|tick| axis.unit.show(*tick)).collect()
    }

    #[test]
    fn marks_are_round_and_span_the_values() {
        assert_eq!(
            marks(Axis::linear("", Unit::Count), &[3e3, 7.5e5]),
            ["0", "200K", "400K", "600K", "800K"]
        );
        assert_eq!(marks(Axis::log("", Unit::Seconds), &[7e-4, 2e-3]), ["500 µs", "1 ms", "2 ms"]);
        assert_eq!(
            marks(Axis::steps("", Unit::Share), &[0.16, 0.0, 0.01, 0.0]),
            ["0", "1%", "16%"]
        );
        assert_eq!(marks(Axis::linear("", Unit::Nines), &[2.5]), ["0", "90%", "99%", "99.9%"]);
    }

    #[test]
    fn any_values_get_an_axis() {
        for axis in [Axis::linear, Axis::log, Axis::steps].map(|axis| axis("", Unit::Count)) {
            for values in
                [&[][..], &[0.0], &[1.0], &[f64::NAN, -1.0, f64::INFINITY], &[1e-12, 9e17]]
            {
                assert!(marks(axis, values).len() >= 2);
            }
        }
    }
}
