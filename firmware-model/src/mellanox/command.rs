//! How commands are declared, and how they end.

use std::fmt::Display;

use crate::contract::{Check, Id};
use crate::hook::{Failures, Spoil};
use crate::ib::{State, Transition};
use crate::layout::{Field, Value};
use crate::{Context, codes};

codes! {
    pub enum Status: u8 {
        OK = 0x0,
        INT_ERR = 0x1,
        BAD_OP_ERR = 0x2,
        BAD_PARAM_ERR = 0x3,
        BAD_SYS_STATE_ERR = 0x4,
        BAD_RES_ERR = 0x5,
        RES_BUSY = 0x6,
        DDR_MEM_ERR = 0x7,
        LIM_ERR = 0x8,
        BAD_RES_STATE_ERR = 0x9,
        IX_ERR = 0xa,
        NO_RES_ERR = 0xf,
        BAD_QP_STATE_ERR = 0x10,
        LAM_NOT_PRE = 0x22,
        BAD_PKT_ERR = 0x30,
        BAD_SIZE_OUTS_CQES_ERR = 0x40,
        BAD_INP_LEN_ERR = 0x50,
    }
}

impl Status {
    pub const FAILURES: Failures = Failures {
        codes: Self::CODES.split_at(1).1,
        default: Self::INT_ERR.0 as u64,
    };

    pub fn of_spoil(how: Spoil) -> Option<Self> {
        match how {
            Spoil::Fail(code) => Some(Self(code as u8)),
            _ => None,
        }
    }
}

/// Why a command fails.
pub struct Refusal {
    status: Status,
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
    pub fn gap(status: Status, what: String) -> Self {
        Self {
            status,
            cause: Cause::Gap(what),
        }
    }

    pub fn unadvertised(capability: &str) -> Self {
        Self {
            status: Status::BAD_PARAM_ERR,
            cause: Cause::Violation(Check::UnadvertisedCapability, capability.into()),
        }
    }

    /// Records the refusal of `command`, and gives the status for the driver.
    pub fn report(self, cx: &mut Context, command: impl Display) -> Status {
        let refusal = format!("{command} is refused with {:?}", self.status);
        match self.cause {
            Cause::Ordinary => cx.misuse(refusal),
            Cause::Gap(what) => cx.gap(what),
            Cause::Violation(check, object) => cx.violation(check, object, refusal),
        }
        self.status
    }
}

impl From<Status> for Refusal {
    fn from(status: Status) -> Self {
        Self {
            status,
            cause: Cause::Ordinary,
        }
    }
}

/// The state to which a command moves a QP.
pub fn next_state(qpn: u32, transition: Transition, state: State) -> Result<State, Refusal> {
    transition.from(state).ok_or_else(|| Refusal {
        status: Status::BAD_QP_STATE_ERR,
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
    Ok(object.ok_or(Status::BAD_RES_ERR)?)
}

pub fn require(is_valid: bool) -> Result<(), Refusal> {
    Ok(is_valid.then_some(()).ok_or(Status::BAD_PARAM_ERR)?)
}

/// A mailbox's list of addresses.
pub fn addresses(list: &[u8]) -> impl ExactSizeIterator<Item = u64> {
    list.as_chunks()
        .0
        .iter()
        .map(|&address| u64::from_be_bytes(address))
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
        const OPCODES: &[u16] = &[$($opcode),*];

        fn describe(opcode: u16) -> Option<$crate::mellanox::Described> {
            match opcode {
                $($opcode => Some($crate::mellanox::Described {
                    // A name that starts with a digit is written with an underscore before it.
                    name: stringify!($name).trim_start_matches('_'),
                    fields: <$layout as $crate::layout::Value>::FIELDS,
                    size: <$layout>::SIZE,
                    output: [$(<$output as $crate::layout::Value>::FIELDS,)? &[][..]][0],
                }),)*
                _ => None,
            }
        }

        fn dispatch($($parameter: $type,)* opcode: u16, mailbox: &[u8]) -> $crate::mellanox::Outcome {
            use $crate::mellanox::{Refusal, Status};
            let size = describe(opcode).map_or(0, |command| command.size);
            let $list = mailbox.get(size..).unwrap_or_default();
            match opcode {
                $($opcode => {
                    let $input = <$layout>::read(mailbox);
                    $action
                })*
                _ => Err(Refusal::gap(Status::BAD_OP_ERR, format!("command {opcode:#x}"))),
            }
        }
    };
}
