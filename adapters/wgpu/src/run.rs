//! From dispatches to outputs.

use crate::buffers::BoundBuffer;
use crate::gpu::Gpu;
use crate::guards::guarded;
use crate::loops;
use crate::reflect::{self, ShaderVariable};
use crate::shader::{Binding, Dispatch};
use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use tensor_parity::{Error, HostTensor, Inputs, adapter};
use wgpu::BufferUsages;
use wgpu::util::DeviceExt;

/// The most pipelines that are kept for later runs.
const MAX_PIPELINES: usize = 256;

/// A dispatch that is ready to run.
struct PreparedDispatch {
    pipeline: wgpu::ComputePipeline,
    workgroups: [u32; 3],
    /// Each binding, with the position of its buffer.
    bindings: Vec<(u32, usize)>,
}

/// A buffer, with the most bytes of it that some variable may use.
type BufferUse<'a> = (BoundBuffer<'a>, usize);

pub(crate) fn run(dispatches: &[&Dispatch], inputs: &Inputs) -> Result<Vec<HostTensor>, Error> {
    let gpu = Gpu::shared()?;
    adapter::ran_wgsl(&gpu.name);
    let dispatches = dispatches.iter().map(|&dispatch| match loops::are_cut_short(&gpu.name) {
        true => loops::counted(dispatch),
        false => Ok(dispatch.clone()),
    });
    let (dispatches, mut buffers) = (dispatches.collect::<Result<Vec<_>, _>>()?, vec![]);
    let steps: Result<Vec<PreparedDispatch>, Error> =
        dispatches.iter().map(|dispatch| prepare(gpu, dispatch, inputs, &mut buffers)).collect();
    let (steps, outputs) = (steps?, outputs(&buffers, inputs)?);

    let copies = gpu.checked("the dispatch is refused", || submit(gpu, &steps, &buffers))?;
    let mut results = BTreeMap::new();
    for (at, copy) in copies {
        let (buffer, used) = &buffers[at];
        let result = buffer.result(*used, &gpu.read(&copy)?)?;
        if matches!(buffer.given, Binding::Scratch { name, .. } if name == loops::FLAG)
            && result.to_f64_vec() != [0.0]
        {
            adapter::ran_wgsl(&format!("{}, {}", gpu.name, loops::WARNING));
        }
        results.insert(at, result);
    }
    for (position, at) in outputs.iter().enumerate() {
        for (buffer, _) in &buffers {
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

/// The position among the buffers of each of the graph's outputs.
fn outputs(buffers: &[BufferUse<'_>], inputs: &Inputs) -> Result<Vec<usize>, Error> {
    let buffer = |wanted: usize| {
        let is_it = |(buffer, _): &BufferUse<'_>| matches!(buffer.given, Binding::Output { position, .. } if *position == wanted);
        match buffers.iter().position(is_it) {
            Some(at) if buffers[at].0.is_written => Ok(at),
            Some(_) => bail!(
                "no dispatch writes the buffer that is given as output {wanted}: are the bindings in order?"
            ),
            None => bail!("no dispatch uses a buffer that is given as output {wanted}"),
        }
    };
    (0..)
        .take_while(|&position| adapter::output_buffer(inputs, position, None).is_ok())
        .map(buffer)
        .collect()
}

/// Checks a dispatch's bindings, adds the buffers that are new, and builds its pipeline.
fn prepare<'a>(
    gpu: &Gpu,
    dispatch: &'a Dispatch,
    inputs: &Inputs,
    buffers: &mut Vec<BufferUse<'a>>,
) -> Result<PreparedDispatch, Error> {
    let (module, variables) = reflect::reflect(dispatch)?;
    let (mut bindings, mut bound) = (vec![], vec![]);
    for variable in &variables {
        let given = &dispatch.bindings[variable.binding];
        let at =
            buffers.iter().position(|(buffer, _)| buffer.given.is(given)).unwrap_or(buffers.len());
        if at == buffers.len() {
            buffers.push((BoundBuffer::new(at, given, variable, inputs)?, 0));
        }
        let (buffer, used) = &mut buffers[at];
        buffer.bind(given, variable)?;
        *used = buffer.data_bytes(variable).max(*used);
        bound.push((variable, buffer.data_bytes(variable)));
        bindings.push((variable.binding as u32, at));
    }
    let (source, constants) =
        (guarded(&dispatch.source, &module, &bound), reflect::constants(dispatch, &module)?);

    static PIPELINES: Mutex<BTreeMap<String, wgpu::ComputePipeline>> = Mutex::new(BTreeMap::new());
    let (key, known) = (format!("{:?} {constants:?} {source}", dispatch.entry), || {
        PIPELINES.lock().unwrap_or_else(PoisonError::into_inner)
    });
    let earlier = known().get(&key).cloned();
    let pipeline =
        earlier.map_or_else(|| compile(gpu, dispatch, &source, &constants, &variables), Ok)?;
    let mut known = known();
    if known.len() >= MAX_PIPELINES {
        known.clear();
    }
    known.insert(key, pipeline.clone());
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
        device.create_shader_module(wgpu::ShaderModuleDescriptor {
            label: None,
            source: wgpu::ShaderSource::Wgsl(source.into()),
        })
    };
    // It is valid WGSL, so what is refused now is a feature. The user's own text makes the better message.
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
        let entries = Vec::from_iter(variables.iter().map(entry));
        let group = device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
            label: None,
            entries: &entries,
        });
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

/// Starts the steps. For the position of each buffer that is written, it gives a copy that the host can read.
fn submit(
    gpu: &Gpu,
    steps: &[PreparedDispatch],
    buffers: &[BufferUse<'_>],
) -> Vec<(usize, wgpu::Buffer)> {
    let device = &gpu.device;
    let upload = |(buffer, used): &BufferUse<'_>| {
        let usage = match buffer.given {
            Binding::Uniform(_) => BufferUsages::UNIFORM,
            _ => BufferUsages::STORAGE | BufferUsages::COPY_SRC,
        };
        device.create_buffer_init(&wgpu::util::BufferInitDescriptor {
            label: Some(&buffer.given.label()),
            contents: &buffer.contents(*used),
            usage,
        })
    };
    let (uploaded, mut encoder) = (
        Vec::from_iter(buffers.iter().map(upload)),
        device.create_command_encoder(&Default::default()),
    );
    for PreparedDispatch { pipeline, workgroups: [x, y, z], bindings } in steps {
        let entries = Vec::from_iter(bindings.iter().map(|&(binding, at)| wgpu::BindGroupEntry {
            binding,
            resource: uploaded[at].as_entire_binding(),
        }));
        let group = device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &pipeline.get_bind_group_layout(0),
            entries: &entries,
        });
        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_pipeline(pipeline);
        pass.set_bind_group(0, &group, &[]);
        pass.dispatch_workgroups(*x, *y, *z);
    }
    let copy = |at: usize| {
        let (size, usage) = (uploaded[at].size(), BufferUsages::MAP_READ | BufferUsages::COPY_DST);
        let copy = device.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size,
            usage,
            mapped_at_creation: false,
        });
        encoder.copy_buffer_to_buffer(&uploaded[at], 0, &copy, 0, size);
        (at, copy)
    };
    let copies = (0..buffers.len()).filter(|&at| buffers[at].0.is_written).map(copy).collect();
    gpu.queue.submit([encoder.finish()]);
    copies
}
