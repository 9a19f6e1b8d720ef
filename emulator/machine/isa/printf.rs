//! The device's `printf`. The host's C library formats each conversion, as it does for a card.

use crate::memory::little_endian;
use crate::run::{Context, Stop};
use std::ffi::{CString, c_char, c_int};

unsafe extern "C" {
    fn snprintf(buffer: *mut u8, size: usize, format: *const c_char, ...) -> c_int;
}

/// A launch prints no more than this, which is the size of a device's buffer.
const MAX_PRINTED: usize = 1 << 20;

pub fn read_string(
    context: &mut Context<'_, '_>,
    lane: usize,
    address: u64,
) -> Result<String, Stop> {
    let mut bytes = vec![];
    while let [byte @ 1..=255] =
        context.read_bytes(lane, None, address.wrapping_add(bytes.len() as u64), 1)?[..]
    {
        bytes.push(byte);
    }
    Ok(String::from_utf8_lossy(&bytes).into())
}

/// Prints for one lane, and returns the number of arguments. They lie at `arguments`, each aligned
/// to its size.
pub fn print(
    context: &mut Context<'_, '_>,
    lane: usize,
    format: u64,
    mut arguments: u64,
) -> Result<u64, Stop> {
    let (format, mut text, mut count) = (read_string(context, lane, format)?, String::new(), 0);
    let mut next = |context: &mut Context<'_, '_>, size: u64| {
        (arguments, count) = (arguments.wrapping_add(2 * size - 1) & !(size - 1), count + 1);
        let bytes = context.read_bytes(lane, None, arguments.wrapping_sub(size), size as usize)?;
        Ok(little_endian(&bytes) as u64)
    };
    let mut rest = &format[..];
    while let Some((before, after)) = rest.split_once('%') {
        let (options, after) =
            after.split_at(after.find(|c| !"#0- +.*123456789".contains(c)).unwrap_or(after.len()));
        let mut ending = after.trim_start_matches(['h', 'l', 'z']).chars();
        let (length, kind) =
            (&after[..after.len() - ending.as_str().len()], ending.next().unwrap_or('%'));
        let mut options = options.to_owned();
        while options.contains('*') {
            options = options.replacen('*', &(next(context, 4)? as i32).to_string(), 1);
        }
        let argument = match kind {
            'd' | 'i' | 'o' | 'u' | 'x' | 'X' if length.starts_with(['l', 'z']) => {
                Argument::Long(next(context, 8)?)
            }
            'd' | 'i' | 'o' | 'u' | 'x' | 'X' | 'c' => Argument::Int(next(context, 4)? as u32),
            'a' | 'A' | 'e' | 'E' | 'f' | 'F' | 'g' | 'G' => {
                Argument::Double(f64::from_bits(next(context, 8)?))
            }
            'p' => Argument::Long(next(context, 8)?),
            's' => Argument::Text(
                next(context, 8).and_then(|address| read_string(context, lane, address))?,
            ),
            _ => Argument::None,
        };
        text += before;
        text += &argument.format(&options, length, kind);
        rest = ending.as_str();
    }
    if context.cluster.findings.printed.len() < MAX_PRINTED {
        context.cluster.findings.printed += &(text + rest);
    }
    Ok(count)
}

enum Argument {
    Int(u32),
    Long(u64),
    Double(f64),
    Text(String),
    None,
}

impl Argument {
    fn format(&self, options: &str, length: &str, kind: char) -> String {
        let length = match self {
            Self::Int(_) if kind != 'c' && ["h", "hh"].contains(&length) => length,
            Self::Long(_) if kind != 'p' => "ll",
            _ => "",
        };
        let c_string = |text: &str| CString::new(text).unwrap_or_default();
        let (format, mut buffer) = (c_string(&format!("%{options}{length}{kind}")), [0; 4096]);
        let (out, size, format) = (buffer.as_mut_ptr(), buffer.len(), format.as_ptr());
        // SAFETY: the format has one conversion, which takes one argument of the type that is passed.
        let written = unsafe {
            match self {
                Self::Int(value) => snprintf(out, size, format, *value),
                Self::Long(value) => snprintf(out, size, format, *value),
                Self::Double(value) => snprintf(out, size, format, *value),
                Self::Text(text) => snprintf(out, size, format, c_string(text).as_ptr()),
                Self::None => return kind.into(),
            }
        };
        String::from_utf8_lossy(&buffer[..usize::try_from(written).unwrap_or(0).min(size - 1)])
            .into()
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::Program;

    #[test]
    fn each_thread_prints_its_arguments() {
        let bytes = Vec::from_iter(b"%2d%% %.1f %llx\n\0".map(|byte| byte.to_string())).join(", ");
        let head = format!(
            ".global .b8 text[] = {{{bytes}}}; .extern .func (.param .b32 r) vprintf(.param .b64 a, .param .b64 b);"
        );
        let body = ".local .align 8 .b8 l[24]; .reg .b64 e; st.local.u32 [l], lane; st.local.f64 [l+8], 0.25; st.local.u64 [l+16], -1;
            cvta.local.u64 d, l; mov.u64 e, text; call (r), vprintf, (e, d); mov.b32 r, r";
        let printed = Program::new(body).after(&head).threads(2).run().unwrap().0.printed;
        assert_eq!(printed, " 0% 0.2 ffffffffffffffff\n 1% 0.2 ffffffffffffffff\n");
    }
}
