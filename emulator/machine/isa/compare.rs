//! Comparisons and selections.

use super::integer::with_integer;
use super::{Action, Decoded, Decoder, UNKNOWN, require};
use crate::lanes::{self, ALL, Mask};
use crate::numbers::{Format, Rounding, fast};
use crate::ptx::Type;
use crate::registers::{Condition, Registers, Slot, Value, Word};

/// Compares two operands in every lane. A pair gives a mask for each half, and any other type gives
/// the result and its complement.
type Comparison = Box<dyn Fn(&Registers<'_>) -> [Mask; 2] + Send + Sync>;

/// For which of less, equal, greater and unordered a relation is true.
#[derive(Clone, Copy)]
struct Relation([bool; 4]);

impl Relation {
    fn named(name: &str, ty: Type) -> Option<Self> {
        let (is_float, is_unsigned) = (!ty.is_integer(), matches!(ty, Type::Unsigned(_)));
        let (ordered, unordered) = match name.strip_suffix('u') {
            Some(ordered) if is_float => (ordered, true),
            _ => (name, name == "nan"),
        };
        let signs = match ordered {
            "eq" => "=",
            "ne" => "<>",
            _ if matches!(ty, Type::Bits(_)) => return None,
            "lt" => "<",
            "le" => "<=",
            "gt" => ">",
            "ge" => ">=",
            "lo" if is_unsigned => "<",
            "ls" if is_unsigned => "<=",
            "hi" if is_unsigned => ">",
            "hs" if is_unsigned => ">=",
            "num" if is_float => "<=>",
            "nan" if is_float => "",
            _ => return None,
        };
        Some(Self([signs.contains('<'), signs.contains('='), signs.contains('>'), unordered]))
    }

    #[inline(always)]
    fn holds<T: PartialOrd>(self, a: T, b: T) -> bool {
        let (less, equal, greater) = (a < b, a == b, a > b);
        less & self.0[0]
            | equal & self.0[1]
            | greater & self.0[2]
            | !(less | equal | greater) & self.0[3]
    }
}

pub fn decode(d: &mut Decoder<'_>) -> Decoded {
    let ty = d.ty()?;
    match d.opcode {
        "setp" => {
            let (first, second) = d.result_and_predicate(Type::Predicate)?;
            let compare = combined(d, ty)?;
            Ok(Action::compute(move |registers, active| {
                let masks = compare(registers);
                registers.set_predicate(first, masks[0], active);
                second.inspect(|&second| registers.set_predicate(second, masks[1], active));
            }))
        }
        "set" => set(d, ty),
        "selp" => {
            let (result, a, b, condition) =
                (d.result(ty)?, d.source(ty)?, d.source(ty)?, d.operand()?);
            let condition = d.condition(condition)?;
            require(ty != Type::Predicate)?;
            Ok(if result.is_wide {
                select::<u64>(result, [a, b], condition)
            } else {
                select::<u32>(result, [a, b], condition)
            })
        }
        _ => {
            let selector = d.ty_in("s32 f32")?;
            let flushes = selector == Type::F32 && d.flag("ftz");
            d.each_lane(ty, &[ty, ty, selector], move |[a, b, c, _]| {
                let value = if selector == Type::F32 {
                    fast::flush(f32::from_bits(c as u32), flushes)
                } else {
                    c as i32 as f32
                };
                if value >= 0.0 { a } else { b }
            })
        }
    }
}

fn select<W: Word>(result: Slot, [a, b]: [Slot; 2], condition: Condition) -> Action {
    let [a, b] = if condition.is_negated { [b, a] } else { [a, b] };
    Action::compute(move |registers, active| {
        let (a, b, takes_a) = (
            registers.row::<W>(a.index),
            registers.row::<W>(b.index),
            registers.row::<u32>(condition.slot.index),
        );
        let values = lanes::row(|lane| {
            std::hint::select_unpredictable(takes_a[lane] != 0, a[lane], b[lane])
        });
        registers.set_row(result.index, &values, active);
    })
}

/// `set` writes true as all ones or as 1.0, by the type of its result.
fn set(d: &mut Decoder<'_>, ty: Type) -> Decoded {
    let (source, result) = (d.ty()?, d.result(ty)?);
    let (compare, is_pair) = (combined(d, source)?, matches!(source, Type::Pair(_)));
    let one = match ty {
        Type::Float(format) | Type::Pair(format) => format.encode(1.0, Rounding::Nearest),
        _ if is_pair => 0xffff,
        _ => u64::MAX,
    };
    Ok(Action::compute(move |registers, active| {
        let [low, high] = compare(registers);
        let value = |mask, lane| if lanes::has(mask, lane) { one } else { 0 };
        registers.write(
            result,
            &lanes::row(|lane| {
                value(low, lane) | if is_pair { value(high, lane) << 16 } else { 0 }
            }),
            active,
        );
    }))
}

/// Consumes a comparison, and the optional predicate that it is combined with.
fn combined(d: &mut Decoder<'_>, ty: Type) -> Decoded<Comparison> {
    let compare = comparison(d, ty)?;
    let Some(operation) = d.one_of("and or xor") else { return Ok(compare) };
    let combine: fn(Mask, Mask) -> Mask = match operation {
        "and" => |a, b| a & b,
        "or" => |a, b| a | b,
        _ => |a, b| a ^ b,
    };
    let other = d.operand().and_then(|operand| d.condition(operand))?;
    Ok(Box::new(move |registers| {
        compare(registers).map(|mask| combine(mask, registers.test(other)))
    }))
}

fn comparison(d: &mut Decoder<'_>, ty: Type) -> Decoded<Comparison> {
    fn of<T: Value, K: PartialOrd>(
        [a, b]: [Slot; 2],
        relation: Relation,
        key: impl Fn(T) -> K + Send + Sync + 'static,
    ) -> Comparison {
        Box::new(move |registers| {
            let (a, b) = (registers.row::<T::Word>(a.index), registers.row::<T::Word>(b.index));
            let mask = lanes::select(|lane| {
                relation.holds(key(T::from_word(a[lane])), key(T::from_word(b[lane])))
            });
            [mask, mask ^ ALL]
        })
    }
    let relation = d.modifier(|name| Relation::named(name, ty)).ok_or(UNKNOWN)?;
    let (operands, flushes) =
        ([d.source(ty)?, d.source(ty)?], !ty.is_integer() && ty != Type::F64 && d.flag("ftz"));
    let half = |format: Format, shift: u32| {
        of(operands, relation, move |word: u32| {
            let word = u64::from(word >> shift);
            fast::widen(if flushes { format.flush(word) } else { word } as u32, format)
        })
    };
    match ty {
        Type::F64 => Ok(of(operands, relation, |x: f64| x)),
        Type::F32 => Ok(of(operands, relation, move |x: f32| fast::flush(x, flushes))),
        Type::Float(format @ (Format::F16 | Format::BF16)) => Ok(half(format, 0)),
        Type::Pair(format @ (Format::F16 | Format::BF16)) => {
            let (low, high) = (half(format, 0), half(format, 16));
            Ok(Box::new(move |registers| [low(registers)[0], high(registers)[0]]))
        }
        _ if ty.is_integer() => with_integer!(ty, T => Ok(of(operands, relation, |x: T| x))),
        _ => Err(UNKNOWN),
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::examples;

    #[test]
    fn comparisons_respect_signs_and_nan() {
        examples(
            "
            setp.lt.s32 p, -1, 0 => 1
            setp.lt.u32 p, -1, 0 => 0
            setp.hs.u64 p, -1, 0 => 1
            setp.gt.s16 p, 0x8000, 0 => 0
            setp.ne.f32 p, 0f7fc00000, 1.0 => 0
            setp.neu.f32 p, 0f7fc00000, 1.0 => 1
            setp.geu.f64 p, 1.0, 2.0 => 0
            setp.nan.f32 p, 1.0, 0f7fc00000 => 1
            setp.num.f32 p, 1.0, 2.0 => 1
            setp.eq.ftz.f32 p, 0f00000001, -0.0 => 1
            setp.lt.bf16 p, 0xbf80, 0 => 1
            setp.eq.s32 q|p, 1, 2; mov.pred p, p => 1
            setp.gt.f16x2 q|p, 0x40000000, 0x3c003c00; and.pred p, p, !q => 1
            mov.pred q, 1; setp.eq.and.s32 p, 1, 1, !q => 0
        ",
        );
    }

    #[test]
    fn selections_and_sets_give_values() {
        examples(
            "
            selp.b64 d, 1, 2, 0 => 2
            selp.f32 r, 0fffc12345, 2.0, 1 => 0xffc12345
            slct.u32.s32 r, 1, 2, -1 => 2
            slct.u32.f32 r, 1, 2, -0.0 => 1
            slct.u32.f32 r, 1, 2, 0f7fc00000 => 2
            set.lt.u32.s32 r, -1, 0 => -1
            set.lt.f32.f64 r, 1.0, 2.0 => 0x3f800000
            set.gt.f16x2.f16x2 r, 0x40000000, 0x3c003c00 => 0x3c000000
            set.eq.u32.bf16x2 r, 0x3f800000, 0 => 0xffff
        ",
        );
    }
}
