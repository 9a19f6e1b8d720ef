//! The special registers, such as `%tid.x`.

use super::{Action, Decoded, Decoder};
use crate::lanes::{self, ALL, WARP};
use crate::link::SharedLayout;
use crate::ptx::{Operand, Type};
use crate::run::Context;

/// How far the clock advances each time that it is read. It has nothing to do with speed.
const CLOCK_STEP: u64 = 1000;

enum Register {
    Thread,
    OfLane(fn(u32) -> u32),
    OfWarp(fn(&Context<'_, '_>, usize) -> usize),
    Clock { shift: u32 },
}

/// Decodes a `mov` or a `cvt` that reads a special register. Returns `None` for any other.
pub fn decode(d: &mut Decoder<'_>, ty: Type) -> Decoded<Option<Action>> {
    let &[_, Operand::Name(name, suffix)] = d.operands() else { return Ok(None) };
    let axis = ["x", "y", "z"].iter().position(|axis| Some(*axis) == suffix);
    let found = match (axis, suffix) {
        (Some(_), _) => with_axis(name),
        (None, None) => without_axis(name),
        (None, Some(_)) => None,
    };
    let (Some(register), axis) = (found, axis.unwrap_or(0)) else { return Ok(None) };
    let (result, _) = (d.operand().and_then(|result| d.any_result(result, ty))?, d.operand()?);
    Ok(Some(Action::effect(move |context, active| {
        let values = match register {
            Register::Thread => {
                context.grid.thread_indices[context.warp.index][axis].map(u64::from)
            }
            Register::OfLane(value) => lanes::row(|lane| value(lane as u32).into()),
            Register::OfWarp(value) => [value(context, axis) as u64; WARP],
            Register::Clock { shift } => {
                context.warp.clock += CLOCK_STEP;
                [context.warp.clock >> shift; WARP]
            }
        };
        context.warp.registers.write(result, &values, active);
        Ok(())
    })))
}

fn with_axis(name: &str) -> Option<Register> {
    Some(Register::OfWarp(match name {
        "%tid" => return Some(Register::Thread),
        "%ntid" => |c, axis| c.grid.launch.dimensions.block[axis],
        "%ctaid" => |c, axis| c.block().index[axis],
        "%nctaid" => |c, axis| c.grid.launch.dimensions.grid[axis],
        "%clusterid" => |c, axis| c.block().index[axis] / c.grid.cluster_shape[axis],
        "%nclusterid" => |c, axis| c.grid.clusters()[axis],
        "%cluster_ctaid" => |c, axis| c.block().index[axis] % c.grid.cluster_shape[axis],
        "%cluster_nctaid" => |c, axis| c.grid.cluster_shape[axis],
        _ => return None,
    }))
}

fn without_axis(name: &str) -> Option<Register> {
    use Register::{Clock, OfLane, OfWarp};
    Some(match name {
        "%laneid" => OfLane(|lane| lane),
        "%lanemask_eq" => OfLane(|lane| 1 << lane),
        "%lanemask_lt" => OfLane(|lane| !(ALL << lane)),
        "%lanemask_le" => OfLane(|lane| !(ALL << lane << 1)),
        "%lanemask_ge" => OfLane(|lane| ALL << lane),
        "%lanemask_gt" => OfLane(|lane| ALL << lane << 1),
        "%warpid" => OfWarp(|c, _| c.warp.index),
        "%nwarpid" => OfWarp(|c, _| c.grid.card.threads_per_multiprocessor / WARP),
        "%smid" => OfWarp(|c, _| c.block_number() as usize % c.grid.card.multiprocessors),
        "%nsmid" => OfWarp(|c, _| c.grid.card.multiprocessors),
        "%cluster_ctarank" => OfWarp(|c, _| c.warp.rank),
        "%cluster_nctarank" => OfWarp(|c, _| c.grid.cluster_size as usize),
        "%is_explicit_cluster" => {
            OfWarp(|c, _| usize::from(c.grid.launch.dimensions.cluster.is_some()).wrapping_neg())
        }
        "%dynamic_smem_size" => OfWarp(|c, _| c.grid.launch.dimensions.shared_bytes),
        "%total_smem_size" => {
            OfWarp(|c, _| c.grid.kernel.shared.static_bytes + c.grid.launch.dimensions.shared_bytes)
        }
        // Cooperative groups keep their tiles of several warps in the system's shared memory.
        "%reserved_smem_offset_1" => OfWarp(|_, _| SharedLayout::RESERVED.start),
        // Cooperative groups find the grid's barrier through these two.
        "%envreg1" => OfWarp(|c, _| (c.grid.workspace >> 32) as usize),
        "%envreg2" => OfWarp(|c, _| c.grid.workspace as usize),
        "%clock" | "%clock64" | "%globaltimer" | "%globaltimer_lo" => Clock { shift: 0 },
        "%clock_hi" | "%globaltimer_hi" => Clock { shift: 32 },
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use crate::testing::assert_lanes;

    #[test]
    fn each_lane_knows_its_place() {
        assert_lanes("mov.u32 r, %tid.x", |lane| lane);
        assert_lanes("cvt.u64.u32 d, %ntid.x", |_| 32);
        assert_lanes("mov.u32 r, %lanemask_le", |lane| (2 << lane) - 1);
        assert_lanes("mov.u32 r, %lanemask_gt", |lane| !((2 << lane) - 1));
        assert_lanes("mov.u32 r, %nctaid.z", |_| 1);
    }
}
