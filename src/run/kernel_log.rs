//! Recognises trouble in a guest kernel's log and taint flags.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sign {
    /// The first line of a boot.
    Banner,
    /// The kernel carries on as before.
    Warning,
    /// A task was killed or is stuck, so COMMAND may never end.
    Oops,
    Panic,
    /// The kernel has stopped, but QEMU stays.
    Halt,
}

/// How a message starts, what else it must contain, and what it means.
const SIGNS: [(&str, &str, Sign); 18] = [
    ("Linux version ", "", Sign::Banner),
    ("WARNING:", "", Sign::Warning),
    ("UBSAN:", "", Sign::Warning),
    // Sanitizer reports and "sleeping function called" begin so. A real oops follows with "Oops".
    ("BUG:", "", Sign::Warning),
    ("BUG ", "): ", Sign::Warning),
    ("kmemleak:", "new suspected memory leaks", Sign::Warning),
    ("irq ", "nobody cared", Sign::Warning),
    ("unregister_netdevice: waiting for", "", Sign::Warning),
    ("Oops", "", Sign::Oops),
    ("kernel BUG at", "", Sign::Oops),
    ("general protection fault", "", Sign::Oops),
    ("Internal error:", "", Sign::Oops),
    ("watchdog:", "BUG: soft lockup", Sign::Oops),
    ("", "Watchdog detected hard LOCKUP", Sign::Oops),
    ("INFO: task ", "blocked", Sign::Oops),
    ("rcu: INFO:", "stall", Sign::Oops),
    ("Kernel panic", "", Sign::Panic),
    ("reboot: System halted", "", Sign::Halt),
];

/// Returns what a console line means, and its message. Lines with no timestamp are not the kernel's.
pub fn classify(line: &str) -> Option<(Sign, &str)> {
    let message = after_timestamp(line)?.trim();
    let matches = |(start, part, _): &&(&str, &str, Sign)| {
        message.starts_with(start) && message.contains(part)
    };
    SIGNS.iter().find(matches).map(|sign| (sign.2, message))
}

/// The kernel may write in the middle of a line from user space, so the timestamp can be anywhere.
pub fn after_timestamp(line: &str) -> Option<&str> {
    line.match_indices('[').find_map(|(start, _)| {
        let (stamp, rest) = line[start + 1..].split_once(']')?;
        let (seconds, microseconds) = stamp.trim_start().split_once('.')?;
        let is_number = |digits: &str| digits.parse::<u64>().is_ok();
        (is_number(seconds) && is_number(microseconds) && microseconds.len() == 6).then_some(rest)
    })
}

/// The taint flags that a bug sets: their bit, their meaning, and the mark it leaves in the log.
const TAINTS: [(u32, &str, &str); 5] = [
    (4, "a machine check", "Machine check"),
    (5, "a bad page", "BUG"),
    (7, "an oops", "Oops"),
    (9, "a warning", ""),
    (14, "a soft lockup", "soft lockup"),
];

/// The bugs that `taint` records and that none of the `logged` messages accounts for.
pub fn unexplained_taints(taint: u64, logged: &[String]) -> impl Iterator<Item = &'static str> {
    TAINTS
        .into_iter()
        .filter(move |(bit, _, mark)| {
            taint & (1 << bit) != 0 && !logged.iter().any(|message| message.contains(mark))
        })
        .map(|(_, meaning, _)| meaning)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sign(message: &str) -> Option<Sign> {
        classify(&format!("[   12.345678] {message}\r")).map(|(sign, _)| sign)
    }

    #[test]
    fn bugs_are_recognised() {
        for (message, expected) in [
            ("WARNING: CPU: 0 PID: 1 at a.c:1 f+0x1/0x2", Sign::Warning),
            ("WARNING: a.c:1 at f+0x1/0x2, CPU#0: sh/1", Sign::Warning),
            ("BUG: KASAN: slab-use-after-free in f", Sign::Warning),
            ("BUG kmalloc-8 (Not tainted): Poison lost", Sign::Warning),
            ("Oops: Oops: 0002 [#1] PREEMPT SMP NOPTI", Sign::Oops),
            ("INFO: task a:1 blocked for more than 120 s", Sign::Oops),
            ("watchdog: BUG: soft lockup - CPU#0 stuck", Sign::Oops),
            ("rcu: INFO: rcu_preempt self-detected stall", Sign::Oops),
            ("Kernel panic - not syncing: Fatal exception", Sign::Panic),
        ] {
            assert_eq!(sign(message), Some(expected), "{message}");
        }
    }

    #[test]
    fn other_lines_are_not() {
        assert_eq!(sign("RETBleed: WARNING: Spectre v2 mitigation"), None);
        assert_eq!(sign("mlx5_core 0000:01:00.0: Link up"), None);
        assert_eq!(classify("WARNING: from a program"), None);
        assert_eq!(classify("[1.5] WARNING: from a program"), None);
    }

    #[test]
    fn a_message_is_found_after_half_a_line_from_user_space() {
        let found = classify("a[0] b[    1.000000] BUG: bad");
        assert_eq!(found, Some((Sign::Warning, "BUG: bad")));
    }

    #[test]
    fn only_taint_that_the_log_does_not_explain_counts() {
        let (warned, died, out_of_tree) = (1 << 9, 1 << 7, 1 << 12);
        let list = |taint, logged: &[String]| unexplained_taints(taint, logged).collect::<Vec<_>>();
        assert_eq!(list(warned | out_of_tree, &[]), ["a warning"]);
        assert_eq!(list(warned | died, &["WARNING: x".into()]), ["an oops"]);
    }
}
