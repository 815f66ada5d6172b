//! `report.html`: one page that needs no other file. `maud` escapes all that it is given.

use firmware_model::faults::Moment;
use firmware_model::hook::Kind;
use maud::{DOCTYPE, Html, html};

use super::Report;
use super::stack::Stack;
use crate::run::kernel_log::{self, Sign};

/// The page shows the end of a longer log.
const MOST_LINES: usize = 10_000;

const STYLE: &str = "
body { font: 15px/1.4 system-ui, sans-serif; margin: 2em auto; max-width: 75em; padding: 0 1em }
pre, td, code { font: 13px/1.4 ui-monospace, monospace }
pre { overflow-x: auto }
th { text-align: left }
td, th { padding: 0 1.5em 0 0; vertical-align: top }
td:nth-child(3) { min-width: 6em }
summary { cursor: pointer; font-weight: bold; margin: 1em 0 .5em }
.status-0 { color: #1a7f37 } .status-1 { color: #cf222e } .status-125 { color: #9a6700 }
mark, .fault { background: #ffebe9 }
";

/// What one guest wrote.
pub struct Logs {
    pub console: String,
    pub output: String,
}

impl Report {
    pub fn html(&self, logs: &[Logs]) -> String {
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { "vrnic: " (self.verdict) }
                style { (Html::from_already_escaped_const(STYLE)) }
                h1 class={ "status-" (self.verdict.exit_status()) } { (self.verdict) }
                ul { @for problem in &self.problems { li { (problem) } } }
                (self.facts())
                @for stack in &self.stacks { (frames(stack)) }
                (timeline(&self.timeline))
                @for (node, Logs { console, output }) in logs.iter().enumerate() {
                    (log(&format!("Output of guest {node}"), output, |_| false))
                    (log(&format!("Console of guest {node}"), console, is_complaint))
                }
            }
        };
        page.into_string()
    }

    fn facts(&self) -> Html {
        html! {
            table {
                tr { th { "Command" } td { (self.command.join(" ")) } }
                tr { th { "Time" } td { (self.seconds) " s" } }
                @for (node, guest) in self.guests.iter().enumerate() {
                    tr {
                        th { "Guest " (node) }
                        td { (guest.model) @if let Some(kernel) = &guest.kernel { ", Linux " (kernel) } }
                    }
                }
                @for rule in &self.rules {
                    tr { th { "Rule" } td { (rule.name) ": matched " (rule.matched) ", fired " (rule.fired) } }
                }
                @for gap in &self.gaps {
                    tr { th { "Emulator gap" } td { (gap.name) } }
                }
            }
        }
    }
}

fn frames(stack: &Stack) -> Html {
    html! {
        details open {
            summary { "Guest " (stack.node) ": " (stack.title) }
            table {
                @for frame in &stack.frames {
                    tr {
                        td { (frame.function) (format!("+{:#x}", frame.offset)) }
                        td { (frame.module.as_deref().unwrap_or_default()) }
                        td { @for line in &frame.source { div { (line) } } }
                    }
                }
            }
        }
    }
}

/// The commands between two other moments are folded away, but for the last few.
fn timeline(moments: &[Moment]) -> Html {
    const SHOWN: usize = 8;
    let rows = |moments: &[Moment]| {
        html! {
            table {
                @for moment in moments {
                    tr.fault[moment.kind != Kind::Command] {
                        td { (format!("{:011.6}", moment.at.as_secs_f64())) }
                        td { "guest " (moment.node) }
                        td { (moment.kind) }
                        td { (moment.name) @if moment.count > 1 { " × " (moment.count) } }
                    }
                }
            }
        }
    };
    html! {
        details open {
            summary { "Commands and faults, by seconds on the lab's clock" }
            @for part in moments.split_inclusive(|moment| moment.kind != Kind::Command) {
                @let (folded, shown) = part.split_at(part.len().saturating_sub(SHOWN));
                @if !folded.is_empty() {
                    details { summary { (folded.len()) " more" } (rows(folded)) }
                }
                (rows(shown))
            }
        }
    }
}

fn is_complaint(line: &str) -> bool {
    kernel_log::classify(line).is_some_and(|(sign, _)| sign != Sign::Banner)
}

fn log(title: &str, text: &str, stands_out: fn(&str) -> bool) -> Html {
    let left_out = text.lines().count().saturating_sub(MOST_LINES);
    html! {
        details open[!text.is_empty()] {
            summary { (title) @if left_out > 0 { ", without its first " (left_out) " lines" } }
            pre {
                @for line in text.lines().skip(left_out) {
                    @if stands_out(line) { mark { (line) } } @else { (line) }
                    "\n"
                }
            }
        }
    }
}
