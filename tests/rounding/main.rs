//! Tests that the rounding budget is *tight*: correct kernels pass, and a few times their error
//! does not.

mod algorithms;
mod attention;
mod blocks;
#[path = "../support/cases.rs"]
#[allow(dead_code, reason = "other targets use the rest")]
mod cases;
mod elementwise;
mod experts;
mod fast_math;
mod judging;
mod lines;
mod long_sums;
mod lost_digits;
mod networks;
mod optimisers;
mod products;
mod recurrences;
mod tensor_cores;
mod ties;

use blocks::*;
use cases::*;
use judging::*;
