//! The error type of the whole workspace, and the `bail!` and `ensure!` macros that return it.

use std::fmt;

/// An error from building or running a test. The message names the cause.
#[derive(Clone, PartialEq, Eq)]
pub struct Error {
    message: String,
    is_memory_fault: bool,
}

/// A result whose error is [`Error`].
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// An error with the given message.
    pub fn new(message: impl fmt::Display) -> Self {
        Self { message: message.to_string(), is_memory_fault: false }
    }

    /// An error which says that a kernel misused memory or a barrier. A backend that returns it
    /// gets the verdict `memory`. Any other error means that the test could not run.
    pub fn memory_fault(message: impl fmt::Display) -> Self {
        Self { is_memory_fault: true, ..Self::new(message) }
    }

    /// Whether this error was made by [`memory_fault`](Self::memory_fault).
    pub fn is_memory_fault(&self) -> bool {
        self.is_memory_fault
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// Prints only the message, since `unwrap` and `?` in a test print errors with `Debug`.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Returns early with a formatted [`Error`].
#[macro_export]
macro_rules! bail {
    ($($message:tt)*) => {
        return Err($crate::Error::new(format_args!($($message)*)).into())
    };
}

/// Returns early with a formatted [`Error`] unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            $crate::bail!($($message)*);
        }
    };
}
