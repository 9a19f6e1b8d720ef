//! Finds the wgpu adapter behind a burn device, so that reports can name it.

use burn::backend::{DispatchDevice, RuntimeId};
use burn::tensor::wgpu::wgpu;
use burn::tensor::{Device, read_sync};
use std::sync::LazyLock;
use tensor_parity::Error;

static ADAPTERS: LazyLock<Vec<wgpu::AdapterInfo>> = LazyLock::new(|| {
    // An instance with OpenGL would leave this thread with state in libEGL. That library frees the state
    // twice, and so crashes, if the thread ends while the process exits.
    let backends = wgpu::Backends::PRIMARY;
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor {
        backends,
        ..wgpu::InstanceDescriptor::new_without_display_handle()
    });
    let adapters = read_sync(instance.enumerate_adapters(backends));
    adapters.iter().map(wgpu::Adapter::get_info).collect()
});

/// The adapter's name, or `None` if `device` does not use wgpu. Fails if wgpu finds no adapter,
/// where burn itself would panic.
pub(crate) fn name(device: &Device) -> Result<Option<String>, Error> {
    let device = device.clone().without_autodiff();
    let DispatchDevice::Cube(cube) = device.as_dispatch() else { return Ok(None) };
    if cube.runtime() != RuntimeId::Wgpu {
        return Ok(None);
    }
    if ADAPTERS.is_empty() {
        bail!(
            "wgpu finds no adapter.\nWithout a GPU, install a software one: on Debian or Ubuntu, `apt install mesa-vulkan-drivers`."
        );
    }
    let name = device.identity().map(|identity| identity.name).unwrap_or_default();
    let is_software =
        ADAPTERS.iter().any(|info| info.name == name && info.device_type == wgpu::DeviceType::Cpu);
    Ok(Some(format!("{name} on wgpu{}", if is_software { ", software" } else { "" })))
}
