//! The names that nearly every operation uses. An operation's file imports them all at once.

pub(crate) use super::fault::{Fault, FaultSite, FaultyStep};
pub(crate) use super::operation::{
    EagerStep, ExactStep, GradientStep, OpInfo, Operation, array, computed,
};
pub(crate) use super::promotion::floats;
pub(crate) use super::reads::{
    BatchedOperands, Dependencies, MixedAxes, OperandElement, OutputElement, ReadsAligned,
    ReadsAlongAxis,
};
pub(crate) use super::typing::{TypeCheck, same_dtype};
pub(crate) use super::{
    Binary, Composite, Op, OpClass, Operand, Singularity, Sums, TensorType, Unary,
};
pub(crate) use crate::graph::Expr;
pub(crate) use crate::primitives::index::IndexExpr;
pub(crate) use crate::primitives::{PrimitiveGraph, PrimitiveKind, ScalarFunction};
pub(crate) use crate::rounding::local::LocalError;
pub(crate) use crate::rounding::samples::pointwise::{map, pointwise};
pub(crate) use crate::rounding::{Estimate, NodePrecision};
pub(crate) use crate::tensor::movement::{Rearrangement, Shaped};
pub(crate) use crate::tensor::real::Real;
pub(crate) use crate::tensor::{dtype, float, movement, shape};
pub(crate) use crate::{DType, HostTensor, Result, bail, ensure};
pub(crate) use std::sync::Arc;
