//! Serves a program that has CUDA's runtime linked into it, as nvcc does by default.
//!
//! That runtime needs undocumented functions of the driver. So before the program starts, each of the
//! runtime's functions gets a jump to its stand-in, or to a report that it has none. They are found in the program's symbol table.

use super::elf::{Elf, field};
use super::errors::Status;
use super::lacking::lacks;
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

/// The names of the runtime's functions.
static NAMES: OnceLock<Vec<String>> = OnceLock::new();

#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = {
    extern "C" fn at_start() {
        if cfg!(target_arch = "x86_64") && Session::current().is_some() {
            let functions = runtime_functions().unwrap_or_default();
            functions
                .iter()
                .zip(0..)
                .for_each(|((name, code), number)| redirect(name, code.start, number));
            NAMES.get_or_init(|| functions.into_iter().map(|(name, _)| name).collect());
        }
    }
    at_start
};

extern "C" fn report_lacking(number: u32) -> Status {
    // The jump sets only the low half of the argument.
    let name = NAMES.get().map_or("", |names| &names[usize::from(number as u16)]);
    lacks(&format!("`{name}`"))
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

/// Overwrites the start of the function that has this position in `NAMES`.
fn redirect(name: &str, start: usize, number: u16) {
    const PAGE: usize = 4096;
    const READ_EXECUTE: c_int = 5;
    const WRITE: c_int = 2;
    // Functions start at multiples of 16, so even a short one has room for these instructions.
    let (argument, target) = match loader::own_function(name) {
        Some(target) => (vec![], target),
        // These do their work without the driver.
        None if name.starts_with('_') || name == "cudaCreateChannelDesc" => return,
        // `mov di, number`
        None => {
            ([[0x66, 0xbf], number.to_le_bytes()].concat(), report_lacking as *const () as usize)
        }
    };
    // `mov rax, target` and `jmp rax`
    let jump = [&argument[..], &[0x48, 0xb8], &target.to_le_bytes(), &[0xff, 0xe0]].concat();
    let page = start - start % PAGE;
    let length = start + jump.len() - page;
    // SAFETY: the bytes are the start of a function, and the program has no other thread yet. If the page
    // cannot be written, the function stays, and is reported when it calls the driver.
    unsafe {
        if mprotect(page, length, READ_EXECUTE | WRITE) == 0 {
            std::ptr::with_exposed_provenance_mut::<u8>(start).copy_from(jump.as_ptr(), jump.len());
            mprotect(page, length, READ_EXECUTE);
        }
    }
}
