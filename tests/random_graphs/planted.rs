//! Plants faults in random graphs. A fault that changes an output by far more than the error of any
//! correct variant must not pass.

use crate::faults::{Correct, Fault};
use crate::variants;
use std::collections::BTreeMap;
use tensor_parity::prelude::*;
use tensor_parity::{Eager, Fused, Pass};
use tensor_parity_conformance::__graphs::RandomGraph;
use tensor_parity_kernels::tensor::float::FloatFormat;
use tensor_parity_kernels::tensor::random::RandomStream;

/// A fault is called clear if it changes an output by more than this many times the largest error
/// of a correct variant.
const CLEAR: f64 = 10.0;
/// The most pairs of a fault kind and a node that are drawn in the search for a clear fault.
const DRAWS: usize = 400;

/// How many correct variants with random choices are run in addition to the built-in ones.
const VARIANTS: u64 = 16;

/// The seeds in the default set whose planted fault passes. Each of these graphs has so few
/// independent roundings that all variants are far nearer to the exact result than the budget
/// expects.
const KNOWN_MISSES: [u64; 2] = [1_000_031, 1_000_075];
/// The largest percentage of faults that may be `inconclusive`. docs/results/accuracy.md has the measured
/// rate.
const MAX_INCONCLUSIVE: usize = 3;

/// A backend that returns outputs which were computed beforehand.
struct Given<'a>(&'a [HostTensor]);

impl Backend for Given<'_> {
    fn run(&self, _: &mut Request<'_>) -> Result<Vec<HostTensor>, Error> {
        Ok(self.0.to_vec())
    }
}

/// The largest absolute difference between two tensors. It is infinite if they differ in where they
/// have Inf or NaN.
fn distance(a: &HostTensor, b: &HostTensor) -> f64 {
    let gap = |(a, b): (f64, f64)| match (a - b).abs() {
        _ if a == b || a.is_nan() && b.is_nan() => 0.0,
        gap if gap.is_nan() => f64::INFINITY,
        gap => gap,
    };
    a.to_f64_vec().into_iter().zip(b.to_f64_vec()).map(gap).fold(0.0, f64::max)
}

/// For each output, the largest error among these variants. It is at least one rounding error,
/// since the variants may all be exact by chance.
fn largest_errors(case: &Case, variants: &[Vec<HostTensor>]) -> Vec<f64> {
    let of_output = |(at, exact): (usize, HostTensor)| {
        let dtype = variants[0][at].dtype();
        let numbers = exact.to_f64_vec().into_iter().filter(|x| x.is_finite());
        let size = numbers.map(f64::abs).fold(0.0, f64::max);
        let rounding = if dtype.is_float() { FloatFormat::of(dtype).ulp(size) / 2.0 } else { 0.0 };
        variants.iter().map(|outputs| distance(&outputs[at], &exact)).fold(rounding, f64::max)
    };
    case.exact().into_iter().enumerate().map(of_output).collect()
}

fn is_clear(case: &Case, faulty: &[HostTensor], errors: &[f64]) -> bool {
    let moves = faulty.iter().zip(case.eager()).map(|(faulty, correct)| distance(faulty, correct));
    moves.zip(errors).any(|(moved, error)| moved > CLEAR * error)
}

/// A planted fault, with the outputs that it leads to and the verdict on them.
struct Planted {
    fault: Fault,
    node: usize,
    verdict: Verdict,
    outputs: Vec<HostTensor>,
}

/// Draws random nodes of a case for each of these kinds of fault, and yields the faults that are
/// clear.
fn clear_faults(case: &Case, kinds: Vec<Fault>) -> impl Iterator<Item = Planted> {
    let mut random = RandomStream::new(case.seed(), "nodes");
    let mut correct_outputs = Vec::from_iter(case.outputs_of(&Eager));
    let correct = (!correct_outputs.is_empty()).then(|| Correct::new(case));
    let mut errors = None;
    (0..DRAWS).filter_map(move |draw| {
        let (fault, node) =
            (kinds[draw * kinds.len() / DRAWS], random.below(case.program().nodes().len()));
        let outputs = correct.as_ref()?.with(fault, node, &mut random)?;
        if !is_clear(
            case,
            &outputs,
            errors.get_or_insert_with(|| largest_errors(case, &correct_outputs)),
        ) {
            return None;
        }
        let verdict = tensor_parity::__suite::verdict(case, &Given(&outputs), &rule!());
        // More variants can only make a fault less clear, so they are run only once a fault has not
        // been caught.
        if verdict <= Verdict::Inconclusive && correct_outputs.len() == 1 {
            let unfused =
                Pass::ALL.iter().fold(Fused::cpu(), |fused, &pass| fused.with(pass, false));
            correct_outputs
                .extend([Fused::cpu(), unfused].map(|fused| case.outputs_of(&fused).unwrap()));
            correct_outputs.extend(variants::outputs(case, 0..VARIANTS));
            errors = Some(largest_errors(case, &correct_outputs));
        }
        is_clear(case, &outputs, errors.as_ref()?).then_some(Planted {
            fault,
            node,
            verdict,
            outputs,
        })
    })
}

/// Shrinks the graph for as long as a fault of this kind still passes in it, and prints the result.
fn print_shrunk(graph: RandomGraph, fault: Fault) {
    let passing =
        |case: &Case| clear_faults(case, vec![fault]).take(12).find(|x| x.verdict == Verdict::Pass);
    let smallest = graph.shrunk(|other| passing(&other.case()).is_some());
    let case = smallest.case();
    println!("{}", smallest.as_test(&format!("{fault:?}")));
    if let Some(Planted { node, outputs, .. }) = passing(&case) {
        let node = &case.program().nodes()[node];
        println!("in `{}` of {:?}: {}", node.op().name(), node.shape(), case.judge(&outputs));
        let pairs = outputs[0].to_f64_vec().into_iter().zip(case.eager()[0].to_f64_vec());
        println!("{:?}", Vec::from_iter(pairs.enumerate().filter(|(_, (a, b))| a != b).take(4)));
    }
}

#[test]
fn a_clear_fault_does_not_pass() {
    let (mut kinds, mut verdicts) =
        (BTreeMap::<Fault, usize>::new(), BTreeMap::<Verdict, usize>::new());
    let (seeds, mut misses) = (crate::graphs(300), vec![]);
    for &seed in &seeds {
        // The kinds are tried from a random start. Otherwise a kind that fits any node, such as a
        // dropped tile, would crowd out the kinds after it.
        let (graph, mut order) = (RandomGraph::new(seed), Fault::ALL.to_vec());
        order.rotate_left(RandomStream::new(seed, "fault").below(Fault::ALL.len()));
        let Some(Planted { fault, verdict, .. }) = clear_faults(&graph.case(), order).next() else {
            continue;
        };
        if verdict == Verdict::Pass {
            misses.push(seed);
            if misses.len() <= crate::SHOWN && !KNOWN_MISSES.contains(&seed) {
                print_shrunk(graph, fault);
            }
        }
        *kinds.entry(fault).or_default() += 1;
        *verdicts.entry(verdict).or_default() += 1;
    }
    println!("{kinds:?}\n{verdicts:?}");
    let known = Vec::from_iter(seeds.into_iter().filter(|seed| KNOWN_MISSES.contains(seed)));
    assert_eq!(misses, known, "the faults in these graphs pass");
    let inconclusive = verdicts.get(&Verdict::Inconclusive).unwrap_or(&0);
    assert!(100 * inconclusive <= MAX_INCONCLUSIVE * kinds.values().sum::<usize>());
    assert_eq!(kinds.len(), Fault::ALL.len(), "some kind of fault was never planted");
}
