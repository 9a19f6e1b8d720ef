//! Opens the wgpu device that all tests of a process share, and turns its failures into errors.

use pollster::block_on;
use std::panic::resume_unwind;
use std::sync::{Arc, OnceLock, mpsc};
use std::thread;
use tensor_parity::{Error, adapter};
use wgpu::{Adapter, DeviceType, ErrorFilter, PollType};

pub(crate) struct Gpu {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    /// The wgpu adapter's name, as reports show it.
    pub name: String,
    /// Set to the reason when the device is lost or hangs.
    loss: Arc<OnceLock<String>>,
}

impl Gpu {
    pub fn shared() -> Result<&'static Self, Error> {
        static GPU: OnceLock<Result<Gpu, Error>> = OnceLock::new();
        // The search for adapters leaves its thread with state in libEGL. That library frees the state twice
        // if the thread ends while the process exits, as a test's thread may. So this thread ends here.
        let open = || thread::spawn(Self::open).join().unwrap_or_else(|panic| resume_unwind(panic));
        GPU.get_or_init(open).as_ref().map_err(Clone::clone)
    }

    /// Opens a device with all of the adapter's stable features and its full limits.
    fn open() -> Result<Self, Error> {
        let adapter = adapter()?;
        let info = adapter.get_info();
        let software = if info.device_type == DeviceType::Cpu { ", software" } else { "" };
        let name = format!("{} on {:?}{software}", info.name, info.backend);
        let wanted = wgpu::DeviceDescriptor {
            required_features: adapter.features() - wgpu::Features::all_experimental_mask(),
            required_limits: adapter.limits(),
            ..Default::default()
        };
        let (device, queue) = block_on(adapter.request_device(&wanted))
            .map_err(|error| Error::new(format!("cannot open {name}: {error}")))?;
        let loss = Arc::new(OnceLock::new());
        let noted = Arc::clone(&loss);
        device.set_device_lost_callback(move |_, message| _ = noted.set(message));
        Ok(Self { device, queue, name, loss })
    }

    /// Runs `work`, and turns any wgpu error that it causes into an error that starts with `what`.
    pub fn checked<T>(&self, what: &str, work: impl FnOnce() -> T) -> Result<T, Error> {
        self.ensure_alive()?;
        let scopes = [ErrorFilter::Internal, ErrorFilter::OutOfMemory, ErrorFilter::Validation]
            .map(|filter| self.device.push_error_scope(filter));
        let result = work();
        let errors =
            Vec::from_iter(scopes.into_iter().rev().filter_map(|scope| block_on(scope.pop())));
        match errors.first() {
            Some(error) => bail!("{what} on {}:\n{}", self.name, error.to_string().trim_end()),
            None => Ok(result),
        }
    }

    /// Waits for all submitted work, and returns the contents of a mappable buffer.
    pub fn read(&self, buffer: &wgpu::Buffer) -> Result<Vec<u8>, Error> {
        let (sender, receiver) = mpsc::channel();
        self.checked("cannot read a result", || {
            buffer.map_async(wgpu::MapMode::Read, .., move |result| _ = sender.send(result))
        })?;
        let timeout = adapter::timeout();
        let wait = PollType::Wait { submission_index: None, timeout: Some(timeout) };
        let mapped = self.device.poll(wait).ok().and_then(|_| receiver.recv_timeout(timeout).ok());
        let Some(mapped) = mapped else {
            let (seconds, name) = (timeout.as_secs_f64(), &self.name);
            _ = self.loss.set("an earlier shader did not finish".into());
            bail!(
                "the shader did not finish in {seconds} s on {name} (PARITY_TIMEOUT sets that limit)"
            );
        };
        self.ensure_alive()?;
        mapped.map_err(Error::new)?;
        Ok(buffer.get_mapped_range(..).map_err(Error::new)?.to_vec())
    }

    fn ensure_alive(&self) -> Result<(), Error> {
        match self.loss.get() {
            Some(why) => bail!("the device of {} is lost: {why}", self.name),
            None => Ok(()),
        }
    }
}

/// The most capable wgpu adapter among those that `WGPU_BACKEND` and `WGPU_ADAPTER_NAME` allow.
fn adapter() -> Result<Adapter, Error> {
    let instance =
        wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
    let all = block_on(instance.enumerate_adapters(wgpu::Backends::all()));
    let names = Vec::from_iter(all.iter().map(|adapter| adapter.get_info().name));
    if all.is_empty() {
        let chosen = std::env::var("WGPU_BACKEND").map(|name| format!(" with WGPU_BACKEND={name}"));
        bail!(
            "wgpu finds no adapter{}.\nWithout a GPU, install a software one: on Debian or Ubuntu, `apt install mesa-vulkan-drivers`.",
            chosen.unwrap_or_default()
        );
    }
    let wanted = std::env::var("WGPU_ADAPTER_NAME").unwrap_or_default();
    let is_wanted =
        |adapter: &Adapter| adapter.get_info().name.to_lowercase().contains(&wanted.to_lowercase());
    let rank = |adapter: &Adapter| {
        use DeviceType::{Cpu, DiscreteGpu, IntegratedGpu, Other, VirtualGpu};
        let info = adapter.get_info();
        let kinds = [DiscreteGpu, IntegratedGpu, VirtualGpu, Other, Cpu];
        (kinds.iter().position(|&kind| kind == info.device_type), info.backend == wgpu::Backend::Gl)
    };
    match all.into_iter().filter(is_wanted).min_by_key(rank) {
        Some(best) => Ok(best),
        None => bail!("WGPU_ADAPTER_NAME is {wanted:?}, but wgpu finds only {names:?}"),
    }
}
