//! The public methods of [`LayerCheck`].

use super::LayerCheck;
use crate::checks::layers::DECISIVE;
use crate::checks::measured::BackendOutputs;
use crate::diagnose::causes;
use crate::report::RowContent;
use crate::report::layers::LayerRow;
use crate::report::number::short;
use crate::{Case, DType, HostTensor};
use std::fmt::Display;
use tensor_parity_kernels::Result;
use tensor_parity_kernels::budget::measure::conversion::{relative_rms, restore_masks};

/// The most layers that one row of the report lists by name.
const MAX_LISTED: usize = 12;

impl LayerCheck {
    /// Returns true if the test has already failed, so that a slow search for the cause is
    /// worthwhile. If it returns false, only the errors given to [`record`](Self::record) are used,
    /// to decide whether the test passes.
    pub fn is_diagnosis(&self) -> bool {
        self.is_diagnosis
    }

    /// The 16-bit type that the model was converted to, according to the test's `precision` option.
    pub fn precision(&self) -> Option<DType> {
        self.criteria.contract().precision
    }

    /// Measures the engine's `outputs` for one layer. For each output, returns the ratio of its
    /// error to its rounding budget. A ratio above 1 is more than rounding explains, and a
    /// misplaced Inf or NaN gives an infinite ratio.
    pub fn measure(&self, layer: &Case, outputs: &[HostTensor]) -> Result<Vec<f64>> {
        let outputs = self.comparable(layer, outputs)?;
        let results = BackendOutputs::new(layer, &outputs, true);
        let ratio = |at| {
            let measured = results.measure(at, self.criteria)?;
            let is_nonfinite = measured.tally.wrong_class.count > 0;
            Ok(if is_nonfinite { f64::INFINITY } else { measured.headroom().recip() })
        };
        (0..outputs.len()).map(ratio).collect()
    }

    /// Returns true if the next layer would be named as the wrong one, were it recorded with this
    /// `ratio` of error to rounding budget. The wrong layer is the first with a ratio above 3. If
    /// there is none and the test has already failed, it is the first with a ratio above 1.
    pub fn would_blame(&self, ratio: f64) -> bool {
        let ratio = valid(ratio);
        match self.found.culprit {
            None => ratio > if self.is_diagnosis { 1.0 } else { DECISIVE },
            Some(earlier) => self.found.ratios[earlier].1 <= DECISIVE && ratio > DECISIVE,
        }
    }

    /// Records the next layer's `ratio` of error to rounding budget, from
    /// [`measure`](Self::measure), for the verdict and for the plot in `report.html`. Returns true
    /// if this is now the layer to [`blame`](Self::blame).
    pub fn record(&mut self, name: &str, ratio: f64) -> bool {
        let is_culprit = self.would_blame(ratio);
        self.found.culprit = is_culprit.then_some(self.found.ratios.len()).or(self.found.culprit);
        self.found.ratios.push((name.to_owned(), valid(ratio)));
        is_culprit
    }

    /// Names the wrong layer in the report, with the known fault that reproduces its output if
    /// there is one. `nodes` are the layer's positions among the nodes of the test's own graph.
    /// `layer` must have just one output, so build it again for the wrong one if it has several.
    pub fn blame(
        &mut self,
        name: impl Display,
        nodes: &[usize],
        layer: &Case,
        output: &HostTensor,
    ) -> Result<()> {
        if !self.is_diagnosis {
            return Ok(());
        }
        let outputs = self.comparable(layer, std::slice::from_ref(output))?;
        let error = match self.measure(layer, &outputs)?[0] {
            f64::INFINITY => "has a value that no rounding gives".to_owned(),
            ratio => format!("is off by {} times its budget", short(ratio)),
        };
        let text = format!("{name} {error}, given the engine's own inputs to it");
        self.add_row("layer", text, Some(("layer", nodes)));

        let ratios = self.found.ratios.iter().enumerate();
        let others = ratios.filter(|(at, layer)| layer.1 > 1.0 && Some(*at) != self.found.culprit);
        let others = Vec::from_iter(others.map(|(_, layer)| &*layer.0));
        if !others.is_empty() {
            self.note("layer", format!("also beyond their budgets: {}", listed(&others)));
        }
        let results = BackendOutputs::new(layer, &outputs, true);
        for row in causes::explain(&results, 0, &results.measure(0, self.criteria)?)? {
            let RowContent::Text(text) = row.body else { continue };
            self.add_row(&row.label, text, row.cause.map(|cause| (cause.kind, nodes)));
        }
        Ok(())
    }

    /// Adds a row to the report, or appends a line to the row that already has this label. Use the
    /// label `next` for advice.
    pub fn note(&mut self, label: &str, text: impl Into<String>) {
        let rows = &mut self.found.rows;
        let Some(first) = rows.iter().position(|row| row.label == label) else {
            return self.add_row(label, text.into(), None);
        };
        let length = 1 + rows[first + 1..].iter().take_while(|row| row.label.is_empty()).count();
        let row = LayerRow { label: String::new(), text: text.into(), cause: None };
        rows.insert(first + length, row);
    }

    /// Gives a file to save with the report. Files that are attached to the request during this check
    /// are not saved, since the engine may run many times.
    pub fn attach(&mut self, name: &str, contents: impl Into<Vec<u8>>) {
        self.found.files.push((name.to_owned(), contents.into().into()));
    }

    /// Adds advice to the report to keep these layers in `f32` when the model is converted to 16
    /// bits. `nodes` are their positions among the nodes of the test's own graph. In the report,
    /// `reason` follows the word "since".
    pub fn keep_f32(&mut self, names: &[&str], nodes: &[usize], reason: &str) {
        let text = format!("{}, since {reason}", listed(names));
        self.add_row("keep f32", text, Some(("keep_f32", nodes)));
    }

    /// Rounds an `f32` tensor to [`precision`](Self::precision) and back. Hugely negative values
    /// are left unchanged, since they serve as attention masks and converters keep them hugely
    /// negative.
    pub fn converted(&self, original: &HostTensor) -> HostTensor {
        match self.precision().filter(|_| original.dtype() == DType::F32) {
            Some(dtype) => restore_masks(&original.to_dtype(dtype).to_dtype(DType::F32), original),
            None => original.clone(),
        }
    }

    /// Compares a tensor of a model that was converted to 16 bits with the `original`. Returns the
    /// relative RMS error if it is far more than conversion should cause: over 1/32 in `f16`, or
    /// 1/8 in `bf16`. An overflow gives an infinite error.
    pub fn conversion_loss(&self, converted: &HostTensor, original: &HostTensor) -> Option<f64> {
        let limit = if self.precision() == Some(DType::F16) { 1.0 / 32.0 } else { 1.0 / 8.0 };
        Some(relative_rms(converted, original)).filter(|&error| error > limit)
    }

    /// Fails unless `outputs` have the layer's shapes and dtypes. In a model that was converted to
    /// 16 bits, hugely negative attention mask values need not be exact, so they are replaced by
    /// those of the eager reference.
    fn comparable(&self, layer: &Case, outputs: &[HostTensor]) -> Result<Vec<HostTensor>> {
        crate::checks::ensure_outputs_fit(layer, layer.inputs(), "the layer", outputs)?;
        if self.precision().is_none() {
            return Ok(outputs.to_vec());
        }
        let pairs = outputs.iter().zip(layer.try_eager()?);
        Ok(pairs.map(|(output, eager)| restore_masks(output, eager)).collect())
    }

    fn add_row(&mut self, label: &str, text: String, cause: Option<(&'static str, &[usize])>) {
        let cause = cause.map(|(kind, nodes)| (kind.into(), nodes.to_vec()));
        self.found.rows.push(LayerRow { label: label.to_owned(), text, cause });
    }
}

/// Joins the first `MAX_LISTED` names with commas, and says how many more there are.
fn listed(names: &[&str]) -> String {
    let quoted = Vec::from_iter(names.iter().take(MAX_LISTED).map(|name| format!("`{name}`")));
    match names.len().saturating_sub(MAX_LISTED) {
        0 => quoted.join(", "),
        more => format!("{} and {more} more", quoted.join(", ")),
    }
}

/// A ratio that is not a magnitude must not count as a correct layer.
fn valid(ratio: f64) -> f64 {
    if ratio >= 0.0 { ratio } else { f64::INFINITY }
}
