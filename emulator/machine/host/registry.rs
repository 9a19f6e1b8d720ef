//! The modules, kernels, variables and memory that host code has loaded or allocated.

use super::heap::Heap;
use super::{images, loader};
use crate::job::Fault;
use crate::link::{Kernel, LoadedModule};
use crate::run::{Card, Device};
use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;

pub struct Registry {
    /// The handle of a module is its position here, plus one.
    modules: Vec<Module>,
    /// By their handles. For the runtime, a handle is the address of the kernel's stub in host code.
    pub kernels: BTreeMap<usize, RegisteredKernel>,
    /// The module and the name of each variable, by the address of its counterpart in host code.
    pub variables: BTreeMap<usize, (usize, String)>,
    /// The module and the name of each `__managed__` variable, and the pointer that host code has for it.
    pub managed: Vec<(usize, String, &'static AtomicU64)>,
    pub heap: Heap,
}

pub enum Module {
    /// The address of a fat binary. A library may register hundreds, so each is read on first use.
    Registered(usize),
    Loaded(Box<LoadedModule>),
    Unloaded,
}

pub struct RegisteredKernel {
    pub module: usize,
    pub symbol: String,
    /// The most dynamic shared memory that the host has asked for with `cudaFuncSetAttribute`.
    pub shared_limit: Option<usize>,
}

/// A kernel that is ready to launch.
pub struct LinkedKernel<'a> {
    pub module: &'a LoadedModule,
    pub kernel: &'a Kernel,
    pub registered: &'a mut RegisteredKernel,
}

impl Registry {
    pub const fn new() -> Self {
        Self {
            modules: vec![],
            kernels: BTreeMap::new(),
            variables: BTreeMap::new(),
            managed: vec![],
            heap: Heap::new(),
        }
    }

    /// Returns the module's handle.
    pub fn add(&mut self, module: Module) -> usize {
        self.modules.push(module);
        self.modules.len()
    }

    pub fn unload(&mut self, handle: usize) {
        if let Some(module) = self.modules.get_mut(handle.wrapping_sub(1)) {
            *module = Module::Unloaded;
        }
    }

    /// `wanted` names what is needed from the module, for the error.
    pub fn module(
        &mut self,
        handle: usize,
        wanted: &str,
        device: &mut Device,
    ) -> Result<&LoadedModule, Fault> {
        loaded(&mut self.modules, handle, || wanted.into(), device)
    }

    pub fn kernel(
        &mut self,
        handle: usize,
        device: &mut Device,
    ) -> Result<LinkedKernel<'_>, Fault> {
        let unknown = || Fault::error("host code names a kernel that does not exist");
        let registered = self.kernels.get_mut(&handle).ok_or_else(unknown)?;
        let module = loaded(&mut self.modules, registered.module, || registered.name(), device)?;
        Ok(LinkedKernel { module, kernel: module.kernel(&registered.symbol)?, registered })
    }

    /// The handle of a module's kernel, if it has one of this name. It is made of their positions, and
    /// has its top bit set, as no address in host code has.
    pub fn kernel_named(
        &mut self,
        module: usize,
        symbol: String,
        device: &mut Device,
    ) -> Result<Option<usize>, Fault> {
        let position = self.module(module, &symbol, device)?.ptx.function(&symbol);
        let handle = position.map(|position| 1 << 63 | module << 32 | position);
        Ok(handle.inspect(|&handle| {
            self.kernels.entry(handle).or_insert(RegisteredKernel {
                module,
                symbol,
                shared_limit: None,
            });
        }))
    }

    /// The device's address of the variable whose counterpart in host code is at `symbol`.
    pub fn variable(&mut self, symbol: usize, device: &mut Device) -> Result<u64, Fault> {
        let unknown = || Fault::error("host code names a device variable that does not exist");
        let (handle, name) = self.variables.get(&symbol).ok_or_else(unknown)?;
        loaded(&mut self.modules, *handle, || name.clone(), device)?
            .address(name)
            .ok_or_else(unknown)
    }
}

fn loaded<'a>(
    modules: &'a mut [Module],
    handle: usize,
    wanted: impl Fn() -> String,
    device: &mut Device,
) -> Result<&'a LoadedModule, Fault> {
    let unloaded =
        || Fault::error(format!("host code uses `{}` from a module that is not loaded", wanted()));
    let module = modules.get_mut(handle.wrapping_sub(1)).ok_or_else(unloaded)?;
    if let Module::Registered(address) = *module {
        let file = || loader::place_of(address).unwrap_or_default().0;
        let cannot = |reason| {
            Fault::lacking(format!(
                "the emulator cannot run `{}` of {}: {reason}",
                wanted(),
                file()
            ))
        };
        // SAFETY: nvcc has registered a fat binary, which stays until it is unregistered.
        let ptx = unsafe {
            images::ptx(std::ptr::with_exposed_provenance(address), device.card.architecture)
        };
        *module =
            Module::Loaded(LoadedModule::load(ptx.map_err(cannot)?, &mut device.memory)?.into());
    }
    if let Module::Loaded(module) = module { Ok(module) } else { Err(unloaded()) }
}

impl RegisteredKernel {
    /// The kernel's name in the source, without its template arguments and its parameters.
    pub fn name(&self) -> String {
        let Some(full) = loader::demangled(&self.symbol) else { return self.symbol.clone() };
        let full = full.replace("(anonymous namespace)::", "");
        full.split(['<', '(']).next().unwrap_or_default().trim_start_matches("void ").into()
    }
}

impl LinkedKernel<'_> {
    /// The most dynamic shared memory that a launch may ask for.
    pub fn max_dynamic_shared_bytes(&self) -> usize {
        let default = Card::DEFAULT_SHARED_BYTES.saturating_sub(self.kernel.shared.static_bytes);
        self.registered.shared_limit.unwrap_or(default)
    }

    pub fn max_threads(&self) -> usize {
        self.module.ptx.functions[self.kernel.entry().function]
            .max_threads
            .unwrap_or(Card::MAX_THREADS)
    }
}
