//! The dynamic loader: functions by their names, and the names of the functions on the stack.

use super::Text;
use std::ffi::{CString, c_char, c_int, c_void};
use std::mem::{MaybeUninit, transmute_copy};
use std::ptr::null_mut;

/// `Dl_info`
#[repr(C)]
struct Place {
    file: Text,
    base: usize,
    symbol: Text,
    start: usize,
}

unsafe extern "C" {
    fn dlopen(path: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    fn dladdr(address: usize, place: *mut Place) -> c_int;
    fn backtrace(addresses: *mut usize, capacity: c_int) -> c_int;
    fn free(pointer: *const c_char);
    safe fn dlerror() -> Text;
}

const RTLD_LAZY: c_int = 1;
const RTLD_GLOBAL: c_int = 0x100;

/// Loads a library, and finds a function in it.
///
/// # Safety
/// The library must be fit to load, and `F` must be the function's type or `usize`.
pub unsafe fn function<F: Copy>(library: &str, name: &str) -> Result<F, String> {
    let [path, name] = [library, name].map(|text| CString::new(text).unwrap_or_default());
    // SAFETY: both are C strings, and the caller promises the rest.
    unsafe {
        let library = dlopen(path.as_ptr(), RTLD_LAZY | RTLD_GLOBAL);
        let function = if library.is_null() { library } else { dlsym(library, name.as_ptr()) };
        if function.is_null() { Err(dlerror().read()) } else { Ok(transmute_copy(&function)) }
    }
}

/// The address of a function that this library exports.
pub fn own_function(name: &str) -> Option<usize> {
    let (library, _) = place_of(own_function as *const () as usize)?;
    // SAFETY: the library is loaded already.
    unsafe { function(&library, name) }.ok()
}

/// The file that has an address, and the exported function that has it, if any.
pub fn place_of(address: usize) -> Option<(String, String)> {
    let mut place = MaybeUninit::uninit();
    // SAFETY: `dladdr` fills the struct if it succeeds.
    let place = unsafe { (dladdr(address, place.as_mut_ptr()) != 0).then(|| place.assume_init()) }?;
    Some((place.file.read(), place.symbol.read()))
}

/// The return addresses on this thread's stack, from the innermost.
pub fn callers() -> Vec<usize> {
    let mut addresses = [0; 64];
    // SAFETY: the array has room for that many.
    let count = unsafe { backtrace(addresses.as_mut_ptr(), addresses.len() as c_int) };
    addresses[..count as usize].to_vec()
}

/// The C++ name of a symbol, if it is mangled.
pub fn demangled(symbol: &str) -> Option<String> {
    type Demangle =
        unsafe extern "C" fn(*const c_char, *mut c_char, *mut usize, *mut c_int) -> Text;
    let symbol = CString::new(symbol).ok().filter(|_| symbol.starts_with("_Z"))?;
    // SAFETY: the C++ ABI gives the function this type, and it returns null or a string from `malloc`.
    unsafe {
        let demangle: Demangle = function("libstdc++.so.6", "__cxa_demangle").ok()?;
        let result = demangle(symbol.as_ptr(), null_mut(), null_mut(), null_mut());
        let name = result.read();
        free(result.0);
        Some(name).filter(|name| !name.is_empty())
    }
}
