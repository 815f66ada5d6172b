//! Binding memory windows, which are indirect keys.

use crate::keys::{Access, Claim, Key, KeyError, Keys, Segment};

const LONGEST_SEGMENT: u64 = 1 << 31;

#[derive(Clone, Copy)]
pub struct Binding {
    /// With its new low byte.
    pub window: u32,
    pub region: u32,
    pub start: u64,
    pub length: u64,
    pub access: Access,
    pub is_type_2: bool,
}

impl Binding {
    /// A window of type 1 can be bound again at any time, and to nothing.
    pub fn needs_region(&self) -> bool {
        self.length > 0 || self.is_type_2
    }
}

#[derive(Debug, thiserror::Error)]
pub enum BindError {
    #[error("the window is still bound")]
    InUse,
    #[error(transparent)]
    Key(#[from] KeyError),
}

impl Keys {
    /// The card has checked that both keys are of the right kinds.
    pub fn bind(&mut self, pd: u32, qp: u32, binding: Binding) -> Result<(), BindError> {
        let Binding {
            window,
            region,
            start,
            length,
            access,
            is_type_2,
        } = binding;
        if binding.needs_region() {
            let writes = access.intersects(Access::REMOTE_WRITE | Access::ATOMIC);
            let access = if writes {
                Access::LOCAL_WRITE
            } else {
                Access::LOCAL_READ
            };
            self.check(
                Claim {
                    pd: Some(pd),
                    qp,
                    access,
                },
                region,
                start,
                length,
            )?;
        }
        let key = self.get_mut(window >> 8).ok_or(KeyError::Invalid(window))?;
        if key.valid && is_type_2 {
            return Err(BindError::InUse);
        }
        *key = Key {
            variant: window as u8,
            valid: length > 0,
            qp: is_type_2.then_some(qp),
            access,
            start,
            length: Some(length),
            ..*key
        };
        let segments = (0..length.div_ceil(LONGEST_SEGMENT) as u32).map(|part| {
            let offset = u64::from(part) * LONGEST_SEGMENT;
            Segment {
                key: Some(region),
                address: start.wrapping_add(offset),
                length: (length - offset).min(LONGEST_SEGMENT) as u32,
            }
        });
        Ok(self.write_segments(window >> 8, 0, segments)?)
    }
}
