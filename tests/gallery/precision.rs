//! Faults of precision and wrong formulas. They are visible only in long sums or against an
//! independent reference.

use crate::{by_element, by_row, exhibit, of_rows};
use tensor_parity::half::bf16;
use tensor_parity::prelude::*;

exhibit! {
    /// The sum is kept in the storage type, and stops growing.
    narrow_accumulator(dtypes(bf16)) kernels fails with wrong, saying ["would pass with `accumulate = bf16`"];
    graph(g: &Graph) { g.sample("x", [8, 4096], Fill::uniform(0.0, 1.0)).sum(-1) }
    kernel(inputs) -> HostTensor {
        of_rows(inputs, |row| row.iter().fold(0.0, |sum, x| if FAULTY { bf16::from_f32(sum + x).to_f32() } else { sum + x }))
    }
}

exhibit! {
    /// One element of 4097 is missing from the sum, which changes each result by less than 1 ulp of
    /// bf16.
    one_missing_in_4097(dtypes(bf16), rounding = once) kernels fails with wrong, saying ["rounding budget, once"];
    graph(g: &Graph) { g.randn("x", [4, 4097]).rms_norm(None, 1e-5) }
    kernel(inputs) -> HostTensor {
        by_row(inputs, |row| {
            let sum: f32 = row[..if FAULTY { 4096 } else { 4097 }].iter().map(|x| x * x).sum();
            row.iter_mut().for_each(|x| *x /= (sum / 4097.0 + 1e-5).sqrt());
        })
    }
}

exhibit! {
    /// The result is truncated instead of rounded, so its error is still below 1 ulp.
    truncation(dtypes(bf16), rounding = once) kernels fails with wrong, saying ["a bias toward zero", "truncation"];
    graph(g: &Graph) { g.randn("x", [4, 64]).silu() }
    kernel(inputs) -> HostTensor {
        by_element(inputs, |x| f32::from_bits((x / (1.0 + (-x).exp())).to_bits() & if FAULTY { 0xffff_0000 } else { !0 }))
    }
}

exhibit! {
    /// The operands of the product are rounded to 11 bits.
    undeclared_tf32() kernels fails with wrong, saying ["would pass with `matmul = tf32`"];
    graph(g: &Graph) { g.randn("x", [64, 96]).matmul(g.randn("w", [96])) }
    kernel(inputs) -> HostTensor {
        let cut = |x: f32| if FAULTY { f32::from_bits((x.to_bits() + 0x1000) & !0x1fff) } else { x };
        of_rows(inputs, |row| row.iter().zip(inputs.slice::<f32>("w")).map(|(&x, &w)| cut(x) * cut(w)).sum())
    }
}

exhibit! {
    /// The kernel's variance divides by `n - 1`, and the graph's by `n`. A test against an unfused
    /// form of the same kernel would have passed.
    sample_variance() kernels fails with wrong, saying ["a constant factor of 1.0159", "the other `correction`"];
    graph(g: &Graph) { g.randn("x", [8, 64]).var(-1, 0) }
    kernel(inputs) -> HostTensor {
        of_rows(inputs, |row| {
            let mean = row.iter().sum::<f32>() / 64.0;
            row.iter().map(|x| (x - mean) * (x - mean)).sum::<f32>() / if FAULTY { 63.0 } else { 64.0 }
        })
    }
}

exhibit! {
    /// Computed literally, `ln(1 + e^x)` loses all digits for very negative `x`. `Expr` has no
    /// softplus, so the reference is a closure.
    naive_softplus() kernels fails with wrong, saying ["further from exact"];
    graph(g: &Graph) { g.sample("x", [4, 64], Fill::normal(0.0, 5.0)).map("softplus", |x| x.exp().ln_1p()) }
    kernel(inputs) -> HostTensor { by_element(inputs, |x| if FAULTY { (1.0 + x.exp()).ln() } else { x.exp().ln_1p() }) }
}
