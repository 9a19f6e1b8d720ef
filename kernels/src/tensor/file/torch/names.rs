//! Finds the tensors in a pickle. A tensor's name is the dict keys and list positions that lead to
//! it, joined with dots.

use super::pickle::{ObjectId, Pickle, PickleObject};
use crate::tensor::file::choose;
use crate::{Result, bail, ensure};
use std::collections::BTreeMap;

/// The deepest nesting of dicts and lists that is searched for tensors. It stops the search in a
/// dict that contains itself.
const MAX_DEPTH: usize = 64;
/// The limit on the total length of the dotted names that the search for tensors builds. Lists that
/// occur several times in a pickle could otherwise multiply the number of names without bound.
const MAX_NAME_BYTES: usize = 1 << 26;
/// The bytes counted for each entry of a dict or list on top of its name, so that
/// [`MAX_NAME_BYTES`] also bounds the number of entries.
const ENTRY_BYTES: usize = 8;

const DICTS: [&str; 2] = ["collections.OrderedDict", "collections.defaultdict"];

/// Constructors of plain values that checkpoints often hold beside their tensors. The search for
/// tensors skips them.
const PLAIN_VALUES: [&str; 12] = [
    "torch.Size",
    "torch.device",
    "collections.Counter",
    "_codecs.encode",
    "builtins.set",
    "builtins.frozenset",
    "builtins.complex",
    "builtins.bytearray",
    "__builtin__.set",
    "__builtin__.frozenset",
    "__builtin__.complex",
    "__builtin__.bytearray",
];

/// A pickle, with the names of the tensors in it.
pub(super) struct Checkpoint {
    pub pickle: Pickle,
    /// The tensors that have each name. There are several if keys contain dots.
    tensors: BTreeMap<String, Vec<ObjectId>>,
    /// A description of the first object that is neither a tensor nor plain data.
    unreadable: Option<String>,
}

impl Checkpoint {
    pub fn new(pickle: Pickle) -> Result<Self> {
        let mut search = TensorFinder {
            pickle: &pickle,
            tensors: BTreeMap::new(),
            name_bytes: 0,
            unreadable: None,
        };
        search.visit(pickle.root, "", 0)?;
        let TensorFinder { tensors, unreadable, .. } = search;
        Ok(Self { pickle, tensors, unreadable })
    }

    /// Finds the tensor called `name`, or the only tensor if `name` is `None`. With a name, the
    /// search succeeds even if the checkpoint also holds unreadable Python objects, such as
    /// training arguments.
    pub fn find(&self, name: Option<&str>) -> Result<ObjectId> {
        let is_bare = self.tensors.get("").is_some_and(|ids| ids[0] == self.pickle.root);
        ensure!(!is_bare || name.is_none(), "it holds one tensor without a name; use `load`");
        let (chosen, ids) = match (choose(&self.tensors, name), &self.unreadable) {
            (chosen, None) => chosen?,
            (Ok(chosen), Some(_)) if name.is_some() => chosen,
            // The file has one readable tensor, but the caller gave no name, and may mean a tensor
            // inside the Python object that cannot be read.
            (Ok((chosen, _)), Some(object)) => {
                bail!("{object}; use `load_named` to read the tensor {chosen:?} beside it")
            }
            (Err(_), Some(object)) if self.tensors.is_empty() => {
                bail!("{object}; save just a tensor or a `state_dict()`")
            }
            (Err(error), Some(object)) => bail!("{error}; and {object}"),
        };
        match ids[..] {
            [id] => Ok(id),
            _ => bail!(
                "several of its tensors have the name {chosen:?} when their keys are joined with dots"
            ),
        }
    }
}

/// The search that fills in a [`Checkpoint`].
struct TensorFinder<'a> {
    pickle: &'a Pickle,
    tensors: BTreeMap<String, Vec<ObjectId>>,
    name_bytes: usize,
    unreadable: Option<String>,
}

impl TensorFinder<'_> {
    fn visit(&mut self, id: ObjectId, name: &str, depth: usize) -> Result<()> {
        self.name_bytes += ENTRY_BYTES + name.len();
        ensure!(
            depth <= MAX_DEPTH && self.name_bytes <= MAX_NAME_BYTES,
            "its lists and dicts contain themselves, or have far more entries than a state dict"
        );
        let pickle = self.pickle;
        match pickle.get(id) {
            PickleObject::Sequence(items) => {
                items.iter().enumerate().try_for_each(|(at, &item)| {
                    self.visit(item, &joined(name, &at.to_string()), depth + 1)
                })
            }
            PickleObject::Dict(items) => self.visit_dict(items, name, depth),
            PickleObject::Call { function, arguments, items } => {
                match pickle.global(*function).unwrap_or("a function without a name") {
                    function if DICTS.contains(&function) => {
                        // Python 2 gave an `OrderedDict` its items as a list of pairs.
                        let first = pickle.sequence(*arguments).and_then(<[ObjectId]>::first);
                        let pairs = first.and_then(|&list| pickle.sequence(list));
                        for &pair in pairs.unwrap_or_default() {
                            let Some(pair @ [_, _]) = pickle.sequence(pair) else {
                                bail!("its pickle is damaged: an item of a dict is not a pair");
                            };
                            self.visit_dict(pair, name, depth)?;
                        }
                        self.visit_dict(items, name, depth)
                    }
                    function if PLAIN_VALUES.contains(&function) => Ok(()),
                    function if makes_a_tensor(function) => {
                        self.tensors.entry(name.to_owned()).or_default().push(id);
                        Ok(())
                    }
                    function => {
                        self.unreadable.get_or_insert_with(|| describe(function, name));
                        Ok(())
                    }
                }
            }
            _ => Ok(()),
        }
    }

    fn visit_dict(&mut self, items: &[ObjectId], name: &str, depth: usize) -> Result<()> {
        for (at, &[key, value]) in items.as_chunks().0.iter().enumerate() {
            let key = match self.pickle.get(key) {
                PickleObject::Text(key) => key.clone(),
                PickleObject::Integer(key) => key.to_string(),
                _ => format!("(entry {at})"),
            };
            self.visit(value, &joined(name, &key), depth + 1)?;
        }
        Ok(())
    }
}

fn describe(function: &str, name: &str) -> String {
    let place = if name.is_empty() { String::new() } else { format!(" at {name:?}") };
    format!(
        "it holds a pickled `{}`{place}, which only running Python code could load",
        function.escape_debug()
    )
}

/// Whether `function` rebuilds a tensor. This includes sparse and quantised tensors, which cause an
/// error only if the caller asks for them.
fn makes_a_tensor(function: &str) -> bool {
    function.starts_with("torch._utils._rebuild_")
        || function.starts_with("torch._tensor._rebuild_")
}

fn joined(name: &str, key: &str) -> String {
    if name.is_empty() { key.to_owned() } else { format!("{name}.{key}") }
}
