//! The modules, kernels and variables that a library registers when it is loaded.

use super::{Status, dlsym, text, with_device};
use crate::job::Fault;
use crate::link::LoadedModule;
use crate::run::Card;
use std::collections::BTreeMap;
use std::ffi::{CString, c_char, c_int, c_void};
use std::ptr::null_mut;

pub struct Registry {
    /// The handle of a module is its position here, plus one.
    modules: Vec<LoadedModule>,
    /// By the addresses of their stubs in host code.
    kernels: BTreeMap<usize, RegisteredKernel>,
    /// The device's address of each variable, by the address of its counterpart in host code.
    pub variables: BTreeMap<usize, u64>,
}

pub struct RegisteredKernel {
    module: usize,
    pub symbol: String,
    /// The most dynamic shared memory that the host has asked for with `cudaFuncSetAttribute`.
    pub shared_limit: Option<usize>,
}

impl Registry {
    pub const fn new() -> Self {
        Self { modules: vec![], kernels: BTreeMap::new(), variables: BTreeMap::new() }
    }

    pub fn kernel(&mut self, stub: usize) -> Result<(&LoadedModule, &mut RegisteredKernel), Fault> {
        let kernel = self
            .kernels
            .get_mut(&stub)
            .ok_or_else(|| Fault::error("host code names a kernel that does not exist"))?;
        Ok((&self.modules[kernel.module], kernel))
    }
}

impl RegisteredKernel {
    /// The most dynamic shared memory that a launch may ask for, beside the kernel's `static_bytes`.
    pub fn max_dynamic_shared_bytes(&self, static_bytes: usize) -> usize {
        self.shared_limit.unwrap_or(Card::DEFAULT_SHARED_BYTES.saturating_sub(static_bytes))
    }

    /// The kernel's name in the source, without its template arguments and its parameters.
    pub fn name(&self) -> String {
        let Some(full) = demangled(&self.symbol) else { return self.symbol.clone() };
        let full = full.replace("(anonymous namespace)::", "");
        full.split(['<', '(']).next().unwrap_or_default().trim_start_matches("void ").into()
    }
}

/// Asks the C++ library, which the host code has loaded.
fn demangled(symbol: &str) -> Option<String> {
    type Demangle =
        unsafe extern "C" fn(*const c_char, *mut c_char, *mut usize, *mut c_int) -> *mut c_char;
    unsafe extern "C" {
        fn free(pointer: *mut c_char);
    }
    let symbol = CString::new(symbol).ok().filter(|_| symbol.starts_with("_Z"))?;
    // SAFETY: the C++ ABI gives the function this type, and it returns null or a string from `malloc`.
    unsafe {
        let demangle = std::mem::transmute::<*mut c_void, Option<Demangle>>(dlsym(
            null_mut(),
            c"__cxa_demangle".as_ptr(),
        ))?;
        let result = demangle(symbol.as_ptr(), null_mut(), null_mut(), null_mut());
        let name = text(result);
        free(result);
        Some(name).filter(|name| !name.is_empty())
    }
}

/// What nvcc passes to register a file's device code.
#[repr(C)]
struct FatBinaryWrapper {
    magic: u32,
    version: u32,
    binary: *const FatBinaryHeader,
}

#[repr(C)]
struct FatBinaryHeader {
    magic: u32,
    version: u16,
    header_bytes: u16,
    entries_bytes: u64,
}

/// Finds the PTX among the entries of a fat binary. Each starts with its kind, the size of its
/// header at offset 4, and the size of its contents at offset 8.
fn find_ptx(mut entries: &[u8]) -> Option<String> {
    const PTX: u16 = 1;
    loop {
        let kind = u16::from_le_bytes(*entries.first_chunk()?);
        let header = u32::from_le_bytes(*entries.get(4..)?.first_chunk()?) as usize;
        let length = u64::from_le_bytes(*entries.get(8..)?.first_chunk()?) as usize;
        let (contents, rest) = entries.get(header.max(1)..)?.split_at_checked(length)?;
        if kind == PTX {
            return Some(String::from_utf8_lossy(contents).into());
        }
        entries = rest;
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __cudaRegisterFatBinary(wrapper: &FatBinaryWrapper) -> usize {
    // SAFETY: nvcc has written the header, and the entries that follow it.
    let entries = unsafe {
        let FatBinaryHeader { header_bytes, entries_bytes, .. } = *wrapper.binary;
        std::slice::from_raw_parts(
            wrapper.binary.cast::<u8>().add(header_bytes.into()),
            entries_bytes as usize,
        )
    };
    let mut handle = 0;
    // A library that the host code links to may have only machine code. It is an error only to launch that.
    if let Some(ptx) = find_ptx(entries).filter(|ptx| ptx.contains(".address_size")) {
        with_device(|device, registry| {
            registry.modules.push(LoadedModule::load(ptx, &mut device.memory)?);
            handle = registry.modules.len();
            Ok(())
        });
    }
    handle
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __cudaRegisterFunction(
    handle: usize,
    stub: usize,
    _: *const c_char,
    name: *const c_char,
) -> Status {
    // SAFETY: nvcc passes a C string.
    let symbol = unsafe { text(name) };
    with_device(|_, registry| {
        let kernel = handle.checked_sub(1).map(|module| RegisteredKernel {
            module,
            symbol,
            shared_limit: None,
        });
        registry.kernels.extend(kernel.map(|kernel| (stub, kernel)));
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __cudaRegisterVar(
    handle: usize,
    variable: usize,
    _: *const c_char,
    name: *const c_char,
) -> Status {
    // SAFETY: nvcc passes a C string.
    let symbol = unsafe { text(name) };
    with_device(|_, registry| {
        let address =
            registry.modules.get(handle.wrapping_sub(1)).and_then(|module| module.address(&symbol));
        registry.variables.extend(address.map(|address| (variable, address)));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn __cudaRegisterFatBinaryEnd() {}

#[unsafe(no_mangle)]
extern "C" fn __cudaUnregisterFatBinary() {}

#[unsafe(no_mangle)]
extern "C" fn __cudaInitModule() -> bool {
    true
}
