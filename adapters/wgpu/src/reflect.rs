//! What a shader declares.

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
    /// The type of all its numbers, unless they differ.
    pub scalar: Option<Scalar>,
    /// The bytes of its members of a fixed size.
    pub fixed: usize,
    /// The bytes from one element to the next, of the array without a size that follows those.
    pub stride: Option<usize>,
}

/// A shader that compiles, and the buffers of a dispatch's entry point. Each of those is bound.
pub(crate) fn reflect(dispatch: &Dispatch) -> Result<(Module, Vec<ShaderVariable>), Error> {
    let Dispatch { source, entry, bindings, .. } = dispatch;
    let refusal =
        |text: String| Error::new(format!("the shader does not compile:\n{}", text.trim_end()));
    let module = naga::front::wgsl::parse_str(source)
        .map_err(|error| refusal(error.emit_to_string(source)))?;
    let info = Validator::new(ValidationFlags::all(), Capabilities::all())
        .validate(&module)
        .map_err(|error| refusal(error.emit_to_string(source)))?;

    let computes = module
        .entry_points
        .iter()
        .enumerate()
        .filter(|(_, point)| point.stage == naga::ShaderStage::Compute);
    let Some((at, _)) = computes.clone().find(|(_, point)| point.name == *entry) else {
        bail!(
            "the shader has no `@compute` function `{entry}`; it has {:?}",
            Vec::from_iter(computes.map(|(_, point)| &point.name))
        );
    };
    let declares = |binding: usize| {
        module
            .global_variables
            .iter()
            .filter_map(|(_, global)| global.binding)
            .any(|place| (place.group, place.binding as usize) == (0, binding))
    };
    if let Some((binding, given)) =
        bindings.iter().enumerate().next_back().filter(|&(binding, _)| !declares(binding))
    {
        bail!(
            "binding {binding} is given {}, but the shader declares no such binding",
            given.label()
        );
    }
    let mut variables = vec![];
    for (handle, global) in module.global_variables.iter() {
        let (uses, name) =
            (info.get_entry_point(at)[handle], global.name.clone().unwrap_or_default());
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
        let binding = place.binding as usize;
        if place.group != 0 {
            bail!(
                "`{entry}` uses `{name}` in group {}, and only group 0 can be bound",
                place.group
            );
        }
        if binding >= bindings.len() {
            bail!(
                "`{entry}` uses `{name}` at binding {binding}, but nothing is given for that: each buffer takes the next binding, from 0"
            );
        }
        let ((fixed, stride), scalar) = (extent(&module, global.ty), scalar(&module, global.ty));
        let is_written = uses.intersects(GlobalUse::WRITE | GlobalUse::ATOMIC);
        variables.push(ShaderVariable {
            handle,
            name,
            binding,
            kind,
            is_written,
            scalar,
            fixed,
            stride,
        });
    }
    Ok((module, variables))
}

/// The values of a dispatch's overrides, under the keys that wgpu wants.
pub(crate) fn constants(dispatch: &Dispatch, module: &Module) -> Result<Vec<(String, f64)>, Error> {
    let all =
        Vec::from_iter(module.overrides.iter().map(|(_, own)| {
            (own.name.clone().unwrap_or_default(), own.id.map(|id| id.to_string()))
        }));
    let keyed = |(wanted, value): &(String, f64)| match all
        .iter()
        .find(|(name, id)| name == wanted || id.as_ref() == Some(wanted))
    {
        Some((name, id)) => Ok((id.as_ref().unwrap_or(name).clone(), *value)),
        None => bail!(
            "the shader has no override `{wanted}`; it has {:?}",
            Vec::from_iter(all.iter().map(|own| &own.0))
        ),
    };
    dispatch.overrides.iter().map(keyed).collect()
}

/// As [`ShaderVariable::fixed`] and [`ShaderVariable::stride`]. Padding at the end of a struct does not count.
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
