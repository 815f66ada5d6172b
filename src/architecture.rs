//! The processors that guests can have.

use std::fmt;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Architecture {
    #[default]
    #[value(name = "x86-64", alias = "amd64", alias = "x86_64")]
    X86_64,
    #[value(alias = "aarch64")]
    Arm64,
}

impl Architecture {
    pub const ALL: [Self; 2] = [Self::X86_64, Self::Arm64];

    pub fn debian_name(self) -> &'static str {
        match self {
            Self::X86_64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }

    pub fn qemu_program(self) -> &'static str {
        match self {
            Self::X86_64 => "qemu-system-x86_64",
            Self::Arm64 => "qemu-system-aarch64",
        }
    }

    /// The environment variable that names the user's own QEMU.
    pub fn qemu_variable(self) -> &'static str {
        match self {
            Self::X86_64 => "VRNIC_QEMU",
            Self::Arm64 => "VRNIC_QEMU_ARM64",
        }
    }

    /// A machine with PCI Express and MSI-X.
    pub fn machine(self) -> &'static str {
        match self {
            Self::X86_64 => "q35",
            Self::Arm64 => "virt,gic-version=3",
        }
    }

    /// The first serial port, as Linux names it.
    pub fn console(self) -> &'static str {
        match self {
            Self::X86_64 => "ttyS0",
            Self::Arm64 => "ttyAMA0",
        }
    }

    /// Whether it is the host's own, which KVM can run.
    pub fn is_native(self) -> bool {
        self == Self::X86_64
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::X86_64 => "x86-64",
            Self::Arm64 => "arm64",
        })
    }
}
