//! Runs a probe through CUDA's driver, whichever library the loader finds under its name.

use crate::Result;
use crate::kernel::{MEMORY_BYTES, THREADS};
use crate::tables::Probe;
use crate::values::Random;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};

unsafe extern "C" {
    fn dlopen(name: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
}

const RTLD_NOW: c_int = 2;

/// The attributes of a device that hold the two parts of its compute capability.
const CAPABILITY: [c_int; 2] = [75, 76];

type Handle = *mut c_void;

/// Calls a function of the driver, which has the types of these arguments, and returns on an error.
macro_rules! call {
    ($driver:expr, $name:ident($($value:expr => $type:ty),*)) => {{
        let address = $driver.symbol(stringify!($name))?;
        // SAFETY: each call has the types of cuda.h, and its pointers are to live values of the sizes
        // that the function expects.
        let status = unsafe {
            std::mem::transmute::<Handle, unsafe extern "C" fn($($type),*) -> c_int>(address)($($value),*)
        };
        $driver.check(stringify!($name), status)?
    }};
}

/// A `CUtensorMap`.
#[repr(C, align(64))]
struct TensorMap([u64; 16]);

/// The driver, with a context on its first device.
pub struct Driver {
    library: Handle,
}

impl Driver {
    pub fn open() -> Result<Self> {
        // SAFETY: the name is a C string.
        let driver = Self { library: unsafe { dlopen(c"libcuda.so.1".as_ptr(), RTLD_NOW) } };
        if driver.library.is_null() {
            return Err("this machine has no CUDA driver".into());
        }
        let mut context = null_mut();
        call!(driver, cuInit(0 => u32));
        call!(driver, cuDevicePrimaryCtxRetain(&mut context => &mut Handle, 0 => c_int));
        call!(driver, cuCtxSetCurrent(context => Handle));
        Ok(driver)
    }

    pub fn name(&self) -> Result<String> {
        let mut name = [0; 256];
        call!(self, cuDeviceGetName(name.as_mut_ptr() => *mut u8, 256 => c_int, 0 => c_int));
        Ok(CStr::from_bytes_until_nul(&name)?.to_string_lossy().into())
    }

    /// The compute capability, such as 90.
    pub fn architecture(&self) -> Result<u32> {
        let mut parts = [0; 2];
        for (part, attribute) in parts.iter_mut().zip(CAPABILITY) {
            call!(self, cuDeviceGetAttribute(part => &mut u32, attribute => c_int, 0 => c_int));
        }
        Ok(10 * parts[0] + parts[1])
    }

    /// The results of one thread after another. After an error the context may be unusable.
    pub fn run(&self, probe: &Probe) -> Result<Vec<u64>> {
        let (ptx, mut module, mut function) = (CString::new(probe.ptx())?, null_mut(), null_mut());
        call!(self, cuModuleLoadData(&mut module => &mut Handle, ptx.as_ptr() => *const c_char));
        call!(self, cuModuleGetFunction(&mut function => &mut Handle, module => Handle, c"probe".as_ptr() => *const c_char));

        let mut results = vec![0; probe.threads() * probe.kernel.results.len()];
        let mut random = Random::default();
        let memory = self
            .upload(&Vec::from_iter((0..probe.blocks * MEMORY_BYTES / 8).map(|_| random.next())))?;
        let map = self.tensor_map(probe, memory)?;
        let buffers =
            [self.upload(&probe.operands())?, self.upload(&results)?, memory, self.upload(&map.0)?];
        let arguments = buffers.each_ref();
        call!(self, cuLaunchKernel(
            function => Handle, probe.blocks as u32 => u32, 1 => u32, 1 => u32, THREADS as u32 => u32, 1 => u32, 1 => u32,
            0 => u32, null_mut() => Handle, arguments.as_ptr() => *const &u64, null() => *const Handle
        ));
        call!(self, cuCtxSynchronize());
        call!(self, cuMemcpyDtoH_v2(results.as_mut_ptr() => *mut u64, buffers[1] => u64, 8 * results.len() => usize));

        for buffer in buffers {
            call!(self, cuMemFree_v2(buffer => u64));
        }
        call!(self, cuModuleUnload(module => Handle));
        Ok(results)
    }

    fn upload(&self, words: &[u64]) -> Result<u64> {
        let (mut address, bytes) = (0, size_of_val(words));
        // The driver refuses to allocate nothing.
        call!(self, cuMemAlloc_v2(&mut address => &mut u64, bytes.max(1) => usize));
        call!(self, cuMemcpyHtoD_v2(address => u64, words.as_ptr() => *const u64, bytes => usize));
        Ok(address)
    }

    /// Describes the tensor at `address`. The map is all zeros if the probe has none.
    fn tensor_map(&self, probe: &Probe, address: u64) -> Result<TensorMap> {
        let (mut map, arguments) = (TensorMap([0; 16]), &probe.kernel.tensor_map);
        if arguments.is_empty() {
            return Ok(map);
        }
        let wide = |name| Vec::from_iter(arguments[name].iter().copied().map(u64::from));
        let (sizes, strides) = (wide("sizes"), wide("strides"));
        let [tile, steps] = ["tile", "steps"].map(|name| &arguments[name]);
        assert_eq!([tile.len(), steps.len(), strides.len() + 1], [sizes.len(); 3]);
        call!(self, cuTensorMapEncodeTiled(
            &mut map => &mut TensorMap, arguments["type"][0] => u32, sizes.len() as u32 => u32, address => u64,
            sizes.as_ptr() => *const u64, [&strides[..], &[0]].concat().as_ptr() => *const u64,
            tile.as_ptr() => *const u32, steps.as_ptr() => *const u32,
            0 => u32, arguments["swizzle"][0] => u32, 0 => u32, arguments["fill"][0] => u32
        ));
        Ok(map)
    }

    fn symbol(&self, name: &str) -> Result<Handle> {
        // SAFETY: the library stays open, and the name is a C string.
        let address = unsafe { dlsym(self.library, CString::new(name)?.as_ptr()) };
        if address.is_null() {
            Err(format!("the driver has no `{name}`").into())
        } else {
            Ok(address)
        }
    }

    fn check(&self, function: &str, status: c_int) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        let mut text = null();
        call!(self, cuGetErrorString(status => c_int, &mut text => &mut *const c_char));
        // SAFETY: the call has succeeded, so it has given a static string.
        Err(format!("`{function}`: {}", unsafe { CStr::from_ptr(text) }.to_string_lossy()).into())
    }
}
