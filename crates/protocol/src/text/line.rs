//! The grammar of one command line.

use super::{Words, admin};
use crate::style::Form;
use crate::{
    Admin, Arithmetic, Command, Delete, Direction, Error, Exptime, Fetch, MAX_KEY_BYTES, Operation,
    Reply, Request, Scratch, Store, StoreMode, Style, meta, number,
};

pub(crate) enum Line<'a> {
    Whole(Request<'a>),
    /// A get of some kind, whose keys start `keys_at` bytes into the line.
    Keys {
        touch: Option<Exptime>,
        with_cas: bool,
        keys_at: usize,
    },
    /// A value follows. If the request is not a command, it is an error and the value is skipped.
    Storage {
        request: Request<'a>,
        value_bytes: usize,
    },
}

/// Parses a line from which the line end has been taken.
#[inline(always)]
pub(super) fn parse<'a>(line: &'a [u8], scratch: &'a mut Scratch) -> Line<'a> {
    // Not `Words`: a leading space makes the name empty, and so the command unknown.
    let name_bytes = line.iter().position(|&byte| byte == b' ').unwrap_or(line.len());
    let (name, words) = (&line[..name_bytes], Words(&line[name_bytes..]));
    let parsed = if name == b"set" {
        storage(words, StoreMode::Set)
    } else {
        other_than_set(line, name, words, scratch)
    };
    // With too few words, even `noreply` does not hide the error.
    parsed.unwrap_or(Line::Whole(Request::error(Error::BadFormat, Style::default())))
}

#[inline(never)]
fn other_than_set<'a>(
    line: &'a [u8],
    name: &[u8],
    words: Words<'a>,
    scratch: &'a mut Scratch,
) -> Option<Line<'a>> {
    let whole = |request| Some(Line::Whole(request));
    let mode = match name {
        b"add" => StoreMode::Add,
        b"replace" => StoreMode::Replace,
        b"append" => StoreMode::Append,
        b"prepend" => StoreMode::Prepend,
        b"cas" => StoreMode::Cas,
        b"get" | b"gets" => return words.has_more().then_some(keys(line, name, words, None)),
        b"gat" | b"gats" => return get_and_touch(line, name, words),
        b"mg" => return meta::parse(Form::MetaGet, words, scratch),
        b"ms" => return meta::parse(Form::MetaSet, words, scratch),
        b"md" => return meta::parse(Form::MetaDelete, words, scratch),
        b"ma" => return meta::parse(Form::MetaArithmetic, words, scratch),
        b"me" => return meta::parse(Form::MetaDebug, words, scratch),
        b"mn" => return whole(Request::Answered(Reply::Noop, Style::default())),
        // memcached 1.6.45 passes over surplus words, but `memccapable` wants an error for these.
        b"delete" if words.count() > 4 => {
            return whole(Request::error(Error::UnknownCommand, words.style()));
        }
        b"delete" => return on_key(words, |_| Some(Ok(Operation::Delete(Delete::default())))),
        b"touch" => return on_key(words, |time| Some(touch(time?))),
        b"incr" => return on_key(words, |delta| Some(arithmetic(Direction::Increment, delta?))),
        b"decr" => return on_key(words, |delta| Some(arithmetic(Direction::Decrement, delta?))),
        b"stats" => return whole(admin::stats(words, Style::default())),
        b"watch" => return whole(admin::watch(words)),
        b"version" => return whole(Request::Admin(Admin::Version, Style::default())),
        b"quit" => return whole(Request::Close { last_reply: None, is_error: false }),
        _ => return whole(admin::other(Words(line))),
    };
    storage(words, mode)
}

/// A length above this is malformed, so no data is skipped for it.
#[inline(always)]
pub(crate) fn announced_bytes(word: &[u8]) -> Option<usize> {
    number::unsigned(word).filter(|&bytes| bytes <= i32::MAX as usize - 2)
}

#[inline(always)]
fn storage(mut words: Words<'_>, mode: StoreMode) -> Option<Line<'_>> {
    let style = words.style();
    let (key, flags, exptime) = (words.next()?, words.next()?, words.next()?);
    let value_bytes = announced_bytes(words.next()?)?;
    let compare =
        if mode == StoreMode::Cas { words.next().and_then(number::unsigned) } else { Some(0) };
    let request = match (number::store_flags(flags), number::store_exptime(exptime), compare) {
        (Some(flags), Some(exptime), Some(compare)) if key.len() <= MAX_KEY_BYTES => {
            let store = Store::new(mode, flags, Exptime::from_signed(exptime), compare);
            Request::Command(Command::new(Operation::Store(store), key, style))
        }
        _ => Request::error(Error::BadFormat, style),
    };
    Some(Line::Storage { request, value_bytes })
}

fn keys<'a>(line: &[u8], name: &[u8], keys: Words<'_>, touch: Option<Exptime>) -> Line<'a> {
    Line::Keys { touch, with_cas: name.ends_with(b"s"), keys_at: line.len() - keys.0.len() }
}

fn get_and_touch<'a>(line: &[u8], name: &[u8], mut words: Words<'_>) -> Option<Line<'a>> {
    let time = words.next()?;
    words.has_more().then(|| match exptime(time) {
        Ok(exptime) => keys(line, name, words, Some(exptime)),
        Err(problem) => Line::Whole(Request::error(problem, Style::default())),
    })
}

/// A command of a key and at most one argument. `operation` returns `None` if that is missing.
fn on_key<'a>(
    mut words: Words<'a>,
    operation: impl FnOnce(Option<&[u8]>) -> Option<Result<Operation, Error>>,
) -> Option<Line<'a>> {
    let style = Style { form: Form::TextStatus, ..words.style() };
    let key = words.next()?;
    Some(Line::Whole(match operation(words.next())? {
        _ if key.len() > MAX_KEY_BYTES => Request::error(Error::BadFormat, style),
        Ok(operation) => Request::Command(Command::new(operation, key, style)),
        Err(problem) => Request::error(problem, style),
    }))
}

pub(super) fn exptime(word: &[u8]) -> Result<Exptime, Error> {
    number::signed(word).map(Exptime::from_signed).ok_or(Error::BadExptime)
}

fn touch(time: &[u8]) -> Result<Operation, Error> {
    Ok(Operation::Fetch(Fetch { touch: Some(exptime(time)?), ..Fetch::default() }))
}

fn arithmetic(direction: Direction, delta: &[u8]) -> Result<Operation, Error> {
    let delta = number::unsigned(delta).ok_or(Error::BadDelta)?;
    Ok(Operation::Arithmetic(Arithmetic { direction, delta, ..Arithmetic::default() }))
}
