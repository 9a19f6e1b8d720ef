//! Every operation on every built-in variant, in every dtype, on hard values and strided inputs.

mod elementwise;
mod layers;
mod movement;
mod reductions;
