//! Imports a subgraph of the original model as a test case of its own, with the engine's values as
//! its inputs, so that it can be judged like any other graph.

use crate::Model;
use crate::import::{self, ImportScope, ImportedValue};
use crate::order::{SortedNodes, Subgraph};
use std::collections::{HashMap, HashSet};
use tensor_parity::adapter::{LayerCheck, trace};
use tensor_parity::{Case, DType, Error, HostTensor};

/// Some of a model's values, by name.
pub(super) type NamedValues<'a> = HashMap<&'a str, HostTensor>;

/// A value that depends only on weights is not judged on its own if it has more elements than this.
/// The engine is left to constant-fold it.
const MAX_FOLDED: usize = 1 << 16;

pub(super) struct SubgraphJudge<'a> {
    pub model: &'a Model,
    pub sorted: SortedNodes<'a>,
    /// The weights, and the values that follow from weights and shapes without rounding.
    pub constants: NamedValues<'a>,
    pub inputs: NamedValues<'a>,
    /// The intermediate values and outputs that can be judged, in topological order.
    pub computed: Vec<&'a str>,
    pub types: HashMap<&'a str, (DType, Vec<usize>)>,
    /// The names of the values that are `int4` or `uint4` in the model.
    nibbles: HashSet<String>,
}

impl<'a> SubgraphJudge<'a> {
    pub fn new(model: &'a Model, inputs: &'a [(String, HostTensor)]) -> Result<Self, Error> {
        let sorted = SortedNodes::new(&model.graph)?;
        let (constants, computed, types, nibbles) = Default::default();
        let inputs = inputs.iter().map(|(name, x)| (&**name, x.clone())).collect();
        let mut judge = Self { model, sorted, constants, inputs, computed, types, nibbles };
        // The import is run only to classify the model's values. `arange` is a dummy, since a graph
        // needs an output.
        trace(|g| judge.classify(&import::values(model, g, &[])?).map(|()| vec![g.arange(1)]))?;
        Ok(judge)
    }

    /// Fills `constants`, `computed` and `types` from `scope`, which holds an import of the whole
    /// model.
    fn classify(&mut self, scope: &ImportScope<'_>) -> Result<(), Error> {
        self.nibbles.clone_from(&scope.nibbles.borrow());
        let mut varying: HashSet<&str> = self.inputs.keys().copied().collect();
        for (name, x) in &mut self.inputs {
            *x = x.to_dtype(scope.get(name)?.dtype());
        }
        for &node in &self.sorted.nodes {
            let varies = node.reads().iter().any(|name| varying.contains(name));
            for name in node.reads() {
                if let Ok(ImportedValue::Constant(x)) = scope.get(name) {
                    self.constants.insert(name, x);
                }
            }
            for name in node.writes() {
                let value @ ImportedValue::Traced(_) = scope.get(name)? else { continue };
                varying.extend(varies.then_some(name));
                // An engine cannot return 4-bit values, so their node is judged with the next one.
                let is_wanted = varies || value.shape().iter().product::<usize>() <= MAX_FOLDED;
                self.computed.extend((is_wanted && !self.nibbles.contains(name)).then_some(name));
                self.types.insert(name, (value.dtype(), value.shape()));
            }
        }
        Ok(())
    }

    /// The subgraph that computes `outputs` from constants and from the nearest values for which
    /// `is_known` is true.
    pub fn part(&self, outputs: &[&str], is_known: impl Fn(&str) -> bool) -> Subgraph<'a> {
        self.sorted.part(outputs, |name| self.constants.contains_key(name) || is_known(name))
    }

    /// Imports a subgraph as a test case. Its inputs come from `values`, or else from the model's
    /// own inputs and constants.
    pub fn case(
        &self,
        part: &Subgraph<'_>,
        outputs: &[&str],
        values: &NamedValues<'_>,
    ) -> Result<Case, Error> {
        trace(|g| {
            let scope = ImportScope::new(g, self.model);
            scope.nibbles.borrow_mut().clone_from(&self.nibbles);
            for &name in &part.reads {
                let from_model = self.inputs.get(name).or(self.constants.get(name));
                let Some(x) = values.get(name).or(from_model) else { continue };
                match self.constants.contains_key(name) {
                    true => scope.define(name, ImportedValue::Constant(x.clone())),
                    false => scope.define(name, ImportedValue::Given(x.clone())),
                }
            }
            part.nodes.iter().try_for_each(|node| import::add(&scope, node))?;
            outputs.iter().map(|name| scope.expr(name)).collect()
        })
    }

    /// Measures the error of the engine's values for `outputs`. Their reference is computed from
    /// the nearest earlier values that the engine has returned too (`observed`) and for which
    /// `trusted` is true.
    pub fn trial(
        &self,
        outputs: &[&'a str],
        observed: &NamedValues<'a>,
        trusted: impl Fn(&str) -> bool,
        check: &LayerCheck,
    ) -> Result<SubgraphTrial<'a>, Error> {
        let part = self.part(outputs, |name| observed.contains_key(name) && trusted(name));
        let case = self.case(&part, outputs, observed)?;
        let results = Vec::from_iter(outputs.iter().map(|name| observed[name].clone()));
        Ok(SubgraphTrial { ratios: check.measure(&case, &results)?, part, case })
    }

    /// The node that writes a value.
    pub fn writer(&self, value: &str) -> &'a crate::proto::NodeProto {
        self.sorted.nodes[self.sorted.writers[value]]
    }
}

/// The result of judging one subgraph.
pub(super) struct SubgraphTrial<'a> {
    pub part: Subgraph<'a>,
    pub case: Case,
    /// For each output, its error divided by its rounding-error budget. A ratio above 1 fails.
    pub ratios: Vec<f64>,
}
