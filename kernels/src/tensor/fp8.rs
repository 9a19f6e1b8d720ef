//! Encoding and decoding of the two 8-bit float types, E4M3 and E5M2.

use super::float::FloatFormat;
use crate::DType;

const SIGN: u8 = 0x80;
const NAN: u8 = 0x7f;

macro_rules! fp8 {
    ($($type:ident $dtype:ident)*) => {$(
        #[derive(Clone, Copy, Default)]
        #[repr(transparent)]
        pub(crate) struct $type(u8);

        impl $type {
            pub fn nearest(x: f64) -> Self {
                Self(encode(x, FloatFormat::of(DType::$dtype)))
            }

            pub fn value(self) -> f64 {
                decode(self.0, FloatFormat::of(DType::$dtype))
            }
        }

        impl PartialEq for $type {
            fn eq(&self, other: &Self) -> bool {
                self.value() == other.value()
            }
        }
    )*};
}

fp8!(E4M3 F8E4M3 E5M2 F8E5M2);

/// The number of values in a binade, the range from one power of two up to the next.
fn per_binade(format: FloatFormat) -> u8 {
    (0.5 / format.unit) as u8
}

/// The position of the magnitude `size` among the format's sorted non-negative values, which is
/// also its bit pattern.
fn position(size: f64, format: FloatFormat) -> u8 {
    let step = format.ulp(size);
    let binades = ((step / format.quantum()) as u32).ilog2() as u8;
    binades * per_binade(format) + (size / step) as u8
}

pub(super) fn encode(x: f64, format: FloatFormat) -> u8 {
    let bits = match format.nearest(x.abs()) {
        size if size.is_nan() => NAN,
        f64::INFINITY => position(format.max, format) + 1,
        size => position(size, format),
    };
    if x.is_sign_negative() { bits | SIGN } else { bits }
}

fn decode(bits: u8, format: FloatFormat) -> f64 {
    let (place, per_binade) = (bits & !SIGN, per_binade(format));
    let binades = (place / per_binade).saturating_sub(1);
    let steps = f64::from(place - binades * per_binade);
    let size = match steps * f64::from(1u32 << binades) * format.quantum() {
        size if size <= format.max => size,
        _ if place % per_binade == 0 => f64::INFINITY,
        _ => f64::NAN,
    };
    if bits & SIGN == 0 { size } else { -size }
}
