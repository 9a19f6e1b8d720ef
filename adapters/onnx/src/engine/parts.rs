//! Parts of the original model as graphs of their own, whose inputs are values from elsewhere.

use crate::Model;
use crate::import::{self, ImportScope, ImportedValue};
use crate::order::{SortedNodes, Subgraph};
use std::collections::{HashMap, HashSet};
use tensor_parity::adapter::{LayerCheck, trace};
use tensor_parity::{Case, DType, Error, HostTensor};

/// Some of a model's values, by name.
pub(super) type NamedValues<'a> = HashMap<&'a str, HostTensor>;

/// A larger value that follows from weights alone is left to the engine to fold.
const MAX_FOLDED: usize = 1 << 16;

pub(super) struct SubgraphJudge<'a> {
    pub model: &'a Model,
    pub flow: SortedNodes<'a>,
    /// The weights, and what follows exactly from them and from shapes.
    pub constants: NamedValues<'a>,
    pub inputs: NamedValues<'a>,
    /// The values that the model computes, in order.
    pub computed: Vec<&'a str>,
    pub types: HashMap<&'a str, (DType, Vec<usize>)>,
    /// The values that have 4 bits in the model.
    nibbles: HashSet<String>,
}

impl<'a> SubgraphJudge<'a> {
    pub fn new(model: &'a Model, inputs: &'a [(String, HostTensor)]) -> Result<Self, Error> {
        let (flow, (constants, computed, types, nibbles)) =
            (SortedNodes::new(&model.graph)?, Default::default());
        let inputs = inputs.iter().map(|(name, x)| (&**name, x.clone())).collect();
        let mut parts = Self { model, flow, constants, inputs, computed, types, nibbles };
        trace(|g| parts.learn(&import::values(model, g, &[])?).map(|()| vec![g.arange(1)]))?;
        Ok(parts)
    }

    fn learn(&mut self, scope: &ImportScope<'_>) -> Result<(), Error> {
        self.nibbles.clone_from(&scope.nibbles.borrow());
        let mut varying: HashSet<&str> = self.inputs.keys().copied().collect();
        for (name, x) in &mut self.inputs {
            *x = x.to_dtype(scope.get(name)?.dtype());
        }
        for &node in &self.flow.nodes {
            let varies = node.reads().iter().any(|name| varying.contains(name));
            for name in node.reads() {
                if let Ok(ImportedValue::Constant(x)) = scope.get(name) {
                    self.constants.insert(name, x);
                }
            }
            for name in node.writes() {
                let value @ ImportedValue::Traced(_) = scope.get(name)? else { continue };
                varying.extend(varies.then_some(name));
                // An engine cannot return 4-bit values, so their node is judged together with the next.
                let is_wanted = varies || value.shape().iter().product::<usize>() <= MAX_FOLDED;
                self.computed.extend((is_wanted && !self.nibbles.contains(name)).then_some(name));
                self.types.insert(name, (value.dtype(), value.shape()));
            }
        }
        Ok(())
    }

    /// The nodes that compute `outputs` from the nearest values that `is_known`.
    pub fn part(&self, outputs: &[&str], is_known: impl Fn(&str) -> bool) -> Subgraph<'a> {
        self.flow.part(outputs, |name| self.constants.contains_key(name) || is_known(name))
    }

    /// The graph of a part. What it reads comes from `values`, or else is the model's own.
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
                let own = self.inputs.get(name).or(self.constants.get(name));
                match values.get(name).or(own) {
                    Some(x) if self.constants.contains_key(name) => {
                        scope.define(name, ImportedValue::Constant(x.clone()))
                    }
                    Some(x) => scope.define(name, ImportedValue::Given(x.clone())),
                    None => {}
                }
            }
            part.nodes.iter().try_for_each(|node| import::add(&scope, node))?;
            outputs.iter().map(|name| scope.expr(name)).collect()
        })
    }

    /// An engine's `outputs` beside the part that computes them from its own values that are `trusted`.
    pub fn trial(
        &self,
        outputs: &[&'a str],
        shown: &NamedValues<'a>,
        trusted: impl Fn(&str) -> bool,
        check: &LayerCheck,
    ) -> Result<SubgraphTrial<'a>, Error> {
        let part = self.part(outputs, |name| shown.contains_key(name) && trusted(name));
        let case = self.case(&part, outputs, shown)?;
        let results = Vec::from_iter(outputs.iter().map(|name| shown[name].clone()));
        Ok(SubgraphTrial { ratios: check.measure(&case, &results)?, part, case })
    }

    /// The node that writes a value.
    pub fn writer(&self, value: &str) -> &'a crate::proto::NodeProto {
        self.flow.nodes[self.flow.writers[value]]
    }
}

pub(super) struct SubgraphTrial<'a> {
    pub part: Subgraph<'a>,
    pub case: Case,

    /// Each result's error over its budget.
    pub ratios: Vec<f64>,
}
