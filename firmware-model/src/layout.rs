//! Declared layouts of hardware structures.
//!
//! One [`layout!`](crate::layout!) or [`little_endian_layout!`](crate::little_endian_layout!)
//! gives typed accessors for the model and a table of named fields for the hook.

use std::ops::Range;

use crate::hook::{Label, Visitor};

#[doc(hidden)]
pub use pastey::paste;

/// The names that some of a field's values have.
pub type Codes = &'static [(&'static str, u64)];

/// Where a field lies in its structure, in bits.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    /// From the first byte's most significant bit if it is big-endian, and else from its least.
    pub offset: usize,
    pub width: usize,
    pub is_big_endian: bool,
}

impl Place {
    /// The bytes that it touches, as one number.
    #[inline(always)]
    fn word(self, bytes: &[u8]) -> u64 {
        let (touched, mut word) = (&bytes[self.bytes()], [0; 8]);
        if self.is_big_endian {
            word[8 - touched.len()..].copy_from_slice(touched);
            u64::from_be_bytes(word)
        } else {
            word[..touched.len()].copy_from_slice(touched);
            u64::from_le_bytes(word)
        }
    }

    #[inline(always)]
    fn bytes(self) -> Range<usize> {
        self.offset / 8..(self.offset + self.width).div_ceil(8)
    }

    /// Where its value starts in [`Self::word`].
    #[inline(always)]
    fn shift(self) -> usize {
        if self.is_big_endian {
            self.bytes().end * 8 - self.offset - self.width
        } else {
            self.offset % 8
        }
    }

    #[inline(always)]
    fn ones(self) -> u64 {
        u64::MAX >> (64 - self.width)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Field {
    pub name: &'static str,
    pub place: Place,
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
    fn load(bytes: &[u8], place: Place) -> Self;
    fn store(self, bytes: &mut [u8], place: Place);
}

impl Value for u64 {
    const BITS: usize = 64;

    #[inline(always)]
    fn load(bytes: &[u8], place: Place) -> Self {
        place.word(bytes) >> place.shift() & place.ones()
    }

    #[inline(always)]
    fn store(self, bytes: &mut [u8], place: Place) {
        let around = place.word(bytes) & !(place.ones() << place.shift());
        let word = around | (self & place.ones()) << place.shift();
        let touched = &mut bytes[place.bytes()];
        if place.is_big_endian {
            touched.copy_from_slice(&word.to_be_bytes()[8 - touched.len()..]);
        } else {
            touched.copy_from_slice(&word.to_le_bytes()[..touched.len()]);
        }
    }
}

macro_rules! narrow_values {
    ($($type:ty, $bits:literal, |$word:ident| $narrowed:expr;)*) => {$(
        impl Value for $type {
            const BITS: usize = $bits;

            #[inline(always)]
            fn load(bytes: &[u8], place: Place) -> Self {
                let $word = u64::load(bytes, place);
                $narrowed
            }

            #[inline(always)]
            fn store(self, bytes: &mut [u8], place: Place) {
                u64::from(self).store(bytes, place);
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
    fn load(bytes: &[u8], place: Place) -> Self {
        zero_extended(&bytes[place.offset / 8..])
    }

    #[inline(always)]
    fn store(self, bytes: &mut [u8], place: Place) {
        bytes[place.offset / 8..][..N].copy_from_slice(&self);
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
            field.place.offset + field.place.width <= bits,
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
            place,
            nested,
            codes,
        } = *field;
        let Place { offset, width, .. } = place;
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
            let mut value = u64::load(bytes, place);
            visitor(
                Label {
                    name,
                    bits: width,
                    codes,
                    is_fixed: false,
                },
                &mut value,
            );
            value.store(bytes, place);
        }
    }
}

/// Declares big-endian structures as `struct Name[size in bits] { field: Type = bit[, width]; }`.
/// Each field gets `field()`, `set_field()` and `with_field()`.
#[macro_export]
macro_rules! layout {
    ($(
        $(#[$doc:meta])*
        $vis:vis struct $name:ident[$bits:literal] {
            $($(#[$field_doc:meta])* $field:ident: $type:ty = $offset:literal $(, $width:literal)?;)*
        }
    )*) => {$(
        $crate::structure! {
            $(#[$doc])* $vis $name, $bits,
            $($(#[$field_doc])* $field: $type = $crate::structure!(@place true, $offset, $type $(, $width)?);)*
        }
    )*};
}

/// As [`layout!`], with `struct Name[size in bytes] { field: Type = byte[:bit][, width]; }`.
#[macro_export]
macro_rules! little_endian_layout {
    ($(
        $(#[$doc:meta])*
        $vis:vis struct $name:ident[$bytes:literal] {
            $($(#[$field_doc:meta])* $field:ident: $type:ty = $byte:literal $(: $bit:literal)? $(, $width:literal)?;)*
        }
    )*) => {$(
        $crate::structure! {
            $(#[$doc])* $vis $name, $bytes * 8,
            $($(#[$field_doc])* $field: $type = $crate::structure!(@place false, $byte * 8 $(+ $bit)?, $type $(, $width)?);)*
        }
    )*};
}

#[doc(hidden)]
#[macro_export]
macro_rules! structure {
    (@place $is_big_endian:literal, $offset:expr, $type:ty $(, $width:literal)?) => {
        const {
            $crate::layout::Place {
                offset: $offset,
                width: [$($width,)? <$type as $crate::layout::Value>::BITS][0],
                is_big_endian: $is_big_endian,
            }
        }
    };
    (
        $(#[$doc:meta])* $vis:vis $name:ident, $bits:expr,
        $($(#[$field_doc:meta])* $field:ident: $type:ty = $place:expr;)*
    ) => {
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
                place: $place,
                nested: <$type as $crate::layout::Value>::FIELDS,
                codes: <$type as $crate::layout::Value>::CODES,
            }),*];

            #[inline(always)]
            fn load(bytes: &[u8], place: $crate::layout::Place) -> Self {
                Self::read(&bytes[place.offset / 8..])
            }

            #[inline(always)]
            fn store(self, bytes: &mut [u8], place: $crate::layout::Place) {
                self.0.store(bytes, place);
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
                        $crate::layout::Value::load(&self.0, $place)
                    }

                    #[inline(always)]
                    pub fn [<set_ $field>](&mut self, value: $type) {
                        $crate::layout::Value::store(value, &mut self.0, $place);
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
    };
}

/// Copies fields from one structure to another: all, or each `bit field` whose bit a mask has.
#[macro_export]
macro_rules! merge {
    ($to:expr, $from:expr; $($field:ident),*) => {
        $crate::merge!($to, $from, 1; $(0 $field),*)
    };
    ($to:expr, $from:expr, $mask:expr; $($bit:literal $field:ident),*) => {
        $crate::layout::paste! {
            $(if $mask & (1 << $bit) != 0 {
                $to.[<set_ $field>]($from.$field());
            })*
        }
    };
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
            fn load(bytes: &[u8], place: $crate::layout::Place) -> Self {
                Self(<$type>::load(bytes, place))
            }

            #[inline(always)]
            fn store(self, bytes: &mut [u8], place: $crate::layout::Place) {
                self.0.store(bytes, place);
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
    fn a_little_endian_field_counts_from_the_low_bit() {
        little_endian_layout! {
            pub struct Little[3] {
                straddling: u16 = 1:4, 10;
            }
        }
        let little = Little([0xff; 3]).with_straddling(0x201);
        assert_eq!(little.0, [0xff, 0b0001_1111, 0b1110_0000]);
        assert_eq!(Little::read(&little.0).straddling(), 0x201);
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
