//! The QEMU plugin for lock-step timing. `src/server/lockstep.rs` has the other end.
//!
//! It keeps one timer on the guest's clock. Under `-icount` the vCPUs stop exactly at a timer, and
//! halted ones jump to it. There the plugin tells the lab the time, and waits for the next stop.
//!
//! QEMU's plugin interface cannot read that clock, so this uses QEMU's own timer functions, which
//! a build with loadable modules exports.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::{ptr, thread};

const QEMU_CLOCK_VIRTUAL: c_int = 1;
const SCALE_NS: c_int = 1;

/// Room for a `QEMUTimer`, which takes 48 bytes.
#[derive(Default)]
#[repr(C)]
struct Timer(UnsafeCell<[u64; 16]>);

// SAFETY: only QEMU looks inside, under the lock of its timer list.
unsafe impl Sync for Timer {}

struct Guest {
    timer: Timer,
    /// Carries each stop's time to the lab, and the next one's back.
    stops: UnixStream,
}

unsafe extern "C" {
    fn timer_init_full(
        timer: &'static Timer,
        lists: *mut c_void,
        clock: c_int,
        scale: c_int,
        attributes: c_int,
        callback: unsafe extern "C" fn(*const c_void),
        argument: *const c_void,
    );
    fn timer_mod_ns(timer: &'static Timer, expires: i64);
    fn qemu_clock_get_ns(clock: c_int) -> i64;
    fn iohandler_get_aio_context() -> *mut c_void;
    fn aio_poll(context: *mut c_void, blocks: bool) -> bool;
}

/// That of QEMU 11.1. A QEMU that needs another names both when it refuses the plugin.
#[unsafe(export_name = "qemu_plugin_version")]
pub static VERSION: c_int = 7;

/// Takes one argument, `socket=PATH`.
///
/// # Safety
/// `arguments` must point to `count` C strings.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qemu_plugin_install(
    _id: u64,
    _info: *const c_void,
    count: c_int,
    arguments: *const *const c_char,
) -> c_int {
    // SAFETY: the caller vouches for the first string, if there is one.
    let argument = (count == 1).then(|| unsafe { CStr::from_ptr(*arguments) });
    let path = argument.and_then(|it| it.to_bytes().strip_prefix(b"socket="));
    let joined = path.map_or(Err(io::Error::other("socket=PATH is missing")), |path| {
        join(OsStr::from_bytes(path))
    });
    if let Err(error) = &joined {
        eprintln!("vrnic's plugin cannot reach its lab: {error}");
    }
    joined.is_err().into()
}

fn join(socket: &OsStr) -> io::Result<()> {
    let guest: &'static Guest = Box::leak(Box::new(Guest {
        timer: Timer::default(),
        stops: UnixStream::connect(socket)?,
    }));
    let mut halts = UnixStream::connect(socket)?;
    let (timer, lists) = (&guest.timer, ptr::null_mut());
    let argument = ptr::from_ref(guest).cast();
    // SAFETY: QEMU has made its timer lists before it loads plugins, and `guest` is never freed.
    unsafe {
        timer_init_full(
            timer,
            lists,
            QEMU_CLOCK_VIRTUAL,
            SCALE_NS,
            0,
            stop,
            argument,
        );
        timer_mod_ns(timer, 0);
    }
    // The lab asks for a halt while a vCPU waits for a register write, so it comes right after.
    thread::Builder::new().name("vrnic".into()).spawn(move || {
        while halts.read_exact(&mut [0]).is_ok() {
            // SAFETY: the timer is initialised, and any thread may set it.
            unsafe { timer_mod_ns(timer, 0) };
            halts.write_all(&[0]).ok();
        }
    })?;
    Ok(())
}

/// Once the lab has gone, the guest runs free.
///
/// # Safety
/// `guest` must be the one that [`join`] has leaked.
unsafe extern "C" fn stop(guest: *const c_void) {
    // SAFETY: as above.
    let guest: &'static Guest = unsafe { &*guest.cast() };
    let (mut lab, mut next) = (&guest.stops, [0; 8]);
    // SAFETY: timers run between the vCPUs' turns, where the clock may be read.
    let now = unsafe { qemu_clock_get_ns(QEMU_CLOCK_VIRTUAL) };
    if lab.write_all(&now.to_ne_bytes()).is_ok() && lab.read_exact(&mut next).is_ok() {
        // SAFETY: timers run under QEMU's big lock, which lets this thread do the main loop's
        // work. That takes in the interrupts that are due now, before the guest goes on.
        unsafe {
            aio_poll(iohandler_get_aio_context(), false);
            timer_mod_ns(&guest.timer, i64::from_ne_bytes(next));
        }
    }
}
