//! The operations that a graph can contain, in one folder for each family.
//!
//! An operation's file holds all that the library knows about it: the method of `Expr` that adds it
//! to a graph, and its implementation of the trait `Operation`. That trait has the shape rule, the
//! eager result, the rounding rule, the lowering for the compiler, the gradient and the known
//! faults. To add an operation, start with its documentation in `operation.rs`.
//!
//! A graph stores each operation as a variant of [`Op`].

mod composite;
pub mod custom;
mod elementwise;
pub mod fault;
mod indexing;
pub(crate) mod lines;
pub(crate) mod moves;
mod op;
pub(crate) mod operation;
mod order;
mod prelude;
pub(crate) mod products;
mod promotion;
pub(crate) mod reads;
pub(crate) mod sources;
pub(crate) mod typing;
mod windows;

pub use composite::{Attention, AttentionForm, Composite};
pub use elementwise::{Binary, Bitwise, Compare, Unary};
pub(crate) use indexing::offsets;
pub use lines::Reduction;
pub use op::{Op, class, is_arithmetic, singularity};
pub use operation::{OpClass, Singularity, Sums};
pub(crate) use order::{InterchangeableRanks, Ranking};
pub use promotion::Operand;
pub use typing::TensorType;
pub use windows::{Conv, Pool, Sides, Window};
