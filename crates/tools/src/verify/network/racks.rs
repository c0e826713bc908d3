//! Where each node is, so that a pair is compared only with pairs as far apart.

use std::collections::{BTreeMap, HashMap};

use slurm::client::benchmarks::Switch;

use super::matrix::{Cell, Matrix};
use crate::verify::quantile;

/// Fewer nodes that are near each other are taken for chance.
const SMALLEST_RACK: usize = 3;
/// How much farther another rack must be.
const MIN_RACK_RATIO: f32 = 1.1;

pub struct Racks {
    /// By node.
    pub rack_of: Vec<usize>,
    /// In the order of the topology.
    pub names: Vec<String>,
    /// They come from the measurements, since Slurm knows no topology.
    pub are_inferred: bool,
    /// Slurm's, of every level, with the nodes beneath each.
    pub switches: Vec<(String, Vec<usize>)>,
    /// By node, a number that it shares with those of its rack and its kind.
    seat_of: Vec<usize>,
    /// By two seats.
    classes: Vec<Vec<usize>>,
    pub class_count: usize,
}

impl Racks {
    /// `kinds` has each node's nodeset, since nodesets may have different network cards.
    pub fn new<K: Ord>(matrix: &Matrix, known: &[Switch], kinds: &[K]) -> Self {
        let places: HashMap<&String, usize> = matrix.names.iter().zip(0..).collect();
        let beneath = |switch: &Switch| {
            switch
                .nodes
                .iter()
                .filter_map(|node| places.get(node).copied())
                .collect()
        };
        let mut switches: Vec<(String, Vec<usize>)> = known
            .iter()
            .map(|switch| (switch.name.clone(), beneath(switch)))
            .collect();
        switches.retain(|(_, nodes)| !nodes.is_empty() && nodes.len() < places.len());
        switches.sort_by_key(|(_, nodes)| std::cmp::Reverse(nodes.len()));

        // The switches above each node, from the top.
        let mut paths = vec![Vec::new(); matrix.names.len()];
        let are_inferred = switches.is_empty();
        let groups = match are_inferred {
            true => infer(matrix),
            false => switches.iter().map(|(_, nodes)| nodes.clone()).collect(),
        };
        for (index, nodes) in groups.iter().enumerate() {
            let first = nodes.iter().min().copied().unwrap_or_default();
            nodes
                .iter()
                .for_each(|node| paths[*node].push((first, index)));
        }
        let (rack_of, racks) = numbered(paths.iter());
        let name = |(path, number): (&&Vec<(usize, usize)>, usize)| match path.last() {
            None => String::new(),
            Some(_) if are_inferred => format!("group {number}"),
            Some((_, leaf)) => switches[*leaf].0.clone(),
        };
        let distance = |a: usize, b: usize| {
            let shared = racks[a]
                .iter()
                .filter(|switch| racks[b].contains(switch))
                .count();
            match are_inferred && a != b {
                // Nothing says which of them should be alike.
                true => (a.max(b), a.min(b)),
                false => (0, racks[a].len() + racks[b].len() - 2 * shared),
            }
        };
        let (seat_of, seats) = numbered(rack_of.iter().copied().zip(kinds));
        let keys = seats.iter().flat_map(|(a, x)| {
            (seats.iter()).map(move |(b, y)| (distance(*a, *b), x.min(y), x.max(y)))
        });
        let (classes, distinct) = numbered(keys);
        Self {
            names: racks.iter().zip(1..).map(name).collect(),
            classes: classes.chunks(seats.len().max(1)).map(Vec::from).collect(),
            class_count: distinct.len(),
            rack_of,
            are_inferred,
            switches,
            seat_of,
        }
    }

    /// A number that a pair shares with those that should measure the same.
    pub fn class(&self, a: usize, b: usize) -> usize {
        self.classes[self.seat_of[a]][self.seat_of[b]]
    }

    /// The nodes, rack by rack.
    pub fn order(&self) -> Vec<usize> {
        let mut order = Vec::from_iter(0..self.rack_of.len());
        order.sort_by_key(|node| self.rack_of[*node]);
        order
    }
}

/// Each item's place among the distinct ones, and those in order.
fn numbered<T: Ord + Clone>(items: impl Iterator<Item = T> + Clone) -> (Vec<usize>, Vec<T>) {
    let mut places: BTreeMap<T, usize> = items.clone().map(|item| (item, 0)).collect();
    (places.values_mut().zip(0..)).for_each(|(place, number)| *place = number);
    (
        items.map(|item| places[&item]).collect(),
        places.into_keys().collect(),
    )
}

/// Groups that hold every node once, or none.
fn infer(matrix: &Matrix) -> Vec<Vec<usize>> {
    let distances: [fn(Cell) -> f32; 2] = [|cell| cell.latency, |cell| 1.0 / cell.bandwidth];
    (distances
        .into_iter()
        .find_map(|distance| groups(matrix, distance)))
    .unwrap_or_default()
}

/// Nodes that are near each other. A slow node is near to none, so it starts no group and can't hide in one.
fn groups(matrix: &Matrix, distance: fn(Cell) -> f32) -> Option<Vec<Vec<usize>>> {
    let limit = near_limit(matrix.sample(distance))?;
    let is_near = |a, b| a == b || matrix.get(a, b).is_some_and(|cell| distance(cell) < limit);
    let (mut free, mut groups) = (Vec::from_iter(0..matrix.names.len()), Vec::new());
    let mut strays = Vec::new();
    while let Some(&seed) = free.first() {
        let near = Vec::from_iter(free.iter().copied().filter(|other| is_near(seed, *other)));
        let belongs = |node: &usize| {
            near.iter().filter(|other| is_near(*node, **other)).count() * 3 > near.len() * 2
        };
        let (group, rest): (Vec<usize>, _) = free.iter().partition(|other| belongs(other));
        match group.len() >= SMALLEST_RACK {
            true => {
                free = rest;
                groups.push(group);
            }
            false => strays.push(free.remove(0)),
        }
    }
    if groups.len() < 2 || strays.len() * 4 > matrix.names.len() {
        return None;
    }
    for stray in strays {
        let how_far = |group: &Vec<usize>| {
            let cells = group.iter().filter_map(|other| matrix.get(stray, *other));
            quantile(&mut Vec::from_iter(cells.map(distance)), 0.5).unwrap_or(f32::MAX)
        };
        (groups
            .iter_mut()
            .min_by(|a, b| how_far(a).total_cmp(&how_far(b))))?
        .push(stray);
    }
    Some(groups)
}

/// The value that best parts the near from the far, by Otsu's method, if there are two such kinds.
fn near_limit(mut values: Vec<f32>) -> Option<f32> {
    values.sort_by(f32::total_cmp);
    // The farthest are faults, which would make a kind of their own.
    values.truncate(values.len() * 4 / 5);
    let logs = Vec::from_iter(values.iter().map(|value| f64::from(value.ln())));
    let (total, count, mut sum) = (logs.iter().sum::<f64>(), logs.len() as f64, 0.0);
    let splits = (1..logs.len()).map(|near| {
        sum += logs[near - 1];
        let near = near as f64;
        let (low, high) = (sum / near, (total - sum) / (count - near));
        (near * (count - near) * (high - low).powi(2), low, high)
    });
    let (_, low, high) = splits.max_by(|a, b| a.0.total_cmp(&b.0))?;
    ((high - low).exp() as f32 > MIN_RACK_RATIO).then(|| low.midpoint(high).exp() as f32)
}
