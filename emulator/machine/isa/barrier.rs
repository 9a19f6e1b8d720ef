//! The barrier instructions of a warp, a block and a cluster. `run/barrier.rs` has their state.

use super::{Action, Collective, Decoded, Decoder, Offer, UNKNOWN};
use crate::lanes::{self, ALL};
use crate::ptx::Type;
use crate::run::{BarrierKind, Reduction};

pub fn decode(d: &mut Decoder<'_>) -> Decoded {
    if d.opcode == "bar" && d.flag("warp") {
        let members = d.all_of("sync").and_then(|()| d.source(Type::B32))?;
        // Bringing the lanes together is all that there is to do.
        return Ok(d.collective(members, None, |_, _, _| Ok(())));
    }
    let is_aligned = d.opcode == "bar" || d.flag("aligned");
    if d.flag("cluster") { of_cluster(d) } else { of_block(d, is_aligned) }
}

fn of_block(d: &mut Decoder<'_>, is_aligned: bool) -> Decoded {
    d.flag("cta");
    let mode = d.one_of("sync arrive red").ok_or(UNKNOWN)?;
    let reduction = match (mode, d.one_of("popc and or")) {
        ("red", Some("popc")) => {
            Some((Reduction::Count, d.ty_in("u32").and_then(|ty| d.result(ty))?))
        }
        ("red", Some(name)) => Some((
            if name == "and" { Reduction::All } else { Reduction::Any },
            d.ty_in("pred").and_then(|ty| d.result(ty))?,
        )),
        ("sync" | "arrive", None) => None,
        _ => return Err(UNKNOWN),
    };
    let number = d.source(Type::B32)?;
    let has_count = mode == "arrive" || d.operands().len() > usize::from(reduction.is_some());
    let count = has_count.then(|| d.source(Type::B32)).transpose()?;
    let offer = reduction
        .map(|_| d.operand().and_then(|operand| d.condition(operand)).map(Offer::Vote))
        .transpose()?;
    let (kind, members) = (
        BarrierKind { waits: mode != "arrive", is_aligned, reduction },
        d.constants.slot(ALL.into(), false),
    );
    let action = d.collective(members, offer, move |context, active, meeting| {
        let get = |slot| context.warp.registers.get(slot, lanes::first(active)) as usize;
        context.arrive(kind, get(number), count.map(get), active, meeting.votes())
    });
    Ok(match action {
        // The lanes of a warp may reach one barrier through its different spellings.
        Action::Collective(collective) => {
            Action::Collective(Collective { kind: "barrier".into(), ..*collective }.into())
        }
        other => other,
    })
}

/// An arrival with `.relaxed` orders memory here too, since kernels pair it with a fence.
fn of_cluster(d: &mut Decoder<'_>) -> Decoded {
    let waits = d.one_of("arrive wait").ok_or(UNKNOWN)? == "wait";
    d.one_of(if waits { "acquire" } else { "release relaxed" });
    let members = d.constants.slot(ALL.into(), false);
    Ok(d.collective(members, None, move |context, active, meeting| {
        match lanes::has(active, lanes::first(meeting.lanes)) {
            true if waits => context.wait_for_cluster(),
            true => context.arrive_in_cluster(),
            false => {}
        }
        Ok(())
    }))
}

#[cfg(test)]
mod tests {
    use crate::testing::Program;

    #[test]
    fn a_reduction_covers_the_whole_block() {
        let reduce = |operation: &str| {
            Program::new(&format!("setp.lt.u32 q, thread, 40; {operation}")).threads(70).results()
        };
        assert_eq!(reduce("bar.red.popc.u32 r, 0, !q"), [30; 70]);
        assert_eq!(reduce("bar.red.and.pred p, 0, q"), [0; 70]);
        assert_eq!(reduce("barrier.cta.red.or.aligned.pred p, 1, 96, q"), [1; 70]);
    }

    #[test]
    fn a_named_barrier_orders_only_the_warps_that_take_part() {
        let program = |threads| {
            Program::new(".shared .u32 s; setp.lt.u32 p, thread, 32; setp.ge.u32 q, thread, 64; @q bra READ;
                @p st.shared.u32 [s], 7; @p bar.arrive 1, 64; @!p bar.sync 1, 64; READ: ld.shared.u32 r, [s]").threads(threads)
        };
        assert_eq!(program(64).results(), [7; 64]);
        program(96).assert_fault("a read by thread (64, 0, 0)");
    }

    #[test]
    fn a_deadlock_says_where_each_warp_waits() {
        let program =
            Program::new("setp.lt.u32 p, thread, 32;\n@p bar.sync 1, 64;\n@!p bar.sync 2, 96")
                .threads(96);
        program.assert_fault("a deadlock in `k`:\nwarp 0 of block (0, 0, 0): at the barrier at line 2 of the PTX\nwarps 1, 2 of block (0, 0, 0): at the barrier at line 3");
    }

    #[test]
    fn a_cluster_shares_memory_between_its_barriers() {
        let program = |before: &str, after: &str| {
            Program::new(&format!(".shared .u32 s; mov.u32 a, %cluster_ctarank; st.shared.u32 [s], a; {before}
                xor.b32 a, a, 1; mapa.shared::cluster.u32 b, s, a; ld.shared::cluster.u32 r, [b]; {after} mov.b32 r, r")).blocks(2).cluster(2)
        };
        let barrier = "barrier.cluster.arrive; barrier.cluster.wait;";
        assert_eq!(program(barrier, barrier).results(), [1, 0]);
        program("bar.sync 0;", barrier).assert_fault("a race");
        program(barrier, "").assert_fault("which has exited");
    }
}
