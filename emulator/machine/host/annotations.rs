//! Functions that are not CUDA's. They let a framework's own operators run on the CPU over the
//! device's memory, and let it say what its buffers are.

use super::session::Session;
use super::{Text, runtime};
use crate::events::Event;

/// Where the host can reach the `length` bytes at a device's address. Null if they are in no buffer.
#[unsafe(no_mangle)]
extern "C" fn parity_host_address(address: u64, length: usize) -> *mut u8 {
    let mut state = runtime();
    let bytes = state.device.as_mut().and_then(|device| device.memory.bytes(address, length).ok());
    bytes.map_or(std::ptr::null_mut(), <[u8]>::as_mut_ptr)
}

/// Has reports name the buffer at `address`, and count its elements from there.
#[unsafe(no_mangle)]
extern "C" fn parity_describe(address: u64, name: Text, element_bytes: usize) {
    if let Some(device) = &mut runtime().device {
        device.memory.describe(address, name.read(), element_bytes);
    }
}

/// Logs that an operator has run on the CPU, in the place of a closed library's kernel.
#[unsafe(no_mangle)]
extern "C" fn parity_ran_on_cpu(operator: Text) {
    Session::current().inspect(|session| session.log(&Event::OnCpu(operator.read())));
}
