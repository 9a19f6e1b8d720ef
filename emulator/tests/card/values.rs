//! The operands of probes. They must stay as they are, since a card's stored answers are to these values.

use crate::kernel::THREADS;
use crate::tables::{Kind, Probe};

#[derive(Clone, Copy, PartialEq)]
pub enum Type {
    Predicate,
    /// A 32-bit integer from the first bound up to the second.
    Range(i32, i32),
    /// `count` integers in one register. Signed and unsigned ones get the same bits.
    Integers {
        bits: u32,
        count: u32,
    },
    Floats {
        format: Format,
        count: u32,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub struct Format {
    exponent_bits: u32,
    fraction_bits: u32,
    /// The number of low bits that do not count.
    ignored_bits: u32,
}

/// The generator SplitMix64.
#[derive(Default)]
pub struct Random(u64);

impl Random {
    pub fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    fn below(&mut self, end: u32) -> u32 {
        (self.next() % u64::from(end)) as u32
    }

    fn pick(&mut self, values: &[u64]) -> u64 {
        values[self.next() as usize % values.len()]
    }
}

fn ones(bits: u32) -> u64 {
    !u64::MAX.unbounded_shl(bits)
}

impl Format {
    pub fn bits(self) -> u32 {
        1 + self.exponent_bits + self.fraction_bits
    }

    fn bias(self) -> i32 {
        ones(self.exponent_bits - 1) as i32
    }

    pub fn min_normal(self) -> f64 {
        f64::from(1 - self.bias()).exp2()
    }

    pub fn value(self, word: u64) -> f64 {
        let sign = if word >> (self.bits() - 1) & 1 == 0 { 1.0 } else { -1.0 };
        let exponent = word >> self.fraction_bits & ones(self.exponent_bits);
        let fraction = word & ones(self.fraction_bits) & !ones(self.ignored_bits);
        let is_e4m3 = self.exponent_bits == 4;
        let is_special = exponent == ones(self.exponent_bits) && (!is_e4m3 || fraction == 7);
        let fraction = fraction as f64 / f64::from(self.fraction_bits).exp2();
        sign * match exponent {
            _ if is_special && fraction == 0.0 => f64::INFINITY,
            _ if is_special => f64::NAN,
            0 => fraction * self.min_normal(),
            _ => (1.0 + fraction) * f64::from(exponent as i32 - self.bias()).exp2(),
        }
    }

    /// With either sign: zero, the ends of the subnormal and normal ranges, 0.5, 1 and its
    /// neighbours, 1.5, infinity, and a signalling and a quiet NaN.
    fn edges(self) -> Vec<u64> {
        let unit = 1 << self.fraction_bits;
        let (one, infinity) = (self.bias() as u64 * unit, ones(self.exponent_bits) * unit);
        let sizes = [0, 1, unit - 1, unit, one - unit, one - 1, one, one + 1, one + unit / 2];
        let sizes =
            sizes.into_iter().chain([infinity - 1, infinity, infinity + 1, infinity + unit / 2]);
        sizes.flat_map(|size| [size, size | 1 << (self.bits() - 1)]).collect()
    }

    /// A finite number with a random sign, within `spread` binades of `2^centre`.
    fn near(self, centre: i32, spread: u32, fraction: u64, random: &mut Random) -> u64 {
        let exponent = self.bias() + centre + random.below(2 * spread + 1) as i32 - spread as i32;
        let sign = u64::from(random.below(2)) << (self.bits() - 1);
        sign | (exponent.clamp(0, 2 * self.bias()) as u64) << self.fraction_bits
            | fraction & ones(self.fraction_bits)
    }

    /// Any bits, a number near 1, one with few digits, or one just below a power of two. The last two
    /// give ties, and reach the ends of the ranges of integers and of shorter floats.
    fn random(self, random: &mut Random) -> u64 {
        let (bits, dropped) = (random.next(), random.below(self.fraction_bits + 1));
        match random.below(6) {
            0 => bits & ones(self.bits()),
            1 | 2 => self.near(0, 4, bits, random),
            3 => self.near(0, 16, bits << dropped, random),
            4 => self.near(20, 45, bits << dropped, random),
            _ => self.near(20, 45, u64::MAX << dropped, random),
        }
    }

    /// In turn, the blocks get numbers near 1, numbers of mixed sizes, tiny numbers, and numbers near 1
    /// with a few edge values among them.
    fn in_matrix(self, block: usize, edges: &[u64], random: &mut Random) -> u64 {
        let bits = random.next();
        match block % 4 {
            1 => self.near(0, 5, bits, random),
            2 => self.near(-self.bias() + 2, 3, bits, random),
            3 if random.below(64) == 0 => random.pick(edges),
            _ => self.near(0, 1, bits, random),
        }
    }
}

impl Type {
    pub fn named(name: &str) -> Self {
        if let Some((start, end)) = name.split_once("..") {
            return Self::Range(start.parse().expect("a bound"), end.parse().expect("a bound"));
        }
        let (element, count) = name.split_once('x').unwrap_or((name, "1"));
        let count = count.parse().expect("a number of elements");
        let (exponent_bits, fraction_bits, ignored_bits) = match element {
            "pred" => return Self::Predicate,
            "f64" => (11, 52, 0),
            "f32" => (8, 23, 0),
            "tf32" => (8, 23, 13),
            "bf16" => (8, 7, 0),
            "f16" => (5, 10, 0),
            "e5m2" => (5, 2, 0),
            "e4m3" => (4, 3, 0),
            _ => return Self::Integers { bits: element[1..].parse().expect("a type"), count },
        };
        Self::Floats { format: Format { exponent_bits, fraction_bits, ignored_bits }, count }
    }

    /// The bits of one element, and the number of elements.
    fn shape(self) -> (u32, u32) {
        match self {
            Self::Predicate => (1, 1),
            Self::Range(..) => (32, 1),
            Self::Integers { bits, count } => (bits, count),
            Self::Floats { format, count } => (format.bits(), count),
        }
    }

    pub fn bits(self) -> u32 {
        let (bits, count) = self.shape();
        bits * count
    }

    pub fn format(self) -> Format {
        let Self::Floats { format, .. } = self else {
            panic!("only floats have errors to measure")
        };
        format
    }

    /// The floats in a register, from its low end.
    pub fn values(self, word: u64) -> Vec<f64> {
        let (bits, count) = self.shape();
        (0..count).map(|at| self.format().value(word >> (at * bits))).collect()
    }

    /// The edge values of one element.
    fn edges(self) -> Vec<u64> {
        match self {
            Self::Predicate => vec![0, 1],
            Self::Range(start, end) => vec![(start as u32).into(), ((end - 1) as u32).into()],
            Self::Floats { format, .. } => format.edges(),
            Self::Integers { bits, .. } => {
                let powers = [0, 1, 7, 8, 15, 16, 23, 31, 32, 63].map(|exponent| 1u64 << exponent);
                let edges = powers.into_iter().flat_map(|x| [x - 1, x]).chain([
                    !0,
                    !1,
                    !0 << (bits - 1) | 1,
                ]);
                let mut edges = Vec::from_iter(edges.map(|x| x & ones(bits)));
                edges.sort_unstable();
                edges.dedup();
                edges
            }
        }
    }

    /// One random element. Half of the integers are short, with either sign.
    fn random(self, random: &mut Random) -> u64 {
        match self {
            Self::Predicate => random.below(2).into(),
            Self::Range(start, end) => {
                ((start + random.below(end.abs_diff(start)) as i32) as u32).into()
            }
            Self::Floats { format, .. } => format.random(random),
            Self::Integers { bits, .. } => {
                let shift = random.below(2) * (64 - bits + random.below(bits));
                (random.next() as i64 >> shift) as u64 & ones(bits)
            }
        }
    }
}

impl Probe {
    /// The operands of one thread after another. The first threads get every pair of edge values as
    /// their first two operands, as long as a quarter of the threads is left for random ones.
    pub fn operands(&self) -> Vec<u64> {
        let types = &self.kernel.operands;
        let edges = Vec::from_iter(types.iter().map(|ty| ty.edges()));
        let pairs =
            edges.iter().take(2).map(Vec::len).product::<usize>().min(self.threads() * 3 / 4);
        let is_matrix = matches!(self.kind, Kind::Matrix | Kind::Product);
        let (mut random, mut words) = (Random::default(), vec![]);
        for thread in 0..self.threads() {
            for (position, &ty) in types.iter().enumerate() {
                let ((bits, count), own_edges) = (ty.shape(), &edges[position]);
                let mut element = |at: u32| match (ty, position, at) {
                    (Type::Floats { format, .. }, ..) if is_matrix => {
                        format.in_matrix(thread / THREADS, own_edges, &mut random)
                    }
                    (Type::Range(..), 2.., _) => ty.random(&mut random),
                    _ if thread >= pairs => ty.random(&mut random),
                    (_, 0, 0) => own_edges[thread % own_edges.len()],
                    (_, 1, 0) => own_edges[thread / edges[0].len()],
                    _ => random.pick(own_edges),
                };
                words.push((0..count).fold(0, |word, at| word | element(at) << (at * bits)));
            }
        }
        words
    }
}
