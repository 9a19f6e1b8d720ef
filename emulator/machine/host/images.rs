//! Finds the PTX in the forms of device code that a program may load: text, a cubin or a fat binary.

use super::elf::{self, Elf, field};
use super::{Text, loader};
use std::borrow::Cow;
use std::ffi::c_int;
use std::ops::Range;
use std::slice::from_raw_parts;

/// The first four bytes of a fat binary, and of the struct in which nvcc wraps a pointer to one.
const FAT_BINARY: usize = 0xba55_ed50;
const WRAPPER: usize = 0x4662_43b1;

const NO_PTX: &str = "it has only machine code. If it is yours, build it with PTX, as `nvcc -arch=sm_80` does without `-rdc`";

/// Returns the PTX that a card with this compute capability would get, or the reason why there is none.
///
/// # Safety
/// `image` must point to device code in one of the three forms.
pub unsafe fn ptx(image: *const u8, architecture: u32) -> Result<String, String> {
    // SAFETY: each form says how long it is, and the caller promises that it is one of them.
    let bytes =
        |range: Range<usize>| unsafe { from_raw_parts(image.add(range.start), range.len()) };
    match field(bytes(0..4), 0, 4) {
        // SAFETY: the wrapper's second field points to a fat binary.
        WRAPPER => unsafe { ptx(image.cast::<*const u8>().add(1).read_unaligned(), architecture) },
        FAT_BINARY => {
            let (start, length) = (field(bytes(0..16), 6, 2), field(bytes(0..16), 8, 8));
            in_fat_binary(bytes(start..start + length), architecture)
        }
        _ if bytes(0..4) == elf::MAGIC => {
            in_cubin(Elf(|range| Some(bytes(range).to_vec()))).ok_or(NO_PTX.into())
        }
        _ => Ok(Text(image.cast()).read()),
    }
}

/// A cubin that was built with line information has its PTX, though without the source lines.
fn in_cubin(cubin: Elf<impl Fn(Range<usize>) -> Option<Vec<u8>>>) -> Option<String> {
    Some(String::from_utf8_lossy(&cubin.section(".nv_debug_ptx_txt")?).replace('\0', "\n"))
}

/// One piece of device code in a fat binary.
struct Entry<'a> {
    header: &'a [u8],
    contents: &'a [u8],
}

fn in_fat_binary(mut rest: &[u8], architecture: u32) -> Result<String, String> {
    let mut entries = vec![];
    while let Some((header, after)) = rest.split_at_checked(field(rest, 4, 4).max(1))
        && let Some((contents, next)) = after.split_at_checked(field(header, 8, 8))
    {
        entries.push(Entry { header, contents });
        rest = next;
    }
    // The launch says so if the only PTX is for a later card.
    let fits = |entry: &Entry<'_>| entry.architecture() <= architecture as usize;
    let best = entries
        .iter()
        .max_by_key(|entry| (fits(entry), entry.is_ptx(), entry.architecture()))
        .ok_or(NO_PTX)?;
    let contents = best.unpacked()?;
    match best.is_ptx() {
        true => Ok(String::from_utf8_lossy(&contents).into()),
        false => {
            in_cubin(Elf(|range| contents.get(range).map(<[u8]>::to_vec))).ok_or(NO_PTX.into())
        }
    }
}

impl Entry<'_> {
    fn is_ptx(&self) -> bool {
        field(self.header, 0, 2) == 1
    }

    fn architecture(&self) -> usize {
        field(self.header, 28, 4)
    }

    /// nvcc 12 compresses with LZ4, and nvcc 13 with Zstandard. The system's libraries undo that.
    fn unpacked(&self) -> Result<Cow<'_, [u8]>, String> {
        const LZ4: usize = 0x2000;
        const ZSTANDARD: usize = 0x8000;
        type Lz4 = unsafe extern "C" fn(*const u8, *mut u8, c_int, c_int) -> c_int;
        type Zstandard = unsafe extern "C" fn(*mut u8, usize, *const u8, usize) -> usize;
        let flags = field(self.header, 40, 8);
        if flags & (LZ4 | ZSTANDARD) == 0 {
            return Ok(self.contents.into());
        }
        let packed = self.contents.get(..field(self.header, 16, 4)).unwrap_or_default();
        let mut bytes = vec![0; field(self.header, 56, 8)];
        let (from, to) = (packed.as_ptr(), bytes.as_mut_ptr());
        // SAFETY: those are the functions' types, and each gets the lengths of both buffers.
        let length = unsafe {
            match flags & ZSTANDARD {
                0 => loader::function::<Lz4>("liblz4.so.1", "LZ4_decompress_safe")?(
                    from,
                    to,
                    packed.len() as c_int,
                    bytes.len() as c_int,
                ) as usize,
                _ => loader::function::<Zstandard>("libzstd.so.1", "ZSTD_decompress")?(
                    to,
                    bytes.len(),
                    from,
                    packed.len(),
                ),
            }
        };
        if length == bytes.len() {
            Ok(bytes.into())
        } else {
            Err("its compressed code is damaged".into())
        }
    }
}
