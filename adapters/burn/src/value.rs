//! A tensor of burn's whose rank and kind are known only at run time.

use burn::tensor::kind::Basic;
use burn::tensor::{Shape, Tensor};
use std::any::Any;
use std::rc::Rc;

/// The most axes that burn's tensors are given here.
pub(crate) const MAX_RANK: usize = 6;

/// Evaluates an expression with a constant for this rank. burn has no tensor without axes, so 0 counts as 1.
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

/// Evaluates an expression with a type for this dtype's kind, which must be among those that are listed.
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

/// burn may write into a tensor that nothing else holds, so a value is moved into its last use and not cloned.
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
    fn own<const D: usize, K: Basic + 'static>(self) -> Tensor<D, K> {
        Rc::unwrap_or_clone(self.tensor.downcast().expect("its kind is its node's"))
    }

    /// The tensor with this many axes, of which those that it lacks come first and have size 1.
    pub fn tensor<const D: usize, K: Basic + 'static>(self) -> Tensor<D, K> {
        match self.rank == D {
            true => self.own(),
            false => with_rank!(self.rank, R => self.own::<R, K>().unsqueeze()),
        }
    }

    /// The tensor in a shape with `D` axes, or with none.
    pub fn reshaped<const D: usize, K: Basic + 'static>(self, shape: &[usize]) -> Tensor<D, K> {
        with_rank!(self.rank, R => self.own::<R, K>().reshape(dims(shape)))
    }
}

pub(crate) fn dims(shape: &[usize]) -> Shape {
    if shape.is_empty() { Shape::new([1]) } else { Shape::from(shape.to_vec()) }
}
