//! How commands are declared, and how they end.

use std::fmt::Display;

use crate::layout::Field;
use crate::{Context, codes};

codes! {
    pub enum Status: u8 {
        OK = 0x0,
        BAD_OP_ERR = 0x2,
        BAD_PARAM_ERR = 0x3,
        BAD_SYS_STATE_ERR = 0x4,
        BAD_RES_ERR = 0x5,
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

/// Why a command fails.
pub struct Refusal {
    status: Status,
    /// What the real card does here and the model lacks.
    gap: Option<String>,
}

impl Refusal {
    pub fn gap(status: Status, what: String) -> Self {
        Self {
            status,
            gap: Some(what),
        }
    }

    /// Records the refusal of `command`, and gives the status for the driver.
    pub fn report(self, cx: &mut Context, command: impl Display) -> Status {
        match self.gap {
            Some(what) => cx.gap(what),
            None => cx.misuse(format_args!("{command} is refused with {:?}", self.status)),
        }
        self.status
    }
}

impl From<Status> for Refusal {
    fn from(status: Status) -> Self {
        Self { status, gap: None }
    }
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
}

/// Declares each command once: its name, its opcode, its input's layout and what it does. It makes
/// `describe(opcode)`, and `dispatch`, which takes the named parameters, the opcode and the
/// mailbox. `list` is whatever follows the layout in the mailbox.
#[macro_export]
macro_rules! commands {
    (
        |$($parameter:ident: $type:ty),*; $list:ident|
        $($name:ident = $opcode:literal ($input:tt: $layout:ty) => $action:expr,)*
    ) => {
        fn describe(opcode: u16) -> Option<$crate::mellanox::Described> {
            match opcode {
                $($opcode => Some($crate::mellanox::Described {
                    // A name that starts with a digit is written with an underscore before it.
                    name: stringify!($name).trim_start_matches('_'),
                    fields: <$layout as $crate::layout::Value>::FIELDS,
                    size: <$layout>::SIZE,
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
