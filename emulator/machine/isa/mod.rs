//! The instruction set, with one file for each family of instructions.
//!
//! A family's `decode` function checks an instruction's modifiers and operands once, and returns a
//! closure that executes it. Whatever a family does not consume makes the instruction unknown. So a
//! modifier is without effect only where a comment gives the reason.

mod approximate;
mod atomic;
mod barrier;
mod bits;
mod bulk_copy;
mod call;
mod compare;
mod convert;
mod copy;
mod decoder;
mod float;
mod fragments;
mod integer;
mod load_store;
mod matrix_move;
mod mbarrier;
mod mma;
mod moves;
mod operands;
mod printf;
mod shuffle;
mod special;
mod tensor_map;
mod video;
mod wgmma;
mod wmma;

pub use mbarrier::Mbarrier;
pub use operands::{Constants, Symbol, Symbols};
pub use tensor_map::TensorMap;

use crate::lanes::{self, Mask, Row};
use crate::ptx::Instruction;
use crate::registers::{Condition, Registers, Slot};
use crate::run::{Context, Stop};
use decoder::Decoder;

type Compute = dyn Fn(&mut Registers<'_>, Mask) + Send + Sync;
type Effect = dyn Fn(&mut Context<'_, '_>, Mask) -> Result<(), Stop> + Send + Sync;
type Jump = dyn Fn(&mut Context<'_, '_>, usize) -> Result<u32, Stop> + Send + Sync;
type Finish = dyn Fn(&mut Context<'_, '_>, Mask, &Meeting<'_>) -> Result<(), Stop> + Send + Sync;

/// What executing an instruction does. The masks are the lanes that execute it.
pub enum Action {
    /// It changes only registers.
    Compute(Box<Compute>),
    Effect(Box<Effect>),
    Collective(Box<Collective>),
    /// The position of the step to go to.
    Branch(u32),
    /// It gives the position of the step that one lane goes to.
    Jump(Box<Jump>),
    Exit,
    /// The emulator lacks the instruction. This is an error only if a thread reaches it.
    Unknown(String),
}

/// An instruction that several lanes of a warp execute together.
pub struct Collective {
    /// Lanes wait for each other only at instructions of the same kind.
    pub kind: String,
    /// The mask of the lanes that take part.
    pub members: Slot,
    /// The operand that each lane shows to the others.
    pub offer: Option<Offer>,
    /// Completes the instruction for those lanes of a meeting that are at it.
    pub finish: Box<Finish>,
}

#[derive(Clone, Copy)]
pub enum Offer {
    Value(Slot),
    /// It is offered as 0 or 1.
    Vote(Condition),
}

/// The lanes that have come together for a collective instruction.
pub struct Meeting<'a> {
    pub lanes: Mask,
    pub offers: &'a Row<u64>,
}

impl Offer {
    pub fn values(self, registers: &Registers<'_>) -> Row<u64> {
        match self {
            Self::Value(slot) => registers.read(slot),
            Self::Vote(condition) => {
                let votes = registers.test(condition);
                lanes::row(|lane| lanes::has(votes, lane).into())
            }
        }
    }
}

impl Meeting<'_> {
    fn votes(&self) -> Mask {
        self.lanes & lanes::select(|lane| self.offers[lane] != 0)
    }
}

impl Action {
    fn compute(run: impl Fn(&mut Registers<'_>, Mask) + Send + Sync + 'static) -> Self {
        Self::Compute(Box::new(run))
    }

    fn effect(
        run: impl Fn(&mut Context<'_, '_>, Mask) -> Result<(), Stop> + Send + Sync + 'static,
    ) -> Self {
        Self::Effect(Box::new(run))
    }

    /// For hints, which cannot change a result.
    fn nothing() -> Self {
        Self::compute(|_, _| {})
    }
}

/// Why an instruction cannot be decoded. `None` means that the emulator has no such form of it.
struct Refusal(Option<String>);

type Decoded<T = Action> = Result<T, Refusal>;

const UNKNOWN: Refusal = Refusal(None);

/// Refuses the instruction unless `condition` holds.
fn require(condition: bool) -> Decoded<()> {
    if condition { Ok(()) } else { Err(UNKNOWN) }
}

/// Returns what an instruction does, and the condition under which it does so.
pub fn decode(
    instruction: &Instruction<'_>,
    symbols: &Symbols<'_>,
    constants: &mut Constants,
) -> (Action, Option<Condition>) {
    let mut decoder = Decoder::new(instruction, symbols, constants);
    let unknown = |Refusal(detail)| {
        let detail = detail.map(|detail| format!(": {detail}")).unwrap_or_default();
        Action::Unknown(format!(
            "the emulator lacks `{}` (line {} of the PTX){detail}",
            instruction.name(),
            instruction.line
        ))
    };
    match instruction.guard.as_ref().map(|guard| decoder.condition(guard)).transpose() {
        Ok(guard) => {
            let action =
                by_family(&mut decoder).and_then(|action| decoder.finish().map(|()| action));
            (action.unwrap_or_else(unknown), guard)
        }
        Err(refusal) => (unknown(refusal), None),
    }
}

fn by_family(d: &mut Decoder<'_>) -> Decoded {
    let is_approximate = d.has("approx") || d.has("full");
    match d.opcode {
        "div" | "rcp" | "sqrt" | "rsqrt" | "sin" | "cos" | "lg2" | "ex2" | "tanh"
            if is_approximate =>
        {
            approximate::decode(d)
        }
        "add" | "sub" | "mul" | "mad" | "div" | "abs" | "neg" | "min" | "max" if d.is_float() => {
            float::decode(d)
        }
        "fma" | "rcp" | "sqrt" | "copysign" | "testp" => float::decode(d),
        "add" | "sub" | "mul" | "mad" | "div" | "abs" | "neg" | "min" | "max" | "rem" | "addc"
        | "subc" | "madc" | "mul24" | "mad24" | "sad" | "dp4a" | "dp2a" => integer::decode(d),
        "and" | "or" | "xor" | "not" | "cnot" | "lop3" | "shl" | "shr" | "shf" | "popc" | "clz"
        | "brev" | "bfind" | "fns" | "bfe" | "bfi" | "bmsk" | "szext" | "prmt" => bits::decode(d),
        "setp" | "set" | "selp" | "slct" => compare::decode(d),
        "cvt" => convert::decode(d),
        "mov" | "cvta" | "isspacep" | "mapa" | "getctarank" => moves::decode(d),
        "ld" | "ldu" | "st" if !d.has("async") => load_store::decode(d),
        "prefetch" | "prefetchu" | "createpolicy" | "applypriority" => load_store::decode_hint(d),
        "atom" | "red" if !d.has("async") => atomic::decode(d),
        "membar" | "fence" => atomic::decode_fence(d),
        "shfl" | "vote" | "match" | "redux" | "elect" | "activemask" => shuffle::decode(d),
        "bar" | "barrier" => barrier::decode(d),
        "mbarrier" => mbarrier::decode(d),
        "cp" if !d.has("bulk") => copy::decode(d),
        "cp" | "st" | "red" => bulk_copy::decode(d),
        "ldmatrix" | "stmatrix" | "movmatrix" => matrix_move::decode(d),
        "mma" => mma::decode(d),
        "wmma" => wmma::decode(d),
        "wgmma" => wgmma::decode(d),
        "bra" | "brx" | "call" | "ret" | "exit" | "trap" | "brkpt" | "nanosleep" | "setmaxnreg"
        | "griddepcontrol" => call::decode(d),
        "vadd" | "vsub" | "vabsdiff" | "vmin" | "vmax" | "vshl" | "vshr" | "vset" | "vadd2"
        | "vsub2" | "vavrg2" | "vabsdiff2" | "vmin2" | "vmax2" | "vset2" | "vadd4" | "vsub4"
        | "vavrg4" | "vabsdiff4" | "vmin4" | "vmax4" | "vset4" => video::decode(d),
        _ => Err(UNKNOWN),
    }
}
