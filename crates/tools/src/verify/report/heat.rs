//! Heat maps of every pair, rack by rack. Darker is worse in both.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use proto::health::{Culprit, Finding};

use super::escaped;
use crate::verify::network::matrix::{Cell, Matrix};
use crate::verify::network::racks::Racks;
use crate::verify::{quantile, rounded};

const LEFT: f64 = 80.0;
const TOP: f64 = 20.0;
const SIDE: f64 = 448.0;
/// With more nodes than pixels, a pixel shows the worst of its pairs, so that no fault is lost.
const MAX_PIXELS: usize = 448;
const NODES_NAMED: usize = 32;
const NODES_WITH_FIGURES: usize = 12;
/// From best to worst, evenly spaced.
const COLOURS: [[f32; 3]; 5] = [
    [255.0, 252.0, 232.0],
    [250.0, 218.0, 130.0],
    [240.0, 140.0, 70.0],
    [196.0, 40.0, 56.0],
    [80.0, 10.0, 60.0],
];
/// Shade 0 is for a pair that was not measured.
const SHADES: u8 = 255;

pub struct HeatMap {
    pub matrix: Matrix,
    pub racks: Racks,
}

/// Of a pair that is so many times worse than the best, on a logarithmic scale that ends at `span`.
fn shade(badness: f32, span: f32) -> u8 {
    1 + (badness.log(span).clamp(0.0, 1.0) * f32::from(SHADES - 1)) as u8
}

impl HeatMap {
    pub(super) fn figures(&self, findings: &[Finding]) -> String {
        let order = self.racks.order();
        let marks = self.labels(&order) + &self.faults(&order, findings);
        let latency = self.figure("Latency, in us", &order, |cell| cell.latency, false, &marks);
        let bandwidth = self.figure(
            "Bandwidth, in MB/s",
            &order,
            |cell| cell.bandwidth,
            true,
            &marks,
        );
        latency.into_iter().chain(bandwidth).collect()
    }

    fn figure(
        &self,
        title: &str,
        order: &[usize],
        figure: fn(Cell) -> f32,
        more_is_better: bool,
        marks: &str,
    ) -> Option<String> {
        let best = quantile(
            &mut self.matrix.sample(figure),
            if more_is_better { 0.95 } else { 0.05 },
        )?;
        let badness = |cell| {
            if more_is_better {
                best / figure(cell)
            } else {
                figure(cell) / best
            }
        };
        let pixels = order.len().min(MAX_PIXELS);
        let mut pixel_of = vec![0; order.len()];
        (order.iter().zip(0..))
            .for_each(|(node, place)| pixel_of[*node] = place * pixels / order.len());
        let mut worst = vec![0f32; pixels * pixels];
        for (a, b, cell) in self.matrix.pairs() {
            for place in [
                pixel_of[a] * pixels + pixel_of[b],
                pixel_of[b] * pixels + pixel_of[a],
            ] {
                worst[place] = worst[place].max(badness(cell));
            }
        }
        // At least a factor of three, so that mere noise stays pale.
        let span = worst.iter().copied().fold(3.0, f32::max).min(10.0);
        let shades = Vec::from_iter(
            worst
                .iter()
                .map(|value| if *value > 0.0 { shade(*value, span) } else { 0 }),
        );
        let mut svg = image(&shades, pixels, [LEFT, TOP, SIDE, SIDE]);
        let step = SIDE / order.len() as f64;
        for (row, column) in (0..pixels * pixels).map(|index| (index / pixels, index % pixels)) {
            if pixels <= NODES_WITH_FIGURES
                && let Some(cell) = self.matrix.get(order[row], order[column])
            {
                let ink = if shade(badness(cell), span) > SHADES / 5 * 3 {
                    "#fff"
                } else {
                    "#1c2128"
                };
                let (x, y) = (
                    LEFT + (column as f64 + 0.5) * step,
                    TOP + (row as f64 + 0.5) * step + 4.0,
                );
                let text = rounded(figure(cell));
                svg += &format!(
                    "<text x=\"{x:.1}\" y=\"{y:.1}\" fill=\"{ink}\" text-anchor=\"middle\">{text}</text>\n"
                );
            }
        }
        let legend_top = TOP + SIDE + 12.0;
        svg += &image(
            &Vec::from_iter(1..=SHADES),
            SHADES.into(),
            [LEFT, legend_top, SIDE, 10.0],
        );
        for share in [0.0, 0.25, 0.5, 0.75, 1.0] {
            let value = best * span.powf(if more_is_better { -share } else { share });
            let (x, y) = (LEFT + SIDE * f64::from(share), legend_top + 25.0);
            svg += &format!(
                "<text x=\"{x}\" y=\"{y}\" text-anchor=\"middle\">{}</text>\n",
                rounded(value)
            );
        }
        let pooled = if pixels < order.len() {
            " Each point is the worst of several pairs."
        } else {
            ""
        };
        Some(format!(
            "<figure><figcaption>{title}. Darker is worse, and a ring marks a slow link.{pooled}</figcaption>\n\
             <svg viewBox=\"0 0 610 512\" role=\"img\" aria-label=\"{title}\">\n{svg}{marks}</svg></figure>\n"
        ))
    }

    /// The racks' edges and names, and the nodes' names where there is room.
    fn labels(&self, order: &[usize]) -> String {
        let step = SIDE / order.len() as f64;
        let at_left = |y: f64, text: &str| {
            format!(
                "<text x=\"{}\" y=\"{:.1}\" text-anchor=\"end\">{}</text>\n",
                LEFT - 6.0,
                TOP + y + 4.0,
                tail(text)
            )
        };
        let at_top = |x: f64, text: &str| {
            format!(
                "<text x=\"{:.1}\" y=\"{}\" text-anchor=\"middle\">{}</text>\n",
                LEFT + x,
                TOP - 6.0,
                tail(text)
            )
        };
        let mut svg =
            format!("<path class=\"edge\" d=\"M{LEFT} {TOP}h{SIDE}v{SIDE}h-{SIDE}z\"/>\n");
        let (mut start, mut last_named) = (0.0, f64::MIN);
        let has_racks = self.racks.names.len() > 1;
        for rack in order.chunk_by(|a, b| self.racks.rack_of[*a] == self.racks.rack_of[*b]) {
            let (size, name) = (
                rack.len() as f64 * step,
                &self.racks.names[self.racks.rack_of[rack[0]]],
            );
            let middle = start + size / 2.0;
            svg += &format!(
                "<path class=\"edge\" d=\"M{:.1} {:.1}h{size:.1}v{size:.1}h-{size:.1}z\"/>\n",
                LEFT + start,
                TOP + start
            );
            svg.extend((size > 60.0).then(|| at_top(middle, name)));
            if has_racks && order.len() > NODES_NAMED && middle - last_named > 14.0 {
                svg += &at_left(middle, name);
                last_named = middle;
            }
            start += size;
        }
        let every = if order.len() > NODES_NAMED {
            order.len() / 16
        } else {
            1
        };
        for (place, node) in order
            .iter()
            .enumerate()
            .step_by(every)
            .filter(|_| every == 1 || !has_racks)
        {
            let (middle, name) = ((place as f64 + 0.5) * step, &self.matrix.names[*node]);
            svg += &at_left(middle, name);
            svg.extend((!has_racks && step > 50.0).then(|| at_top(middle, name)));
        }
        svg
    }

    fn faults(&self, order: &[usize], findings: &[Finding]) -> String {
        let step = SIDE / order.len() as f64;
        let middles: HashMap<&String, f64> = (order.iter().zip(0..))
            .map(|(node, place)| (&self.matrix.names[*node], (f64::from(place) + 0.5) * step))
            .collect();
        let (mut svg, mut named) = (String::new(), Vec::new());
        for finding in findings
            .iter()
            .filter(|finding| finding.test == "pingmatrix")
        {
            let places = Vec::from_iter(finding.nodes.iter().filter_map(|node| middles.get(node)));
            match (finding.culprit, &places[..]) {
                (Culprit::Link, [a, b]) => {
                    let (radius, tip) = ((step * 0.48).max(7.0), escaped(&finding.subject));
                    for (x, y) in [(LEFT + *a, TOP + *b), (LEFT + *b, TOP + *a)] {
                        svg += &format!(
                            "<circle class=\"ring\" cx=\"{x:.1}\" cy=\"{y:.1}\" r=\"{radius:.1}\" pointer-events=\"all\"><title>{tip}</title></circle>\n"
                        );
                    }
                }
                (Culprit::Node | Culprit::Switch, [first, ..]) => {
                    let middle = first.midpoint(**places.last().unwrap_or(first));
                    named.push((
                        middle,
                        finding.subject.rsplit(' ').next().unwrap_or_default(),
                    ));
                }
                _ => {}
            }
        }
        named.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (edge, mut free) = (LEFT + SIDE, 0f64);
        for (middle, name) in named.into_iter().take(NODES_NAMED) {
            let y = (TOP + middle).max(free);
            free = y + 13.0;
            svg += &format!(
                "<path class=\"edge\" d=\"M{edge} {:.1}L{} {y:.1}\"/><text class=\"fault\" x=\"{}\" y=\"{:.1}\">{}</text>\n",
                TOP + middle,
                edge + 8.0,
                edge + 10.0,
                y + 4.0,
                tail(name)
            );
        }
        svg
    }
}

/// The end of a name is what tells it from its neighbours.
fn tail(name: &str) -> String {
    match name.char_indices().rev().nth(9) {
        Some((start, _)) if start > 1 => format!("…{}", escaped(&name[start..])),
        _ => escaped(name),
    }
}

/// As a bitmap with a palette, which every browser reads and which takes no library to write.
fn image(shades: &[u8], width: usize, [x, y, shown_width, shown_height]: [f64; 4]) -> String {
    const HEADERS: u32 = 14 + 40 + 256 * 4;
    let (height, row_size) = (shades.len() / width, width.next_multiple_of(4));
    let size = (height * row_size) as u32;
    let one_plane_of_8_bits = 1 | (8 << 16);
    let fields = [
        HEADERS + size,
        0,
        HEADERS,
        40,
        width as u32,
        height as u32,
        one_plane_of_8_bits,
        0,
        size,
        0,
        0,
        256,
        0,
    ];
    let mut bytes = Vec::from(*b"BM");
    bytes.extend(fields.into_iter().flat_map(u32::to_le_bytes));
    bytes.extend([228, 222, 216, 0]);
    for shade in 0..SHADES {
        let place = f32::from(shade) / f32::from(SHADES) * (COLOURS.len() - 1) as f32;
        let (from, to) = (COLOURS[place as usize], COLOURS[place as usize + 1]);
        let channel =
            |index: usize| (from[index] + (to[index] - from[index]) * place.fract()) as u8;
        bytes.extend([channel(2), channel(1), channel(0), 0]);
    }
    for row in shades.chunks(width).rev() {
        bytes.extend(row.iter().copied().chain([0; 3]).take(row_size));
    }
    format!(
        "<image x=\"{x}\" y=\"{y}\" width=\"{shown_width}\" height=\"{shown_height}\" preserveAspectRatio=\"none\" href=\"data:image/bmp;base64,{}\"/>\n",
        BASE64_STANDARD.encode(bytes)
    )
}
