//! Running a graph's nodes in turn, and its gradients with burn's autodiff.

use crate::convert::from_burn;
use crate::layers::is_own;
use crate::lower::BurnNode;
use crate::value::{BurnValue, MAX_RANK, with_kind, with_rank};
use burn::tensor::{Device, Float};
use std::collections::{BTreeMap, BTreeSet};
use tensor_parity::adapter;
use tensor_parity::graph::{Composite, Node, Op, Program};
use tensor_parity::{DType, Error, HostTensor, Inputs};

pub(crate) fn run(
    program: &Program,
    inputs: &Inputs,
    device: &Device,
    fuses: bool,
) -> Result<Vec<HostTensor>, Error> {
    let values = BurnEvaluator { program, inputs, device, fuses }
        .values(program.outputs(), BTreeMap::new())?;
    let to_host = |(value, &id): (BurnValue, &usize)| {
        let (shape, dtype) = (program.nodes()[id].shape(), program.nodes()[id].dtype());
        let x = with_rank!(shape.len(), D => with_kind!(dtype, K in [Float, Int, Bool] => from_burn(value.tensor::<D, K>())))?;
        let x = if shape.is_empty() && x.shape() == [1] {
            adapter::as_strided(&x, &[], &[], x.offset())
        } else {
            x
        };
        Ok(if dtype == DType::I64 && !x.dtype().is_float() { x.to_dtype(dtype) } else { x })
    };
    values.into_iter().zip(program.outputs()).map(to_host).collect()
}

struct BurnEvaluator<'a> {
    program: &'a Program,
    inputs: &'a Inputs,
    device: &'a Device,
    fuses: bool,
}

impl BurnEvaluator<'_> {
    /// The values of the `wanted` nodes, from those that are `known` and from the inputs.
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

    /// The nodes whose values a node is computed from. A scalar is passed as a number.
    fn reads(&self, id: usize) -> Vec<usize> {
        let nodes = self.program.nodes();
        let all = match (nodes[id].op(), nodes[id].operands()) {
            (Op::Composite(Composite::Gradient), &[_, y, x, dy]) => {
                let between = self.between(x, y);
                let reads = between
                    .iter()
                    .flat_map(|&id| self.reads(id))
                    .filter(|read| !between.contains(read));
                return BTreeSet::from_iter(reads.chain([x, dy])).into_iter().collect();
            }
            _ => arguments(&nodes[id]),
        };
        all.iter().copied().filter(|&read| !matches!(nodes[read].op(), Op::Scalar(_))).collect()
    }

    /// The nodes after `x` that lie on a way from it to `y`.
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
            let (name, dtype, location) = (node.op().name(), node.dtype(), node.location());
            Error::new(format!("burn cannot run `{name}` in {dtype} ({location}):\n{error}"))
        };
        let value = match (node.op(), node.operands()) {
            _ if node.shape().len() > MAX_RANK => {
                Err(Error::new(format!("it is given at most {MAX_RANK} axes")))
            }
            (Op::Composite(Composite::Gradient), &[_, y, x, dy]) => {
                self.gradient([y, x, dy], operands.into_iter().collect())
            }
            _ => BurnNode::new(
                self.program,
                node,
                self.inputs,
                self.device,
                operands.into_iter().map(|operand| operand.1),
            )
            .run(),
        };
        if !self.fuses {
            self.device.sync().map_err(|error| refusal(Error::new(error)))?;
        }
        value.map_err(refusal)
    }

    /// Computes `y` again from an `x` that burn tracks, and goes back from the sum of `y * dy`.
    fn gradient(
        &self,
        [y, x, dy]: [usize; 3],
        mut known: BTreeMap<usize, BurnValue>,
    ) -> Result<BurnValue, Error> {
        let nodes = self.program.nodes();
        if self
            .between(x, y)
            .iter()
            .any(|&id| *nodes[id].op() == Op::Composite(Composite::Gradient))
        {
            bail!("its autodiff has no gradient of a gradient");
        }
        let dy = known[&dy].clone();
        with_rank!(nodes[x].shape().len(), D => {
            let tracked = known[&x].clone().tensor::<D, Float>().autodiff().require_grad();
            known.insert(x, tracked.clone().into());
            let result = self.values(&[y], known)?.remove(0);
            let gradients = with_rank!(nodes[y].shape().len(), R => (result.tensor::<R, Float>() * dy.tensor::<R, Float>()).sum().backward());
            tracked.grad(&gradients).map(BurnValue::from).ok_or_else(|| Error::new("its autodiff gave no gradient"))
        })
    }
}

/// The operands that burn gets. A composite's first spells it out, for when burn has no operation for it.
pub(crate) fn arguments(node: &Node) -> &[usize] {
    match node.op() {
        Op::Composite(Composite::FakeQuant(_)) => node.operands(),
        Op::Composite(_) if is_own(node) => &node.operands()[1..],
        Op::Composite(_) => &node.operands()[..1],
        _ => node.operands(),
    }
}
