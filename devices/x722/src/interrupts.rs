//! Vectors, and the registers that route each cause to one.

use firmware_model::Context;
use firmware_model::pci::Interrupt;

pub const VECTORS: usize = 64;

/// A register that routes a cause.
#[derive(Clone, Copy, Default)]
pub struct Route(pub u32);

/// A vector masks itself when it fires.
#[derive(Clone, Copy, Default)]
struct Vector {
    is_enabled: bool,
    is_pending: bool,
}

pub struct Interrupts {
    vectors: [Vector; VECTORS],
    /// Those of vector 0, and which of them interrupt.
    causes: u32,
    pub enabled_causes: u32,
}

impl Default for Interrupts {
    fn default() -> Self {
        Self {
            vectors: [Vector::default(); VECTORS],
            causes: 0,
            enabled_causes: 0,
        }
    }
}

impl Interrupts {
    pub fn control(&mut self, cx: &mut Context, number: usize, value: u32) {
        const ENABLE: u32 = 1 << 0;
        const TRIGGER: u32 = 1 << 2;
        const KEEP_ENABLE: u32 = 1 << 31;
        let vector = &mut self.vectors[number];
        if value & KEEP_ENABLE == 0 {
            vector.is_enabled = value & ENABLE != 0;
        }
        vector.is_pending |= value & TRIGGER != 0;
        self.fire_if_due(cx, number);
    }

    #[inline]
    pub fn raise(&mut self, cx: &mut Context, Route(route): Route) {
        const CAUSE_ENABLED: u32 = 1 << 30;
        let number = usize::from(route as u8);
        if let Some(vector) = self
            .vectors
            .get_mut(number)
            .filter(|_| route & CAUSE_ENABLED != 0)
        {
            vector.is_pending = true;
            self.fire_if_due(cx, number);
        }
    }

    /// With none, it only looks again at those that there are.
    pub fn add_causes(&mut self, cx: &mut Context, causes: u32) {
        self.causes |= causes;
        self.fire_if_due(cx, 0);
    }

    /// Reading them clears them.
    pub fn take_causes(&mut self) -> u32 {
        const ANY: u32 = 1;
        let causes = std::mem::take(&mut self.causes);
        if causes == 0 { 0 } else { causes | ANY }
    }

    #[inline]
    fn fire_if_due(&mut self, cx: &mut Context, number: usize) {
        let has_cause = number == 0 && self.causes & self.enabled_causes != 0;
        let vector = &mut self.vectors[number];
        if vector.is_enabled && (vector.is_pending || has_cause) {
            *vector = Vector::default();
            cx.interrupt(Interrupt::Msix(number as u16));
        }
    }
}
