//! Consumes an instruction's modifiers, and builds actions from functions of one lane.

use super::{
    Action, Collective, Constants, Decoded, Meeting, Offer, Refusal, Symbols, UNKNOWN, require,
};
use crate::lanes::{self, ALL, Mask, Row, WARP};
use crate::numbers::Rounding;
use crate::ptx::{Instruction, Operand, Space, Type};
use crate::races::Scope;
use crate::registers::{Slot, Value};
use crate::run::{Context, Stop};

pub struct Decoder<'a> {
    pub opcode: &'a str,
    /// The modifiers and the operands that have not been consumed.
    modifiers: Vec<&'a str>,
    operands: &'a [Operand<'a>],
    instruction: &'a Instruction<'a>,
    pub symbols: &'a Symbols<'a>,
    pub constants: &'a mut Constants,
}

/// Defines a method that makes an action of a function of one lane's operands. The loop over the
/// lanes vectorises, so the function runs on inactive lanes too and must not panic.
macro_rules! map {
    ($name:ident: $($operand:ident: $type:ident),*) => {
        pub fn $name<$($type: Value,)* R: Value>(
            &mut self,
            f: impl Fn($($type),*) -> R + Send + Sync + 'static,
        ) -> Decoded {
            let result = self.result(R::TYPE)?.index;
            $(let $operand = self.source($type::TYPE)?.index;)*
            Ok(Action::compute(move |registers, active| {
                $(let $operand = registers.row::<$type::Word>($operand);)*
                let values = lanes::row(|lane| f($($type::from_word($operand[lane])),*).to_word());
                registers.set_row(result, &values, active);
            }))
        }
    };
}

impl<'a> Decoder<'a> {
    pub fn new(
        instruction: &'a Instruction<'a>,
        symbols: &'a Symbols<'a>,
        constants: &'a mut Constants,
    ) -> Self {
        let Instruction { opcode, modifiers, operands, .. } = instruction;
        Self { opcode, modifiers: modifiers.clone(), operands, instruction, symbols, constants }
    }

    /// Refuses the instruction if any of it has not been consumed.
    pub fn finish(&self) -> Decoded<()> {
        match (self.modifiers.first(), self.operands) {
            (Some(modifier), _) => {
                Err(Refusal(Some(format!("it does not know `.{modifier}` here"))))
            }
            (None, [_, ..]) => Err(Refusal(Some("it has too many operands".into()))),
            (None, []) => Ok(()),
        }
    }

    /// True if the instruction has this modifier. It is not consumed.
    pub fn has(&self, modifier: &str) -> bool {
        self.modifiers.contains(&modifier)
    }

    pub fn is_float(&self) -> bool {
        self.modifiers
            .iter()
            .any(|name| matches!(Type::named(name), Some(Type::Float(_) | Type::Pair(_))))
    }

    /// Consumes the first modifier for which `meaning` gives a value.
    pub fn modifier<T>(&mut self, meaning: impl Fn(&'a str) -> Option<T>) -> Option<T> {
        let (at, value) =
            self.modifiers.iter().enumerate().find_map(|(at, name)| Some((at, meaning(name)?)))?;
        self.modifiers.remove(at);
        Some(value)
    }

    /// Consumes a modifier, and returns true if it was there.
    pub fn flag(&mut self, name: &str) -> bool {
        self.one_of(name).is_some()
    }

    /// Consumes one of the modifiers in `names`, which spaces separate.
    pub fn one_of(&mut self, names: &str) -> Option<&'a str> {
        self.modifier(|modifier| names.split(' ').any(|name| name == modifier).then_some(modifier))
    }

    /// Consumes all of the modifiers in `names`, which spaces separate.
    pub fn all_of(&mut self, names: &str) -> Decoded<()> {
        require(names.split(' ').all(|name| self.flag(name)))
    }

    /// Consumes the first type.
    pub fn ty(&mut self) -> Decoded<Type> {
        self.modifier(Type::named).ok_or(UNKNOWN)
    }

    /// Consumes the first type, which must be one of `names`.
    pub fn ty_in(&mut self, names: &str) -> Decoded<Type> {
        let ty = self.ty()?;
        require(names.split(' ').any(|name| Type::named(name) == Some(ty))).map(|()| ty)
    }

    pub fn rounding(&mut self) -> Option<Rounding> {
        self.modifier(rounding)
    }

    /// Consumes the first state space. `.shared::cta` and `.shared::cluster` are both `Shared`.
    pub fn space(&mut self) -> Option<Space> {
        self.modifier(|name| match name {
            "shared::cta" | "shared::cluster" => Some(Space::Shared),
            "param::entry" | "param::func" => Some(Space::Parameter),
            _ => Space::named(name).filter(|&space| space != Space::Register),
        })
    }

    pub fn scope(&mut self) -> Option<Scope> {
        self.modifier(|name| match name {
            "cta" => Some(Scope::Block),
            "cluster" => Some(Scope::Cluster),
            "gpu" | "sys" => Some(Scope::Device),
            _ => None,
        })
    }

    /// Consumes the next operand.
    pub fn operand(&mut self) -> Decoded<&'a Operand<'a>> {
        self.operands.split_off_first().ok_or(Refusal(Some("it has too few operands".into())))
    }

    /// The operands that have not been consumed.
    pub fn operands(&self) -> &'a [Operand<'a>] {
        self.operands
    }

    map!(map1: a: A);
    map!(map2: a: A, b: B);
    map!(map3: a: A, b: B, c: C);

    /// Makes an action of a function that runs on one active lane after another. It is slower than
    /// `map2`, but its types need not be known when the machine is compiled. The function gets each
    /// operand extended to 64 bits, and zeros after the last.
    pub fn each_lane(
        &mut self,
        result: Type,
        types: &[Type],
        f: impl Fn([u64; 4]) -> u64 + Send + Sync + 'static,
    ) -> Decoded {
        self.each_lane_boxed(result, types, Box::new(f))
    }

    fn each_lane_boxed(
        &mut self,
        result: Type,
        types: &[Type],
        f: Box<dyn Fn([u64; 4]) -> u64 + Send + Sync>,
    ) -> Decoded {
        let target = self.operand().and_then(|operand| self.any_result(operand, result))?;
        let source =
            |&ty: &Type| Ok((self.operand().and_then(|operand| self.any_source(operand, ty))?, ty));
        let sources = types.iter().map(source).collect::<Decoded<Vec<_>>>()?;
        Ok(Action::compute(move |registers, active| {
            let mut rows: [Row<u64>; 4] = [[0; WARP]; 4];
            for (row, &(slot, ty)) in rows.iter_mut().zip(&sources) {
                *row = registers.read(slot).map(|word| ty.extend(word));
            }
            let mut values = [0; WARP];
            lanes::each(active)
                .for_each(|lane| values[lane] = f(rows.each_ref().map(|row| row[lane])));
            registers.write(target, &values.map(|word| result.extend(word)), active);
        }))
    }

    /// Makes an instruction that the lanes in the mask `members` execute together.
    pub fn collective(
        &self,
        members: Slot,
        offer: Option<Offer>,
        finish: impl Fn(&mut Context<'_, '_>, Mask, &Meeting<'_>) -> Result<(), Stop>
        + Send
        + Sync
        + 'static,
    ) -> Action {
        Action::Collective(
            Collective { kind: self.instruction.name(), members, offer, finish: Box::new(finish) }
                .into(),
        )
    }

    /// Makes an instruction that all 32 lanes have to execute at once.
    pub fn whole_warp(
        &mut self,
        run: impl Fn(&mut Context<'_, '_>) -> Result<(), Stop> + Send + Sync + 'static,
    ) -> Decoded {
        let members = self.constants.slot(ALL.into(), false);
        Ok(self.collective(members, None, move |context, active, _| match active {
            ALL => run(context),
            _ => Err(context.memory_fault(
                lanes::first(active),
                "a matrix instruction needs all 32 lanes of its warp",
            )),
        }))
    }
}

pub fn rounding(name: &str) -> Option<Rounding> {
    Some(match name {
        "rn" => Rounding::Nearest,
        "rz" => Rounding::Zero,
        "rm" => Rounding::Down,
        "rp" => Rounding::Up,
        _ => return None,
    })
}
