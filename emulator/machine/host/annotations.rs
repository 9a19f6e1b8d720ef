//! Functions that are not CUDA's. They let a framework's own operators run on the CPU over the
//! device's memory, and let it say what its buffers are.

use super::session::Session;
use super::{Text, runtime};
use crate::events::Event;
use crate::job::Fault;

/// Where the host can reach the `length` bytes at a device's address. Null if they are in no buffer.
#[unsafe(no_mangle)]
extern "C" fn parity_host_address(address: u64, length: usize) -> *mut u8 {
    let mut state = runtime();
    let bytes = state.device.as_mut().and_then(|device| device.memory.bytes(address, length).ok());
    bytes.map_or(std::ptr::null_mut(), <[u8]>::as_mut_ptr)
}

/// See `GlobalMemory::name_buffer`.
#[unsafe(no_mangle)]
extern "C" fn parity_name_buffer(address: u64, name: Text, element_bytes: usize) {
    if let Some(device) = &mut runtime().device {
        device.memory.name_buffer(address, name.read(), element_bytes);
    }
}

/// See `GlobalMemory::add_view`.
#[unsafe(no_mangle)]
extern "C" fn parity_add_view(address: u64, length: usize) {
    if let Some(device) = &mut runtime().device {
        device.memory.add_view(address, length);
    }
}

#[unsafe(no_mangle)]
extern "C" fn parity_forget_views() {
    if let Some(device) = &mut runtime().device {
        device.memory.forget_views();
    }
}

#[unsafe(no_mangle)]
extern "C" fn parity_used_bytes() -> usize {
    runtime().registry.heap.used
}

/// The most bytes that have been allocated on the device. If `starts_anew`, earlier peaks no longer count.
#[unsafe(no_mangle)]
extern "C" fn parity_peak_bytes(starts_anew: bool) -> usize {
    let heap = &mut runtime().registry.heap;
    heap.peak = if starts_anew { heap.used } else { heap.peak };
    heap.peak
}

/// Logs that the framework needs something that the emulator lacks.
#[unsafe(no_mangle)]
extern "C" fn parity_lacks(message: Text) {
    Session::current()
        .inspect(|session| session.log(&Event::Fault(Fault::lacking(message.read()))));
}

/// Logs that an operator has run on the CPU, in the place of a closed library's kernel.
#[unsafe(no_mangle)]
extern "C" fn parity_ran_on_cpu(operator: Text) {
    Session::current().inspect(|session| session.log(&Event::OnCpu(operator.read())));
}
