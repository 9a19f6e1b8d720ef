//! What the layers of a model show, and their plot.

use super::html::escape;
use super::number::short;
use super::picture::bin;
use super::{Cause, Row};

/// The findings of an adapter that has looked into a model.
#[derive(Clone, Default)]
pub struct Layers {
    pub(crate) rows: Vec<Row>,
    /// Whether a layer is wrong.
    pub has_culprit: bool,
    /// For each layer in order, its name and its error over its budget.
    pub shares: Vec<(String, f64)>,
    /// What a failure saves besides.
    pub files: Vec<(String, Vec<u8>)>,
}

impl Layers {
    /// Adds a row.
    pub fn say(&mut self, label: &str, text: impl Into<String>) {
        self.rows.push(Row::text(label, text));
    }

    /// Adds a row that is also a cause of this kind, in these nodes of the graph.
    pub fn blame(&mut self, label: &str, kind: &'static str, nodes: &[usize], text: String) {
        self.rows
            .push(Row { cause: Some(Cause::new(kind, nodes, &text)), ..Row::text(label, text) });
    }

    /// A bar for each layer, on a logarithmic scale with the budget in its middle.
    pub(super) fn plot(&self) -> Option<String> {
        const DECADES: f64 = 3.0;
        let bar = |(at, (name, share)): (usize, &(String, f64))| {
            let top = (DECADES - share.log10()).clamp(0.0, 2.0 * DECADES);
            format!(
                "<rect class=\"b{}\" x=\"{at}\" y=\"{top:.2}\" width=\"1\" height=\"{:.2}\"><title>{}: {}</title></rect>",
                bin(*share as f32).max(3),
                2.0 * DECADES - top,
                escape(name),
                short(*share)
            )
        };
        let (count, bars) =
            (self.shares.len(), String::from_iter(self.shares.iter().enumerate().map(bar)));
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
