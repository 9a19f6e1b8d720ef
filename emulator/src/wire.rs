//! The encoding of messages between the client and the machine. Both compile this file. They do not
//! use serde, because the machine can have no dependencies (see build.rs).

use std::borrow::Cow;

pub(crate) trait Wire: Sized {
    fn put(&self, out: &mut Vec<u8>);

    /// Removes a value from the front of `bytes`. Returns `None` if they are cut short or damaged.
    fn take(bytes: &mut &[u8]) -> Option<Self>;

    fn put_all(items: &[Self], out: &mut Vec<u8>) {
        items.iter().for_each(|item| item.put(out));
    }

    fn take_all(count: usize, bytes: &mut &[u8]) -> Option<Vec<Self>> {
        (0..count).map(|_| Self::take(bytes)).collect()
    }
}

/// Implements [`Wire`] for structs, given their fields.
macro_rules! wire_struct {
    ($($name:ident { $($field:ident),* })*) => {$(
        impl $crate::wire::Wire for $name {
            fn put(&self, out: &mut Vec<u8>) {
                $(self.$field.put(out);)*
            }

            fn take(bytes: &mut &[u8]) -> Option<Self> {
                Some(Self { $($field: $crate::wire::Wire::take(bytes)?),* })
            }
        }
    )*};
}

/// Implements [`Wire`] for an enum, given a tag for each variant.
macro_rules! wire_enum {
    ($name:ty $(where $($type:ident),*)? { $($tag:literal => $variant:ident $(($field:ident))?),* }) => {
        impl $(<$($type: Wire),*>)? $crate::wire::Wire for $name {
            fn put(&self, out: &mut Vec<u8>) {
                match self {
                    $(Self::$variant $(($field))? => {
                        out.push($tag);
                        $($field.put(out);)?
                    })*
                }
            }

            fn take(bytes: &mut &[u8]) -> Option<Self> {
                match *bytes.split_off_first()? {
                    $($tag => {
                        $(let $field = $crate::wire::Wire::take(bytes)?;)?
                        Some(Self::$variant $(($field))?)
                    })*
                    _ => None,
                }
            }
        }
    };
}

pub(crate) use {wire_enum, wire_struct};

wire_enum!(Option<T> where T { 0 => None, 1 => Some(value) });
wire_enum!(Result<T, E> where T, E { 0 => Ok(value), 1 => Err(error) });

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Wire for $type {
            fn put(&self, out: &mut Vec<u8>) {
                out.extend_from_slice(&self.to_le_bytes());
            }

            fn take(bytes: &mut &[u8]) -> Option<Self> {
                Some(Self::from_le_bytes(bytes.split_off(..size_of::<Self>())?.try_into().ok()?))
            }
        }
    )*};
}

integers!(u16, u32, u64, usize);

/// Lists of bytes are copied whole, since the client may be unoptimised.
impl Wire for u8 {
    fn put(&self, out: &mut Vec<u8>) {
        out.push(*self);
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        bytes.split_off_first().copied()
    }

    fn put_all(items: &[Self], out: &mut Vec<u8>) {
        out.extend_from_slice(items);
    }

    fn take_all(count: usize, bytes: &mut &[u8]) -> Option<Vec<Self>> {
        bytes.split_off(..count).map(<[u8]>::to_vec)
    }
}

impl Wire for bool {
    fn put(&self, out: &mut Vec<u8>) {
        out.push(u8::from(*self));
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        Some(u8::take(bytes)? != 0)
    }
}

impl Wire for String {
    fn put(&self, out: &mut Vec<u8>) {
        self.len().put(out);
        out.extend_from_slice(self.as_bytes());
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        Self::from_utf8(Wire::take(bytes)?).ok()
    }
}

impl<T: Wire> Wire for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.len().put(out);
        T::put_all(self, out);
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        T::take_all(usize::take(bytes)?, bytes)
    }
}

impl<T: Wire, const N: usize> Wire for [T; N] {
    fn put(&self, out: &mut Vec<u8>) {
        T::put_all(self, out);
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        T::take_all(N, bytes)?.try_into().ok()
    }
}

impl<T: Wire + Clone> Wire for Cow<'_, T> {
    fn put(&self, out: &mut Vec<u8>) {
        T::put(self, out);
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        T::take(bytes).map(Cow::Owned)
    }
}

impl<A: Wire, B: Wire> Wire for (A, B) {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
        self.1.put(out);
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        Some((A::take(bytes)?, B::take(bytes)?))
    }
}
