//! Serves a program that has CUDA's runtime linked into it, as nvcc does by default.
//!
//! That runtime needs undocumented functions of the driver. So before the program starts, each of the
//! runtime's functions gets a jump to its stand-in. They are found in the program's symbol table.

use super::elf::{Elf, field};
use super::loader;
use super::session::Session;
use std::ffi::{c_int, c_ulong};
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::OnceLock;

unsafe extern "C" {
    safe fn getauxval(key: c_ulong) -> usize;
    fn mprotect(start: usize, length: usize, protection: c_int) -> c_int;
}

/// The names and addresses of the runtime's functions that have no stand-in.
static LACKING: OnceLock<Vec<(String, Range<usize>)>> = OnceLock::new();

#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = {
    extern "C" fn at_start() {
        if cfg!(target_arch = "x86_64") && Session::current().is_some() {
            LACKING.get_or_init(|| {
                runtime_functions()
                    .into_iter()
                    .flatten()
                    .filter(|function| !redirect(function))
                    .collect()
            });
        }
    }
    at_start
};

/// The outermost function without a stand-in that has one of these addresses.
pub fn name_among(addresses: &[usize]) -> Option<&'static str> {
    let function_at = |address| LACKING.get()?.iter().find(|(_, code)| code.contains(address));
    addresses.iter().rev().find_map(function_at).map(|(name, _)| &**name)
}

/// The functions of the runtime in this program, with their addresses in memory.
fn runtime_functions() -> Option<Vec<(String, Range<usize>)>> {
    const AT_ENTRY: c_ulong = 9;
    let file = File::open("/proc/self/exe").ok()?;
    let program = Elf(|range: Range<usize>| {
        let mut bytes = vec![0; range.len()];
        file.read_exact_at(&mut bytes, range.start as u64).ok().map(|()| bytes)
    });
    program.find(".nv_fatbin")?;
    let mut functions = program.functions()?;
    functions.iter().find(|(name, _)| name == "__cudaRegisterFatBinary")?;
    functions.retain(|(name, _)| {
        name.trim_start_matches('_')
            .strip_prefix("cuda")
            .is_some_and(|rest| rest.starts_with(char::is_uppercase))
    });
    let shift = getauxval(AT_ENTRY) - field(&program.0(0..64)?, 24, 8);
    Some(
        functions
            .into_iter()
            .map(|(name, code)| (name, code.start + shift..code.end + shift))
            .collect(),
    )
}

/// Returns false if the function has no stand-in.
fn redirect((name, code): &(String, Range<usize>)) -> bool {
    const PAGE: usize = 4096;
    const READ_EXECUTE: c_int = 5;
    const WRITE: c_int = 2;
    let Some(target) = loader::own_function(name) else { return false };
    // `jmp [rip]` and the address. Functions start at multiples of 16, so a shorter one has room too.
    let jump = [&[0xff, 0x25, 0, 0, 0, 0][..], &target.to_le_bytes()].concat();
    let page = code.start - code.start % PAGE;
    let length = code.start + jump.len() - page;
    // SAFETY: the bytes are the start of a function, and the program has no other thread yet.
    unsafe {
        if mprotect(page, length, READ_EXECUTE | WRITE) != 0 {
            return false;
        }
        std::ptr::with_exposed_provenance_mut::<u8>(code.start)
            .copy_from(jump.as_ptr(), jump.len());
        mprotect(page, length, READ_EXECUTE) == 0
    }
}
