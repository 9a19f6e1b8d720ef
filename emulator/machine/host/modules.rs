//! The functions that load device code, and find its kernels and variables.

use super::errors::{FILE_NOT_FOUND, NOT_FOUND, SUCCESS, Status, fail};
use super::registry::{Module, RegisteredKernel};
use super::{Out, Text, answer, answer_with, export, images, runtime, with_device};
use crate::job::Fault;
use crate::link::LoadedModule;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

// The code that nvcc generates calls these when a program or a library is loaded.

#[unsafe(no_mangle)]
extern "C" fn __cudaRegisterFatBinary(wrapper: *const u8) -> usize {
    runtime().registry.add(Module::Registered(wrapper.expose_provenance()))
}

#[unsafe(no_mangle)]
extern "C" fn __cudaRegisterFunction(module: usize, stub: usize, _: Text, name: Text) {
    runtime()
        .registry
        .kernels
        .insert(stub, RegisteredKernel { module, symbol: name.read(), shared_limit: None });
}

#[unsafe(no_mangle)]
extern "C" fn __cudaRegisterVar(module: usize, variable: usize, _: Text, name: Text) {
    runtime().registry.variables.insert(variable, (module, name.read()));
}

#[unsafe(no_mangle)]
extern "C" fn __cudaRegisterManagedVar(
    module: usize,
    pointer: &'static AtomicU64,
    _: Text,
    name: Text,
) {
    runtime().registry.managed.push((module, name.read(), pointer));
}

/// Host code calls this before it first uses a `__managed__` variable, which it reaches through a pointer.
#[unsafe(no_mangle)]
extern "C" fn __cudaInitModule(module: usize) -> bool {
    let status = with_device(|device, registry| {
        for (_, name, pointer) in
            registry.managed.clone().into_iter().filter(|entry| entry.0 == module)
        {
            let address = registry.module(module, &name, device)?.address(&name).unwrap_or(0);
            pointer.store(address, Ordering::Relaxed);
            registry.variables.insert(address as usize, (module, name));
        }
        Ok(())
    });
    status == SUCCESS
}

export!(__cudaRegisterFatBinaryEnd: () { SUCCESS });

export!(__cudaUnregisterFatBinary | cuModuleUnload | cuLibraryUnload | cudaLibraryUnload: (module: usize) {
    runtime().registry.unload(module);
    SUCCESS
});

/// # Safety
/// `image` must point to device code.
unsafe fn load(out: Out<'_, usize>, image: *const u8) -> Status {
    answer_with(out, |device, registry| {
        let cannot =
            |reason| Fault::lacking(format!("the emulator cannot load a module: {reason}"));
        // SAFETY: the caller promises it.
        let ptx = unsafe { images::ptx(image, device.card.architecture) }.map_err(cannot)?;
        Ok(registry.add(Module::Loaded(LoadedModule::load(ptx, &mut device.memory)?.into())))
    })
}

export!(
    cuModuleLoadData | cuModuleLoadDataEx | cuModuleLoadFatBinary | cuLibraryLoadData | cudaLibraryLoadData:
    (out: Out<'_, usize>, image: *const u8) {
        // SAFETY: the driver's API asks the same of its caller.
        unsafe { load(out, image) }
    }
);

export!(cuModuleLoad | cuLibraryLoadFromFile | cudaLibraryLoadFromFile: (out: Out<'_, usize>, path: Text) {
    let path = Path::new(OsStr::from_bytes(path.bytes()));
    let Ok(bytes) = std::fs::read(path) else { return fail(FILE_NOT_FOUND) };
    // SAFETY: the driver's API asks for a file of device code. Text needs a NUL at its end.
    unsafe { load(out, [&bytes[..], &[0; 4]].concat().as_ptr()) }
});

export!(
    cuModuleGetFunction | cuLibraryGetKernel | cudaLibraryGetKernel: (out: Out<'_, usize>, module: usize, name: Text) {
        let mut found = None;
        let status = with_device(|device, registry| {
            found = registry.kernel_named(module, name.read(), device)?;
            Ok(())
        });
        found.map_or_else(|| fail(status.max(NOT_FOUND)), |handle| answer(out, handle))
    }
);

// A library and its module have one handle, and so have a kernel and its function.
export!(
    __cudaGetKernel | cudaGetKernel | cudaGetFuncBySymbol | cuKernelGetFunction | cuLibraryGetModule:
    (out: Out<'_, usize>, handle: usize) { answer(out, handle) }
);

export!(
    cuModuleGetGlobal_v2 | cuLibraryGetGlobal: (address: Out<'_, u64>, bytes: Out<'_, usize>, module: usize, name: Text) {
        let (name, mut found) = (name.read(), None);
        let status = with_device(|device, registry| {
            let module = registry.module(module, &name, device)?;
            found = module.address(&name).zip(module.variable(&name).map(|at| module.ptx.variables[at].bytes));
            Ok(())
        });
        found.map_or_else(|| fail(status.max(NOT_FOUND)), |(start, length)| answer(address, start) | answer(bytes, length))
    }
);

export!(cudaGetSymbolAddress: (out: Out<'_, u64>, symbol: usize) {
    answer_with(out, |device, registry| registry.variable(symbol, device))
});
