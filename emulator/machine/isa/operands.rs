//! Resolves an instruction's operands to slots and addresses.

use super::{Decoded, Decoder, Refusal, UNKNOWN, require};
use crate::lanes::{self, Row};
use crate::link::{LoadedModule, Place, Purpose, VariableKey};
use crate::memory::{LOCAL, SHARED};
use crate::ptx::{Body, Number, Operand, Space, Type};
use crate::registers::{Banks, Condition, Registers, Slot};
use std::collections::HashMap;
use std::ops::Range;

/// What the names in one function stand for.
pub struct Symbols<'a> {
    pub module: &'a LoadedModule,
    pub body: &'a Body<'a>,
    pub is_kernel: bool,
    /// The position in the kernel of the function's first step.
    pub start: u32,
    /// The register that holds the address of the function's frame.
    pub frame: Slot,
    /// By their positions in `body`, as are `variables`.
    pub registers: &'a [Slot],
    pub variables: &'a [Symbol],
    pub shared_addresses: &'a HashMap<VariableKey, u32>,
    /// The purpose of each register, or nothing if no load needs to know.
    pub purposes: &'a [Purpose],
}

/// Where a variable is.
#[derive(Clone)]
pub enum Symbol {
    /// At this address of a state space.
    At(Space, u64),
    /// In these bytes of the function's frame.
    InFrame(Range<usize>),
}

/// The constants of a kernel, each stored once.
#[derive(Default)]
pub struct Constants {
    banks: Banks,
    slots: HashMap<(u64, bool), Slot>,
}

/// The sum of a register and an offset.
#[derive(Clone, Copy)]
pub struct Address {
    base: Slot,
    offset: i64,
    /// `None` for a generic address.
    pub space: Option<Space>,
}

impl Constants {
    pub fn slot(&mut self, value: u64, is_wide: bool) -> Slot {
        *self
            .slots
            .entry((value, is_wide))
            .or_insert_with(|| self.banks.add_constant(value, is_wide))
    }

    pub fn into_banks(self) -> Banks {
        self.banks
    }
}

impl Address {
    /// Each lane's address in its own state space.
    #[inline]
    pub fn values(&self, registers: &Registers<'_>) -> Row<u64> {
        let base = registers.read(self.base);
        lanes::row(|lane| base[lane].wrapping_add_signed(self.offset))
    }

    /// Each lane's address in a state space whose addresses have 32 bits.
    #[inline(always)]
    pub fn short(&self, registers: &Registers<'_>) -> Row<u32> {
        if self.base.is_wide {
            return self.values(registers).map(|address| address as u32);
        }
        let base = registers.row::<u32>(self.base.index);
        lanes::row(|lane| base[lane].wrapping_add(self.offset as u32))
    }

    /// Each lane's generic address.
    #[inline]
    pub fn generic(&self, registers: &Registers<'_>) -> Row<u64> {
        let window = match self.space {
            Some(Space::Shared) => SHARED,
            Some(Space::Local) => LOCAL,
            _ => return self.values(registers),
        };
        let values = self.short(registers);
        lanes::row(|lane| window.address(values[lane]))
    }
}

impl Symbols<'_> {
    /// Where an argument or a result of a call is.
    pub fn place(&self, operand: &Operand<'_>) -> Option<Place> {
        match (operand, self.symbol(operand)) {
            (Operand::Register(register), _) => Some(Place::Register(self.registers[*register])),
            (_, Some(Symbol::InFrame(bytes))) => Some(Place::Frame(bytes)),
            _ => None,
        }
    }

    pub(super) fn symbol(&self, operand: &Operand<'_>) -> Option<Symbol> {
        match *operand {
            Operand::Variable(at) => Some(self.variables[at].clone()),
            Operand::Name(name, None) => Some(match self.module.address(name) {
                Some(address) => Symbol::At(Space::Global, address),
                None => Symbol::At(
                    Space::Shared,
                    (*self.shared_addresses.get(&(None, self.module.variable(name)?))?).into(),
                ),
            }),
            _ => None,
        }
    }
}

fn mismatch(operand: &Operand<'_>) -> Refusal {
    Refusal(Some(match operand {
        Operand::Name(name, _) => format!("it does not know `{name}`"),
        _ => "an operand is of the wrong kind or size".into(),
    }))
}

impl<'a> Decoder<'a> {
    /// Consumes an operand that is read, and has exactly this type's size.
    pub fn source(&mut self, ty: Type) -> Decoded<Slot> {
        let operand = self.operand()?;
        self.exact_source(operand, ty)
    }

    pub fn exact_source(&mut self, operand: &Operand<'_>, ty: Type) -> Decoded<Slot> {
        Some(self.any_source(operand, ty)?)
            .filter(|slot| slot.is_wide == (ty.bits() == 64))
            .ok_or_else(|| mismatch(operand))
    }

    /// An operand that is read. Its register may be wider than the type.
    pub fn any_source(&mut self, operand: &Operand<'_>, ty: Type) -> Decoded<Slot> {
        let value = match (operand, self.symbols.symbol(operand)) {
            (Operand::Number(number), _) => number.bits(ty),
            (_, Some(Symbol::At(_, address))) => address,
            (Operand::Vector(one), _) if one.len() == 1 => return self.any_source(&one[0], ty),
            _ => return self.register(operand, ty),
        };
        Ok(self.constants.slot(value, ty.bits() == 64))
    }

    /// Consumes an operand that is written, and has exactly this type's size.
    pub fn result(&mut self, ty: Type) -> Decoded<Slot> {
        let operand = self.operand()?;
        self.exact_result(operand, ty)
    }

    pub fn exact_result(&self, operand: &Operand<'_>, ty: Type) -> Decoded<Slot> {
        Some(self.any_result(operand, ty)?)
            .filter(|slot| slot.is_wide == (ty.bits() == 64))
            .ok_or_else(|| mismatch(operand))
    }

    /// An operand that is written. Its register may be wider than the type.
    pub fn any_result(&self, operand: &Operand<'_>, ty: Type) -> Decoded<Slot> {
        match operand {
            Operand::Sink => Ok(Slot::sink(ty.bits() == 64)),
            Operand::Vector(one) if one.len() == 1 => self.any_result(&one[0], ty),
            _ => self.register(operand, ty),
        }
    }

    /// Consumes a result that may be followed by `|p`.
    pub fn result_and_predicate(&mut self, ty: Type) -> Decoded<(Slot, Option<Slot>)> {
        match self.operand()? {
            Operand::Both(both) => Ok((
                self.exact_result(&both[0], ty)?,
                Some(self.exact_result(&both[1], Type::Predicate)?),
            )),
            only => Ok((self.exact_result(only, ty)?, None)),
        }
    }

    fn register(&self, operand: &Operand<'_>, ty: Type) -> Decoded<Slot> {
        let Operand::Register(register) = *operand else { return Err(mismatch(operand)) };
        let declared = self.symbols.body.registers[register];
        let fits = declared.bits() >= ty.bits()
            && (declared == Type::Predicate) == (ty == Type::Predicate);
        if fits { Ok(self.symbols.registers[register]) } else { Err(mismatch(operand)) }
    }

    pub fn condition(&mut self, operand: &Operand<'_>) -> Decoded<Condition> {
        let (inner, is_negated) =
            if let Operand::Not(inner) = operand { (&**inner, true) } else { (operand, false) };
        Ok(Condition { slot: self.exact_source(inner, Type::Predicate)?, is_negated })
    }

    /// Consumes an operand that is a whole number.
    pub fn immediate(&mut self) -> Decoded<i64> {
        match self.operand()? {
            Operand::Number(Number::Integer(value)) => Ok(*value),
            other => Err(mismatch(other)),
        }
    }

    /// Consumes a vector with `count` elements, and returns them. One element needs no braces.
    pub fn vector(&mut self, count: usize) -> Decoded<&'a [Operand<'a>]> {
        let operand = self.operand()?;
        let elements = if let Operand::Vector(elements) = operand {
            elements
        } else {
            std::slice::from_ref(operand)
        };
        if elements.len() == count { Ok(elements) } else { Err(mismatch(operand)) }
    }

    pub fn sources(&mut self, count: usize, ty: Type) -> Decoded<Vec<Slot>> {
        self.vector(count)?.iter().map(|operand| self.any_source(operand, ty)).collect()
    }

    pub fn results(&mut self, count: usize, ty: Type) -> Decoded<Vec<Slot>> {
        self.vector(count)?.iter().map(|operand| self.any_result(operand, ty)).collect()
    }

    /// Consumes `[address]`, for an access to this state space.
    pub fn address(&mut self, space: Option<Space>) -> Decoded<Address> {
        let Operand::Memory(parts) = self.operand()? else { return Err(UNKNOWN) };
        require(parts.len() == 1)?;
        self.pointer(&parts[0], space)
    }

    /// A register, a number or the address of a variable, with an optional offset.
    pub fn pointer(&mut self, operand: &Operand<'_>, space: Option<Space>) -> Decoded<Address> {
        let (base, offset) = if let Operand::Offset(base, offset) = operand {
            (&**base, *offset)
        } else {
            (operand, 0)
        };
        // The parameters of a kernel are a read-only buffer, and those of a function are local.
        let space = space.map(|space| match space {
            Space::Parameter if !self.symbols.is_kernel => Space::Local,
            Space::Parameter | Space::Constant => Space::Global,
            _ => space,
        });
        Ok(match (base, self.symbols.symbol(base)) {
            (_, Some(Symbol::InFrame(bytes))) => Address {
                base: self.symbols.frame,
                offset: offset.wrapping_add(bytes.start as i64),
                space: Some(Space::Local),
            },
            (_, Some(Symbol::At(own, address))) => {
                let own = if own == Space::Shared { own } else { Space::Global };
                require(space.is_none_or(|space| space == own))?;
                Address { base: self.constants.slot(address, true), offset, space: Some(own) }
            }
            (Operand::Number(number), _) => {
                Address { base: self.constants.slot(number.bits(Type::B64), true), offset, space }
            }
            _ => Address { base: self.register(base, Type::B32)?, offset, space },
        })
    }
}
