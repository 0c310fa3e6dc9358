//! Charts, as SVG that needs no script, style sheet or font of its own.

use std::io;

use plotters::coord::Shift;
use plotters::element::DashedPathElement;
use plotters::prelude::*;
use serde::{Deserialize, Deserializer, Serialize};

use super::axis::Axis;
use crate::words::printable;

const WIDTH: i32 = 560;
const PLOT_HEIGHT: i32 = 336;
const LEGEND_ROW: i32 = 18;
const FONT: &str = "system-ui, sans-serif";
/// Okabe and Ito's colours, which colour-blind readers can tell apart.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0x00, 0x72, 0xb2),
    RGBColor(0xd5, 0x5e, 0x00),
    RGBColor(0x00, 0x9e, 0x73),
    RGBColor(0xcc, 0x79, 0xa7),
    RGBColor(0xe6, 0x9f, 0x00),
    RGBColor(0x56, 0xb4, 0xe9),
];
const INK: RGBColor = RGBColor(0x22, 0x22, 0x22);
const GREY: RGBColor = RGBColor(0x66, 0x66, 0x66);
const GRID: RGBColor = RGBColor(0xe4, 0xe4, 0xe4);
/// The dash and the gap of each line that was not measured here.
const DASHES: [(i32, i32); 3] = [(7, 4), (2, 3), (14, 4)];
/// A line with more points than this gets no dots.
const MAX_DOTS: usize = 24;
/// The letters that fit across a chart, and in one column of its legend.
const LABEL_LETTERS: usize = 84;
const LEGEND_LETTERS: usize = 34;

pub(crate) type Point = (f64, f64);
type Pixel = (i32, i32);
type Canvas<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Drawn = Result<(), DrawingAreaErrorKind<io::Error>>;

#[derive(Clone, Debug, Serialize, Deserialize)]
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
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Series {
    name: String,
    #[serde(deserialize_with = "points")]
    points: Vec<Point>,
}

/// JSON has null for a number that is not finite.
fn points<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Point>, D::Error> {
    let points = Vec::<[Option<f64>; 2]>::deserialize(from)?.into_iter();
    Ok(points.map(|point| point.map(|it| it.unwrap_or(f64::NAN)).into()).collect())
}

/// Something to hold them against: a point, or with one coordinate a line across the chart.
#[derive(Clone, Debug, Serialize, Deserialize)]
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

    /// The library escapes every text.
    pub(crate) fn svg(&self) -> String {
        let rows = (self.series.len() + self.references.len()).div_ceil(2) as i32;
        let (mut svg, height) = (String::new(), PLOT_HEIGHT + LEGEND_ROW * (rows + 1));
        let backend = SVGBackend::with_string(&mut svg, (WIDTH as u32, height as u32));
        self.draw(backend.into_drawing_area()).expect("writing to a string does not fail");
        svg
    }

    fn can_show(&self, (x, y): Point) -> bool {
        self.x.can_show(x) && self.y.can_show(y)
    }

    fn draw(&self, canvas: Canvas) -> Drawn {
        let font = (FONT, 15).into_font().color(&INK);
        canvas.fill(&WHITE)?;
        canvas.draw_text(
            &printable(&self.title),
            &(FONT, 17, FontStyle::Bold, &INK).into_text_style(&canvas),
            (12, 10),
        )?;
        canvas.draw_text(&fitted(&self.label, LABEL_LETTERS), &font.color(&GREY), (12, 28))?;

        let points = self.series.iter().flat_map(|it| &it.points).filter(|it| self.can_show(**it));
        let references = self.references.iter();
        let x =
            self.x.fit(points.clone().map(|it| it.0).chain(references.clone().flat_map(|it| it.x)));
        let y = self.y.fit(points.map(|it| it.1).chain(references.flat_map(|it| it.y)));
        let mut plot = ChartBuilder::on(&canvas.split_vertically(PLOT_HEIGHT).0)
            .margin_top(54)
            .margin_left(6)
            .margin_right(34)
            .x_label_area_size(42)
            .y_label_area_size(70)
            .build_cartesian_2d(x, y)?;
        plot.configure_mesh()
            .x_desc(printable(&self.x.label))
            .y_desc(printable(&self.y.label))
            .label_style(font.clone())
            .axis_style(GREY)
            .bold_line_style(GRID)
            .light_line_style(TRANSPARENT)
            .draw()?;

        // The library's legend would cover the lines, so it goes below, in two columns. This adds
        // a name, and gives the ends of the sample beside it.
        let mut entries = 0;
        let mut legend = |name: &str| {
            let (x, y) =
                (20 + entries % 2 * WIDTH / 2, PLOT_HEIGHT + LEGEND_ROW * (1 + entries / 2));
            entries += 1;
            canvas
                .draw_text(&fitted(name, LEGEND_LETTERS), &font, (x + 29, y - 5))
                .map(|()| [(x, y), (x + 22, y)])
        };
        let coloured = Vec::from_iter(self.series.iter().zip(COLOURS.iter().cycle()));
        for (Series { name, .. }, colour) in &coloured {
            canvas.draw(&PathElement::new(legend(name)?, colour.stroke_width(4)))?;
        }
        // The first matters most, so it is drawn over the others.
        for (Series { points, .. }, colour) in coloured.into_iter().rev() {
            for unbroken in points.split(|point| !self.can_show(*point)) {
                let pixels = Vec::from_iter(unbroken.iter().map(|it| plot.backend_coord(it)));
                for pixel in pixels.iter().filter(|_| points.len() <= MAX_DOTS || pixels.len() == 1)
                {
                    canvas.draw(&Circle::new(*pixel, 3, colour.filled()))?;
                }
                canvas.draw(&PathElement::new(pixels, colour.stroke_width(2)))?;
            }
        }
        let (across, up, mut markers, mut lines) = (plot.x_range(), plot.y_range(), 0, 0);
        for Reference { name, x, y } in &self.references {
            let sample @ [(left, middle), _] = legend(name)?;
            let (x, y) = (x.filter(|x| self.x.can_show(*x)), y.filter(|y| self.y.can_show(*y)));
            if let Some(point) = x.zip(y) {
                marker(&canvas, plot.backend_coord(&point), markers)?;
                marker(&canvas, (left + 11, middle), markers)?;
                markers += 1;
            } else if x.or(y).is_some() {
                let ends = [(across.start, up.start), (across.end, up.end)];
                let line =
                    ends.map(|end| plot.backend_coord(&(x.unwrap_or(end.0), y.unwrap_or(end.1))));
                let (dash, gap) = DASHES[lines % DASHES.len()];
                canvas.draw(&DashedPathElement::new(line, dash, gap, INK))?;
                canvas.draw(&DashedPathElement::new(sample, dash, gap, INK))?;
                lines += 1;
            }
        }
        canvas.present()
    }
}

/// Without its middle if it is too long, since paths differ at either end.
fn fitted(text: &str, room: usize) -> String {
    let mut letters = Vec::from_iter(printable(text).chars());
    if letters.len() > room {
        letters.splice(room / 3..letters.len() + room / 3 + 1 - room, ['…']);
    }
    String::from_iter(letters)
}

fn marker(canvas: &Canvas, at: Pixel, nth: usize) -> Drawn {
    match nth % 3 {
        0 => canvas.draw(&Circle::new(at, 6, INK.stroke_width(2))),
        1 => canvas.draw(&Cross::new(at, 5, INK.stroke_width(2))),
        _ => canvas.draw(&TriangleMarker::new(at, 6, INK)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::html::AxisUnit;

    fn chart(title: &str) -> Chart {
        Chart::new(title, Axis::linear("x", AxisUnit::Count), Axis::log("y", AxisUnit::Seconds))
    }

    #[test]
    fn every_text_stays_text() {
        let text = "</text><script>&";
        let mut chart = chart(text).line(text, [(1.0, 1.0)]).point(text, (2.0, 2.0));
        chart.label = text.into();
        assert_eq!(chart.svg().matches("&lt;/text&gt;&lt;script&gt;&amp;").count(), 4);
        assert!(!chart.svg().contains("<script"));
    }

    #[test]
    fn a_long_name_keeps_both_its_ends() {
        assert_eq!(
            [9, 12].map(|room| fitted("runs/é\tlast", room)),
            [r"run…tlast", r"runs/é\tlast"]
        );
    }

    #[test]
    fn a_point_that_cannot_be_shown_breaks_its_line() {
        let lines = |middle| {
            let drawn = chart("").line("", [(1.0, 1.0), (2.0, middle), (3.0, 1.0)]);
            let svg = Chart::deserialize(serde_json::json!(drawn)).unwrap().svg();
            svg.matches(r##"stroke="#0072B2" stroke-width="2""##).count()
        };
        assert_eq!([1.0, 0.0, f64::NAN].map(lines), [1, 2, 2]);
    }
}
