//! A fused cross-entropy kernel, which returns each row's loss and the gradient of the mean loss.

use crate::like;
use tensor_parity::prelude::*;

const ROWS: usize = 12;
const CLASSES: usize = 1000;
/// A target that marks its row as ignored, as PyTorch's default `ignore_index` does.
const IGNORED: i64 = -100;

#[parity_test(dtypes(bf16, f32), stress(except(nonfinite)), kernels(correct, counts_ignored_rows(should_fail = wrong)))]
fn cross_entropy(g: &Graph) -> (Expr, Expr) {
    let logits = g.sample("logits", [ROWS, CLASSES], Fill::normal(0.0, 3.0));
    let targets = g.sample("targets", [ROWS], Fill::indices(CLASSES).set([4], IGNORED as f64));
    let losses = logits.to_dtype(DType::F32).cross_entropy(targets);
    let mean = losses.sum(0) / targets.ne(IGNORED as f64).sum(0);
    (losses, mean.grad(logits, 1.0))
}

fn correct(inputs: &Inputs) -> (HostTensor, HostTensor) {
    run(inputs, false)
}

fn counts_ignored_rows(inputs: &Inputs) -> (HostTensor, HostTensor) {
    run(inputs, true)
}

/// With `has_bug`, the mean divides by the number of all rows, including the ignored ones.
fn run(inputs: &Inputs, has_bug: bool) -> (HostTensor, HostTensor) {
    let (mut logits, targets) = (inputs["logits"].to_f32_vec(), inputs.slice::<i64>("targets"));
    let count = targets.iter().filter(|&&target| has_bug || target != IGNORED).count() as f32;
    let mut losses = vec![0.0f32; ROWS];
    for ((row, &target), loss) in logits.chunks_mut(CLASSES).zip(targets).zip(&mut losses) {
        let Ok(target) = usize::try_from(target) else {
            row.fill(0.0);
            continue;
        };
        let max = row.iter().copied().fold(f32::MIN, f32::max);
        let total: f32 = row.iter().map(|x| (x - max).exp()).sum();
        *loss = max - row[target] + total.ln();
        row.iter_mut().for_each(|x| *x = (*x - max).exp() / total / count);
        row[target] -= 1.0 / count;
    }
    (HostTensor::from_vec(losses, [ROWS]), like(&inputs["logits"], logits))
}
