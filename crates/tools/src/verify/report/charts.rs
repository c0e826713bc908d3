//! Line and dot charts, in SVG.

use super::escaped;
use crate::verify::hpl::peers::Peers;
use crate::verify::rounded;

const LEFT: f64 = 56.0;
const WIDTH: f64 = 524.0;
const TOP: f64 = 14.0;
const HEIGHT: f64 = 210.0;
/// With more nodes than this, only the weak are named.
const NODES_NAMED: usize = 8;

pub struct Curve {
    pub title: String,
    /// Bytes, and microseconds one way.
    pub points: Vec<(u32, f32)>,
}

/// From values to heights, with round numbers to mark.
struct Axis {
    ticks: Vec<f64>,
    is_log: bool,
}

impl Axis {
    fn from_zero(most: f64) -> Self {
        let power = 10f64.powf((most / 5.0).log10().floor());
        let steps = [1.0, 2.0, 5.0].map(|factor| factor * power);
        let step = steps
            .into_iter()
            .find(|step| most / step <= 5.0)
            .unwrap_or(10.0 * power);
        let ticks =
            (0..=(most / step).ceil().clamp(1.0, 10.0) as u32).map(|index| f64::from(index) * step);
        Self {
            ticks: ticks.collect(),
            is_log: false,
        }
    }

    fn log(least: f64, most: f64) -> Self {
        let powers = least.log10().floor() as i32..=most.log10().floor() as i32 + 1;
        Self {
            ticks: powers.map(|power| 10f64.powi(power)).collect(),
            is_log: true,
        }
    }

    fn y(&self, value: f64) -> f64 {
        let scale = |given: Option<&f64>| {
            given.map_or(0.0, |value| if self.is_log { value.ln() } else { *value })
        };
        let (low, high) = (scale(self.ticks.first()), scale(self.ticks.last()));
        TOP + HEIGHT * (high - scale(Some(&value))) / (high - low)
    }

    fn figure(&self, caption: &str, marks: &str) -> String {
        let tick = |value: &f64| {
            let (y, label) = (self.y(*value), *value as f32);
            format!(
                "<path class=\"grid\" d=\"M{LEFT} {y:.1}h{WIDTH}\"/><text x=\"{}\" y=\"{:.1}\" text-anchor=\"end\">{label}</text>\n",
                LEFT - 6.0,
                y + 4.0
            )
        };
        let (caption, grid) = (
            escaped(caption),
            String::from_iter(self.ticks.iter().map(tick)),
        );
        format!(
            "<figure><figcaption>{caption}</figcaption>\n<svg viewBox=\"0 0 600 250\" role=\"img\" aria-label=\"{caption}\">\n{grid}{marks}</svg></figure>\n"
        )
    }
}

fn label_below(x: f64, text: &str) -> String {
    let y = TOP + HEIGHT + 18.0;
    format!(
        "<text x=\"{x:.1}\" y=\"{y}\" text-anchor=\"middle\">{}</text>\n",
        escaped(text)
    )
}

fn dot(class: &str, x: f64, y: f64, radius: f64, tip: &str) -> String {
    let tip = escaped(tip);
    format!(
        "<circle class=\"{class}\" cx=\"{x:.1}\" cy=\"{y:.1}\" r=\"{radius}\"><title>{tip}</title></circle>\n"
    )
}

impl Curve {
    /// The latency of the smallest message, and the highest bandwidth.
    pub fn best(&self) -> Option<(f32, f32)> {
        let speeds = self.points.iter().map(|(bytes, time)| *bytes as f32 / time);
        Some((self.points.first()?.1, speeds.reduce(f32::max)?))
    }

    pub(super) fn figures(&self) -> String {
        let sized = self.points.iter().filter(|(bytes, _)| *bytes > 0);
        let times = Vec::from_iter(sized.map(|(bytes, time)| (*bytes, f64::from(*time))));
        let speeds = Vec::from_iter(
            times
                .iter()
                .map(|(bytes, time)| (*bytes, f64::from(*bytes) / time)),
        );
        let end =
            |of: &[(u32, f64)], pick| of.iter().map(|point| point.1).reduce(pick).unwrap_or(1.0);
        let time_axis = Axis::log(
            end(&times, f64::min as fn(f64, f64) -> f64),
            end(&times, f64::max),
        );
        let speed_axis = Axis::from_zero(end(&speeds, f64::max));
        self.line("Time one way", "us", &time_axis, &times)
            + &self.line("Bandwidth", "MB/s", &speed_axis, &speeds)
    }

    fn line(&self, what: &str, unit: &str, axis: &Axis, points: &[(u32, f64)]) -> String {
        let largest = points.iter().map(|point| point.0).max().unwrap_or(0).max(2);
        let x = |bytes: u32| LEFT + WIDTH * f64::from(bytes).log2() / f64::from(largest).log2();
        let path: String = (points
            .iter()
            .map(|(bytes, value)| format!("{:.1},{:.1} ", x(*bytes), axis.y(*value))))
        .collect();
        let mut marks = format!("<polyline class=\"line\" points=\"{path}\"/>\n");
        for (bytes, value) in points {
            let tip = format!("{bytes} B: {} {unit}", rounded(*value));
            marks += &dot("dot", x(*bytes), axis.y(*value), 3.0, &tip);
        }
        for (power, name) in [
            (0, "1 B"),
            (5, "32 B"),
            (10, "1 KiB"),
            (15, "32 KiB"),
            (20, "1 MiB"),
        ] {
            marks.extend((1 << power <= largest).then(|| label_below(x(1 << power), name)));
        }
        axis.figure(&format!("{what}, in {unit}: {}", self.title), &marks)
    }
}

pub fn speeds(peers: &Peers) -> Option<String> {
    let most = peers
        .gflops
        .iter()
        .map(|(_, gflops)| *gflops)
        .reduce(f64::max)?;
    let (limit, count) = (peers.limit(), peers.gflops.len());
    let axis = Axis::from_zero(most.max(limit) * 1.05);
    let mut marks = format!(
        "<path class=\"limit\" d=\"M{LEFT} {:.1}h{WIDTH}\"/>\n",
        axis.y(limit)
    );
    let mut named = 0;
    for (index, (node, gflops)) in peers.gflops.iter().enumerate() {
        let (x, y) = (
            LEFT + WIDTH * (index as f64 + 0.5) / count as f64,
            axis.y(*gflops),
        );
        let tip = format!("{node}: {} GFLOPS", rounded(*gflops));
        marks += &match *gflops < limit {
            true => dot("fault", x, y, 4.0, &tip),
            false => dot("dot", x, y, if count > 64 { 1.8 } else { 4.0 }, &tip),
        };
        if count <= NODES_NAMED {
            marks += &label_below(x, node);
        } else if *gflops < limit && named < NODES_NAMED {
            named += 1;
            let (y, node) = (y + 17.0, escaped(node));
            marks += &format!(
                "<text class=\"fault\" x=\"{x:.1}\" y=\"{y:.1}\" text-anchor=\"middle\">{node}</text>\n"
            );
        }
    }
    if count > NODES_NAMED {
        marks += &label_below(LEFT + WIDTH / 2.0, &format!("{count} nodes"));
    }
    let caption = format!(
        "GFLOPS of {}. Below the dashed line, at {}, a node is weak.",
        peers.name,
        rounded(limit)
    );
    Some(axis.figure(&caption, &marks))
}
