//! Writes a result in the protocol that asked for it.

use std::fmt::Display;
use std::io::Write;

use crate::style::Form;
use crate::{Facts, Reply, Style, binary, meta, text};

/// Writes what goes before an item's value. If that is true, the value and [`write_hit_end`]
/// follow. The caller writes the value, so that it can send a large one from where it lies.
#[inline(always)]
pub fn write_hit_start(out: &mut Vec<u8>, facts: &Facts<'_>, style: Style, echo: &[u8]) -> bool {
    match style.form {
        Form::Text => {
            text::write_hit_start(out, facts, style);
            true
        }
        Form::Binary => binary::write_hit_start(out, facts, style),
        Form::TextStatus => {
            text::write_line(out, "TOUCHED", style);
            false
        }
        _ => meta::write_hit_start(out, facts, style, echo),
    }
}

#[inline(always)]
pub fn write_hit_end(out: &mut Vec<u8>, style: Style) {
    if style.last_key {
        out.extend_from_slice(b"\r\nEND\r\n");
    } else if style.form != Form::Binary {
        out.extend_from_slice(b"\r\n");
    }
}

#[inline(always)]
pub fn write_reply(out: &mut Vec<u8>, reply: Reply, facts: &Facts<'_>, style: Style, echo: &[u8]) {
    match style.form {
        Form::Text | Form::TextStatus => text::write_reply(out, reply, style),
        Form::Binary => binary::write_reply(out, reply, facts, style),
        _ => meta::write_reply(out, reply, facts, style, echo),
    }
}

pub fn write_version(out: &mut Vec<u8>, version: &str, style: Style) {
    match style.form {
        Form::Binary => binary::write_packet(out, style, &[], version.as_bytes()),
        _ => text::write_line(out, format!("VERSION {version}").as_str(), style),
    }
}

impl Reply {
    /// Writes a reply that concerns no item.
    pub fn write(self, out: &mut Vec<u8>, style: Style) {
        write_reply(out, self, &Facts::default(), style, &[]);
    }
}

impl Style {
    /// Writes a reply that only the text protocol has.
    pub fn write_line(self, out: &mut Vec<u8>, line: &str) {
        // A binary client can only be sent a packet. It gets here when `stat` is refused.
        if self.is_binary() {
            return Reply::NotFound.write(out, self);
        }
        text::write_line(out, line, self);
    }
}

/// Writes the reply to a `stats` command.
pub struct StatsWriter<'a> {
    out: &'a mut Vec<u8>,
    style: Style,
}

impl<'a> StatsWriter<'a> {
    pub fn new(out: &'a mut Vec<u8>, style: Style) -> Self {
        Self { out, style }
    }

    pub fn stat(&mut self, name: impl Display, value: impl Display) {
        if self.style.form == Form::Binary {
            let (name, value) = (name.to_string(), value.to_string());
            binary::write_packet(self.out, self.style, name.as_bytes(), value.as_bytes());
        } else {
            write!(self.out, "STAT {name} {value}\r\n").expect("writing to a Vec cannot fail");
        }
    }

    /// Lines that are not stats. The binary protocol has them all in one value, called `name`.
    pub fn lines(&mut self, name: &str, lines: &[u8]) {
        if self.style.form == Form::Binary {
            binary::write_packet(
                self.out,
                self.style,
                name.as_bytes(),
                &[lines, b"END\r\n"].concat(),
            );
        } else {
            self.out.extend_from_slice(lines);
        }
    }

    pub fn finish(self) {
        match self.style.form {
            Form::Binary => binary::write_packet(self.out, self.style, &[], &[]),
            _ => self.out.extend_from_slice(b"END\r\n"),
        }
    }
}
