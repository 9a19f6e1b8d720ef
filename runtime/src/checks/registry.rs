//! The registry of built-in checks and users' `#[parity_check]` functions, collected by
//! `inventory`.

use super::verdict::CheckOutcome;
use super::{Finding, Run};
use crate::Verdict;
use crate::config::modules::is_within;
use crate::config::options::SourceLine;
use crate::host::unwind;
use crate::report::Row;
use tensor_parity_kernels::{Result, ensure};

/// A built-in check receives the run and the combined outcome of the checks before it.
type BuiltInCheck = fn(&Run<'_>, &CheckOutcome) -> Result<CheckOutcome>;
type UserFunction = fn(&Run<'_>) -> std::result::Result<(), String>;

/// A built-in check or a `#[parity_check]` function, which is applied to each run of a backend.
pub struct Check(CheckKind);

enum CheckKind {
    /// A built-in check with its place in the running order. It sees what earlier checks found.
    BuiltIn(BuiltInOrder, BuiltInCheck),
    User(UserCheck),
}

struct UserCheck {
    name: &'static str,
    module: &'static str,
    place: SourceLine,
    function: UserFunction,
}

/// The running order: built-in checks first, then the user's by file and line.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum CheckOrder {
    BuiltIn(BuiltInOrder),
    User(SourceLine),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum BuiltInOrder {
    Values,
    NonFinite,
    Changes,
    Layers,
    Repeat,
    Batch,
}

impl BuiltInOrder {
    const COUNT: usize = Self::Batch as usize + 1;
}

inventory::collect!(Check);

impl Check {
    pub(super) const fn built_in(order: BuiltInOrder, function: BuiltInCheck) -> Self {
        Self(CheckKind::BuiltIn(order, function))
    }

    /// The check for a `#[parity_check]` function.
    pub const fn user(
        name: &'static str,
        module: &'static str,
        file: &'static str,
        line: u32,
        function: UserFunction,
    ) -> Self {
        let place = SourceLine { file, line };
        Self(CheckKind::User(UserCheck { name, module, place, function }))
    }

    pub(super) fn run(&self, run: &Run<'_>, earlier: &CheckOutcome) -> Result<CheckOutcome> {
        match self.0 {
            CheckKind::BuiltIn(_, function) => function(run, earlier),
            CheckKind::User(ref check) => {
                Ok(check.failure(run)?.map(CheckOutcome::from).unwrap_or_default())
            }
        }
    }

    fn is_built_in(&self) -> bool {
        matches!(self.0, CheckKind::BuiltIn(..))
    }

    fn applies_in(&self, module: Option<&str>) -> bool {
        match &self.0 {
            CheckKind::BuiltIn(..) => true,
            CheckKind::User(check) => module.is_some_and(|module| is_within(module, check.module)),
        }
    }

    fn order(&self) -> CheckOrder {
        match &self.0 {
            CheckKind::BuiltIn(order, _) => CheckOrder::BuiltIn(*order),
            CheckKind::User(check) => CheckOrder::User(check.place),
        }
    }
}

impl UserCheck {
    fn failure(&self, run: &Run<'_>) -> Result<Option<Finding>> {
        let name = format!("the check `{}`", self.name);
        let Err(message) = unwind::caught(&name, || Ok((self.function)(run)))? else {
            return Ok(None);
        };
        let mut finding = Finding::new(Verdict::Check, format!("{name} ({}) failed", self.place));
        finding.rows.push(Row::verbatim("message", &message));
        Ok(Some(finding))
    }
}

/// The checks that apply in `module`, in running order.
pub(super) fn checks(module: Option<&str>) -> Result<Vec<&'static Check>> {
    let mut checks: Vec<&Check> =
        inventory::iter::<Check>().filter(|check| check.applies_in(module)).collect();
    checks.sort_by_key(|check| check.order());
    // On a target that `inventory` does not support it collects nothing, and every test would pass.
    let built_in = checks.iter().filter(|check| check.is_built_in()).count();
    ensure!(
        built_in == BuiltInOrder::COUNT,
        "the built-in checks did not register: `inventory` does not support this target"
    );
    Ok(checks)
}

/// What a `#[parity_check]` may return.
#[diagnostic::on_unimplemented(
    message = "a check cannot return `{Self}`",
    label = "expected `Result<(), String>`"
)]
pub trait CheckResult {
    /// The result, with its error as text.
    fn into_result(self) -> std::result::Result<(), String>;
}

#[diagnostic::do_not_recommend]
impl<E: std::fmt::Display> CheckResult for std::result::Result<(), E> {
    fn into_result(self) -> std::result::Result<(), String> {
        self.map_err(|error| error.to_string())
    }
}
