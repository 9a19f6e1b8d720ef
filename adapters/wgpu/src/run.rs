//! Runs a shader's dispatches: binds and uploads the buffers, builds the pipelines, submits the
//! work, and checks and returns the outputs.

use crate::buffers::BoundBuffer;
use crate::gpu::Gpu;
use crate::guards::guarded;
use crate::loops;
use crate::reflect::{ShaderVariable, constants, reflect};
use crate::shader::{Binding, Dispatch, InitialContents};
use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use tensor_parity::{Error, HostTensor, Inputs, adapter};
use wgpu::util::{BufferInitDescriptor, DeviceExt};
use wgpu::{BindGroupDescriptor, BufferDescriptor, BufferUsages};

/// The most pipelines that are cached for later runs.
const MAX_PIPELINES: usize = 256;

/// A dispatch that is ready to run.
struct PreparedDispatch {
    pipeline: wgpu::ComputePipeline,
    workgroups: [u32; 3],
    /// Each binding's number, with the position of its buffer in the list of all buffers.
    bindings: Vec<(u32, usize)>,
}

pub(crate) fn run(dispatches: &[&Dispatch], inputs: &Inputs) -> Result<Vec<HostTensor>, Error> {
    let gpu = Gpu::shared()?;
    adapter::ran_wgsl(&gpu.name);
    let instrumented = |&dispatch: &&Dispatch| match loops::are_cut_short(&gpu.name) {
        true => loops::counted(dispatch),
        false => Ok(dispatch.clone()),
    };
    let dispatches = dispatches.iter().map(instrumented).collect::<Result<Vec<_>, _>>()?;
    let mut buffers = vec![];
    let steps = dispatches.iter().map(|dispatch| prepare(gpu, dispatch, inputs, &mut buffers));
    let steps = steps.collect::<Result<Vec<_>, _>>()?;
    let outputs = outputs(&buffers, inputs)?;

    let copies = gpu.checked("the dispatch is refused", || submit(gpu, &steps, &buffers))?;
    let mut results = BTreeMap::new();
    for (at, copy) in copies {
        let result = buffers[at].result(&gpu.read(&copy)?)?;
        if matches!(buffers[at].given, Binding::Scratch { name, .. } if name == loops::FLAG)
            && result.to_f64_vec() != [0.0]
        {
            adapter::ran_wgsl(&format!("{}, {}", gpu.name, loops::WARNING));
        }
        results.insert(at, result);
    }
    for (position, at) in outputs.iter().enumerate() {
        for buffer in &buffers {
            if let Some(element) = buffer.guard_in(&results[at]) {
                let label = buffer.given.label();
                return Err(Error::memory_fault(format!(
                    "the shader read outside {label}, for element {element} of output {position}"
                )));
            }
        }
    }
    Ok(outputs.iter().map(|at| results[at].clone()).collect())
}

/// For each of the graph's outputs, the index of its buffer in `buffers`. Fails if no dispatch
/// writes it.
fn outputs(buffers: &[BoundBuffer<'_>], inputs: &Inputs) -> Result<Vec<usize>, Error> {
    let buffer = |wanted: usize| {
        let output = Binding::Output { position: wanted, start: InitialContents::Marker };
        match buffers.iter().position(|buffer| buffer.given.is_same_buffer(&output)) {
            Some(at) if buffers[at].is_written => Ok(at),
            Some(_) => bail!(
                "no dispatch writes the buffer that is given as output {wanted}: are the bindings in order?"
            ),
            None => bail!("no dispatch uses a buffer that is given as output {wanted}"),
        }
    };
    let exists = |&position: &usize| adapter::output_buffer(inputs, position, None).is_ok();
    (0..).take_while(exists).map(buffer).collect()
}

/// Checks a dispatch's bindings, adds its new buffers to `buffers`, and builds its pipeline.
fn prepare<'a>(
    gpu: &Gpu,
    dispatch: &'a Dispatch,
    inputs: &Inputs,
    buffers: &mut Vec<BoundBuffer<'a>>,
) -> Result<PreparedDispatch, Error> {
    let (module, variables) = reflect(dispatch)?;
    let (mut bindings, mut bound) = (vec![], vec![]);
    for variable in &variables {
        let given = &dispatch.bindings[variable.binding];
        let shared = buffers.iter().position(|buffer| buffer.given.is_same_buffer(given));
        let at = shared.unwrap_or(buffers.len());
        if shared.is_none() {
            buffers.push(BoundBuffer::new(at, given, variable, inputs)?);
        }
        buffers[at].bind(given, variable)?;
        bound.push((variable, buffers[at].data_bytes(variable)));
        bindings.push((variable.binding as u32, at));
    }
    let source = guarded(&dispatch.source, &module, &bound);
    let constants = constants(dispatch, &module)?;

    static PIPELINES: Mutex<BTreeMap<String, wgpu::ComputePipeline>> = Mutex::new(BTreeMap::new());
    let lock_cache = || PIPELINES.lock().unwrap_or_else(PoisonError::into_inner);
    let key = format!("{:?} {constants:?} {source}", dispatch.entry);
    let cached = lock_cache().get(&key).cloned();
    let pipeline =
        cached.map_or_else(|| compile(gpu, dispatch, &source, &constants, &variables), Ok)?;
    let mut cache = lock_cache();
    if cache.len() >= MAX_PIPELINES {
        cache.clear();
    }
    cache.insert(key, pipeline.clone());
    Ok(PreparedDispatch { pipeline, workgroups: dispatch.workgroups.clone()?, bindings })
}

fn compile(
    gpu: &Gpu,
    dispatch: &Dispatch,
    guarded: &str,
    constants: &[(String, f64)],
    variables: &[ShaderVariable],
) -> Result<wgpu::ComputePipeline, Error> {
    let device = &gpu.device;
    let module = |source: &str| {
        let source = wgpu::ShaderSource::Wgsl(source.into());
        device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source })
    };
    // naga has validated the source, so only a missing feature can fail here. The source is first
    // compiled without the added index clamps, since an error then quotes only the user's own text.
    gpu.checked("the shader needs a feature that is missing", || module(&dispatch.source))?;
    let entry = |variable: &ShaderVariable| wgpu::BindGroupLayoutEntry {
        binding: variable.binding as u32,
        visibility: wgpu::ShaderStages::COMPUTE,
        ty: wgpu::BindingType::Buffer {
            ty: variable.kind,
            has_dynamic_offset: false,
            min_binding_size: None,
        },
        count: None,
    };
    gpu.checked(&format!("`{}` does not build", dispatch.entry), || {
        let entries = &Vec::from_iter(variables.iter().map(entry));
        let group = wgpu::BindGroupLayoutDescriptor { label: None, entries };
        let group = device.create_bind_group_layout(&group);
        let layout = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            bind_group_layouts: &[Some(&group)],
            ..Default::default()
        });
        let constants = Vec::from_iter(constants.iter().map(|(key, value)| (&**key, *value)));
        device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: Some(&dispatch.entry),
            layout: Some(&layout),
            module: &module(guarded),
            entry_point: Some(&dispatch.entry),
            compilation_options: wgpu::PipelineCompilationOptions {
                constants: &constants,
                ..Default::default()
            },
            cache: None,
        })
    })
}

/// Uploads the buffers and submits the dispatches. Returns the position of each buffer that is
/// written, with a copy of it that the host can read.
fn submit(
    gpu: &Gpu,
    steps: &[PreparedDispatch],
    buffers: &[BoundBuffer<'_>],
) -> Vec<(usize, wgpu::Buffer)> {
    let device = &gpu.device;
    let upload = |buffer: &BoundBuffer<'_>| {
        let usage = match buffer.given {
            Binding::Uniform(_) => BufferUsages::UNIFORM,
            _ => BufferUsages::STORAGE | BufferUsages::COPY_SRC,
        };
        let (label, contents) = (buffer.given.label(), &buffer.contents());
        device.create_buffer_init(&BufferInitDescriptor { label: Some(&label), contents, usage })
    };
    let uploaded = Vec::from_iter(buffers.iter().map(upload));
    let mut encoder = device.create_command_encoder(&Default::default());
    for PreparedDispatch { pipeline, workgroups: [x, y, z], bindings } in steps {
        let entries = &Vec::from_iter(bindings.iter().map(|&(binding, at)| wgpu::BindGroupEntry {
            binding,
            resource: uploaded[at].as_entire_binding(),
        }));
        let layout = &pipeline.get_bind_group_layout(0);
        let group = device.create_bind_group(&BindGroupDescriptor { label: None, layout, entries });
        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_pipeline(pipeline);
        pass.set_bind_group(0, &group, &[]);
        pass.dispatch_workgroups(*x, *y, *z);
    }
    let copy = |at: usize| {
        let (size, usage) = (uploaded[at].size(), BufferUsages::MAP_READ | BufferUsages::COPY_DST);
        let descriptor = BufferDescriptor { label: None, size, usage, mapped_at_creation: false };
        let copy = device.create_buffer(&descriptor);
        encoder.copy_buffer_to_buffer(&uploaded[at], 0, &copy, 0, size);
        (at, copy)
    };
    let copies = (0..buffers.len()).filter(|&at| buffers[at].is_written).map(copy).collect();
    gpu.queue.submit([encoder.finish()]);
    copies
}
