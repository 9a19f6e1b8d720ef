//! A burn tensor whose rank and kind (float, integer or mask) are known only at run time, and
//! macros that turn those into the compile-time parameters that burn needs.

use burn::tensor::kind::Basic;
use burn::tensor::{Shape, Tensor};
use std::any::Any;
use std::rc::Rc;

/// The highest rank that this adapter supports.
pub(crate) const MAX_RANK: usize = 6;

/// Evaluates `$body` with the constant `$name` set to `$rank`. burn has no tensors of rank 0, so 0
/// counts as 1.
macro_rules! with_rank {
    ($rank:expr, $name:ident => $body:expr) => {
        with_rank!($rank, $name => $body, 2 3 4 5 6)
    };
    ($rank:expr, $name:ident => $body:expr, $($each:literal)*) => {
        match $rank {
            $($each => {
                const $name: usize = $each;
                $body
            })*
            _ => {
                const $name: usize = 1;
                $body
            }
        }
    };
}

/// Evaluates `$body` with the type `$name` set to burn's tensor kind for `$dtype`: `Float`, `Int`
/// or `Bool`. Returns an error from the enclosing function if that kind is not listed.
macro_rules! with_kind {
    ($dtype:expr, $name:ident in [$($kind:ident),*] => $body:expr) => {
        match $crate::convert::kind($dtype) {
            $(burn::tensor::kind::Kind::$kind => {
                type $name = burn::tensor::$kind;
                $body
            })*
            #[allow(unreachable_patterns, reason = "all kinds may be listed")]
            _ => bail!("it has no such operation on {}", $dtype),
        }
    };
}

pub(crate) use {with_kind, with_rank};

/// A type-erased burn tensor. burn may overwrite a tensor that has no other owner, so a value is
/// moved into its last use and not cloned, as in a user's code.
#[derive(Clone)]
pub(crate) struct BurnValue {
    tensor: Rc<dyn Any>,
    rank: usize,
}

impl<const D: usize, K: Basic + 'static> From<Tensor<D, K>> for BurnValue {
    fn from(tensor: Tensor<D, K>) -> Self {
        Self { tensor: Rc::new(tensor), rank: D }
    }
}

impl BurnValue {
    fn downcast<const D: usize, K: Basic + 'static>(self) -> Tensor<D, K> {
        Rc::unwrap_or_clone(self.tensor.downcast().expect("its kind is its node's"))
    }

    /// The tensor with rank `D`. Missing axes are added at the front, with size 1.
    pub fn tensor<const D: usize, K: Basic + 'static>(self) -> Tensor<D, K> {
        match self.rank == D {
            true => self.downcast(),
            false => with_rank!(self.rank, R => self.downcast::<R, K>().unsqueeze()),
        }
    }

    /// The tensor reshaped to `shape`, which has `D` axes or none.
    pub fn reshaped<const D: usize, K: Basic + 'static>(self, shape: &[usize]) -> Tensor<D, K> {
        with_rank!(self.rank, R => self.downcast::<R, K>().reshape(dims(shape)))
    }
}

/// Converts a shape to burn's, in which a scalar has the shape `[1]`.
pub(crate) fn dims(shape: &[usize]) -> Shape {
    if shape.is_empty() { Shape::new([1]) } else { Shape::from(shape.to_vec()) }
}
