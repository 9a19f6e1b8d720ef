//! Tensors in GGUF files.

use super::choose;
use crate::tensor::quant::{Packed, Quant};
use crate::{Error, Result, bail};
use gguf_rs_lib::reader::GGUFFileReader;
use std::fs::File;
use std::io::BufReader;
use std::path::Path;

impl Packed {
    /// Reads one quantised tensor of a GGUF file, and no more of the file than that and its header. The shape
    /// is in row-major order, as PyTorch has it. This needs the feature `gguf`.
    ///
    /// # Errors
    /// If the file cannot be read or is damaged, or the tensor is not there or in no format of [`Quant`]. The
    /// message names the file and the cause.
    pub fn load(path: impl AsRef<Path>, name: &str) -> Result<Self> {
        let path = path.as_ref();
        read(path, name)
            .map_err(|error| Error::new(format_args!("cannot load {}: {error}", path.display())))
    }
}

fn read(path: &Path, name: &str) -> Result<Packed> {
    let damaged =
        |error| Error::new(format_args!("it is truncated, damaged or no GGUF file: {error}"));
    let file = BufReader::new(File::open(path).map_err(Error::new)?);
    let mut reader = GGUFFileReader::new(file).map_err(damaged)?;
    choose(reader.tensor_names(), Some(name))?;
    let info = reader.get_tensor_info(name).expect("it is among the names");
    let shape: Vec<usize> = info.shape.dims().iter().rev().map(|&size| size as usize).collect();
    let format = info.tensor_type.name();
    let Some(&quant) = Quant::ALL.iter().find(|quant| quant.to_string() == format) else {
        bail!("{name:?} is in {format}, and only these can be read: {:?}", Quant::ALL)
    };
    let data = reader.load_tensor_data(name).map_err(damaged)?.expect("it is among the names");
    Packed::new(quant, shape, data.as_slice())
}
