//! Parses a shader with naga, to find the buffers and overrides that it declares.

use crate::shader::Dispatch;
use tensor_parity::Error;
use wgpu::naga::valid::{Capabilities, GlobalUse, ValidationFlags, Validator};
use wgpu::naga::{
    self, AddressSpace, ArraySize, GlobalVariable, Handle, Module, Scalar, Type, TypeInner,
};

/// A buffer that an entry point uses.
pub(crate) struct ShaderVariable {
    pub handle: Handle<GlobalVariable>,
    pub name: String,
    pub binding: usize,
    pub kind: wgpu::BufferBindingType,
    pub is_written: bool,
    /// The scalar type of all numbers in the variable, or `None` if it mixes types.
    pub scalar: Option<Scalar>,
    /// The size in bytes of the variable's fixed-size part.
    pub fixed: usize,
    /// The stride in bytes of the runtime-sized array after the fixed-size part, if there is one.
    pub stride: Option<usize>,
}

/// Parses and validates a dispatch's shader, and returns it with the buffers that the entry point
/// uses. Fails unless the dispatch supplies a binding for each of them.
pub(crate) fn reflect(dispatch: &Dispatch) -> Result<(Module, Vec<ShaderVariable>), Error> {
    let Dispatch { source, entry, bindings, .. } = dispatch;
    let refusal =
        |text: String| Error::new(format!("the shader does not compile:\n{}", text.trim_end()));
    let module = naga::front::wgsl::parse_str(source)
        .map_err(|error| refusal(error.emit_to_string(source)))?;
    let info = Validator::new(ValidationFlags::all(), Capabilities::all())
        .validate(&module)
        .map_err(|error| refusal(error.emit_to_string(source)))?;

    let points = module.entry_points.iter().enumerate();
    let computes = points.filter(|(_, point)| point.stage == naga::ShaderStage::Compute);
    let Some((at, _)) = computes.clone().find(|(_, point)| point.name == *entry) else {
        let names = Vec::from_iter(computes.map(|(_, point)| &point.name));
        bail!("the shader has no `@compute` function `{entry}`; it has {names:?}");
    };
    if let Some((binding, given)) = bindings.iter().enumerate().next_back()
        && !declared_bindings(&module).any(|declared| declared == binding)
    {
        let label = given.label();
        bail!("binding {binding} is given {label}, but the shader declares no such binding");
    }
    let mut variables = vec![];
    for (handle, global) in module.global_variables.iter() {
        let uses = info.get_entry_point(at)[handle];
        let name = global.name.clone().unwrap_or_default();
        let Some(place) = global.binding.filter(|_| !uses.is_empty()) else { continue };
        let kind = match global.space {
            AddressSpace::Uniform => wgpu::BufferBindingType::Uniform,
            AddressSpace::Storage { access } => wgpu::BufferBindingType::Storage {
                read_only: !access.contains(naga::StorageAccess::STORE),
            },
            _ => {
                bail!("`{entry}` uses `{name}`, which is no buffer, and only buffers can be bound")
            }
        };
        let (group, binding) = (place.group, place.binding as usize);
        if group != 0 {
            bail!("`{entry}` uses `{name}` in group {group}, and only group 0 can be bound");
        }
        if binding >= bindings.len() {
            bail!(
                "`{entry}` uses `{name}` at binding {binding}, but nothing is given for that: each buffer takes the next binding, from 0"
            );
        }
        let ((fixed, stride), scalar) = (extent(&module, global.ty), scalar(&module, global.ty));
        let is_written = uses.intersects(GlobalUse::WRITE | GlobalUse::ATOMIC);
        let variable =
            ShaderVariable { handle, name, binding, kind, is_written, scalar, fixed, stride };
        variables.push(variable);
    }
    Ok((module, variables))
}

/// All functions of a shader, including its entry points.
pub(crate) fn functions(module: &Module) -> impl Iterator<Item = &naga::Function> {
    let entry_points = module.entry_points.iter().map(|point| &point.function);
    module.functions.iter().map(|(_, function)| function).chain(entry_points)
}

/// The bindings of group 0 that a shader declares, for any of its entry points.
pub(crate) fn declared_bindings(module: &Module) -> impl Iterator<Item = usize> {
    let places = module.global_variables.iter().filter_map(|(_, global)| global.binding);
    places.filter(|place| place.group == 0).map(|place| place.binding as usize)
}

/// The values of a dispatch's overrides, keyed as wgpu wants: by `@id` if there is one, and
/// otherwise by name.
pub(crate) fn constants(dispatch: &Dispatch, module: &Module) -> Result<Vec<(String, f64)>, Error> {
    let all = || module.overrides.iter().map(|(_, declared)| declared);
    let names = Vec::from_iter(all().map(|declared| declared.name.clone().unwrap_or_default()));
    let keyed = |(wanted, value): &(String, f64)| {
        let mut keys = names.iter().zip(all().map(|declared| declared.id.map(|id| id.to_string())));
        match keys.find(|(name, id)| *name == wanted || id.as_ref() == Some(wanted)) {
            Some((name, id)) => Ok((id.unwrap_or_else(|| name.clone()), *value)),
            None => bail!("the shader has no override `{wanted}`; it has {names:?}"),
        }
    };
    dispatch.overrides.iter().map(keyed).collect()
}

/// The size in bytes of a type's fixed-size part, and the stride of the runtime-sized array after
/// it, if there is one. Padding at the end of a struct does not count.
fn extent(module: &Module, ty: Handle<Type>) -> (usize, Option<usize>) {
    match &module.types[ty].inner {
        &TypeInner::Array { size: ArraySize::Dynamic, stride, .. } => (0, Some(stride as usize)),
        TypeInner::Struct { members, .. } => members.last().map_or((0, None), |last| {
            let (fixed, stride) = extent(module, last.ty);
            (last.offset as usize + fixed, stride)
        }),
        other => (other.size(module.to_ctx()) as usize, None),
    }
}

/// The scalar type of all numbers in a WGSL type, or `None` if it mixes types.
fn scalar(module: &Module, ty: Handle<Type>) -> Option<Scalar> {
    match &module.types[ty].inner {
        &TypeInner::Array { base, .. } => scalar(module, base),
        &TypeInner::Atomic(scalar) => Some(scalar),
        TypeInner::Struct { members, .. } => members
            .iter()
            .map(|member| scalar(module, member.ty))
            .reduce(|a, b| a.filter(|_| a == b))?,
        other => other.scalar(),
    }
}
