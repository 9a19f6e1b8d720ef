//! Runs a launch: its grid of clusters, their blocks, and the blocks' warps.
//!
//! Without clusters, each block counts as a cluster of its own.

mod barrier;
mod card;
mod cluster;
mod collective;
mod context;
mod doubts;
mod grid;
mod launch;
mod report;
mod warp;

pub use barrier::{BarrierKind, Reduction};
pub use card::Card;
pub use cluster::{Block, Cluster};
pub use context::{Context, Stop};
pub use doubts::Substitute;
pub use grid::{Findings, Grid};
pub use launch::{Device, Dimensions, KernelLaunch};
pub use warp::Warp;
