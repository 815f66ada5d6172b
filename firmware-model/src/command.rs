//! How a firmware's commands are declared, and how they end.

use std::fmt::{Debug, Display};

use crate::Context;
use crate::contract::{Check, Id};
use crate::ib::{State, Transition};
use crate::layout::Field;

/// What is wrong with a command. Each family has its own status for each of these.
#[derive(Clone, Copy)]
pub enum Reason {
    UnknownCommand,
    BadParameter,
    NoSuchObject,
    BadQpState,
    Exhausted,
    /// One of the family's own.
    Status(u16),
}

/// Why a command fails.
pub struct Refusal {
    reason: Reason,
    cause: Cause,
}

enum Cause {
    /// The real card would refuse it too, and a correct driver may meet that.
    Ordinary,
    /// What the real card does here and the model lacks.
    Gap(String),
    /// With the object.
    Violation(Check, String),
}

impl Refusal {
    pub fn gap(what: impl Display) -> Self {
        Self {
            reason: Reason::BadParameter,
            cause: Cause::Gap(what.to_string()),
        }
    }

    pub fn unknown(opcode: u16) -> Self {
        Self {
            reason: Reason::UnknownCommand,
            cause: Cause::Gap(format!("command {opcode:#x}")),
        }
    }

    pub fn unadvertised(capability: &str) -> Self {
        Self {
            reason: Reason::BadParameter,
            cause: Cause::Violation(Check::UnadvertisedCapability, capability.into()),
        }
    }

    /// Records the refusal of `command`, and gives the status for the driver.
    pub fn report<S: From<Reason> + Debug>(self, cx: &mut Context, command: impl Display) -> S {
        let status = self.reason.into();
        let refusal = format!("{command} is refused with {status:?}");
        match self.cause {
            Cause::Ordinary => cx.misuse(refusal),
            Cause::Gap(what) => cx.gap(what),
            Cause::Violation(check, object) => cx.violation(check, object, refusal),
        }
        status
    }
}

impl<R: Into<Reason>> From<R> for Refusal {
    fn from(reason: R) -> Self {
        Self {
            reason: reason.into(),
            cause: Cause::Ordinary,
        }
    }
}

/// The state to which a command moves a QP.
pub fn next_state(qpn: u32, transition: Transition, state: State) -> Result<State, Refusal> {
    transition.from(state).ok_or_else(|| Refusal {
        reason: Reason::BadQpState,
        cause: match state {
            // The card moves to these by itself, so the driver cannot know.
            State::Error | State::SendError => Cause::Ordinary,
            _ => Cause::Violation(Check::IllegalTransition, Id::new("QP", qpn).to_string()),
        },
    })
}

/// A command's output. What it leaves out is zero.
pub type Outcome = Result<Vec<u8>, Refusal>;

pub fn done() -> Outcome {
    Ok(Vec::new())
}

pub fn exists<T>(object: Option<T>) -> Result<T, Refusal> {
    Ok(object.ok_or(Reason::NoSuchObject)?)
}

pub fn require(is_valid: bool) -> Result<(), Refusal> {
    Ok(is_valid.then_some(()).ok_or(Reason::BadParameter)?)
}

/// What [`commands!`](crate::commands) knows of a command.
pub struct Described {
    pub name: &'static str,
    /// The fields and the size of its input's layout.
    pub fields: &'static [Field],
    pub size: usize,
    /// The fields of its output.
    pub output: &'static [Field],
}

/// Declares each command once: its name, its opcode, its layouts and what it does. It makes
/// `OPCODES`, `describe(opcode)`, and `dispatch`, which takes the named parameters, the opcode and the
/// mailbox. `list` is whatever follows the layout in the mailbox.
#[macro_export]
macro_rules! commands {
    (
        |$($parameter:ident: $type:ty),*; $list:ident|
        $($name:ident = $opcode:literal ($input:tt: $layout:ty) $(-> $output:ty)? => $action:expr,)*
    ) => {
        pub(crate) const OPCODES: &[u16] = &[$($opcode),*];

        pub(crate) fn describe(opcode: u16) -> Option<$crate::command::Described> {
            match opcode {
                $($opcode => Some($crate::command::Described {
                    // A name that starts with a digit is written with an underscore before it.
                    name: stringify!($name).trim_start_matches('_'),
                    fields: <$layout as $crate::layout::Value>::FIELDS,
                    size: <$layout>::SIZE,
                    output: [$(<$output as $crate::layout::Value>::FIELDS,)? &[][..]][0],
                }),)*
                _ => None,
            }
        }

        pub(crate) fn dispatch($($parameter: $type,)* opcode: u16, mailbox: &[u8]) -> $crate::command::Outcome {
            let size = describe(opcode).map_or(0, |command| command.size);
            let $list = mailbox.get(size..).unwrap_or_default();
            match opcode {
                $($opcode => {
                    let $input = <$layout>::read(mailbox);
                    $action
                })*
                _ => Err($crate::command::Refusal::unknown(opcode)),
            }
        }
    };
}
