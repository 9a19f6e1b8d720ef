//! The assertions, ours and the user's, as `inventory` collects them.

use super::{Finding, Run};
use crate::config::modules::is_within;
use crate::config::options::Place;
use crate::report::Row;
use crate::{Verdict, unwind};
use tensor_parity_kernels::{Result, ensure};

type BuiltInCheck = fn(&Run<'_>, &mut Vec<Finding>) -> Result<()>;
type UserCheck = fn(&Run<'_>) -> std::result::Result<(), String>;

/// An assertion on a run.
pub struct Check(Kind);

enum Kind {
    /// With its turn among the built-in ones. A later one sees what earlier ones found.
    BuiltIn(Turn, BuiltInCheck),
    User {
        name: &'static str,
        module: &'static str,
        place: Place,
        function: UserCheck,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Turn {
    Values,
    NonFinite,
    Repeat,
    Batch,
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
        function: UserCheck,
    ) -> Self {
        Self(Kind::User { name, module, place: Place { file, line }, function })
    }

    pub(super) fn run(&self, run: &Run<'_>, findings: &mut Vec<Finding>) -> Result<()> {
        match self.0 {
            Kind::BuiltIn(_, function) => function(run, findings),
            Kind::User { name, place, function, .. } => {
                if let Err(message) =
                    unwind::caught(&format!("the check `{name}`"), || Ok(function(run)))?
                {
                    let mut finding = Finding::new(
                        Verdict::Check,
                        format!("the check `{name}` ({place}) failed"),
                    );
                    finding.rows.push(Row::verbatim("message", &message));
                    findings.push(finding);
                }
                Ok(())
            }
        }
    }
}

/// The checks that hold in a module, in the order that they run.
pub(super) fn checks(module: Option<&str>) -> Result<Vec<&'static Check>> {
    let holds = |check: &&Check| match check.0 {
        Kind::BuiltIn(..) => true,
        Kind::User { module: own, .. } => module.is_some_and(|module| is_within(module, own)),
    };
    let mut checks: Vec<&Check> = inventory::iter::<Check>().filter(holds).collect();
    checks.sort_by_key(|check| match check.0 {
        Kind::BuiltIn(turn, _) => Ok(turn),
        Kind::User { place, .. } => Err(place),
    });
    // Where `inventory` does not work it collects nothing, and every test would pass.
    let built_in = checks.iter().filter(|check| matches!(check.0, Kind::BuiltIn(..))).count();
    ensure!(
        built_in == Turn::Batch as usize + 1,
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
