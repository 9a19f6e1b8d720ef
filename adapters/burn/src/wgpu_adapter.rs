//! Which adapter of wgpu's a device is.

use burn::backend::{DispatchDevice, RuntimeId};
use burn::tensor::wgpu::wgpu;
use burn::tensor::{Device, read_sync};
use std::sync::LazyLock;
use tensor_parity::Error;

static ADAPTERS: LazyLock<Vec<wgpu::AdapterInfo>> = LazyLock::new(|| {
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle());
    read_sync(instance.enumerate_adapters(wgpu::Backends::PRIMARY))
        .iter()
        .map(wgpu::Adapter::get_info)
        .collect()
});

/// Its name for a report, if the device is wgpu's. Without an adapter, burn itself would panic.
pub(crate) fn name(device: &Device) -> Result<Option<String>, Error> {
    let device = device.clone().without_autodiff();
    if !matches!(device.as_dispatch(), DispatchDevice::Cube(own) if own.runtime() == RuntimeId::Wgpu)
    {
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
