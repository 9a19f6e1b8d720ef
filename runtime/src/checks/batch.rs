//! Checks that the output for a batch item does not depend on its position in the batch, on the
//! other items, or on the batch size. The backend is rerun on rearranged inputs, and the outputs
//! must match bit for bit.

use super::registry::{BuiltInOrder, Check};
use super::repeat::difference;
use super::verdict::{CheckOutcome, CoverageGap};
use super::{Finding, Run};
use crate::report::Cause;
use crate::{Inputs, Verdict};
use tensor_parity_kernels::graph::{Program, batch_axes, single_item};
use tensor_parity_kernels::tensor::{raw, shape};
use tensor_parity_kernels::{HostTensor, Result, bail, ensure};

inventory::submit!(Check::built_in(BuiltInOrder::Batch, check));

fn check(run: &Run<'_>, earlier: &CheckOutcome) -> Result<CheckOutcome> {
    let (trial, dtype, mut checked) = (run.trial, run.case().dtype(), CheckOutcome::default());
    if earlier.findings.iter().any(|finding| finding.verdict == Verdict::Unrepeatable) {
        return Ok(checked);
    }
    // The batch checks compare this run with reruns on contiguous inputs. If this run was on
    // strided inputs, a kernel may have taken another code path, so they are skipped.
    let is_strided = !std::ptr::eq(trial.inputs, run.case().inputs());
    type Test = fn(&BatchCheck<'_>) -> Result<Option<Finding>>;
    let by_position = trial.rule.get(dtype, |options| options.batch_invariant.as_deref());
    let by_size = trial.rule.get(dtype, |options| options.batch_size_invariant.as_deref());
    let checks: [(&str, _, Test); 2] = [
        ("batch_invariant", by_position, |batch| batch.by_position()),
        ("batch_size_invariant", by_size, |batch| batch.by_size()),
    ];
    for (option, names, test) in checks {
        let Some(names) = names else { continue };
        let unchecked =
            |why: &str| CoverageGap::new("batch", 1, "run", &format!("without `{option}`, {why}"));
        if is_strided || !trial.can_rerun() {
            let why = if is_strided { "on strided inputs" } else { "since the outputs were given" };
            checked.gaps.push(unchecked(why));
            continue;
        }
        let batch = BatchCheck::new(run, option, names)?;
        if batch.size >= 2 {
            checked.findings.extend(test(&batch)?);
            continue;
        }
        let size = batch.size;
        let headline = format!(
            "inconclusive: `{option}` needs two batch items or more, and the batch has {size}"
        );
        let finding = Finding::new(Verdict::Inconclusive, headline)
            .with("next", "make axis 0 longer, or add `allow_inconclusive`");
        checked.gaps.push(unchecked("which needs two batch items").with_finding(finding));
    }
    Ok(checked)
}

struct BatchCheck<'a> {
    run: &'a Run<'a>,
    /// The positions of the inputs whose axis 0 is the batch.
    inputs: Vec<usize>,
    size: usize,
    /// The batch axis of each node, or an error if the graph itself mixes batch items.
    axes: Result<Vec<Option<usize>>>,
}

impl<'a> BatchCheck<'a> {
    fn new(run: &'a Run<'a>, option: &str, names: &[String]) -> Result<Self> {
        let mut inputs =
            names.iter().map(|name| run.inputs().require(name)).collect::<Result<Vec<_>>>()?;
        // The packed blocks of a quantised input are the next input, and have to move with it.
        let quantised =
            inputs.iter().zip(names).filter(|(_, name)| run.inputs().blocks(name).is_some());
        inputs.extend(quantised.map(|(at, _)| at + 1).collect::<Vec<_>>());
        let shapes: Vec<&[usize]> =
            inputs.iter().map(|&input| run.inputs().tensors()[input].shape()).collect();
        let Some(&size) = shapes[0].first() else {
            bail!("{option}: input {:?} has no axis 0", names[0])
        };
        ensure!(
            shapes.iter().all(|shape| shape.first() == Some(&size)),
            "{option}: inputs {names:?} differ on axis 0: {shapes:?}"
        );
        Ok(Self { axes: batch_axes(run.case().program(), &inputs, size.max(1)), run, inputs, size })
    }

    /// The inputs with their batch items in this order.
    fn arranged(&self, order: &[usize]) -> Inputs {
        self.run.inputs().map(|at, tensor| match self.inputs.contains(&at) {
            true => raw::take_slices(tensor, order),
            false => tensor.clone(),
        })
    }

    /// The slice of an output that belongs to one item in a batch of `size`. An output with no
    /// batch axis is returned whole, so it must not change at all.
    fn part(&self, outputs: &[HostTensor], output: usize, item: usize, size: usize) -> HostTensor {
        let tensor = raw::dense(&outputs[output]);
        let axis = match &self.axes {
            Ok(axes) => axes[self.run.case().program().outputs()[output]],
            Err(_) => tensor.shape().first().filter(|len| len.is_multiple_of(size)).map(|_| 0),
        };
        let Some(axis) = axis.filter(|_| !tensor.is_empty()) else { return tensor };
        let len = tensor.shape()[axis] / size;
        let (shape, strides) = (shape::with_size(tensor.shape(), axis, len), tensor.strides());
        raw::view(&tensor, &shape, strides, item * len * strides[axis])
    }

    /// Compares the first run with `outputs`, from a rerun on the batch items in `order`, and
    /// reports the first output in which an item's bits changed. `describe` words that from the
    /// item's original and new positions.
    fn compare(
        &self,
        outputs: &[HostTensor],
        order: &[usize],
        describe: impl Fn(usize, usize) -> String,
    ) -> Option<Finding> {
        (0..outputs.len()).find_map(|output| {
            order.iter().enumerate().find_map(|(position, &item)| {
                let before = self.part(self.run.outputs, output, item, self.size);
                let how = difference(&before, &self.part(outputs, output, position, order.len()))?;
                let label = self.run.case().output_label(output);
                let headline = format!("not batch invariant: {label} is the first output affected");
                let finding = Finding::new(Verdict::Batch, headline)
                    .with("samples", describe(item, position))
                    .with(&format!("output {output}"), format!("in that sample, {how}"));
                let Err(mixing) = &self.axes else { return Some(finding) };
                let text = format!("the graph itself mixes the batch: {mixing}");
                Some(finding.because(Cause::new("mixed_samples", &[], text)))
            })
        })
    }

    /// Reruns with the last batch item replaced by the first, and with all items rotated by one.
    fn by_position(&self) -> Result<Option<Finding>> {
        let last = self.size - 1;
        let duplicated: Vec<usize> = (0..last).chain([0]).collect();
        let rotated: Vec<usize> = (1..=last).chain([0]).collect();
        for order in [duplicated, rotated] {
            let outputs =
                self.run.trial.rerun(self.run.case().program(), &self.arranged(&order))?;
            let describe = |item, position| match item == position {
                true => format!(
                    "sample {item} changes when sample {last} is replaced by a copy of sample 0"
                ),
                false => format!(
                    "the same sample gives different outputs as sample {item} and as sample {position}"
                ),
            };
            if let Some(finding) = self.compare(&outputs, &order, describe) {
                return Ok(Some(finding));
            }
        }
        Ok(None)
    }

    /// Reruns the first and the last batch item, each alone in a batch of one.
    fn by_size(&self) -> Result<Option<Finding>> {
        let axes = match &self.axes {
            Ok(axes) => axes,
            Err(mixing) => {
                let headline = format!("not batch invariant: {mixing}");
                return Ok(Some(Finding::new(Verdict::Batch, headline)));
            }
        };
        let (size, batched) = (self.size, &self.inputs);
        let program = single_item(self.run.case().program(), axes, size)?;
        for item in [0, size - 1] {
            let alone =
                |saved: &Program| single_item(saved, &batch_axes(saved, batched, size)?, size);
            let inputs = self.arranged(&[item]).for_program(&program).with_saved(alone)?;
            let outputs = self.run.trial.rerun(&program, &inputs)?;
            let describe = |_, _| {
                format!("sample {item} gives different outputs in a batch of {size} and alone")
            };
            if let Some(finding) = self.compare(&outputs, &[item], describe) {
                return Ok(Some(finding));
            }
        }
        Ok(None)
    }
}
