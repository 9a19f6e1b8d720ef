//! The operations, in a folder for each family.
//!
//! An operation's file has all that the library knows about it: its method of `Expr`, and an
//! implementation of `Operation` with its shape rule, its value, its rounding errors, its lowering
//! for the compiler, its gradient and its known faults. [`Op`] names it in a graph.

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
pub(crate) use indexing::places;
pub use lines::Reduction;
pub use op::{Op, class, edge, is_arithmetic};
pub use operation::{OpClass, Singularity, Sums};
pub(crate) use order::{InterchangeableRanks, Ranking};
pub use promotion::Operand;
pub use typing::TensorType;
pub use windows::{Conv, Pool, Sides, Window};
