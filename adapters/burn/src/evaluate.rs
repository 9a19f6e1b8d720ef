//! Runs a graph's nodes in order, and computes its gradients with burn's autodiff.

use crate::convert::from_burn;
use crate::layers::is_native;
use crate::lower::BurnNode;
use crate::value::{BurnValue, MAX_RANK, with_kind, with_rank};
use burn::tensor::{Device, Float};
use std::collections::{BTreeMap, BTreeSet};
use tensor_parity::graph::{Composite, Node, Op, Program};
use tensor_parity::{DType, Error, HostTensor, Inputs, adapter};

pub(crate) fn run(
    program: &Program,
    inputs: &Inputs,
    device: &Device,
    fuses: bool,
) -> Result<Vec<HostTensor>, Error> {
    let evaluator = BurnEvaluator { program, inputs, device, fuses };
    let values = evaluator.values(program.outputs(), BTreeMap::new())?;
    let to_host = |(value, &id): (BurnValue, &usize)| {
        let (shape, dtype) = (program.nodes()[id].shape(), program.nodes()[id].dtype());
        let mut x = with_rank!(shape.len(), D => {
            with_kind!(dtype, K in [Float, Int, Bool] => from_burn(value.tensor::<D, K>()))
        })?;
        if shape.is_empty() && x.shape() == [1] {
            x = adapter::as_strided(&x, &[], &[], x.offset());
        }
        Ok(if dtype == DType::I64 && !x.dtype().is_float() { x.to_dtype(dtype) } else { x })
    };
    values.into_iter().zip(program.outputs()).map(to_host).collect()
}

struct BurnEvaluator<'a> {
    program: &'a Program,
    inputs: &'a Inputs,
    device: &'a Device,
    /// If false, the device is synchronised after each node, which prevents fusion.
    fuses: bool,
}

impl BurnEvaluator<'_> {
    /// Computes the `wanted` nodes from the inputs and the `known` values. Each value is moved into
    /// its last use, not cloned, so that burn may overwrite it in place.
    fn values(
        &self,
        wanted: &[usize],
        mut known: BTreeMap<usize, BurnValue>,
    ) -> Result<Vec<BurnValue>, Error> {
        let (mut uses, mut order) = (BTreeMap::<usize, usize>::new(), vec![]);
        wanted.iter().for_each(|&id| *uses.entry(id).or_default() += 1);
        for id in (0..self.program.nodes().len()).rev() {
            if uses.contains_key(&id) && !known.contains_key(&id) {
                let reads = self.reads(id);
                reads.iter().for_each(|&read| *uses.entry(read).or_default() += 1);
                order.push((id, reads));
            }
        }
        let mut take = |known: &mut BTreeMap<usize, BurnValue>, id: &usize| {
            let left = uses.get_mut(id).expect("each use is counted");
            *left -= 1;
            if *left == 0 { known.remove(id) } else { known.get(id).cloned() }
                .expect("it is computed before its uses")
        };
        for (id, reads) in order.into_iter().rev() {
            let operands = reads.iter().map(|read| (*read, take(&mut known, read))).collect();
            known.insert(id, self.value(&self.program.nodes()[id], operands)?);
        }
        Ok(wanted.iter().map(|id| take(&mut known, id)).collect())
    }

    /// The nodes whose tensors node `id` is computed from. Scalars are left out, since they are
    /// passed as numbers. A gradient reads all that is needed to rerun its forward pass.
    fn reads(&self, id: usize) -> Vec<usize> {
        let nodes = self.program.nodes();
        let all = match (nodes[id].op(), nodes[id].operands()) {
            (Op::Composite(Composite::Gradient), &[_, y, x, dy]) => {
                let between = self.between(x, y);
                let reads = between.iter().flat_map(|&id| self.reads(id));
                let reads = reads.filter(|read| !between.contains(read));
                return BTreeSet::from_iter(reads.chain([x, dy])).into_iter().collect();
            }
            _ => arguments(&nodes[id]),
        };
        all.iter().copied().filter(|&read| !matches!(nodes[read].op(), Op::Scalar(_))).collect()
    }

    /// The nodes after `x` that lie on a path from `x` to `y`.
    fn between(&self, x: usize, y: usize) -> BTreeSet<usize> {
        let nodes = self.program.nodes();
        let mut reached = BTreeSet::new();
        for (id, node) in nodes.iter().enumerate().take(y + 1).skip(x + 1) {
            if node.operands().iter().any(|operand| *operand == x || reached.contains(operand)) {
                reached.insert(id);
            }
        }
        let mut needed = BTreeSet::from([y]);
        for &id in reached.iter().rev() {
            if needed.contains(&id) {
                needed.extend(arguments(&nodes[id]));
            }
        }
        &reached & &needed
    }

    fn value(&self, node: &Node, operands: Vec<(usize, BurnValue)>) -> Result<BurnValue, Error> {
        let refusal = |error| {
            let (name, dtype, location) = (node.op().name(), node.dtype(), node.source_line());
            Error::new(format!("burn cannot run `{name}` in {dtype} ({location}):\n{error}"))
        };
        let value = match (node.op(), node.operands()) {
            _ if node.shape().len() > MAX_RANK => {
                Err(Error::new(format!("the adapter supports at most {MAX_RANK} axes")))
            }
            (Op::Composite(Composite::Gradient), &[_, y, x, dy]) => {
                self.gradient([y, x, dy], operands.into_iter().collect())
            }
            _ => {
                let values = operands.into_iter().map(|(_, value)| value);
                BurnNode::new(self.program, node, self.inputs, self.device, values).run()
            }
        };
        if !self.fuses {
            self.device.sync().map_err(|error| refusal(Error::new(error)))?;
        }
        value.map_err(refusal)
    }

    /// The gradient of `sum(y * dy)` with respect to `x`. It recomputes `y` from a copy of `x` that
    /// burn's autodiff tracks.
    fn gradient(
        &self,
        [y, x, dy]: [usize; 3],
        mut known: BTreeMap<usize, BurnValue>,
    ) -> Result<BurnValue, Error> {
        let nodes = self.program.nodes();
        let is_gradient = |&id: &usize| *nodes[id].op() == Op::Composite(Composite::Gradient);
        if self.between(x, y).iter().any(is_gradient) {
            bail!("its autodiff has no gradient of a gradient");
        }
        let dy = known[&dy].clone();
        with_rank!(nodes[x].shape().len(), D => {
            let tracked = known[&x].clone().tensor::<D, Float>().autodiff().require_grad();
            known.insert(x, tracked.clone().into());
            let result = self.values(&[y], known)?.remove(0);
            let gradients = with_rank!(nodes[y].shape().len(), R => {
                (result.tensor::<R, Float>() * dy.tensor::<R, Float>()).sum().backward()
            });
            let gradient = tracked.grad(&gradients).map(BurnValue::from);
            gradient.ok_or_else(|| Error::new("its autodiff gave no gradient"))
        })
    }
}

/// The operands of `node` that burn needs. A composite operation, such as attention, has the result
/// of its decomposition into simpler operations as its first operand. That is needed only if burn
/// does not run the composite natively.
pub(crate) fn arguments(node: &Node) -> &[usize] {
    match node.op() {
        Op::Composite(Composite::FakeQuant(_)) => node.operands(),
        Op::Composite(_) if is_native(node) => &node.operands()[1..],
        Op::Composite(_) => &node.operands()[..1],
        _ => node.operands(),
    }
}
