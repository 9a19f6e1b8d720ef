//! The runtime's functions that launch kernels and describe them.

use super::{Out, SUCCESS, Status, answer, with_device};
use crate::job::Fault;
use crate::run::{Card, Dimensions, KernelLaunch};
use std::cell::RefCell;
use std::ffi::{c_int, c_uint};

#[derive(Clone, Copy)]
#[repr(C)]
struct Dim3([c_uint; 3]);

/// `cudaLaunchConfig_t`
#[derive(Clone, Copy)]
#[repr(C)]
struct Configuration {
    grid: Dim3,
    block: Dim3,
    shared_bytes: usize,
    stream: usize,
    attributes: *const Attribute,
    attribute_count: c_uint,
}

/// `cudaLaunchAttribute`
#[repr(C, align(8))]
struct Attribute {
    id: c_uint,
    padding: c_uint,
    value: [c_uint; 16],
}

/// The first fields of `cudaFuncAttributes`, which are the same in every version.
#[repr(C)]
struct KernelAttributes {
    shared_bytes: usize,
    constant_bytes: usize,
    local_bytes: usize,
    max_threads: c_int,
    registers: c_int,
    ptx_version: c_int,
    binary_version: c_int,
    caches_in_l1: c_int,
    max_dynamic_shared_bytes: c_int,
}

type Arguments = *const *const u8;

thread_local! {
    /// The `<<<...>>>` of the launches whose arguments are being evaluated.
    static PENDING: RefCell<Vec<Configuration>> = const { RefCell::new(vec![]) };
}

impl Configuration {
    fn new(grid: Dim3, block: Dim3, shared_bytes: usize) -> Self {
        Self {
            grid,
            block,
            shared_bytes,
            stream: 0,
            attributes: std::ptr::null(),
            attribute_count: 0,
        }
    }

    /// # Safety
    /// `arguments` must point to each of the kernel's arguments, and `attributes` must be valid.
    unsafe fn launch(&self, stub: usize, arguments: Arguments, mut is_cooperative: bool) -> Status {
        const COOPERATIVE: c_uint = 2;
        const CLUSTER_DIMENSION: c_uint = 4;
        let sizes = |sizes: &[c_uint]| std::array::from_fn(|axis| sizes[axis] as usize);
        let mut dimensions = Dimensions {
            grid: sizes(&self.grid.0),
            block: sizes(&self.block.0),
            cluster: None,
            shared_bytes: self.shared_bytes,
        };
        for at in 0..self.attribute_count as usize {
            // SAFETY: the caller promises it.
            match unsafe { &*self.attributes.add(at) } {
                Attribute { id: COOPERATIVE, value, .. } => is_cooperative = value[0] != 0,
                Attribute { id: CLUSTER_DIMENSION, value, .. } => {
                    dimensions.cluster = Some(sizes(value))
                }
                // The others concern scheduling and caches.
                _ => {}
            }
        }
        with_device(|device, registry| {
            let (module, registered) = registry.kernel(stub)?;
            let (kernel, name) = (module.kernel(&registered.symbol)?, &registered.name());
            let limit = registered.max_dynamic_shared_bytes(kernel.shared.static_bytes);
            if self.shared_bytes > limit {
                return Err(Fault::error(format!(
                    "a device refuses to launch `{name}` with {} bytes of dynamic shared memory: \
                     more than {limit} needs `cudaFuncSetAttribute`",
                    self.shared_bytes
                )));
            }
            let copy = |(at, bytes): (usize, &std::ops::Range<usize>)| {
                // SAFETY: the caller promises it.
                unsafe { std::slice::from_raw_parts(*arguments.add(at), bytes.len()) }.to_vec()
            };
            let arguments = &Vec::from_iter(kernel.parameters.iter().enumerate().map(copy));
            device.launch(KernelLaunch {
                module,
                kernel,
                name,
                dimensions,
                arguments,
                is_cooperative,
            })
        })
    }
}

#[unsafe(no_mangle)]
extern "C" fn __cudaPushCallConfiguration(grid: Dim3, block: Dim3, shared_bytes: usize) -> Status {
    PENDING.with_borrow_mut(|pending| pending.push(Configuration::new(grid, block, shared_bytes)));
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn __cudaPopCallConfiguration(
    grid: Out<'_, Dim3>,
    block: Out<'_, Dim3>,
    shared_bytes: Out<'_, usize>,
    stream: Out<'_, usize>,
) -> Status {
    match PENDING.with_borrow_mut(Vec::pop) {
        Some(last) => {
            answer(grid, last.grid)
                | answer(block, last.block)
                | answer(shared_bytes, last.shared_bytes)
                | answer(stream, last.stream)
        }
        None => {
            with_device(|_, _| Err(Fault::error("host code calls a kernel without `<<<...>>>`")))
        }
    }
}

/// The handle of a kernel is the address of its stub.
#[unsafe(no_mangle)]
extern "C" fn __cudaGetKernel(handle: Out<'_, usize>, stub: usize) -> Status {
    answer(handle, stub)
}

macro_rules! launchers {
    ($($name:ident: $is_cooperative:literal),*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            stub: usize,
            grid: Dim3,
            block: Dim3,
            arguments: Arguments,
            shared_bytes: usize,
        ) -> Status {
            // SAFETY: the runtime's API asks the same of its caller.
            unsafe { Configuration::new(grid, block, shared_bytes).launch(stub, arguments, $is_cooperative) }
        }
    )*};
}

launchers!(__cudaLaunchKernel: false, cudaLaunchKernel: false, cudaLaunchCooperativeKernel: true);

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaLaunchKernelExC(
    configuration: &Configuration,
    stub: usize,
    arguments: Arguments,
) -> Status {
    // SAFETY: the runtime's API asks the same of its caller.
    unsafe { configuration.launch(stub, arguments, false) }
}

#[unsafe(no_mangle)]
extern "C" fn cudaFuncSetAttribute(stub: usize, attribute: c_int, value: c_int) -> Status {
    const MAX_DYNAMIC_SHARED_BYTES: c_int = 8;
    with_device(|device, registry| {
        let (module, registered) = registry.kernel(stub)?;
        // The other attributes concern caches and scheduling.
        if attribute == MAX_DYNAMIC_SHARED_BYTES {
            let most =
                device.card.shared_bytes - module.kernel(&registered.symbol)?.shared.static_bytes;
            let refused = || {
                Fault::error(format!(
                    "a device refuses `{}` {value} bytes of dynamic shared memory: the limit is {most}",
                    registered.name()
                ))
            };
            registered.shared_limit = Some(
                usize::try_from(value).ok().filter(|&bytes| bytes <= most).ok_or_else(refused)?,
            );
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cudaFuncGetAttributes(out: Out<'_, KernelAttributes>, stub: usize) -> Status {
    /// PTX does not say how many registers a kernel needs. This many never limit the occupancy.
    const REGISTERS: c_int = 32;
    with_device(|device, registry| {
        let (module, registered) = registry.kernel(stub)?;
        let kernel = module.kernel(&registered.symbol)?;
        let shared_bytes = kernel.shared.static_bytes;
        answer(
            out,
            KernelAttributes {
                shared_bytes,
                constant_bytes: 0,
                local_bytes: kernel.entry().variables.iter().map(ExactSizeIterator::len).sum(),
                max_threads: module.ptx.functions[kernel.entry().function]
                    .max_threads
                    .unwrap_or(Card::MAX_THREADS) as c_int,
                registers: REGISTERS,
                ptx_version: module.ptx.target as c_int,
                binary_version: device.card.architecture as c_int,
                caches_in_l1: 0,
                max_dynamic_shared_bytes: registered.max_dynamic_shared_bytes(shared_bytes)
                    as c_int,
            },
        );
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cudaOccupancyMaxActiveBlocksPerMultiprocessor(
    blocks: Out<'_, c_int>,
    stub: usize,
    threads: c_int,
    shared_bytes: usize,
) -> Status {
    with_device(|device, registry| {
        let (module, registered) = registry.kernel(stub)?;
        let shared_bytes =
            shared_bytes.saturating_add(module.kernel(&registered.symbol)?.shared.static_bytes);
        answer(blocks, device.card.occupancy(threads as usize, shared_bytes) as c_int);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
    blocks: Out<'_, c_int>,
    stub: usize,
    threads: c_int,
    shared_bytes: usize,
) -> Status {
    cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, stub, threads, shared_bytes)
}
