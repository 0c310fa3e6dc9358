//! Charts, as SVG that needs no script, style sheet or font of its own.

use maud::{Markup, html};
use serde::Serialize;

use super::axis::{Axis, Ruler};

const WIDTH: f64 = 560.0;
const LEFT: f64 = 72.0;
const RIGHT: f64 = WIDTH - 34.0;
const TOP: f64 = 54.0;
const BOTTOM: f64 = 290.0;
const LEGEND_TOP: f64 = BOTTOM + 60.0;
const LEGEND_ROW: f64 = 18.0;
/// Okabe and Ito's colours, which colour-blind readers can tell apart.
const COLOURS: [&str; 6] = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"];
/// Of what was not measured here.
const REFERENCE_DASHES: [&str; 3] = ["7 4", "2 3", "10 3 2 3"];
const INK: &str = "#222";
/// A line with more points than this gets no dots.
const MAX_DOTS: usize = 24;

pub(crate) type Point = (f64, f64);

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Chart {
    pub(crate) title: String,
    /// What it ran on. It is drawn, so that a copy of the picture still says so.
    pub(crate) label: String,
    x: Axis,
    y: Axis,
    series: Vec<Series>,
    references: Vec<Reference>,
}

/// Measurements, joined in order. A point that cannot be shown breaks the line.
#[derive(Clone, Debug, Serialize)]
struct Series {
    name: String,
    points: Vec<Point>,
}

/// Something to hold them against: a point, or with one coordinate a line across the chart.
#[derive(Clone, Debug, Serialize)]
struct Reference {
    name: String,
    x: Option<f64>,
    y: Option<f64>,
}

impl Chart {
    pub(crate) fn new(title: impl Into<String>, x: Axis, y: Axis) -> Self {
        Self {
            title: title.into(),
            label: String::new(),
            x,
            y,
            series: Vec::new(),
            references: Vec::new(),
        }
    }

    pub(crate) fn line(
        mut self,
        name: impl Into<String>,
        points: impl IntoIterator<Item = Point>,
    ) -> Self {
        self.series.push(Series { name: name.into(), points: points.into_iter().collect() });
        self
    }

    pub(crate) fn point(self, name: impl Into<String>, (x, y): Point) -> Self {
        self.reference(name.into(), Some(x), Some(y))
    }

    pub(crate) fn level(self, name: impl Into<String>, y: f64) -> Self {
        self.reference(name.into(), None, Some(y))
    }

    pub(crate) fn event(self, name: impl Into<String>, x: f64) -> Self {
        self.reference(name.into(), Some(x), None)
    }

    fn reference(mut self, name: String, x: Option<f64>, y: Option<f64>) -> Self {
        self.references.push(Reference { name, x, y });
        self
    }

    pub(crate) fn svg(&self) -> Markup {
        let points = || {
            self.series.iter().flat_map(|series| &series.points).filter(|it| self.can_show(**it))
        };
        let frame = Frame {
            x: self
                .x
                .fit(points().map(|it| it.0).chain(self.references.iter().filter_map(|it| it.x))),
            y: self
                .y
                .fit(points().map(|it| it.1).chain(self.references.iter().filter_map(|it| it.y))),
        };
        let rows = (self.series.len() + self.references.len()).div_ceil(2);
        let height = LEGEND_TOP + LEGEND_ROW * rows as f64;
        html! {
            svg xmlns="http://www.w3.org/2000/svg" viewBox={ "0 0 " (WIDTH) " " (height) } width=(WIDTH)
                role="img" aria-label=(self.title) font-family="system-ui, sans-serif" font-size="12" fill=(INK) {
                rect width="100%" height="100%" fill="white" {}
                text x="12" y="20" font-size="14" font-weight="600" { (self.title) }
                text x="12" y="37" fill="#666" { (self.label) }
                (self.grid(&frame))
                @for (nth, series) in self.series.iter().enumerate() { (self.draw(&frame, nth, series)) }
                @for nth in 0..self.references.len() { (self.draw_reference(&frame, nth)) }
            }
        }
    }

    fn can_show(&self, (x, y): Point) -> bool {
        self.x.can_show(x) && self.y.can_show(y)
    }

    fn grid(&self, frame: &Frame) -> Markup {
        let middle = (TOP + BOTTOM) / 2.0;
        html! {
            @for &tick in &frame.x.ticks {
                (stroke((frame.left(tick), TOP), (frame.left(tick), BOTTOM), "#e4e4e4", "none"))
                text x=(frame.left(tick)) y=(BOTTOM + 17.0) text-anchor="middle" { (self.x.unit.show(tick)) }
            }
            @for &tick in &frame.y.ticks {
                (stroke((LEFT, frame.top(tick)), (RIGHT, frame.top(tick)), "#e4e4e4", "none"))
                text x=(LEFT - 7.0) y=(frame.top(tick) + 4.0) text-anchor="end" { (self.y.unit.show(tick)) }
            }
            text x=((LEFT + RIGHT) / 2.0) y=(BOTTOM + 36.0) text-anchor="middle" { (self.x.label) }
            text transform={ "translate(15 " (middle) ") rotate(-90)" } text-anchor="middle" { (self.y.label) }
        }
    }

    fn draw(&self, frame: &Frame, nth: usize, Series { name, points }: &Series) -> Markup {
        let (colour, key) = (COLOURS[nth % COLOURS.len()], legend_place(nth));
        html! {
            @for unbroken in points.split(|point| !self.can_show(*point)) {
                polyline fill="none" stroke=(colour) stroke-width="2" stroke-linejoin="round"
                    points={ @for &(x, y) in unbroken { (frame.left(x)) "," (frame.top(y)) " " } } {}
                @for &(x, y) in unbroken.iter().filter(|_| points.len() <= MAX_DOTS || unbroken.len() == 1) {
                    circle cx=(frame.left(x)) cy=(frame.top(y)) r="3" fill=(colour) {
                        title { (name) ": " (self.x.unit.show(x)) ", " (self.y.unit.show(y)) }
                    }
                }
            }
            rect x=(key.0) y=(key.1 - 2.0) width="22" height="4" fill=(colour) {}
            (legend_text(key, name))
        }
    }

    fn draw_reference(&self, frame: &Frame, nth: usize) -> Markup {
        let Reference { name, x, y } = &self.references[nth];
        let is_point = |it: &Reference| it.x.is_some() && it.y.is_some();
        let earlier = self.references[..nth]
            .iter()
            .filter(|it| is_point(it) == is_point(&self.references[nth]));
        let (style, key) = (earlier.count(), legend_place(self.series.len() + nth));
        let dashes = REFERENCE_DASHES[style % REFERENCE_DASHES.len()];
        let x = x.filter(|x| self.x.can_show(*x)).map(|x| frame.left(x));
        let y = y.filter(|y| self.y.can_show(*y)).map(|y| frame.top(y));
        html! {
            @if let (Some(x), Some(y)) = (x, y) {
                (marker((x, y), style)) (marker((key.0 + 11.0, key.1), style))
            } @else {
                (stroke((x.unwrap_or(LEFT), y.unwrap_or(TOP)), (x.unwrap_or(RIGHT), y.unwrap_or(BOTTOM)), INK, dashes))
                (stroke(key, (key.0 + 22.0, key.1), INK, dashes))
            }
            (legend_text(key, name))
        }
    }
}

struct Frame {
    x: Ruler,
    y: Ruler,
}

impl Frame {
    fn left(&self, x: f64) -> f64 {
        ((LEFT + self.x.place(x) * (RIGHT - LEFT)) * 10.0).round() / 10.0
    }

    fn top(&self, y: f64) -> f64 {
        ((BOTTOM - self.y.place(y) * (BOTTOM - TOP)) * 10.0).round() / 10.0
    }
}

fn stroke(from: Point, to: Point, colour: &str, dashes: &str) -> Markup {
    html! { line x1=(from.0) y1=(from.1) x2=(to.0) y2=(to.1) stroke=(colour) stroke-dasharray=(dashes) {} }
}

fn marker((x, y): Point, style: usize) -> Markup {
    let outline = ["m0 -7 7 7 -7 7 -7 -7z", "m-5 -5h10v10h-10z", "m0 -7 6 11h-12z"][style % 3];
    html! { path d={ "M" (x) " " (y) (outline) } fill="none" stroke=(INK) stroke-width="1.5" {} }
}

fn legend_place(nth: usize) -> Point {
    (20.0 + (nth % 2) as f64 * WIDTH / 2.0, LEGEND_TOP + (nth / 2) as f64 * LEGEND_ROW)
}

fn legend_text(key: Point, name: &str) -> Markup {
    html! { text x=(key.0 + 29.0) y=(key.1 + 4.0) { (name) } }
}
