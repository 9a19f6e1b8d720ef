//! The assertions, ours and the user's, as `inventory` collects them.

use super::verdict::Checked;
use super::{Finding, Run};
use crate::Verdict;
use crate::config::modules::is_within;
use crate::config::options::Place;
use crate::host::unwind;
use crate::report::Row;
use tensor_parity_kernels::{Result, ensure};

/// It gets the run, and what the earlier checks have made of it.
type BuiltInCheck = fn(&Run<'_>, &Checked) -> Result<Checked>;
type UserFunction = fn(&Run<'_>) -> std::result::Result<(), String>;

/// An assertion on a run.
pub struct Check(Kind);

enum Kind {
    /// With its turn among the built-in ones. A later one sees what earlier ones found.
    BuiltIn(Turn, BuiltInCheck),
    User(UserCheck),
}

struct UserCheck {
    name: &'static str,
    module: &'static str,
    place: Place,
    function: UserFunction,
}

/// Ours run first, and then the user's as they stand in the source.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Order {
    BuiltIn(Turn),
    User(Place),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Turn {
    Values,
    NonFinite,
    Layers,
    Repeat,
    Batch,
}

impl Turn {
    const COUNT: usize = Self::Batch as usize + 1;
}

inventory::collect!(Check);

impl Check {
    pub(super) const fn built_in(turn: Turn, function: BuiltInCheck) -> Self {
        Self(Kind::BuiltIn(turn, function))
    }

    /// A `#[parity_check]`.
    pub const fn user(
        name: &'static str,
        module: &'static str,
        file: &'static str,
        line: u32,
        function: UserFunction,
    ) -> Self {
        Self(Kind::User(UserCheck { name, module, place: Place { file, line }, function }))
    }

    pub(super) fn run(&self, run: &Run<'_>, earlier: &Checked) -> Result<Checked> {
        match self.0 {
            Kind::BuiltIn(_, function) => function(run, earlier),
            Kind::User(ref check) => Ok(check.failure(run)?.map(Checked::from).unwrap_or_default()),
        }
    }

    fn is_built_in(&self) -> bool {
        matches!(self.0, Kind::BuiltIn(..))
    }

    fn holds_in(&self, module: Option<&str>) -> bool {
        match &self.0 {
            Kind::BuiltIn(..) => true,
            Kind::User(check) => module.is_some_and(|module| is_within(module, check.module)),
        }
    }

    fn order(&self) -> Order {
        match &self.0 {
            Kind::BuiltIn(turn, _) => Order::BuiltIn(*turn),
            Kind::User(check) => Order::User(check.place),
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

/// The checks that hold in a module, in the order that they run.
pub(super) fn checks(module: Option<&str>) -> Result<Vec<&'static Check>> {
    let mut checks: Vec<&Check> =
        inventory::iter::<Check>().filter(|check| check.holds_in(module)).collect();
    checks.sort_by_key(|check| check.order());
    // Where `inventory` does not work it collects nothing, and every test would pass.
    let built_in = checks.iter().filter(|check| check.is_built_in()).count();
    ensure!(
        built_in == Turn::COUNT,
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
