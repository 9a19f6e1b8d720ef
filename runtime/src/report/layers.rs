//! The results of judging a model one layer at a time, and their bar chart in `report.html`.

use super::html::escape;
use super::number::short;
use super::picture::bin;
use super::{Cause, Row};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;

/// The result of [`Backend::check_layers`](crate::Backend::check_layers).
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct LayerFindings {
    /// For each layer in order, its name and its error divided by its rounding budget.
    pub ratios: Vec<(String, f64)>,
    /// The position in `ratios` of the layer that the report names as wrong, if any.
    pub culprit: Option<usize>,
    pub rows: Vec<LayerRow>,
    /// The names and contents of files that a failure saves.
    pub files: Vec<(String, serde_bytes::ByteBuf)>,
}

/// A report row about a model's layers. It can be serialised, so that a backend under the option
/// `isolate` can send it from its child process.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct LayerRow {
    pub label: String,
    pub text: String,
    /// If the row names a cause of the failure, the `kind` and `nodes` of that `Cause`.
    pub cause: Option<(Cow<'static, str>, Vec<usize>)>,
}

impl From<LayerRow> for Row {
    fn from(LayerRow { label, text, cause }: LayerRow) -> Self {
        let cause = cause.map(|(kind, nodes)| match kind {
            Cow::Borrowed(kind) => Cause::new(kind, &nodes, &text),
            // `Cause::kind` is a `&'static str`, so a kind that a child process sent has to be
            // leaked. That happens only for a failure under `isolate`, and costs a few bytes.
            Cow::Owned(kind) => Cause::new(kind.leak(), &nodes, &text),
        });
        Self { cause, ..Self::text(&label, text) }
    }
}

impl LayerFindings {
    /// An HTML bar chart of each layer's error divided by its rounding budget, on a logarithmic
    /// scale with 1 in the middle. `None` if no layer was measured.
    pub(super) fn plot(&self) -> Option<String> {
        const DECADES: f64 = 3.0;
        let bar = |(at, (name, ratio)): (usize, &(String, f64))| {
            let top = (DECADES - ratio.log10()).clamp(0.0, 2.0 * DECADES);
            format!(
                "<rect class=\"b{}\" x=\"{at}\" y=\"{top:.2}\" width=\"1\" height=\"{:.2}\"><title>{}: {}</title></rect>",
                bin(*ratio as f32).max(3),
                2.0 * DECADES - top,
                escape(name),
                short(*ratio)
            )
        };
        let count = self.ratios.len();
        let bars: String = self.ratios.iter().enumerate().map(bar).collect();
        (count > 0).then(|| format!(
            "<h2>Error over budget by layer</h2>\n<figure><svg class=\"map\" role=\"img\" aria-label=\"error by layer\" \
             viewBox=\"0 0 {count} {}\" height=\"240\" preserveAspectRatio=\"none\">{bars}\
             <rect class=\"b9\" y=\"{DECADES}\" width=\"{count}\" height=\"0.02\"/></svg>\n\
             <figcaption>Each of {count} layers in order, judged on the engine's own inputs to it, from 0.001 to 1000 times its \
             budget. The line is the budget. Point at a bar for its name.</figcaption></figure>\n",
            2.0 * DECADES
        ))
    }
}
