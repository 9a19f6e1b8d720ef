//! Correct kernels that compute as published libraries do, to measure the rate of false alarms.
//!
//! They were written from the user documentation alone, without reading the code of the rounding
//! budget. Each kernel has one test for each dtype that its library runs it in. Do not change a
//! kernel or its inputs to make it pass: that would hide the false alarm that it measures.

mod buffers;
mod elementary;
mod lanes;

mod activations;
mod attention;
mod convolution;
mod matmul;
mod norms;
mod optimisers;
mod quantisers;
mod reductions;
mod rope;
mod routing;
mod softmax;
mod sorting;
