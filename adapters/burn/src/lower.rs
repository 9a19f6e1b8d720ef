//! Translates each graph operation into burn calls, as a burn user would write it.
//!
//! burn's tensors have their rank and kind in their type, which here are the parameters `D` and
//! `K`. A `slot` is an operand index.

use crate::convert::{burn_type, kind, to_burn};
use crate::evaluate::arguments;
use crate::layers::is_native;
use crate::value::{BurnValue, dims, with_kind, with_rank};
use burn::tensor::kind::{Basic, Kind, Numeric, Ordered};
use burn::tensor::ops::PadMode;
use burn::tensor::{
    Bool, DType as BurnType, Device, Float, FloatDType, IndexingUpdateOp, Int, IntDType, Tensor,
    activation,
};
use std::array::from_fn;
use tensor_parity::graph::{
    Binary, Bitwise, Compare, Composite, Node, Op, Program, Reduction, Unary,
};
use tensor_parity::{Error, Inputs};

/// A node that is being run, with the values of its operands.
pub(crate) struct BurnNode<'a> {
    pub node: &'a Node,
    inputs: &'a Inputs,
    pub device: &'a Device,
    pub operands: Vec<&'a Node>,
    /// The value of each operand. It is `None` for a scalar, and after the value has been taken.
    values: Vec<Option<BurnValue>>,
}

impl<'a> BurnNode<'a> {
    pub fn new(
        program: &'a Program,
        node: &'a Node,
        inputs: &'a Inputs,
        device: &'a Device,
        mut values: impl Iterator<Item = BurnValue>,
    ) -> Self {
        let operands = Vec::from_iter(arguments(node).iter().map(|&id| &program.nodes()[id]));
        let is_tensor = |operand: &Node| !matches!(operand.op(), Op::Scalar(_));
        let values = operands.iter().map(|x| is_tensor(x).then(|| values.next())?).collect();
        Self { node, inputs, device, operands, values }
    }

    pub fn run(mut self) -> Result<BurnValue, Error> {
        burn_type(self.node.dtype(), self.device)?;
        with_rank!(self.node.shape().len(), D => self.run_at_rank::<D>())
    }

    fn scalar(&self, slot: usize) -> Option<f64> {
        if let Op::Scalar(value) = *self.operands[slot].op() { Some(value) } else { None }
    }

    /// Moves the value of operand number `slot` out, which can be done only once. A scalar becomes
    /// a tensor.
    pub fn value<K: Basic + 'static>(&mut self, slot: usize) -> Result<BurnValue, Error> {
        match self.values[slot].take() {
            Some(value) => Ok(value),
            None => self.constant::<K>(self.operands[slot]),
        }
    }

    fn constant<K: Basic + 'static>(&self, node: &Node) -> Result<BurnValue, Error> {
        let Op::Scalar(value) = *node.op() else { unreachable!("an operand is taken once") };
        let dtype = burn_type(node.dtype(), self.device)?;
        Ok(Tensor::<1, K>::full([1], value, (self.device, dtype)).into())
    }

    /// Moves operand number `slot` out, as a tensor of rank `D`.
    pub fn take<const D: usize, K: Basic + 'static>(
        &mut self,
        slot: usize,
    ) -> Result<Tensor<D, K>, Error> {
        Ok(self.value::<K>(slot)?.tensor())
    }

    /// Moves operand number `slot` out and expands it to the result's shape, for a burn operation
    /// that does not broadcast.
    fn spread<const D: usize, K: Basic + 'static>(
        &mut self,
        slot: usize,
    ) -> Result<Tensor<D, K>, Error> {
        let (x, shape) = (self.take::<D, K>(slot)?, dims(self.node.shape()));
        Ok(if x.shape() == shape { x } else { x.expand(shape) })
    }

    fn run_at_rank<const D: usize>(&mut self) -> Result<BurnValue, Error> {
        let (node, dtype) = (self.node, self.node.dtype());
        let from = self.operands.first().map_or(dtype, |first| first.dtype());
        Ok(match *node.op() {
            Op::Scalar(_) => {
                with_kind!(dtype, K in [Float, Int, Bool] => self.constant::<K>(node)?)
            }
            Op::Arange => self.indices(Tensor::arange(0..node.shape()[0] as i64, self.device))?,
            Op::Unary(function) if dtype.is_float() => {
                unary(function, self.take::<D, Float>(0)?)?.into()
            }
            Op::Binary(Binary::Pow) => match self.scalar(1) {
                Some(exponent) => self.take::<D, Float>(0)?.powf_scalar(exponent).into(),
                None => self.take::<D, Float>(0)?.powf(self.take(1)?).into(),
            },
            Op::Binary(function) if kind(dtype) == Kind::Bool => {
                let (a, b) = (self.spread::<D, Bool>(0)?, self.spread(1)?);
                if function == Binary::Maximum { a.bool_or(b) } else { a.bool_and(b) }.into()
            }
            Op::Bitwise(function) => {
                bitwise(function, self.spread::<D, Int>(0)?, self.spread(1)?)?.into()
            }
            // A straight-through estimator: the gradient goes to the unquantised operand unchanged.
            Op::Composite(Composite::FakeQuant(_)) => {
                let (rounded, x) = (self.take::<D, Float>(0)?, self.take::<D, Float>(1)?);
                if x.is_tracked() { rounded.detach() + (x.clone() - x.detach()) } else { rounded }
                    .into()
            }
            Op::Composite(Composite::Detached) if self.node.dtype().is_float() => {
                self.take::<D, Float>(0)?.detach().into()
            }
            Op::Cast => self.cast::<D>()?,
            Op::Compare(Compare::Eq | Compare::Ne) => {
                with_kind!(from, K in [Float, Int, Bool] => self.basic::<D, K>()?)
            }
            Op::Compare(_)
            | Op::Reduce { .. }
            | Op::Sort { .. }
            | Op::Unary(_)
            | Op::Binary(_)
            | Op::Cumsum { .. }
            | Op::Pad { .. }
            | Op::Composite(Composite::Tril(_) | Composite::Triu(_))
                if kind(from) != Kind::Bool =>
            {
                with_kind!(from, K in [Float, Int] => self.numeric::<D, K>()?)
            }
            Op::Softmax { .. }
            | Op::Norm { .. }
            | Op::Matmul
            | Op::Conv2d { .. }
            | Op::MaxPool2d(_)
            | Op::AvgPool2d(_)
            | Op::Composite(Composite::Attention(_) | Composite::Logsumexp(_)) => {
                self.layer::<D>()?
            }
            _ => with_kind!(dtype, K in [Float, Int, Bool] => self.basic::<D, K>()?),
        })
    }

    /// Runs the node if its operation is one that burn has for floats, integers and masks alike.
    fn basic<const D: usize, K: Basic + 'static>(&mut self) -> Result<BurnValue, Error> {
        let (node, shape) = (self.node, self.node.shape());
        let update = |adds| if adds { IndexingUpdateOp::Add } else { IndexingUpdateOp::Assign };
        let result: Tensor<D, K> = match *node.op() {
            Op::Input(_) => to_burn(&self.inputs[node.name().unwrap_or_default()], self.device)?,
            Op::Compare(relation @ (Compare::Eq | Compare::Ne)) => {
                let x = self.spread::<D, K>(0)?;
                let mask = match (relation, self.scalar(1)) {
                    (Compare::Eq, Some(c)) => x.equal_scalar(c),
                    (Compare::Eq, None) => x.equal(self.spread(1)?),
                    (_, Some(c)) => x.not_equal_scalar(c),
                    (_, None) => x.not_equal(self.spread(1)?),
                };
                return Ok(mask.into());
            }
            Op::Where => match (self.spread::<D, Bool>(0)?, self.scalar(1), self.scalar(2)) {
                (mask, Some(value), _) => self.spread::<D, K>(2)?.mask_fill(mask, value),
                (mask, _, Some(value)) => self.spread::<D, K>(1)?.mask_fill(mask.bool_not(), value),
                (mask, ..) => self.spread::<D, K>(2)?.mask_where(mask, self.spread(1)?),
            },
            Op::IndexSelect { axis } => self.take::<D, K>(0)?.select(axis, self.take(1)?),
            Op::Gather { axis } => self.take::<D, K>(0)?.gather(axis, self.take(1)?),
            Op::Scatter { axis, adds } => {
                self.take::<D, K>(0)?.scatter(axis, self.take(1)?, self.take(2)?, update(adds))
            }
            Op::Composite(Composite::IndexAdd(axis)) => {
                let x = self.take::<D, K>(0)?;
                x.select_assign(axis, self.take(1)?, self.take(2)?, IndexingUpdateOp::Add)
            }
            Op::Reshape => self.value::<K>(0)?.reshaped(shape),
            Op::Broadcast => self.spread(0)?,
            Op::Permute { ref order } => {
                let order: [_; D] = from_fn(|axis| order.get(axis).copied().unwrap_or(0));
                self.take::<D, K>(0)?.permute(order)
            }
            Op::Narrow { axis, start } => self.take::<D, K>(0)?.narrow(axis, start, shape[axis]),
            Op::Cat { axis } => {
                let parts = (0..self.operands.len()).map(|slot| self.take(slot));
                Tensor::cat(parts.collect::<Result<_, _>>()?, axis)
            }
            Op::Composite(_) if !is_native(node) => self.take(0)?,
            _ => {
                let dtype = self.operands.first().unwrap_or(&node).dtype();
                bail!("it has no such operation on {dtype}")
            }
        };
        Ok(result.into())
    }

    /// Runs the node if its operation is one that burn has for floats and integers, but not for
    /// masks.
    fn numeric<const D: usize, K: Ordered + 'static>(&mut self) -> Result<BurnValue, Error> {
        let shape = self.node.shape();
        let result: Tensor<D, K> = match *self.node.op() {
            Op::Binary(function) => self.binary(function)?,
            Op::Compare(relation) => return Ok(self.order::<D, K>(relation)?.into()),
            Op::Reduce { kind: Reduction::Var { correction }, axis } => {
                match (self.take::<D, Float>(0)?, correction) {
                    (x, 0) => return Ok(x.var_bias(axis).into()),
                    (x, 1) => return Ok(x.var(axis).into()),
                    _ => bail!("its variance has a correction of 0 or 1"),
                }
            }
            ref op => match (op, self.take::<D, K>(0)?) {
                (Op::Unary(Unary::Neg), x) => x.neg(),
                (Op::Unary(Unary::Abs), x) => x.abs(),
                (Op::Unary(Unary::Sqr), x) => x.clone() * x,
                (Op::Unary(Unary::Relu), x) => x.clamp_min(0),
                (&Op::Reduce { kind: Reduction::Sum, axis }, x) => x.sum_dim(axis),
                (&Op::Reduce { kind: Reduction::Mean, axis }, x) => x.mean_dim(axis),
                (&Op::Reduce { kind: Reduction::Max, axis }, x) => x.max_dim(axis),
                (&Op::Reduce { kind: Reduction::Min, axis }, x) => x.min_dim(axis),
                (&Op::Reduce { kind: Reduction::Argmax, axis }, x) => {
                    return self.indices(x.argmax(axis));
                }
                (&Op::Cumsum { axis }, x) => x.cumsum(axis),
                (&Op::Sort { axis, descending: true, ids: false }, x) => x.topk(shape[axis], axis),
                (&Op::Sort { axis, descending: true, ids: true }, x) => {
                    return self.indices(x.topk_with_indices(shape[axis], axis).1);
                }
                (&Op::Sort { axis, ids: false, .. }, x) => {
                    x.sort(axis).narrow(axis, 0, shape[axis])
                }
                (&Op::Sort { axis, ids: true, .. }, x) => {
                    return self.indices(x.argsort(axis).narrow(axis, 0, shape[axis]));
                }
                (&Op::Pad { axis, before, value }, x) => self.pad(x, axis, before, value),
                (&Op::Composite(Composite::Tril(diagonal)), x) => x.tril(diagonal as i64),
                (&Op::Composite(Composite::Triu(diagonal)), x) => x.triu(diagonal as i64),
                _ => bail!("it has no such operation"),
            },
        };
        Ok(result.into())
    }

    /// Casts indices, which burn returns in the device's default integer type, to the node's dtype.
    fn indices<const D: usize>(&self, positions: Tensor<D, Int>) -> Result<BurnValue, Error> {
        Ok(positions.cast(IntDType::from(burn_type(self.node.dtype(), self.device)?)).into())
    }

    fn binary<const D: usize, K: Ordered + 'static>(
        &mut self,
        function: Binary,
    ) -> Result<Tensor<D, K>, Error> {
        Ok(match (function, self.scalar(0), self.scalar(1)) {
            (Binary::Add, _, Some(c)) => self.take::<D, K>(0)?.add_scalar(c),
            (Binary::Sub, _, Some(c)) => self.take::<D, K>(0)?.sub_scalar(c),
            (Binary::Mul, _, Some(c)) => self.take::<D, K>(0)?.mul_scalar(c),
            (Binary::Div, _, Some(c)) => self.take::<D, K>(0)?.div_scalar(c),
            (Binary::Maximum, _, Some(c)) => self.take::<D, K>(0)?.clamp_min(c),
            (Binary::Minimum, _, Some(c)) => self.take::<D, K>(0)?.clamp_max(c),
            (Binary::Add, Some(c), _) => c + self.take::<D, K>(1)?,
            (Binary::Sub, Some(c), _) => c - self.take::<D, K>(1)?,
            (Binary::Mul, Some(c), _) => c * self.take::<D, K>(1)?,
            (Binary::Add, ..) => self.take::<D, K>(0)? + self.take::<D, K>(1)?,
            (Binary::Sub, ..) => self.take::<D, K>(0)? - self.take::<D, K>(1)?,
            (Binary::Mul, ..) => self.take::<D, K>(0)? * self.take::<D, K>(1)?,
            (Binary::Div, ..) => self.take::<D, K>(0)? / self.take::<D, K>(1)?,
            (Binary::Maximum, ..) => self.spread::<D, K>(0)?.max_pair(self.spread(1)?),
            (Binary::Minimum, ..) => self.spread::<D, K>(0)?.min_pair(self.spread(1)?),
            _ => bail!("it has no such function"),
        })
    }

    fn order<const D: usize, K: Ordered + 'static>(
        &mut self,
        relation: Compare,
    ) -> Result<Tensor<D, Bool>, Error> {
        let x = self.take::<D, K>(0)?;
        Ok(match (relation, self.scalar(1)) {
            (Compare::Lt, Some(c)) => x.lower_scalar(c),
            (Compare::Le, Some(c)) => x.lower_equal_scalar(c),
            (Compare::Gt, Some(c)) => x.greater_scalar(c),
            (Compare::Ge, Some(c)) => x.greater_equal_scalar(c),
            (Compare::Lt, None) => x.lower(self.take(1)?),
            (Compare::Le, None) => x.lower_equal(self.take(1)?),
            (Compare::Gt, None) => x.greater(self.take(1)?),
            (Compare::Ge, None) => x.greater_equal(self.take(1)?),
            _ => bail!("it has no such comparison"),
        })
    }

    /// burn's `pad` takes an `f32` value, so an f64 tensor is padded by concatenation if f32 cannot
    /// hold the value.
    fn pad<const D: usize, K: Numeric>(
        &self,
        x: Tensor<D, K>,
        axis: usize,
        before: usize,
        value: f64,
    ) -> Tensor<D, K> {
        let after = self.node.shape()[axis] - before - x.dims()[axis];
        if x.dtype() != BurnType::F64 || f64::from(value as f32) == value {
            let sides: [_; D] = from_fn(|at| if at == axis { (before, after) } else { (0, 0) });
            return x.pad(sides, PadMode::Constant(value as f32));
        }
        let border = |len| {
            let shape: [_; D] = from_fn(|at| if at == axis { len } else { x.dims()[at] });
            Tensor::full(shape, value, (self.device, x.dtype()))
        };
        Tensor::cat(vec![border(before), x.clone(), border(after)], axis)
    }

    fn cast<const D: usize>(&mut self) -> Result<BurnValue, Error> {
        let (from, to) = (self.operands[0].dtype(), self.node.dtype());
        let target = burn_type(to, self.device)?;
        Ok(match kind(to) {
            Kind::Float => with_kind!(from, K in [Float, Int, Bool] => {
                self.take::<D, K>(0)?.cast(FloatDType::from(target)).into()
            }),
            Kind::Int => with_kind!(from, K in [Float, Int, Bool] => {
                self.take::<D, K>(0)?.cast(IntDType::from(target)).into()
            }),
            Kind::Bool => {
                with_kind!(from, K in [Float, Int] => self.take::<D, K>(0)?.bool().into())
            }
        })
    }
}

fn unary<const D: usize>(function: Unary, x: Tensor<D>) -> Result<Tensor<D>, Error> {
    Ok(match function {
        Unary::Neg => x.neg(),
        Unary::Abs => x.abs(),
        Unary::Sqr => x.square(),
        Unary::Sqrt => x.sqrt(),
        Unary::Rsqrt => x.sqrt().recip(),
        Unary::Recip => x.recip(),
        Unary::Exp => x.exp(),
        Unary::Log => x.log(),
        Unary::Sin => x.sin(),
        Unary::Cos => x.cos(),
        Unary::Tanh => x.tanh(),
        Unary::Erf => x.erf(),
        Unary::Sigmoid => activation::sigmoid(x),
        Unary::Relu => activation::relu(x),
        Unary::Silu => activation::silu(x),
        Unary::Gelu => activation::gelu(x),
        Unary::GeluTanh => activation::gelu_approximate(x),
        Unary::Floor => x.floor(),
        Unary::Ceil => x.ceil(),
        Unary::Round => x.round(),
        _ => bail!("it has no such function"),
    })
}

fn bitwise<const D: usize>(
    function: Bitwise,
    a: Tensor<D, Int>,
    b: Tensor<D, Int>,
) -> Result<Tensor<D, Int>, Error> {
    Ok(match function {
        Bitwise::And => a.bitwise_and(b),
        Bitwise::Or => a.bitwise_or(b),
        Bitwise::Xor => a.bitwise_xor(b),
        Bitwise::Shl => a.bitwise_left_shift(b),
        Bitwise::Shr => a.bitwise_right_shift(b),
        _ => bail!("it has no such function"),
    })
}
