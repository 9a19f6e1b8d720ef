//! Instructions that exchange values between the lanes of a warp.

use super::{Action, Decoded, Decoder, Offer, UNKNOWN, require};
use crate::lanes::{self, WARP};
use crate::ptx::Type;

pub fn decode(d: &mut Decoder<'_>) -> Decoded {
    if d.opcode == "activemask" {
        let result = d.ty_in("b32").and_then(|ty| d.result(ty))?;
        return Ok(Action::compute(move |registers, active| {
            registers.set_row(result.index, &[active; WARP], active)
        }));
    }
    require(d.flag("sync"))?;
    match d.opcode {
        "shfl" => shuffle(d),
        "vote" => vote(d),
        "match" => find_matches(d),
        "redux" => reduce(d),
        _ => elect(d),
    }
}

fn shuffle(d: &mut Decoder<'_>) -> Decoded {
    let (mode, ty) = (d.one_of("up down bfly idx").ok_or(UNKNOWN)?.as_bytes()[0], d.ty_in("b32")?);
    let ((result, in_range), value) = (d.result_and_predicate(ty)?, d.source(ty)?);
    let (distance, limits, members) = (d.source(ty)?, d.source(ty)?, d.source(ty)?);
    Ok(d.collective(members, Some(Offer::Value(value)), move |context, active, meeting| {
        let registers = &context.warp.registers;
        let (distance, limits) =
            (registers.row::<u32>(distance.index), registers.row::<u32>(limits.index));
        // Each lane's source, or -1 if that lies outside the lane's segment.
        let sources = lanes::row(|lane| {
            let (own, distance, segment) =
                (lane as i32, (distance[lane] % 32) as i32, (limits[lane] >> 8) as i32 & 31);
            let bound = own & segment | limits[lane] as i32 & 31 & !segment;
            let source = match mode {
                b'u' => own - distance,
                b'd' => own + distance,
                b'b' => own ^ distance,
                _ => own & segment | distance & !segment,
            };
            if mode == b'u' && source >= bound || mode != b'u' && source <= bound {
                source
            } else {
                -1
            }
        });
        let source =
            |lane: usize| if sources[lane] < 0 { lane } else { sources[lane] as usize % WARP };
        let mut values = lanes::row(|lane| meeting.offers[source(lane)] as u32);
        let absent = if meeting.lanes == lanes::ALL {
            0
        } else {
            active & lanes::select(|lane| !lanes::has(meeting.lanes, source(lane)))
        };
        if absent != 0 {
            let (filler, lane) = (u32::from(context.filler()) * 0x10001, lanes::first(absent));
            lanes::each(absent).for_each(|lane| values[lane] = filler);
            context.note_undefined(lane, |_| {
                format!("a shuffle's value from lane {}, which takes no part", source(lane))
            });
        }
        context.warp.registers.set_row(result.index, &values, active);
        in_range.inspect(|&slot| {
            context.warp.registers.set_predicate(
                slot,
                lanes::select(|lane| sources[lane] >= 0),
                active,
            )
        });
        Ok(())
    }))
}

fn vote(d: &mut Decoder<'_>) -> Decoded {
    let mode = d.one_of("all any uni ballot").ok_or(UNKNOWN)?;
    let outcome: fn(u32, u32) -> u32 = match mode {
        "all" => |votes, voters| u32::from(votes == voters).wrapping_neg(),
        "any" => |votes, _| u32::from(votes != 0).wrapping_neg(),
        "uni" => |votes, voters| u32::from(votes == 0 || votes == voters).wrapping_neg(),
        _ => |votes, _| votes,
    };
    let result =
        d.ty_in(if mode == "ballot" { "b32" } else { "pred" }).and_then(|ty| d.result(ty))?;
    let (condition, members) =
        (d.operand().and_then(|operand| d.condition(operand))?, d.source(Type::B32)?);
    Ok(d.collective(members, Some(Offer::Vote(condition)), move |context, active, meeting| {
        context.warp.registers.set_row(
            result.index,
            &[outcome(meeting.votes(), meeting.lanes); WARP],
            active,
        );
        Ok(())
    }))
}

fn find_matches(d: &mut Decoder<'_>) -> Decoded {
    let (needs_all, ty) = (d.one_of("any all").ok_or(UNKNOWN)? == "all", d.ty_in("b32 b64")?);
    let ((result, all_match), value, members) =
        (d.result_and_predicate(Type::B32)?, d.source(ty)?, d.source(Type::B32)?);
    Ok(d.collective(members, Some(Offer::Value(value)), move |context, active, meeting| {
        for (_, same) in lanes::groups(meeting.offers, meeting.lanes) {
            let (registers, is_all) = (&mut context.warp.registers, same == meeting.lanes);
            registers.set_row(
                result.index,
                &[if is_all || !needs_all { same } else { 0 }; WARP],
                active & same,
            );
            all_match.inspect(|&slot| {
                registers.set_predicate(slot, if is_all { same } else { 0 }, active & same)
            });
        }
        Ok(())
    }))
}

fn reduce(d: &mut Decoder<'_>) -> Decoded {
    let combine: fn(i128, i128) -> i128 = match d.one_of("add min max and or xor").ok_or(UNKNOWN)? {
        "add" => |a, b| a + b,
        "min" => i128::min,
        "max" => i128::max,
        "and" => |a, b| a & b,
        "or" => |a, b| a | b,
        _ => |a, b| a ^ b,
    };
    let ty = d.ty_in("u32 s32 b32")?;
    let (result, value, members) = (d.result(ty)?, d.source(ty)?, d.source(Type::B32)?);
    Ok(d.collective(members, Some(Offer::Value(value)), move |context, active, meeting| {
        let total =
            lanes::each(meeting.lanes).map(|lane| ty.integer(meeting.offers[lane])).reduce(combine);
        context.warp.registers.set_row(result.index, &[total.unwrap_or(0) as u32; WARP], active);
        Ok(())
    }))
}

fn elect(d: &mut Decoder<'_>) -> Decoded {
    let ((result, is_leader), members) = (d.result_and_predicate(Type::B32)?, d.source(Type::B32)?);
    let is_leader = is_leader.ok_or(UNKNOWN)?;
    Ok(d.collective(members, None, move |context, active, meeting| {
        let leader = lanes::first(meeting.lanes);
        context.warp.registers.set_row(result.index, &[leader as u32; WARP], active);
        context.warp.registers.set_predicate(is_leader, 1 << leader, active);
        Ok(())
    }))
}

#[cfg(test)]
mod tests {
    use crate::testing::{assert_fault, assert_lanes};

    #[test]
    fn a_shuffle_stays_within_its_segment() {
        assert_lanes("shfl.sync.down.b32 r, lane, 3, 31, -1", |lane| {
            if lane < 29 { lane + 3 } else { lane }
        });
        assert_lanes("shfl.sync.up.b32 r, lane, 3, 0x1800, -1", |lane| {
            if lane % 8 >= 3 { lane - 3 } else { lane }
        });
        assert_lanes("shfl.sync.idx.b32 r, lane, 9, 0x181f, -1", |lane| lane / 8 * 8 + 1);
        assert_lanes("shfl.sync.bfly.b32 r, lane, 16, 0x101f, -1", |lane| lane % 16);
        assert_lanes("shfl.sync.down.b32 r|p, lane, 1, 0x101f, -1; mov.pred p, p", |lane| {
            (lane % 16 < 15).into()
        });
    }

    #[test]
    fn votes_matches_and_reductions_see_their_members() {
        let odd = "and.b32 a, lane, 1; setp.ne.u32 q, a, 0; setp.lt.u32 p, lane, 16; selp.b32 b, 0xffff, 0xffff0000, p";
        assert_lanes(&format!("{odd}; vote.sync.ballot.b32 r, !q, b"), |lane| {
            0x5555 << (lane / 16 * 16)
        });
        assert_lanes(&format!("{odd}; vote.sync.all.pred p, p, b"), |lane| (lane < 16).into());
        assert_lanes(&format!("{odd}; vote.sync.uni.pred p, q, -1"), |_| 0);
        assert_lanes(&format!("{odd}; match.any.sync.b32 r, a, -1"), |lane| {
            0x5555_5555 << (lane % 2)
        });
        assert_lanes(&format!("{odd}; match.all.sync.b32 r, a, -1"), |_| 0);
        assert_lanes(&format!("{odd}; redux.sync.add.u32 r, lane, b"), |lane| {
            120 + lane / 16 * 256
        });
        assert_lanes(&format!("{odd}; mov.b32 r, 0; @q activemask.b32 r"), |lane| {
            lane % 2 * 0xaaaa_aaaa
        });
        assert_lanes("elect.sync _|p, -1; mov.pred p, p", |lane| (lane == 0).into());
    }

    #[test]
    fn lanes_meet_across_branches_and_converge_after_them() {
        let both =
            "setp.lt.u32 p, lane, 16; @p bra LOW; shfl.sync.bfly.b32 r, 100, 16, 31, -1; bra END;
                    LOW: shfl.sync.bfly.b32 r, lane, 16, 31, -1; END: mov.b32 r, r";
        assert_lanes(both, |lane| if lane < 16 { 100 } else { lane - 16 });
        let cold = "setp.lt.u32 p, lane, 16; @p bra COLD; JOIN: activemask.b32 r; bra END; COLD: bra JOIN; END: mov.b32 r, r";
        assert_lanes(cold, |_| 0xffff_ffff);
        assert_fault(
            "shfl.sync.idx.b32 r, lane, 0, 31, 0xffff",
            "the mask 0xffff leaves out the lane that uses it, in thread (16, 0, 0)",
        );
    }
}
