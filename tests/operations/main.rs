//! Every operation on every built-in variant, in every dtype, on hard values and strided inputs.

mod attention;
mod elementwise;
mod gradients;
mod indexing;
mod integers;
mod layers;
mod movement;
mod quantised;
mod reductions;
