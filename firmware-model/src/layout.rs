//! Declared layouts of big-endian hardware structures.
//!
//! One [`layout!`](crate::layout!) gives typed accessors for the model and a table of named
//! fields for the hook. Offsets count bits from the most significant bit of the first byte.

use crate::hook::{Label, Visitor};

#[doc(hidden)]
pub use pastey::paste;

/// The names that some of a field's values have.
pub type Codes = &'static [(&'static str, u64)];

/// Where a named field lies in its structure.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    pub name: &'static str,
    pub offset: usize,
    pub width: usize,
    /// The fields of an embedded structure; empty for a plain value.
    pub nested: &'static [Field],
    pub codes: Codes,
}

/// A type that a field can have.
pub trait Value: Sized {
    /// The width of a field that declares none.
    const BITS: usize;
    const FIELDS: &'static [Field] = &[];
    const CODES: Codes = &[];
    fn load(bytes: &[u8], offset: usize, width: usize) -> Self;
    fn store(self, bytes: &mut [u8], offset: usize, width: usize);
}

impl Value for u64 {
    const BITS: usize = 64;

    #[inline(always)]
    fn load(bytes: &[u8], offset: usize, width: usize) -> Self {
        let (first, end) = (offset / 8, (offset + width).div_ceil(8));
        let mut word = [0; 8];
        word[8 - (end - first)..].copy_from_slice(&bytes[first..end]);
        (u64::from_be_bytes(word) >> (end * 8 - offset - width)) & (u64::MAX >> (64 - width))
    }

    #[inline(always)]
    fn store(self, bytes: &mut [u8], offset: usize, width: usize) {
        let (first, end) = (offset / 8, (offset + width).div_ceil(8));
        let shift = end * 8 - offset - width;
        let mask = (u64::MAX >> (64 - width)) << shift;
        let around = u64::load(bytes, first * 8, (end - first) * 8) & !mask;
        let word = (around | ((self << shift) & mask)).to_be_bytes();
        bytes[first..end].copy_from_slice(&word[8 - (end - first)..]);
    }
}

macro_rules! narrow_values {
    ($($type:ty, $bits:literal, |$word:ident| $narrowed:expr;)*) => {$(
        impl Value for $type {
            const BITS: usize = $bits;

            #[inline(always)]
            fn load(bytes: &[u8], offset: usize, width: usize) -> Self {
                let $word = u64::load(bytes, offset, width);
                $narrowed
            }

            #[inline(always)]
            fn store(self, bytes: &mut [u8], offset: usize, width: usize) {
                u64::from(self).store(bytes, offset, width);
            }
        }
    )*};
}

narrow_values! {
    bool, 1, |word| word != 0;
    u8, 8, |word| word as u8;
    u16, 16, |word| word as u16;
    u32, 32, |word| word as u32;
}

impl<const N: usize> Value for [u8; N] {
    const BITS: usize = N * 8;

    #[inline(always)]
    fn load(bytes: &[u8], offset: usize, _width: usize) -> Self {
        zero_extended(&bytes[offset / 8..])
    }

    #[inline(always)]
    fn store(self, bytes: &mut [u8], offset: usize, _width: usize) {
        bytes[offset / 8..][..N].copy_from_slice(&self);
    }
}

/// The first `N` bytes, with zeros for any that are missing.
#[inline(always)]
pub fn zero_extended<const N: usize>(bytes: &[u8]) -> [u8; N] {
    bytes.first_chunk().copied().unwrap_or_else(|| {
        let mut array = [0; N];
        array[..bytes.len()].copy_from_slice(bytes);
        array
    })
}

#[doc(hidden)]
pub const fn assert_inside(mut fields: &[Field], bits: usize) {
    while let [field, rest @ ..] = fields {
        assert!(
            field.offset + field.width <= bits,
            "a field passes the end of its structure"
        );
        fields = rest;
    }
}

/// Shows each numeric field in `bytes` to `visitor`, and keeps what it changes.
/// The fields of embedded structures have dotted names.
pub fn visit(fields: &[Field], bytes: &mut [u8], visitor: &mut Visitor) {
    for field in fields {
        let Field {
            name,
            offset,
            width,
            nested,
            codes,
        } = *field;
        if !nested.is_empty() {
            let inner = bytes.get_mut(offset / 8..).unwrap_or_default();
            visit(nested, inner, &mut |leaf, value| {
                visitor(
                    Label {
                        name: &format!("{name}.{}", leaf.name),
                        ..leaf
                    },
                    value,
                )
            });
        } else if width <= 64 && offset + width <= bytes.len() * 8 {
            let mut value = u64::load(bytes, offset, width);
            visitor(
                Label {
                    name,
                    bits: width,
                    codes,
                    is_fixed: false,
                },
                &mut value,
            );
            value.store(bytes, offset, width);
        }
    }
}

/// Declares structures as `struct Name[size in bits] { field: Type = offset[, width]; }`.
/// Each field gets `field()`, `set_field()` and `with_field()`.
#[macro_export]
macro_rules! layout {
    (@width $type:ty) => { <$type as $crate::layout::Value>::BITS };
    (@width $type:ty, $width:literal) => { $width };
    ($(
        $(#[$doc:meta])*
        $vis:vis struct $name:ident[$bits:literal] {
            $($(#[$field_doc:meta])* $field:ident: $type:ty = $offset:literal $(, $width:literal)?;)*
        }
    )*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, Debug)]
        $vis struct $name(pub [u8; $bits / 8]);

        impl Default for $name {
            fn default() -> Self {
                Self([0; Self::SIZE])
            }
        }

        impl From<$name> for Vec<u8> {
            fn from(layout: $name) -> Self {
                layout.0.to_vec()
            }
        }

        impl $crate::layout::Value for $name {
            const BITS: usize = $bits;
            const FIELDS: &'static [$crate::layout::Field] = &[$($crate::layout::Field {
                name: stringify!($field),
                offset: $offset,
                width: $crate::layout!(@width $type $(, $width)?),
                nested: <$type as $crate::layout::Value>::FIELDS,
                codes: <$type as $crate::layout::Value>::CODES,
            }),*];

            #[inline(always)]
            fn load(bytes: &[u8], offset: usize, _width: usize) -> Self {
                Self::read(&bytes[offset / 8..])
            }

            #[inline(always)]
            fn store(self, bytes: &mut [u8], offset: usize, width: usize) {
                self.0.store(bytes, offset, width);
            }
        }

        const _: () = $crate::layout::assert_inside(<$name as $crate::layout::Value>::FIELDS, $bits);

        $crate::layout::paste! {
            impl $name {
                pub const SIZE: usize = $bits / 8;

                /// Reads the structure from the start of `bytes`; what is missing reads as zero.
                #[inline(always)]
                pub fn read(bytes: &[u8]) -> Self {
                    Self($crate::layout::zero_extended(bytes))
                }
                $(
                    $(#[$field_doc])*
                    #[inline(always)]
                    pub fn $field(&self) -> $type {
                        let width = $crate::layout!(@width $type $(, $width)?);
                        $crate::layout::Value::load(&self.0, $offset, width)
                    }

                    #[inline(always)]
                    pub fn [<set_ $field>](&mut self, value: $type) {
                        let width = $crate::layout!(@width $type $(, $width)?);
                        $crate::layout::Value::store(value, &mut self.0, $offset, width);
                    }

                    #[inline(always)]
                    #[must_use]
                    pub fn [<with_ $field>](mut self, value: $type) -> Self {
                        self.[<set_ $field>](value);
                        self
                    }
                )*
            }
        }
    )*};
}

/// Declares open enums: every value that a guest can write is representable, and some have names.
#[macro_export]
macro_rules! codes {
    ($(
        $(#[$doc:meta])*
        $vis:vis enum $name:ident: $type:ty { $($code:ident = $value:literal,)* }
    )*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, Hash, Default)]
        $vis struct $name(pub $type);

        impl $name {
            $(pub const $code: Self = Self($value);)*

            pub const ALL: &[Self] = &[$(Self::$code),*];

            pub fn name(self) -> Option<&'static str> {
                match self {
                    $(Self::$code => Some(stringify!($code)),)*
                    _ => None,
                }
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                match self.name() {
                    Some(name) => f.write_str(name),
                    None => write!(f, "{:#x}", self.0),
                }
            }
        }

        impl $crate::layout::Value for $name {
            const BITS: usize = <$type>::BITS as usize;
            const CODES: $crate::layout::Codes = &[$((stringify!($code), $value)),*];

            #[inline(always)]
            fn load(bytes: &[u8], offset: usize, width: usize) -> Self {
                Self(<$type>::load(bytes, offset, width))
            }

            #[inline(always)]
            fn store(self, bytes: &mut [u8], offset: usize, width: usize) {
                self.0.store(bytes, offset, width);
            }
        }
    )*};
}

#[cfg(test)]
mod tests {
    use super::*;

    layout! {
        pub struct Inner[0x10] {
            flag: bool = 0x1;
            straddling: u16 = 0x4, 10;
        }
        pub struct Outer[0x20] {
            inner: Inner = 0x10;
        }
    }

    #[test]
    fn a_field_leaves_its_neighbours_alone() {
        let inner = Inner([0xff; 2]).with_straddling(0x201).with_flag(false);
        assert_eq!(inner.0, [0b1011_1000, 0b0000_0111]);
        assert_eq!((inner.straddling(), inner.flag()), (0x201, false));
    }

    #[test]
    fn a_visitor_reads_and_replaces_nested_fields() {
        let mut outer = Outer::default().with_inner(Inner::default().with_straddling(7));
        let mut seen = Vec::new();
        visit(
            Outer::FIELDS,
            &mut outer.0,
            &mut |Label { name, .. }, value| {
                seen.push(format!("{name}={value}"));
                *value += 1;
            },
        );
        assert_eq!(seen, ["inner.flag=0", "inner.straddling=7"]);
        assert_eq!(Outer::read(&outer.0).inner().straddling(), 8);
    }
}
