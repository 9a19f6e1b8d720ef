//! The functions that launch kernels.

use super::errors::{SUCCESS, Status, only_returned, report};
use super::session::Session;
use super::{Out, answer, export, streams, with_device};
use crate::events::{Event, KernelRun};
use crate::job::Fault;
use crate::run::{Device, Dimensions, KernelLaunch};
use std::cell::RefCell;
use std::ffi::c_uint;
use std::ops::Range;
use std::ptr::null;
use std::slice::from_raw_parts;

#[derive(Clone, Copy)]
#[repr(C)]
struct Dim3([c_uint; 3]);

/// `cudaLaunchConfig_t` has the size of shared memory as a `usize`, and `CUlaunchConfig` as a `u32`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Configuration<Size> {
    grid: Dim3,
    block: Dim3,
    shared_bytes: Size,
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

type Pointers = *const *const u8;

/// The two ways to pass a kernel's arguments. One of them is null.
#[derive(Clone, Copy)]
struct Arguments {
    /// A pointer to each argument.
    each: Pointers,
    /// Pairs of a key and a value, among which is a pointer to all arguments in one buffer.
    extra: Pointers,
}

impl Arguments {
    /// The bytes of each argument, given its place in the buffer of all of them.
    ///
    /// # Safety
    /// The pointers must be as the driver's API describes them, for a kernel with these parameters.
    unsafe fn read(self, parameters: &[Range<usize>]) -> Result<Vec<Vec<u8>>, Fault> {
        const BUFFER_POINTER: usize = 1;
        // SAFETY: the caller promises it.
        let start = |at: usize, offset: usize| unsafe {
            if !self.each.is_null() {
                return Some(*self.each.add(at));
            }
            let keys = (0..)
                .step_by(2)
                .take_while(|&at| !self.extra.is_null() && !(*self.extra.add(at)).is_null());
            let key =
                keys.into_iter().find(|&at| (*self.extra.add(at)).addr() == BUFFER_POINTER)?;
            Some((*self.extra.add(key + 1)).add(offset))
        };
        let argument = |(at, bytes): (usize, &Range<usize>)| {
            let start = start(at, bytes.start).filter(|start| !start.is_null());
            let start =
                start.ok_or_else(|| Fault::error(format!("a launch lacks its argument {at}")))?;
            // SAFETY: the caller promises it.
            Ok(unsafe { from_raw_parts(start, bytes.len()) }.to_vec())
        };
        parameters.iter().enumerate().map(argument).collect()
    }
}

thread_local! {
    /// The `<<<...>>>` of the launches whose arguments are being evaluated.
    static PENDING: RefCell<Vec<Configuration<u64>>> = const { RefCell::new(vec![]) };
}

impl<Size: Copy + Into<u64>> Configuration<Size> {
    fn new(grid: Dim3, block: Dim3, shared_bytes: Size, stream: usize) -> Self {
        Self { grid, block, shared_bytes, stream, attributes: null(), attribute_count: 0 }
    }

    /// # Safety
    /// `arguments` must fit the kernel, and `attributes` must be valid.
    unsafe fn launch(
        &self,
        handle: usize,
        arguments: Arguments,
        mut is_cooperative: bool,
    ) -> Status {
        const COOPERATIVE: c_uint = 2;
        const CLUSTER_DIMENSION: c_uint = 4;
        let sizes = |sizes: &[c_uint]| std::array::from_fn(|axis| sizes[axis] as usize);
        let (grid, block, shared_bytes) =
            (sizes(&self.grid.0), sizes(&self.block.0), self.shared_bytes.into() as usize);
        let mut dimensions = Dimensions { grid, block, cluster: None, shared_bytes };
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
            let linked = registry.kernel(handle, device)?;
            let (module, kernel, name) = (linked.module, linked.kernel, &linked.registered.name());
            if streams::is_destroyed(self.stream) {
                return Err(Fault::error(format!(
                    "a device refuses to launch `{name}` on a stream that was destroyed"
                )));
            }
            let limit = linked.max_dynamic_shared_bytes();
            if shared_bytes > limit {
                return Err(Fault::error(format!(
                    "a device refuses to launch `{name}` with {shared_bytes} bytes of dynamic shared memory: \
                     more than {limit} needs `cudaFuncSetAttribute`"
                )));
            }
            // SAFETY: the caller promises it.
            let arguments = &unsafe { arguments.read(&kernel.parameters) }?;
            let launch =
                KernelLaunch { module, kernel, name, dimensions, arguments, is_cooperative };
            match Session::current() {
                Some(session) => launch_in(session, device, launch),
                None => device.launch(launch),
            }
        })
    }
}

fn launch_in(
    session: &Session,
    device: &mut Device,
    launch: KernelLaunch<'_>,
) -> Result<(), Fault> {
    let name = launch.name.to_owned();
    device.settings = session.settings()?;
    let result = device.launch(launch);
    let findings = std::mem::take(&mut device.findings);
    print!("{}", findings.printed);
    session.log(&Event::Launch(KernelRun { name, depends_on_order: findings.depends_on_order }));
    result
}

export!(__cudaPushCallConfiguration: (grid: Dim3, block: Dim3, shared_bytes: u64, stream: usize) {
    PENDING.with_borrow_mut(|pending| pending.push(Configuration::new(grid, block, shared_bytes, stream)));
    SUCCESS
});

export!(__cudaPopCallConfiguration: (
    grid: Out<'_, Dim3>, block: Out<'_, Dim3>, shared_bytes: Out<'_, u64>, stream: Out<'_, usize>
) {
    let Some(last) = PENDING.with_borrow_mut(Vec::pop) else {
        return report(Fault::error("host code calls a kernel without `<<<...>>>`"));
    };
    answer(grid, last.grid) | answer(block, last.block) | answer(shared_bytes, last.shared_bytes) | answer(stream, last.stream)
});

macro_rules! launchers {
    ($is_cooperative:literal, $($runtime:ident)|+, $($driver:ident)|+) => {
        export!($($runtime)|+: (handle: usize, grid: Dim3, block: Dim3, each: Pointers, shared_bytes: u64, stream: usize) {
            let arguments = Arguments { each, extra: null() };
            // SAFETY: the runtime's API asks the same of its caller.
            unsafe { Configuration::new(grid, block, shared_bytes, stream).launch(handle, arguments, $is_cooperative) }
        });

        export!($($driver)|+: (
            handle: usize, x: c_uint, y: c_uint, z: c_uint, width: c_uint, height: c_uint, depth: c_uint,
            shared_bytes: c_uint, stream: usize, each: Pointers, extra: Pointers
        ) {
            let configuration = Configuration::new(Dim3([x, y, z]), Dim3([width, height, depth]), shared_bytes, stream);
            // A cooperative launch has no parameter `extra`.
            let extra = if $is_cooperative { null() } else { extra };
            // SAFETY: the driver's API asks the same of its caller.
            only_returned(unsafe { configuration.launch(handle, Arguments { each, extra }, $is_cooperative) })
        });
    };
}

launchers!(
    false,
    __cudaLaunchKernel | __cudaLaunchKernel_ptsz | cudaLaunchKernel | cudaLaunchKernel_ptsz,
    cuLaunchKernel | cuLaunchKernel_ptsz
);
launchers!(
    true,
    cudaLaunchCooperativeKernel | cudaLaunchCooperativeKernel_ptsz,
    cuLaunchCooperativeKernel
);

export!(cudaLaunchKernelExC | cudaLaunchKernelExC_ptsz: (configuration: &Configuration<u64>, handle: usize, each: Pointers) {
    // SAFETY: the runtime's API asks the same of its caller.
    unsafe { configuration.launch(handle, Arguments { each, extra: null() }, false) }
});

export!(cuLaunchKernelEx | cuLaunchKernelEx_ptsz: (
    configuration: &Configuration<u32>, handle: usize, each: Pointers, extra: Pointers
) {
    // SAFETY: the driver's API asks the same of its caller.
    only_returned(unsafe { configuration.launch(handle, Arguments { each, extra }, false) })
});
