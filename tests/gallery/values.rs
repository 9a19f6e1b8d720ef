//! Faults that normally distributed inputs never reveal, and that the hard values of `stress` do.

use crate::{by_element, by_row, exhibit, larger, of_rows};
use tensor_parity::prelude::*;

exhibit! {
    /// `f32::max` drops a NaN.
    swallowed_nan(stress) kernels fails with nonfinite, saying ["family `nan_start` in input `x`"];
    graph(g: &Graph) { g.randn("x", [4, 33]).relu() }
    kernel(inputs) -> HostTensor { by_element(inputs, |x| if FAULTY { x.max(0.0) } else { larger(x, 0.0) }) }
}

exhibit! {
    /// Halfway cases are rounded away from zero instead of to even.
    halves_away(stress) kernels fails with wrong, saying ["family `halves`"];
    graph(g: &Graph) { g.randn("x", [2, 9]).round() }
    kernel(inputs) -> HostTensor { by_element(inputs, if FAULTY { f32::round } else { f32::round_ties_even }) }
}

exhibit! {
    /// `0 - x` gives +0 for `x = 0`, where `-x` gives -0.
    lost_sign(stress, signed_zero) kernels fails with wrong, saying ["zeros have the wrong sign", "family `zeros`"];
    graph(g: &Graph) { -g.randn("x", [4, 33]) }
    kernel(inputs) -> HostTensor { by_element(inputs, |x| if FAULTY { 0.0 - x } else { -x }) }
}

exhibit! {
    /// Online softmax rescales by `exp(-inf - -inf)` while all that it has seen is masked.
    masked_start(stress) kernels fails with nonfinite, saying ["family `neg_inf_start`", "arises inside faulty"];
    graph(g: &Graph) { g.randn("x", [4, 33]).softmax(-1) }
    kernel(inputs) -> HostTensor {
        by_row(inputs, |row| {
            let (mut max, mut sum) = (f32::NEG_INFINITY, 0.0);
            for &x in row.iter().filter(|&&x| FAULTY || x != f32::NEG_INFINITY) {
                let next = larger(max, x);
                (max, sum) = (next, sum * (max - next).exp() + (x - next).exp());
            }
            row.iter_mut().for_each(|x| *x = (*x - max).exp() / sum);
        })
    }
}

exhibit! {
    /// The maximum is not subtracted, so `exp` overflows.
    unshifted_softmax(stress) kernels fails with nonfinite, saying ["family `large_mean`"];
    graph(g: &Graph) { g.randn("x", [4, 33]).softmax(-1) }
    kernel(inputs) -> HostTensor {
        by_row(inputs, |row| {
            let max = if FAULTY { 0.0 } else { row.iter().copied().fold(f32::NEG_INFINITY, larger) };
            let sum: f32 = row.iter().map(|x| (x - max).exp()).sum();
            row.iter_mut().for_each(|x| *x = (*x - max).exp() / sum);
        })
    }
}

exhibit! {
    /// The running maximum starts at zero, which is wrong only for a row of negative values.
    maximum_from_zero(stress) kernels fails with wrong, saying ["family `negative_mean`", "all zero"];
    graph(g: &Graph) { g.randn("x", [4, 33]).max(-1) }
    kernel(inputs) -> HostTensor {
        of_rows(inputs, |row| row.iter().copied().fold(if FAULTY { 0.0 } else { f32::NEG_INFINITY }, larger))
    }
}

exhibit! {
    /// `mean(x^2) - mean(x)^2` suffers from cancellation if the mean is large.
    one_pass_variance(stress) kernels fails with wrong, saying ["family `large_mean`"];
    graph(g: &Graph) { g.randn("x", [4, 64]).var(-1, 0) }
    kernel(inputs) -> HostTensor {
        of_rows(inputs, |row| {
            let mean_of = |term: &dyn Fn(f32) -> f32| row.iter().map(|&x| term(x)).sum::<f32>() / row.len() as f32;
            let mean = mean_of(&|x| x);
            if FAULTY { mean_of(&|x| x * x) - mean * mean } else { mean_of(&|x| (x - mean) * (x - mean)) }
        })
    }
}

exhibit! {
    /// The epsilon is added outside the square root, which matters only for small values.
    eps_outside_root(dtypes(bf16), stress) kernels fails with wrong, saying ["family `small`"];
    graph(g: &Graph) { g.randn("x", [4, 64]).rms_norm(None, g.scalar("eps", 1e-5)) }
    kernel(inputs) -> HostTensor {
        let eps = inputs.scalar("eps") as f32;
        by_row(inputs, |row| {
            let square = row.iter().map(|x| x * x).sum::<f32>() / row.len() as f32;
            let root = if FAULTY { square.sqrt() + eps } else { (square + eps).sqrt() };
            row.iter_mut().for_each(|x| *x /= root);
        })
    }
}

exhibit! {
    /// A tanh that is computed from `exp(2x)` gives `inf / inf` for large `x`.
    overflowing_tanh(stress) kernels fails with nonfinite, saying ["family `large_mean`"];
    graph(g: &Graph) { g.randn("x", [4, 33]).tanh() }
    kernel(inputs) -> HostTensor {
        by_element(inputs, |x| if FAULTY { ((2.0 * x).exp() - 1.0) / ((2.0 * x).exp() + 1.0) } else { x.tanh() })
    }
}
