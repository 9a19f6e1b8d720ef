//! The return types of graph functions.

use crate::Expr;
use std::fmt::Display;
use tensor_parity_kernels::{Result, bail};

/// The types that a graph function may return: an [`Expr`], a tuple, array or `Vec` of them, or a
/// `Result` of any of those.
#[diagnostic::on_unimplemented(
    message = "a graph function cannot return `{Self}`",
    label = "expected an `Expr`, a tuple or `Vec` of them, or a `Result` of those"
)]
pub trait GraphOutputs {
    /// Converts the value to a list of outputs, in order.
    fn into_outputs(self) -> Result<Vec<Expr>>;
}

impl GraphOutputs for Expr {
    fn into_outputs(self) -> Result<Vec<Expr>> {
        Ok(vec![self])
    }
}

#[diagnostic::do_not_recommend]
impl<T: GraphOutputs, E: Display> GraphOutputs for std::result::Result<T, E> {
    fn into_outputs(self) -> Result<Vec<Expr>> {
        match self {
            Ok(outputs) => outputs.into_outputs(),
            Err(error) => bail!("the graph function returned an error: {error:#}"),
        }
    }
}

/// Implements `GraphOutputs` or `KernelOutputs` for vectors, arrays and tuples of types that
/// implement it.
macro_rules! collections_of_outputs {
    ($trait:ident, $item:ty) => {
        #[diagnostic::do_not_recommend]
        impl<T: $trait> $trait for Vec<T> {
            fn into_outputs(self) -> Result<Vec<$item>> {
                Ok(self.into_iter().map(T::into_outputs).collect::<Result<Vec<_>>>()?.concat())
            }
        }

        #[diagnostic::do_not_recommend]
        impl<T: $trait, const N: usize> $trait for [T; N] {
            fn into_outputs(self) -> Result<Vec<$item>> {
                Vec::from(self).into_outputs()
            }
        }

        $crate::trace::collections_of_outputs!(@tuples $trait, $item, A B C D E F G H I J K L);
    };
    (@tuples $trait:ident, $item:ty,) => {};
    (@tuples $trait:ident, $item:ty, $first:ident $($rest:ident)*) => {
        #[diagnostic::do_not_recommend]
        impl<$first: $trait, $($rest: $trait),*> $trait for ($first, $($rest),*) {
            #[allow(non_snake_case)]
            fn into_outputs(self) -> Result<Vec<$item>> {
                let ($first, $($rest),*) = self;
                Ok([$first.into_outputs()?, $($rest.into_outputs()?),*].concat())
            }
        }

        $crate::trace::collections_of_outputs!(@tuples $trait, $item, $($rest)*);
    };
}
pub(crate) use collections_of_outputs;

collections_of_outputs!(GraphOutputs, Expr);
