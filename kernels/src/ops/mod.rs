//! The operations, in a folder for each family.
//!
//! Each is a type with everything that `Operation` asks for: its shape rule, its value, how it may round, and
//! how it is written in primitives. [`Op`] names it in a graph.

mod composite;
pub mod custom;
mod elementwise;
mod indexing;
pub(crate) mod lines;
pub(crate) mod moves;
mod op;
pub(crate) mod operation;
mod order;
pub(crate) mod products;
pub(crate) mod reads;
pub(crate) mod sources;
pub(crate) mod typing;
mod windows;

pub use composite::{AttentionForm, Composite};
pub use elementwise::{Binary, Bitwise, Compare, Unary};
pub(crate) use indexing::places;
pub use lines::Reduction;
pub use op::{Op, class, edge, is_arithmetic};
pub use operation::{OpClass, Singularity};
pub(crate) use order::{InterchangeableRanks, Ranking};
pub use typing::TensorType;
pub use windows::Window;
