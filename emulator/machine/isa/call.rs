//! Branches, calls and the ends of threads.

use super::{Action, Decoded, Decoder, Refusal, UNKNOWN, printf, require};
use crate::lanes;
use crate::link::{Place, Routine};
use crate::memory::{Call, FUNCTIONS};
use crate::ptx::{Operand, Type};
use crate::registers::Slot;
use crate::run::{Context, Stop};
use std::sync::Arc;

pub fn decode(d: &mut Decoder<'_>) -> Decoded {
    d.flag("uni");
    match d.opcode {
        "bra" => match targets(d)?[..] {
            [target] => Ok(Action::Branch(target)),
            _ => Err(UNKNOWN),
        },
        "brx" => {
            let (index, targets) =
                (d.all_of("idx").and_then(|()| d.source(Type::B32))?, targets(d)?);
            Ok(jump(move |context, lane| {
                let target = targets.get(context.warp.registers.get(index, lane) as usize);
                target
                    .copied()
                    .ok_or_else(|| context.error(lane, "the index of `brx.idx` is beyond its list"))
            }))
        }
        "call" => call(d),
        "ret" if !d.symbols.is_kernel => Ok(jump(|context, lane| context.leave_function(lane))),
        "ret" | "exit" => Ok(Action::Exit),
        "trap" | "brkpt" => Ok(Action::effect(|context, active| {
            Err(context.error(lanes::first(active), "the kernel called __trap"))
        })),
        "nanosleep" => d.ty_in("u32").and_then(|ty| d.source(ty)).map(|_| Action::nothing()),
        "setmaxnreg" => {
            d.all_of("sync aligned u32")?;
            d.one_of("inc dec").ok_or(UNKNOWN)?;
            d.immediate().map(|_| Action::nothing())
        }
        // A launch ends before the next one starts, so there is never an earlier grid to wait for.
        _ => d.one_of("launch_dependents wait").map(|_| Action::nothing()).ok_or(UNKNOWN),
    }
}

fn jump(
    run: impl Fn(&mut Context<'_, '_>, usize) -> Result<u32, Stop> + Send + Sync + 'static,
) -> Action {
    Action::Jump(Box::new(run))
}

fn targets(d: &mut Decoder<'_>) -> Decoded<Vec<u32>> {
    match d.operand()? {
        Operand::Labels(targets) => {
            Ok(targets.iter().map(|&at| d.symbols.start + at as u32).collect())
        }
        _ => Err(Refusal(Some("its label is not defined".into()))),
    }
}

/// Consumes a list of arguments or of results, if one comes next.
fn places(d: &mut Decoder<'_>, are_results: bool) -> Decoded<Arc<[Place]>> {
    let Some(Operand::Vector(all)) = d.operands().first() else { return Ok([].into()) };
    d.operand()?;
    let place = |operand: &Operand<'_>| match operand {
        Operand::Number(_) if !are_results => d.any_source(operand, Type::B64).map(Place::Register),
        _ => d.symbols.place(operand).ok_or(UNKNOWN),
    };
    all.iter().map(place).collect()
}

fn call(d: &mut Decoder<'_>) -> Decoded {
    let (results, callee, arguments) = (places(d, true)?, d.operand()?, places(d, false)?);
    let ptx = &d.symbols.module.ptx;
    if let Operand::Name(name, None) = *callee
        && !ptx.function(name).is_some_and(|at| ptx.functions[at].is_defined())
    {
        return library_call(name, arguments, results);
    }
    let callee = d.exact_source(callee, Type::B64)?;
    // An indirect call names a prototype or a list of targets last.
    _ = d.operand();
    Ok(jump(move |context, lane| {
        let function = FUNCTIONS.offset(context.warp.registers.get(callee, lane));
        let routines = &context.grid.kernel.routines;
        let callable = &routines[..routines.len() - 1];
        match callable.iter().position(|routine| Some(routine.function as u32) == function) {
            Some(routine) => context.enter_function(lane, routine, &arguments, &results),
            None => Err(context
                .error(lane, "the kernel crashed: it called an address that holds no function")),
        }
    }))
}

/// A call of one of the functions that the driver provides.
fn library_call(name: &str, arguments: Arc<[Place]>, results: Arc<[Place]>) -> Decoded {
    let function: fn(&mut Context<'_, '_>, usize, &[u64]) -> Result<u64, Stop> =
        match (name, arguments.len()) {
            ("vprintf", 2) => {
                |context, lane, words| printf::print(context, lane, words[0], words[1])
            }
            ("__assertfail", 5) => |context, lane, words| {
                let condition = printf::read_string(context, lane, words[0])?;
                Err(context.error(lane, &format!("the assertion `{condition}` failed")))
            },
            _ => return Err(Refusal(Some(format!("the function `{name}` is not in the PTX")))),
        };
    require(results.len() <= 1)?;
    Ok(Action::effect(move |context, active| {
        for lane in lanes::each(active) {
            let frame = context.frame(lane);
            let words = Vec::from_iter(
                arguments.iter().map(|place| word(&context.fetch(lane, place, frame))),
            );
            let bytes = function(context, lane, &words)?.to_le_bytes().map(Some);
            results.iter().for_each(|place| context.deliver(lane, place, frame, &bytes));
        }
        Ok(())
    }))
}

fn word(bytes: &[Option<u8>]) -> u64 {
    bytes.iter().take(8).rev().fold(0, |word, byte| word << 8 | u64::from(byte.unwrap_or(u8::MAX)))
}

fn slots(routine: &Routine) -> impl Iterator<Item = Slot> {
    let bank = |is_wide: bool| {
        routine.slots[usize::from(is_wide)].clone().map(move |index| Slot { is_wide, index })
    };
    bank(false).chain(bank(true))
}

impl Context<'_, '_> {
    /// The address of the frame of the function that a lane is in.
    fn frame(&mut self, lane: usize) -> usize {
        self.warp.stack(lane).calls.last().map_or(0, |call| call.frame)
    }

    /// The bytes of an argument or a result. Unwritten ones, such as padding, stay unwritten.
    fn fetch(&mut self, lane: usize, place: &Place, frame: usize) -> Vec<Option<u8>> {
        match place {
            Place::Register(slot) => {
                self.warp.registers.get(*slot, lane).to_le_bytes().map(Some).into()
            }
            Place::Frame(bytes) => {
                bytes.clone().map(|at| self.warp.stack(lane).get(frame + at)).collect()
            }
        }
    }

    fn deliver(&mut self, lane: usize, place: &Place, frame: usize, value: &[Option<u8>]) {
        match place {
            Place::Register(slot) => self.warp.registers.set(*slot, lane, word(value)),
            Place::Frame(bytes) => {
                let target =
                    self.warp.stack(lane).bytes_mut(frame + bytes.start..frame + bytes.end);
                target.iter_mut().zip(value).for_each(|(old, new)| *old = *new);
            }
        }
    }

    /// Starts a call of the routine at this position, and returns the position of its first step.
    fn enter_function(
        &mut self,
        lane: usize,
        at: usize,
        arguments: &[Place],
        results: &Arc<[Place]>,
    ) -> Result<u32, Stop> {
        let (kernel, caller) = (self.grid.kernel, self.frame(lane));
        let routine = &kernel.routines[at];
        if (routine.parameters.len(), routine.results.len()) != (arguments.len(), results.len()) {
            return Err(self.error(lane, "a call does not match the parameters of its function"));
        }
        let Some(frame) = self.warp.stack(lane).next_frame(kernel, routine) else {
            return Err(self.memory_fault(lane, "a thread's stack overflows"));
        };
        let values = Vec::from_iter(arguments.iter().map(|place| self.fetch(lane, place, caller)));
        let is_recursive = self.warp.stack(lane).calls.iter().any(|call| call.routine == at);
        let saved = slots(routine)
            .filter(|_| is_recursive)
            .map(|slot| self.warp.registers.get(slot, lane))
            .collect();
        let call = Call { routine: at, frame, site: self.site, saved, results: results.clone() };
        self.warp.stack(lane).calls.push(call);
        self.warp.registers.set(routine.frame(), lane, frame as u64);
        routine
            .parameters
            .iter()
            .zip(values)
            .for_each(|(place, value)| self.deliver(lane, place, frame, &value));
        Ok(routine.start)
    }

    /// Ends a lane's innermost call, and returns the position of the step after it.
    fn leave_function(&mut self, lane: usize) -> Result<u32, Stop> {
        let Some(Call { routine, frame, site, saved, results }) =
            self.warp.stack(lane).calls.last().cloned()
        else {
            return Err(self.error(lane, "a function returns that was not called"));
        };
        let routine = &self.grid.kernel.routines[routine];
        let values =
            Vec::from_iter(routine.results.iter().map(|place| self.fetch(lane, place, frame)));
        self.warp.stack(lane).pop();
        slots(routine)
            .zip(saved)
            .for_each(|(slot, value)| self.warp.registers.set(slot, lane, value));
        let caller = self.frame(lane);
        results
            .iter()
            .zip(values)
            .for_each(|(place, value)| self.deliver(lane, place, caller, &value));
        Ok(site + 1)
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::{Program, assert_fault, assert_lanes};

    #[test]
    fn lanes_take_their_own_branches() {
        assert_lanes(
            "mov.b32 r, 0; mov.b32 a, lane; AGAIN: add.u32 r, r, a; sub.u32 a, a, 1; setp.gt.s32 p, a, 0; @p bra AGAIN; mov.b32 r, r",
            |lane| lane * (lane + 1) / 2,
        );
        assert_lanes(
            "and.b32 a, lane, 1; mov.b32 r, 5; T: .branchtargets A, B; brx.idx a, T; A: mov.b32 r, 9; B: mov.b32 r, r",
            |lane| 9 - lane % 2 * 4,
        );
        assert_fault("trap", "the kernel called __trap");
    }

    #[test]
    fn a_recursive_function_keeps_its_registers_and_its_frame() {
        let triangle = ".func (.param .b32 sum) triangle(.param .b32 n) { .reg .b32 a, b, c; .reg .pred p; .local .b32 kept;
            ld.param.b32 a, [n]; st.param.b32 [sum], 0; setp.eq.u32 p, a, 0; @p ret; st.local.b32 [kept], a;
            { .param .b32 x; .param .b32 y; sub.u32 b, a, 1; st.param.b32 [x], b; call (y), triangle, (x); ld.param.b32 b, [y]; }
            ld.local.b32 c, [kept]; add.u32 b, b, a; add.u32 b, b, c; st.param.b32 [sum], b; }";
        let call = |n: &str| {
            Program::new(&format!("mov.u64 d, triangle; call (r), d, ({n}), any; mov.b32 r, r"))
                .after(triangle)
                .threads(4)
        };
        assert_eq!(call("lane").results(), [0, 2, 6, 12]);
        call("-1").assert_fault("a thread's stack overflows");
    }

    #[test]
    fn an_unknown_instruction_is_an_error_only_when_it_is_reached() {
        assert_lanes("setp.gt.u32 p, lane, 99; @p tcgen05.fence; mov.b32 r, 1", |_| 1);
        assert_fault(
            "\nadd.wild.s32 r, 1, 2",
            "the emulator lacks `add.wild.s32` (line 2 of the PTX): it does not know `.wild` here",
        );
        assert_fault("call missing", "the function `missing` is not in the PTX");
    }
}
