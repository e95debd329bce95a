//! The grammar of one command line.

use crate::{
    Admin, Command, Direction, Error, Exptime, MAX_KEY_BYTES, Operation, Reply, Request,
    StatsGroup, StoreMode, Style, number,
};

/// A length above this is malformed, so no data is skipped for it.
const MAX_ANNOUNCED_BYTES: usize = i32::MAX as usize - 2;

pub(super) enum Line<'a> {
    Whole(Request<'a>),
    /// A get of some kind, whose keys start `keys_at` bytes into the line.
    Keys {
        operation: Operation,
        style: Style,
        keys_at: usize,
    },
    /// `value_bytes` of data follow, whether or not the rest of the line made sense.
    Storage {
        header: Option<StoreHeader<'a>>,
        value_bytes: usize,
        style: Style,
    },
}

pub(super) struct StoreHeader<'a> {
    pub key: &'a [u8],
    pub mode: StoreMode,
    pub flags: u32,
    pub exptime: Exptime,
}

/// Parses a line from which the line end has been taken.
#[inline]
pub(super) fn parse(line: &[u8]) -> Line<'_> {
    // Not `Words`: a leading space makes the name empty, and so the command unknown.
    let name_bytes = line.iter().position(|&byte| byte == b' ').unwrap_or(line.len());
    let (name, words) = (&line[..name_bytes], Words(&line[name_bytes..]));
    let parsed = match name {
        b"set" => storage(words, |_| Some(StoreMode::Set)),
        b"add" => storage(words, |_| Some(StoreMode::Add)),
        b"replace" => storage(words, |_| Some(StoreMode::Replace)),
        b"append" => storage(words, |_| Some(StoreMode::Append)),
        b"prepend" => storage(words, |_| Some(StoreMode::Prepend)),
        b"cas" => storage(words, |id| number::unsigned(id?).map(StoreMode::Cas)),
        b"get" | b"gets" => words.has_more().then_some(keys(line, name, words, Operation::Get)),
        b"gat" | b"gats" => get_and_touch(line, name, words),
        b"delete" => on_key(words, |_| Some(Ok(Operation::Delete))),
        b"touch" => on_key(words, |time| Some(exptime(time?).map(Operation::Touch))),
        b"incr" => on_key(words, |delta| Some(arithmetic(Direction::Increment, delta?))),
        b"decr" => on_key(words, |delta| Some(arithmetic(Direction::Decrement, delta?))),
        b"stats" => Some(Line::Whole(stats(words))),
        b"version" => Some(Line::Whole(Request::Admin(Admin::Version, Style::default()))),
        b"quit" => Some(Line::Whole(Request::Quit)),
        _ => Some(Line::Whole(other(Words(line)))),
    };
    // With too few words, even `noreply` does not hide the error.
    parsed.unwrap_or(Line::Whole(error(Error::BadFormat, Style::default())))
}

pub(super) fn error(error: Error, style: Style) -> Request<'static> {
    Request::Answered(Reply::Error(error), style)
}

#[inline]
fn storage<'a>(
    mut words: Words<'a>,
    mode: impl FnOnce(Option<&[u8]>) -> Option<StoreMode>,
) -> Option<Line<'a>> {
    let style = words.style();
    let (key, flags, exptime) = (words.next()?, words.next()?, words.next()?);
    let value_bytes = number::unsigned(words.next()?).filter(|&n| n <= MAX_ANNOUNCED_BYTES)?;
    let header = || {
        Some(StoreHeader {
            key: (key.len() <= MAX_KEY_BYTES).then_some(key)?,
            flags: number::store_flags(flags)?,
            exptime: Exptime(number::store_exptime(exptime)?),
            mode: mode(words.next())?,
        })
    };
    Some(Line::Storage { header: header(), value_bytes, style })
}

fn keys<'a>(line: &[u8], name: &[u8], keys: Words<'_>, operation: Operation) -> Line<'a> {
    let style = Style { with_cas: name.ends_with(b"s"), ..Style::default() };
    Line::Keys { operation, style, keys_at: line.len() - keys.0.len() }
}

fn get_and_touch<'a>(line: &[u8], name: &[u8], mut words: Words<'_>) -> Option<Line<'a>> {
    let time = words.next()?;
    words.has_more().then(|| match exptime(time) {
        Ok(exptime) => keys(line, name, words, Operation::GetAndTouch(exptime)),
        Err(problem) => Line::Whole(error(problem, Style::default())),
    })
}

/// A command of a key and at most one argument. `operation` gives `None` if that is missing.
fn on_key<'a>(
    mut words: Words<'a>,
    operation: impl FnOnce(Option<&[u8]>) -> Option<Result<Operation, Error>>,
) -> Option<Line<'a>> {
    let style = words.style();
    let key = words.next()?;
    Some(Line::Whole(match operation(words.next())? {
        _ if key.len() > MAX_KEY_BYTES => error(Error::BadFormat, style),
        Ok(operation) => Request::Command(Command { operation, key, value: &[], style }),
        Err(problem) => error(problem, style),
    }))
}

fn exptime(word: &[u8]) -> Result<Exptime, Error> {
    number::signed(word).map(Exptime).ok_or(Error::BadExptime)
}

fn arithmetic(direction: Direction, delta: &[u8]) -> Result<Operation, Error> {
    let delta = number::unsigned(delta).ok_or(Error::BadDelta)?;
    Ok(Operation::Arithmetic { direction, delta })
}

fn stats(mut words: Words<'_>) -> Request<'static> {
    let group = match words.next() {
        None => StatsGroup::General,
        Some(b"settings") => StatsGroup::Settings,
        Some(b"items") => StatsGroup::Items,
        Some(b"slabs") => StatsGroup::Slabs,
        Some(b"sizes") => StatsGroup::Sizes,
        Some(b"reactors") => StatsGroup::Reactors,
        Some(b"reset") => StatsGroup::Reset,
        Some(_) => return error(Error::UnknownCommand, Style::default()),
    };
    Request::Admin(Admin::Stats(group), Style::default())
}

/// The commands that memcached also finds behind leading spaces, and the unknown ones.
#[cold]
fn other(mut words: Words<'_>) -> Request<'static> {
    let style = words.style();
    let admin = match words.next() {
        Some(b"flush_all") => match words.next() {
            Some(b"noreply") if !words.has_more() => Ok(Admin::FlushAll(Exptime(0))),
            Some(delay) => exptime(delay).map(Admin::FlushAll),
            None => Ok(Admin::FlushAll(Exptime(0))),
        },
        Some(b"verbosity") => {
            words.next().and_then(number::unsigned).map(Admin::Verbosity).ok_or(Error::BadFormat)
        }
        // A browser was pointed at us: its headers and body must not run as commands.
        _ if words.last().is_some_and(|word| word.starts_with(b"HTTP/")) => return Request::Quit,
        _ => Err(Error::UnknownCommand),
    };
    admin.map_or_else(|problem| error(problem, style), |admin| Request::Admin(admin, style))
}

/// Words between runs of spaces. A tab is part of a word.
#[derive(Clone, Copy)]
struct Words<'a>(&'a [u8]);

impl Words<'_> {
    fn has_more(&self) -> bool {
        self.0.iter().any(|&byte| byte != b' ')
    }

    #[inline]
    fn style(&self) -> Style {
        let end = self.0.iter().rposition(|&byte| byte != b' ').map_or(0, |last| last + 1);
        Style { silent: self.0[..end].ends_with(b" noreply"), ..Style::default() }
    }
}

impl<'a> Iterator for Words<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        let rest = &self.0[self.0.iter().position(|&byte| byte != b' ')?..];
        let word;
        (word, self.0) = rest.split_at(memchr::memchr(b' ', rest).unwrap_or(rest.len()));
        Some(word)
    }
}
