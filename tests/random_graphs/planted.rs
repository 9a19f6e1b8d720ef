//! A fault that moves an output far more than any sound variant's error must never pass.

use crate::faults::{Fault, Sound};
use std::collections::BTreeMap;
use tensor_parity::prelude::*;
use tensor_parity::{Eager, Fused, Pass};
use tensor_parity_conformance::__private::RandomGraph;
use tensor_parity_kernels::tensor::float::Format;
use tensor_parity_kernels::tensor::random::Stream;

/// A fault is clear if it moves an output by this many times the largest error of a sound variant.
const CLEAR: f64 = 10.0;
/// The kinds and the nodes that are drawn in search of a clear fault, at most.
const DRAWS: usize = 400;

/// Outputs that were computed beforehand.
struct Given<'a>(&'a [HostTensor]);

impl Backend for Given<'_> {
    fn run(&self, _: &mut Request<'_>) -> Result<Vec<HostTensor>, Error> {
        Ok(self.0.to_vec())
    }
}

/// The largest difference between two tensors. It is infinite where only one of them is a number.
fn distance(a: &HostTensor, b: &HostTensor) -> f64 {
    let gap = |(a, b): (f64, f64)| match (a - b).abs() {
        _ if a == b || a.is_nan() && b.is_nan() => 0.0,
        gap if gap.is_nan() => f64::INFINITY,
        gap => gap,
    };
    a.to_f64_vec().into_iter().zip(b.to_f64_vec()).map(gap).fold(0.0, f64::max)
}

/// For each output, the largest error among these variants. One that is right by luck counts as off by one rounding.
fn largest_errors(case: &Case, variants: &[Vec<HostTensor>]) -> Vec<f64> {
    let of_output = |(at, exact): (usize, HostTensor)| {
        let dtype = variants[0][at].dtype();
        let numbers = exact.to_f64_vec().into_iter().filter(|x| x.is_finite());
        let size = numbers.map(f64::abs).fold(0.0, f64::max);
        let rounding = if dtype.is_float() { Format::of(dtype).ulp(size) / 2.0 } else { 0.0 };
        variants.iter().map(|outputs| distance(&outputs[at], &exact)).fold(rounding, f64::max)
    };
    case.exact().into_iter().enumerate().map(of_output).collect()
}

fn is_clear(case: &Case, faulty: &[HostTensor], errors: &[f64]) -> bool {
    let moves = faulty.iter().zip(case.eager()).map(|(faulty, sound)| distance(faulty, sound));
    moves.zip(errors).any(|(moved, error)| moved > CLEAR * error)
}

/// A clear fault in a graph and the verdict on it, if one is found.
fn plant(seed: u64) -> Option<(Fault, Verdict)> {
    let (case, mut random) = (RandomGraph::new(seed).case(), Stream::new(seed, "fault"));
    let verdict = |outputs: &[HostTensor]| {
        tensor_parity::__private::verdict(&case, &Given(outputs), &rule!())
    };
    let mut variants = vec![case.outputs_of(&Eager).ok()?];
    let (sound, mut errors) = (Sound::new(&case), largest_errors(&case, &variants));
    // The rarer kinds get their turn first, since any node can lose a tile.
    let first = random.below(Fault::ALL.len());
    for draw in 0..DRAWS {
        let fault = Fault::ALL[(first + draw * Fault::ALL.len() / DRAWS) % Fault::ALL.len()];
        let id = random.below(case.program().nodes().len());
        let Some(faulty) =
            sound.with(fault, id, &mut random).filter(|x| is_clear(&case, x, &errors))
        else {
            continue;
        };
        let verdict = verdict(&faulty);
        // The fused variants have to be compiled, and can only raise the bar. So they wait until a fault passes.
        if verdict == Verdict::Pass && variants.len() == 1 {
            let unfused =
                Pass::ALL.iter().fold(Fused::cpu(), |fused, &pass| fused.with(pass, false));
            variants.extend([Fused::cpu(), unfused].map(|fused| case.outputs_of(&fused).unwrap()));
            errors = largest_errors(&case, &variants);
        }
        if is_clear(&case, &faulty, &errors) {
            if verdict == Verdict::Pass {
                let (node, report) = (&case.program().nodes()[id], case.judge(&faulty));
                let moves =
                    Vec::from_iter(faulty.iter().zip(case.eager()).map(|(a, b)| distance(a, b)));
                println!(
                    "graph {seed}: {fault:?} in %{id} `{}` moves {moves:?}, against {errors:?}\n  {report}",
                    node.op().name()
                );
            }
            return Some((fault, verdict));
        }
    }
    None
}

#[test]
fn a_clear_fault_never_passes() {
    let (mut kinds, mut verdicts) =
        (BTreeMap::<Fault, usize>::new(), BTreeMap::<Verdict, Vec<u64>>::new());
    for seed in crate::graphs(600) {
        let Some((fault, verdict)) = plant(seed) else { continue };
        *kinds.entry(fault).or_default() += 1;
        verdicts.entry(verdict).or_default().push(seed);
    }
    let count = |verdict| verdicts.get(&verdict).map_or(0, Vec::len);
    let counts = BTreeMap::from_iter(verdicts.keys().map(|&verdict| (verdict, count(verdict))));
    println!("{kinds:?}\n{counts:?}");
    assert_eq!(verdicts.get(&Verdict::Pass), None, "the faults in these graphs pass");
    let inconclusive = verdicts.get(&Verdict::Inconclusive);
    assert!(
        100 * count(Verdict::Inconclusive) < kinds.values().sum(),
        "inconclusive: {inconclusive:?}"
    );
    assert_eq!(kinds.len(), Fault::ALL.len(), "some kind of fault was never planted");
}
