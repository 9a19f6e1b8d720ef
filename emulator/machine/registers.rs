//! The registers of a warp.
//!
//! Each register is a row of 32 values. Values of 64 bits are in the *wide* bank, and all others in
//! the *narrow* one. A predicate is 0 or all ones. The bits above a short value mean nothing, so
//! every reader ignores them.

use crate::lanes::{self, ALL, Mask, Row, WARP};

/// Where an operand is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot {
    pub is_wide: bool,
    /// The position in its bank. A constant has the bit `CONSTANT` set too.
    pub index: u32,
}

const CONSTANT: u32 = 1 << 31;

impl Slot {
    /// The carry flag of `add.cc`.
    pub const CARRY: Self = Self { is_wide: false, index: 1 };

    /// The number of slots at the start of each bank that hold no register of the PTX.
    pub const RESERVED: u32 = 2;

    /// The slot that takes the results that nobody wants.
    pub fn sink(is_wide: bool) -> Self {
        Self { is_wide, index: 0 }
    }
}

#[derive(Clone, Copy, Hash)]
#[repr(align(32))]
pub struct Aligned<T>(T);

#[derive(Default, Hash)]
pub struct Banks {
    narrow: Vec<Aligned<Row<u32>>>,
    wide: Vec<Aligned<Row<u64>>>,
}

impl Banks {
    /// Adds a constant to a kernel's pool of them.
    pub fn add_constant(&mut self, value: u64, is_wide: bool) -> Slot {
        let index = if is_wide { self.wide.len() } else { self.narrow.len() } as u32;
        match is_wide {
            true => self.wide.push(Aligned([value; WARP])),
            false => self.narrow.push(Aligned([value as u32; WARP])),
        }
        Slot { is_wide, index: index | CONSTANT }
    }
}

/// The type of a lane in one of the two banks.
pub trait Word: Copy + Default + 'static {
    fn bank(banks: &Banks) -> &[Aligned<Row<Self>>];
    fn bank_mut(banks: &mut Banks) -> &mut [Aligned<Row<Self>>];
}

macro_rules! words {
    ($($type:ty: $bank:ident),*) => {$(
        impl Word for $type {
            #[inline(always)]
            fn bank(banks: &Banks) -> &[Aligned<Row<Self>>] {
                &banks.$bank
            }

            #[inline(always)]
            fn bank_mut(banks: &mut Banks) -> &mut [Aligned<Row<Self>>] {
                &mut banks.$bank
            }
        }
    )*};
}

words!(u32: narrow, u64: wide);

pub struct Registers<'a> {
    pub banks: Banks,
    constants: &'a Banks,
}

impl<'a> Registers<'a> {
    /// Zeroed banks with these numbers of narrow and of wide slots.
    pub fn new([narrow, wide]: [u32; 2], constants: &'a Banks) -> Self {
        let narrow = vec![Aligned([0; WARP]); narrow as usize];
        Self { banks: Banks { narrow, wide: vec![Aligned([0; WARP]); wide as usize] }, constants }
    }

    /// The row at this index in the bank of `W`.
    #[inline(always)]
    pub fn row<W: Word>(&self, index: u32) -> &Row<W> {
        let banks = if index & CONSTANT == 0 { &self.banks } else { self.constants };
        &W::bank(banks)[(index & !CONSTANT) as usize].0
    }

    #[inline(always)]
    pub fn set_row<W: Word>(&mut self, index: u32, values: &Row<W>, active: Mask) {
        let row = &mut W::bank_mut(&mut self.banks)[index as usize].0;
        if active == ALL { *row = *values } else { blend(row, values, active) }
    }

    /// The values of a slot in either bank.
    pub fn read(&self, slot: Slot) -> Row<u64> {
        if slot.is_wide {
            return *self.row(slot.index);
        }
        let row = self.row::<u32>(slot.index);
        lanes::row(|lane| row[lane].into())
    }

    pub fn write(&mut self, slot: Slot, values: &Row<u64>, active: Mask) {
        match slot.is_wide {
            true => self.set_row(slot.index, values, active),
            false => self.set_row(slot.index, &lanes::row(|lane| values[lane] as u32), active),
        }
    }

    pub fn get(&self, slot: Slot, lane: usize) -> u64 {
        if slot.is_wide {
            self.row(slot.index)[lane]
        } else {
            self.row::<u32>(slot.index)[lane].into()
        }
    }

    pub fn set(&mut self, slot: Slot, lane: usize, value: u64) {
        match slot.is_wide {
            true => self.banks.wide[slot.index as usize].0[lane] = value,
            false => self.banks.narrow[slot.index as usize].0[lane] = value as u32,
        }
    }

    /// The lanes in which a condition holds.
    #[inline]
    pub fn test(&self, condition: Condition) -> Mask {
        let row = self.row::<u32>(condition.slot.index);
        let set = (0..WARP).fold(0, |mask, lane| mask | row[lane] & 1 << lane);
        if condition.is_negated { !set } else { set }
    }

    /// Sets a predicate, in the `active` lanes, to whether the lane is in `values`.
    pub fn set_predicate(&mut self, slot: Slot, values: Mask, active: Mask) {
        self.set_row(slot.index, &lanes::row(|lane| (values >> lane & 1).wrapping_neg()), active);
    }
}

/// A predicate operand, `p` or `!p`.
#[derive(Clone, Copy)]
pub struct Condition {
    pub slot: Slot,
    pub is_negated: bool,
}

#[inline(never)]
fn blend<W: Word>(row: &mut Row<W>, values: &Row<W>, active: Mask) {
    *row = lanes::row(|lane| if lanes::has(active, lane) { values[lane] } else { row[lane] });
}

/// A Rust type that an instruction computes with.
pub trait Value: Copy + 'static {
    type Word: Word;
    const TYPE: crate::ptx::Type;
    fn from_word(word: Self::Word) -> Self;
    fn to_word(self) -> Self::Word;
}

macro_rules! values {
    ($($type:ty, $word:ty, $ptx:expr, $from:expr, $to:expr;)*) => {$(
        impl Value for $type {
            type Word = $word;
            const TYPE: crate::ptx::Type = {
                use crate::ptx::Type;
                $ptx
            };

            #[inline(always)]
            fn from_word(word: $word) -> Self {
                $from(word)
            }

            #[inline(always)]
            fn to_word(self) -> $word {
                $to(self)
            }
        }
    )*};
}

values! {
    bool, u32, Type::Predicate, |word| word != 0, |x| u32::from(x).wrapping_neg();
    u16, u32, Type::Unsigned(16), |word| word as u16, u32::from;
    i16, u32, Type::Signed(16), |word| word as i16, |x| x as u32;
    u32, u32, Type::Unsigned(32), u32::from, u32::from;
    i32, u32, Type::Signed(32), u32::cast_signed, i32::cast_unsigned;
    u64, u64, Type::Unsigned(64), u64::from, u64::from;
    i64, u64, Type::Signed(64), u64::cast_signed, i64::cast_unsigned;
    f32, u32, Type::F32, f32::from_bits, |x| crate::numbers::fast::canonical(x).to_bits();
    f64, u64, Type::F64, f64::from_bits, f64::to_bits;
}
