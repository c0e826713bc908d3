//! The latency and bandwidth of every pair of nodes.

use crate::verify::quantile;

pub struct Matrix {
    pub names: Vec<String>,
    /// One triangle, row by row.
    cells: Vec<Option<Cell>>,
}

/// The best of a pair's measurements, since noise only ever makes a measurement worse.
#[derive(Debug, Clone, Copy)]
pub struct Cell {
    /// In microseconds.
    pub latency: f32,
    /// In MB/s.
    pub bandwidth: f32,
    /// How often it has been measured again, alone.
    pub times_alone: u8,
}

impl Matrix {
    pub fn new(names: Vec<String>) -> Self {
        let cells = vec![None; names.len() * names.len().saturating_sub(1) / 2];
        Self { names, cells }
    }

    fn place(a: usize, b: usize) -> Option<usize> {
        (a != b).then(|| a.max(b) * (a.max(b) - 1) / 2 + a.min(b))
    }

    pub fn get(&self, a: usize, b: usize) -> Option<Cell> {
        *self.cells.get(Self::place(a, b)?)?
    }

    pub fn record(&mut self, a: usize, b: usize, (latency, bandwidth): (f32, f32), is_alone: bool) {
        if let Some(cell) = Self::place(a, b).and_then(|place| self.cells.get_mut(place)) {
            *cell = Some(Cell {
                latency: cell.map_or(latency, |old| old.latency.min(latency)),
                bandwidth: cell.map_or(bandwidth, |old| old.bandwidth.max(bandwidth)),
                times_alone: (cell.map_or(0, |old| old.times_alone))
                    .saturating_add(is_alone.into()),
            });
        }
    }

    /// Those that were measured, the lower index first.
    pub fn pairs(&self) -> impl Iterator<Item = (usize, usize, Cell)> {
        let places = (0..self.names.len()).flat_map(|b| (0..b).map(move |a| (a, b)));
        (places.zip(&self.cells)).filter_map(|((a, b), cell)| Some((a, b, (*cell)?)))
    }

    /// One figure of at most some 20,000 pairs, from all over the matrix.
    pub fn sample(&self, figure: fn(Cell) -> f32) -> Vec<f32> {
        let cells = self.cells.iter().step_by((self.cells.len() / 20_000) | 1);
        cells.flatten().copied().map(figure).collect()
    }

    pub fn medians(&self) -> Option<(f32, f32)> {
        let median = |figure| quantile(&mut self.sample(figure), 0.5);
        median(|cell| cell.latency).zip(median(|cell| cell.bandwidth))
    }
}
