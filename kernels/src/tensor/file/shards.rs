//! The `.index.json` of a model that is split into several files.

use super::{FileVersion, choose};
use crate::{Error, Result, bail, ensure};
use serde_json::Value;
use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Component, PathBuf};

/// The size limit for an index. At about 100 bytes for each tensor, it allows half a million
/// tensors.
const MAX_BYTES: u64 = 64 << 20;

/// Looks a tensor up in the index. Returns the path of its shard, relative to the index's folder,
/// and the tensor's name.
pub(super) fn find(
    index: impl Read,
    version: &FileVersion,
    name: Option<&str>,
) -> Result<(PathBuf, String)> {
    let shards = version.parsed(|| weight_map(index))?;
    let (name, shard) = choose(&shards, name)?;
    let Some(shard) = shard.as_str().map(PathBuf::from) else {
        bail!("its \"weight_map\" has no file name for {name:?}");
    };
    ensure!(
        shard.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)),
        "it puts {name:?} in {}, outside its own folder",
        shard.display()
    );
    Ok((shard, name.to_owned()))
}

/// Reads the index, and returns the shard of each tensor.
fn weight_map(index: impl Read) -> Result<BTreeMap<String, Value>> {
    let mut index = index.take(MAX_BYTES);
    let parsed = serde_json::from_reader(&mut index);
    ensure!(index.limit() > 0, "it is JSON of over {MAX_BYTES} bytes, too large for an index");
    let mut index: Value = parsed
        .map_err(|error| Error::new(format_args!("its JSON is truncated or damaged: {error}")))?;
    let Some(Value::Object(shards)) = index.get_mut("weight_map").map(Value::take) else {
        bail!("it is JSON with no \"weight_map\", so it is not the index of a sharded model");
    };
    Ok(shards.into_iter().collect())
}
