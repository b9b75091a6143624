//! One element of each problem's result, by its definition and in double precision.

use ordinate::ir::Scalar;
use std::collections::BTreeMap;

/// The element at a place of the result, and its *spread*. A right one is within an epsilon of the two's sizes together.
pub type Definition = fn(&Data, usize) -> [f64; 2];

/// A problem's sizes, and its buffers before the launch.
pub struct Data {
    sizes: BTreeMap<String, usize>,
    buffers: BTreeMap<String, (Scalar, Vec<u8>)>,
}

impl Data {
    pub fn new(sizes: BTreeMap<String, usize>) -> Self {
        Self { sizes, buffers: BTreeMap::new() }
    }

    pub fn insert(&mut self, name: &str, scalar: Scalar, bytes: Vec<u8>) {
        self.buffers.insert(name.to_owned(), (scalar, bytes));
    }

    pub fn buffers(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.buffers.iter().map(|(name, own)| (name.as_str(), &own.1[..]))
    }

    fn sizes<const COUNT: usize>(&self, names: [&str; COUNT]) -> [usize; COUNT] {
        names.map(|name| self.sizes[name])
    }

    fn get(&self, name: &str, place: usize) -> f64 {
        self.row(name, place, 1).sum()
    }

    fn row(&self, name: &str, row: usize, length: usize) -> impl Iterator<Item = f64> {
        let (scalar, bytes) = &self.buffers[name];
        (row * length..(row + 1) * length).map(|place| scalar.to_f64(scalar.read(bytes, place)))
    }
}

/// A sum, and the root of the sum of its terms' squares, which their rounding errors follow.
fn sum(terms: impl Iterator<Item = f64>) -> [f64; 2] {
    let [sum, squares] = terms.fold([0.0; 2], |[sum, squares], term| [sum + term, squares + term * term]);
    [sum, squares.sqrt()]
}

/// A sum of exact products in f32 errs by far less than its result's type does.
fn dot(a: impl Iterator<Item = f64>, b: impl Iterator<Item = f64>) -> [f64; 2] {
    let [sum, spread] = sum(a.zip(b).map(|(a, b)| a * b));
    [sum, spread / 16.0]
}

/// One column of a query's result. Each key has its row in `k` and `v`, and a bias.
fn attend(data: &Data, place: usize, depth: usize, keys: impl Iterator<Item = (usize, f64)>) -> [f64; 2] {
    let weigh = |(key, bias): (usize, f64)| {
        let [product, _] = dot(data.row("q", place / depth, depth), data.row("k", key, depth));
        [(product / (depth as f64).sqrt() + bias).exp(), data.get("v", key * depth + place % depth)]
    };
    let terms = Vec::from_iter(keys.map(weigh));
    let total: f64 = terms.iter().map(|own| own[0]).sum();
    let [mean, spread] = sum(terms.iter().map(|own| own[0] * own[1] / total));
    [mean, 2.0 * spread]
}

pub fn visible_keys(sizes: &BTreeMap<String, usize>, query: usize) -> usize {
    if sizes["causal"] == 1 { (query + 1 + sizes["K"]).saturating_sub(sizes["Q"]) } else { sizes["K"] }
}

pub fn attention(data: &Data, place: usize) -> [f64; 2] {
    let [heads, groups, queries, keys, depth] = data.sizes(["H", "G", "Q", "K", "D"]);
    let first = place / depth / queries / (heads / groups) * keys;
    attend(data, place, depth, (0..visible_keys(&data.sizes, place / depth % queries)).map(|key| (first + key, 0.0)))
}

pub fn window_attention(data: &Data, place: usize) -> [f64; 2] {
    let ([heads, length, window], row) = (data.sizes(["H", "N", "W"]), place / 128);
    let (query, biases) = (row % length, row % (heads * length) * length);
    let keys =
        ((query + 1).saturating_sub(window)..=query).map(|key| (row - query + key, data.get("bias", biases + key)));
    attend(data, place, 128, keys)
}

pub fn paged_attention(data: &Data, place: usize) -> [f64; 2] {
    let [groups, pages] = data.sizes(["G", "P"]);
    let (sequence, group) = (place / 512 / groups, place / 512 % groups);
    let row = |key: usize| (data.get("pages", sequence * pages + key / 16) as usize * groups + group) * 16 + key % 16;
    attend(data, place, 128, (0..data.get("length", sequence) as usize).map(|key| (row(key), 0.0)))
}

pub fn gated(data: &Data, place: usize) -> [f64; 2] {
    let [n, k] = data.sizes(["N", "K"]);
    let [gate, up] = ["w_gate", "w_up"].map(|name| dot(data.row("x", place / n, k), data.row(name, place % n, k)));
    [gate[0] / (1.0 + (-gate[0]).exp()) * up[0], gate[1] * up[0].abs() + up[1] * gate[0].abs()]
}

pub fn quantised(data: &Data, place: usize) -> [f64; 2] {
    let [n, k] = data.sizes(["N", "K"]);
    let codes = data.row("w", place % n, k / 2).flat_map(|byte| [byte % 16.0, (byte / 16.0).floor()]);
    let scales = data.row("scale", place % n, k / 128).flat_map(|scale| [scale; 128]);
    let weights =
        codes.zip(scales).map(|(code, scale)| Scalar::Bf16.to_f64(Scalar::Bf16.bits_of((code - 8.0) * scale)));
    dot(data.row("x", place / n, k), weights)
}

pub fn experts(data: &Data, place: usize) -> [f64; 2] {
    let [c, n, k] = data.sizes(["C", "N", "K"]);
    let expert = place / n / c;
    if place / n % c >= data.get("count", expert) as usize {
        return [data.get("y", place), 0.0];
    }
    dot(data.row("x", data.get("rows", place / n) as usize, k), data.row("w", expert * n + place % n, k))
}

pub fn convolution(data: &Data, place: usize) -> [f64; 2] {
    let ([height, width, channels], mut terms) = (data.sizes(["H", "W", "C"]), Vec::new());
    let pixel = place / channels;
    for tap in 0..9 {
        if (1..=height).contains(&(pixel / width % height + tap / 3))
            && (1..=width).contains(&(pixel % width + tap % 3))
        {
            let x = data.row("x", pixel + tap / 3 * width + tap % 3 - width - 1, channels);
            terms.extend(x.zip(data.row("w", place % channels * 9 + tap, channels)));
        }
    }
    dot(terms.iter().map(|own| own.0), terms.iter().map(|own| own.1))
}
