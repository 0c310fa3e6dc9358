//! What a real cluster added to one modelled percentile, at each share of its ceiling.

/// A load may be this far outside those that were swept, as a share of the ceiling: upwards, where
/// latency can leap, and downwards.
const REACH_ABOVE: f64 = 0.02;
const REACH_BELOW: f64 = 0.25;

/// One run of a sweep.
#[derive(Clone, Copy)]
pub(super) struct Point {
    /// Its share of the ceiling.
    pub(super) load: f64,
    pub(super) measured: f64,
    /// The model's figure for that run.
    pub(super) modelled: f64,
}

pub(super) struct Curve {
    /// By rising load.
    pub(super) points: Vec<Point>,
    /// Whether the model's figures are times, to which a real cluster adds its own. Otherwise they
    /// are only in proportion to times.
    pub(super) is_additive: bool,
}

impl Curve {
    /// The figure to expect where the model has `modelled`, and its range, which is at least
    /// `margin` times either way. None if no run was near this load.
    pub(super) fn predict(&self, load: f64, modelled: f64, margin: f64) -> Option<(f64, [f64; 2])> {
        let (points, last) = (&self.points, self.points.len().checked_sub(1)?);
        if !(points[0].load - REACH_BELOW..=points[last].load + REACH_ABOVE).contains(&load) {
            return None;
        }
        let scaled = |point: &Point| point.measured * modelled / point.modelled;
        let likely = |point: &Point| match self.is_additive && point.measured > point.modelled {
            true => modelled + point.measured - point.modelled,
            false => scaled(point),
        };
        // One stall spoils a run's 99th percentile, so each counts as the median of three.
        let steadied = |nth: usize| {
            let mut three =
                [nth.saturating_sub(1), nth, last.min(nth + 1)].map(|it| likely(&points[it]));
            three.sort_by(f64::total_cmp);
            three[1]
        };
        let above = points.partition_point(|point| point.load < load).min(last);
        let below = above.saturating_sub(usize::from(points[above].load > load));
        let span = points[above].load - points[below].load;
        let along = if span > 0.0 { (load - points[below].load) / span } else { 0.0 };
        let figure = steadied(below) + along * (steadied(above) - steadied(below));

        let nearest = &points[if along > 0.5 { above } else { below }];
        let bounds = [figure / margin, figure * margin, likely(nearest), scaled(nearest)];
        let [least, most] = [f64::min, f64::max].map(|pick| bounds.into_iter().fold(figure, pick));
        Some((figure, [least, most]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn curve(measured: [f64; 4], is_additive: bool) -> Curve {
        let point = |(load, measured)| Point { load, measured, modelled: 100.0 };
        Curve {
            points: [0.3, 0.5, 0.7, 0.9].into_iter().zip(measured).map(point).collect(),
            is_additive,
        }
    }

    #[test]
    fn what_the_cluster_added_is_carried_over_and_its_ratio_bounds_the_range() {
        let measured = [900.0, 1100.0, 1300.0, 1500.0];
        let added = curve(measured, true).predict(0.5, 300.0, 1.25);
        assert_eq!(added, Some((1300.0, [1040.0, 3300.0])));
        let (between, _) = curve(measured, false).predict(0.6, 300.0, 1.25).unwrap();
        assert!((between - 3600.0).abs() < 1e-6, "{between}");
    }

    #[test]
    fn one_stalled_run_widens_the_range_and_does_not_set_the_figure() {
        let stalled = curve([900.0, 9000.0, 1300.0, 1500.0], true).predict(0.5, 100.0, 1.25);
        assert_eq!(stalled, Some((1300.0, [1040.0, 9000.0])));
    }

    #[test]
    fn a_load_far_from_every_run_has_no_figure() {
        let has_figure = |load| curve([1.0; 4], true).predict(load, 1.0, 1.5).is_some();
        assert_eq!([0.01, 0.1, 0.9, 0.95].map(has_figure), [false, true, true, false]);
    }
}
