use std::io::Write;

use crate::dump::{needs_base64, write_base64};
use crate::parser::CRLF;
use crate::style::Form;
use crate::text::{error_line, write_line, write_number};
use crate::{Exptime, Facts, Lease, Reply, Style};

pub(crate) fn write_hit_start(
    out: &mut Vec<u8>,
    hit: &Facts<'_>,
    style: Style,
    echo: &[u8],
) -> bool {
    if style.form == Form::MetaDebug {
        write_debug(out, hit);
        return false;
    }
    let with_value = style.with_value && !hit.is_known;
    write_status(out, with_value.then_some(hit.value_bytes));
    write_echo(out, echo, b"cfhlst", hit, needs_base64(hit));
    for (applies, flag) in [
        (hit.lease == Lease::Taken, b" Z"),
        (hit.is_stale, b" X"),
        (hit.lease == Lease::Won, b" W"),
    ] {
        if applies {
            out.extend_from_slice(flag);
        }
    }
    out.extend_from_slice(CRLF);
    with_value
}

pub(crate) fn write_reply(
    out: &mut Vec<u8>,
    reply: Reply,
    facts: &Facts<'_>,
    style: Style,
    echo: &[u8],
) {
    let status = match reply {
        Reply::Error(error) => return write_line(out, error_line(error), Style::default()),
        Reply::NotStored => b"NS",
        Reply::Exists => b"EX",
        Reply::NotFound => b"NF",
        _ if style.quiet => return,
        Reply::Miss => b"EN",
        Reply::Number(number) => return write_counter(out, number, facts, style, echo),
        _ => b"HD",
    };
    out.extend_from_slice(status);
    let known: &[u8] = if style.form == Form::MetaSet { b"cs" } else { b"" };
    write_echo(out, echo, known, facts, style.base64_key);
    out.extend_from_slice(CRLF);
}

fn write_counter(out: &mut Vec<u8>, number: u64, facts: &Facts<'_>, style: Style, echo: &[u8]) {
    let mut digits = itoa::Buffer::new();
    let digits = digits.format(number);
    write_status(out, style.with_value.then_some(digits.len()));
    write_echo(out, echo, b"ct", facts, style.base64_key);
    out.extend_from_slice(CRLF);
    if style.with_value {
        write_line(out, digits, style);
    }
}

fn write_status(out: &mut Vec<u8>, value_bytes: Option<usize>) {
    let Some(value_bytes) = value_bytes else { return out.extend_from_slice(b"HD") };
    out.extend_from_slice(b"VA ");
    write_number(out, value_bytes as u64);
}

/// Writes `O`, `k`, and those of the other flags that are `known` for this reply.
fn write_echo(
    out: &mut Vec<u8>,
    mut echo: &[u8],
    known: &[u8],
    facts: &Facts<'_>,
    base64_key: bool,
) {
    // `t T99` shows the old time and `T99 t` the new, so the changes are played again here.
    let mut expires_at = facts.expires_at;
    while let Some(&letter) = echo.split_off_first() {
        if matches!(letter, b'O' | b'k') || known.contains(&letter) {
            out.extend_from_slice(&[b' ', letter]);
        }
        match letter {
            b'N' | b'T' => {
                let (time, rest) = echo.split_first_chunk().expect("the parser wrote it");
                echo = rest;
                if letter == b'T' || facts.was_created {
                    expires_at = Exptime(u32::from_le_bytes(*time)).deadline(facts.now);
                }
            }
            b'O' => {
                let token;
                (token, echo) = echo[1..].split_at(echo[0].into());
                out.extend_from_slice(token);
            }
            b'k' if base64_key => {
                write_base64(out, facts.key);
                out.extend_from_slice(b" b");
            }
            b'k' => out.extend_from_slice(facts.key),
            _ if !known.contains(&letter) => {}
            b'c' => write_number(out, facts.cas),
            b'f' => write_number(out, facts.flags.into()),
            b'h' => write_number(out, facts.was_fetched.into()),
            b'l' => write_number(out, facts.idle_seconds.into()),
            b's' => write_number(out, facts.value_bytes as u64),
            _ => match expires_at {
                Some(at) => write_number(out, at.saturating_sub(facts.now).into()),
                None => out.extend_from_slice(b"-1"),
            },
        }
    }
}

fn write_debug(out: &mut Vec<u8>, item: &Facts<'_>) {
    out.extend_from_slice(b"ME ");
    if needs_base64(item) {
        write_base64(out, item.key)
    } else {
        out.extend_from_slice(item.key)
    }
    let Facts { idle_seconds, cas, class, item_bytes, .. } = item;
    let left = item.expires_at.map_or(-1, |at| i64::from(at.saturating_sub(item.now)));
    let fetched = if item.was_fetched { "yes" } else { "no" };
    write!(
        out,
        " exp={left} la={idle_seconds} cas={cas} fetch={fetched} cls={class} size={item_bytes}\r\n"
    )
    .expect("writing to a Vec cannot fail");
}
