//! Which implementations of `attention` pass, and which faults in them are caught.

use crate::cases::{case, panic_of};
use tensor_parity::Fused;
use tensor_parity::prelude::*;

const WIDTH: usize = 64;
const KEYS: usize = 40;

/// The options in which a kernel may differ from the plain online softmax.
#[derive(Clone, Copy)]
struct Habits {
    first_max: f32,
    rounds_queries: bool,
    shifts: bool,
    guards_empty_rows: bool,
}

const CORRECT: Habits =
    Habits { first_max: f32::MIN, rounds_queries: false, shifts: true, guards_empty_rows: true };

/// Attention by an online softmax, with the variations that `habits` selects.
fn online(inputs: &Inputs, habits: Habits) -> HostTensor {
    let ([q, k, v], dtype) =
        (["q", "k", "v"].map(|name| inputs[name].to_f32_vec()), inputs["q"].dtype());
    let stored = |x: f32| HostTensor::from_f32(vec![x], [], dtype).to_f32_vec()[0];
    let (mut out, scale) = (vec![], std::f32::consts::LOG2_E / (WIDTH as f32).sqrt());
    for (query, seen) in q.chunks(WIDTH).zip(inputs.slice::<bool>("seen").chunks(KEYS)) {
        let (mut max, mut total, mut sums) = (habits.first_max, 0.0, [0.0; WIDTH]);
        for at in (0..KEYS).filter(|&at| seen[at]) {
            let terms = query.iter().zip(&k[at * WIDTH..]);
            let logit = match habits.rounds_queries {
                true => terms.map(|(q, k)| stored(q * scale) * k).sum(),
                false => terms.map(|(q, k)| q * k).sum::<f32>() * scale,
            };
            let next = if habits.shifts { max.max(logit) } else { 0.0 };
            let (shrink, weight) = ((max - next).exp2(), (logit - next).exp2());
            sums.iter_mut()
                .zip(&v[at * WIDTH..])
                .for_each(|(sum, v)| *sum = *sum * shrink + stored(weight) * v);
            (max, total) = (next, total * shrink + weight);
        }
        out.extend(
            sums.map(
                |sum| if total == 0.0 && habits.guards_empty_rows { 0.0 } else { sum / total },
            ),
        );
    }
    HostTensor::from_f32(out, inputs["q"].shape(), dtype)
}

fn correct(inputs: &Inputs) -> HostTensor {
    online(inputs, CORRECT)
}

fn scales_queries_first(inputs: &Inputs) -> HostTensor {
    online(inputs, Habits { rounds_queries: true, ..CORRECT })
}

fn starts_at_minus_5e4(inputs: &Inputs) -> HostTensor {
    online(inputs, Habits { first_max: -5e4, ..CORRECT })
}

fn subtracts_no_maximum(inputs: &Inputs) -> HostTensor {
    online(inputs, Habits { shifts: false, ..CORRECT })
}

fn divides_by_zero(inputs: &Inputs) -> HostTensor {
    online(inputs, Habits { guards_empty_rows: false, ..CORRECT })
}

#[parity_test(
    dtypes(f16, bf16, f32),
    stress,
    variants(),
    kernels(
        correct,
        scales_queries_first(stress(except(subnormal, tiny))),
        starts_at_minus_5e4(should_fail = wrong),
        subtracts_no_maximum(should_fail = nonfinite),
        divides_by_zero(should_fail = nonfinite)
    )
)]
fn masked(g: &Graph) -> Expr {
    let [k, v] = ["k", "v"].map(|name| g.randn(name, [1, 1, KEYS, WIDTH]));
    let seen = g.sample("seen", [12, KEYS], Fill::mask(0.7));
    g.randn("q", [1, 1, 12, WIDTH]).attention(k, v, Attention::new().mask(seen))
}

#[test]
fn a_scale_that_is_slightly_off_fails() {
    for (dtype, factor) in [(DType::BF16, 1.03), (DType::F16, 1.004), (DType::F32, 1.00001)] {
        let [right, wrong] = [0.125, 0.125 * factor].map(|scale| {
            case(dtype, |g| {
                let [q, k, v] = ["q", "k", "v"].map(|name| g.randn(name, [1, 2, 64, WIDTH]));
                q.attention(k, v, Attention::new().causal().scale(scale))
            })
        });
        assert_eq!(right.judge(wrong.eager()).verdict(), Verdict::Wrong, "{dtype}");
    }
}

#[test]
fn generated_code_is_one_kernel_and_so_stores_no_logits() {
    let case = case(DType::BF16, masked);
    for fused in [Fused::cpu(), Fused::gpu_emulated()] {
        assert_eq!(case.run(&fused, &rule!()).kernels(), Some(1));
    }
}

#[test]
fn operands_that_do_not_fit_are_named() {
    let error = |k: [usize; 4], options: fn(&Graph) -> Attention| {
        panic_of(|| {
            case(DType::F32, |g| {
                let k = g.randn("k", k);
                g.randn("q", [1, 4, 3, 8]).attention(k, k, options(g))
            })
        })
    };
    assert!(error([1, 3, 5, 8], |_| Attention::new()).contains("heads of q must be a multiple"));
    assert!(error([1, 2, 5, 7], |_| Attention::new()).contains("the width of q"));
    assert!(
        error([1, 2, 5, 8], |g| Attention::new().mask(g.randn("m", [5, 3])))
            .contains("[1, 4, 3, 5]")
    );
    assert!(error([1, 2, 5, 8], |_| Attention::new().window(0)).contains("holds no key"));
    assert!(error([1, 2, 5, 8], |_| Attention::new().softcap(0.0)).contains("softcap is 0"));
}
