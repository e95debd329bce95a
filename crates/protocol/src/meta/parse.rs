use std::num::NonZeroU64;

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::general_purpose::{GeneralPurpose, PAD};

use super::flags::Flags;
use crate::style::Form;
use crate::text::{Line, Words, announced_bytes, error_line};
use crate::{
    Arithmetic, Command, Delete, Direction, Error, Fetch, MAX_KEY_BYTES, Operation, Request,
    Scratch, Store, StoreMode, Style,
};

/// Counting the command and the key.
const MAX_WORDS: usize = 20;
const BASE64: GeneralPurpose =
    GeneralPurpose::new(&STANDARD, PAD.with_decode_allow_trailing_bits(true));

/// `None` if the key, or the length of an `ms`, is missing.
pub(crate) fn parse<'a>(
    form: Form,
    mut words: Words<'a>,
    scratch: &'a mut Scratch,
) -> Option<Line<'a>> {
    let is_too_long = words.0.len() >= 2 * MAX_WORDS - 2 && words.count() >= MAX_WORDS;
    let key = words.next()?;
    let value_bytes =
        if form == Form::MetaSet { Some(announced_bytes(words.next()?)?) } else { None };
    // `q` hides no error.
    let request = command(form, key, words, is_too_long, scratch)
        .map_or_else(|line| Request::AnsweredWith(line, Style::default()), Request::Command);
    Some(match value_bytes {
        Some(value_bytes) => Line::Storage { request, value_bytes },
        None => Line::Whole(request),
    })
}

fn command<'a>(
    form: Form,
    key: &'a [u8],
    words: Words<'_>,
    is_too_long: bool,
    Scratch { key: decoded, echo }: &'a mut Scratch,
) -> Result<Command<'a>, &'static str> {
    let reword = |problem| match form {
        Form::MetaArithmetic => "CLIENT_ERROR invalid or duplicate flag",
        _ => problem,
    };
    let flags = match form {
        _ if key.len() > MAX_KEY_BYTES => Err(error_line(Error::BadFormat)),
        Form::MetaDebug => {
            Flags::read(Words({ words }.next().filter(|word| *word == b"b").unwrap_or(&[])), echo)
        }
        _ if is_too_long => Err("CLIENT_ERROR options flags are too long"),
        _ => Flags::read(words, echo),
    };
    let flags = flags.map_err(reword)?;
    let base64_key = flags.has(b'b');
    let key = if base64_key {
        *decoded = [0; MAX_KEY_BYTES].into();
        let bytes = BASE64.decode_slice(key, decoded).ok().filter(|&bytes| bytes > 0);
        &decoded[..bytes.ok_or(reword("CLIENT_ERROR error decoding key"))?]
    } else {
        key
    };
    let operation = match form {
        Form::MetaGet => fetch(&flags),
        Form::MetaSet => store(&flags)?,
        Form::MetaDelete => delete(&flags),
        Form::MetaArithmetic => arithmetic(&flags)?,
        _ => Operation::Inspect,
    };
    if flags.opaque_is_too_long {
        return Err("CLIENT_ERROR opaque token too long");
    }
    let (quiet, with_value) = (flags.has(b'q'), flags.has(b'v'));
    let style = Style { form, quiet, with_value, base64_key, ..Style::default() };
    Ok(Command { echo, ..Command::new(operation, key, style) })
}

fn fetch(flags: &Flags) -> Operation {
    Operation::Fetch(Fetch {
        touch: flags.touch,
        create: flags.vivify.map(|_| flags.created_exptime),
        recache: flags.recache,
        leases: true,
        peek: flags.has(b'u'),
        known_cas: flags.compare,
        new_cas: flags.new_cas,
    })
}

fn store(flags: &Flags) -> Result<Operation, &'static str> {
    let mode = match flags.mode {
        None | Some(b'S' | b'R') if flags.compare.is_some() => StoreMode::Cas,
        None | Some(b'S') => StoreMode::Set,
        Some(b'R') => StoreMode::Replace,
        Some(b'E') => StoreMode::Add,
        Some(b'A') => StoreMode::Append,
        Some(b'P') => StoreMode::Prepend,
        Some(_) => return Err("CLIENT_ERROR invalid mode for ms M token"),
    };
    let vivify = flags.vivify.filter(|_| matches!(mode, StoreMode::Append | StoreMode::Prepend));
    Ok(Operation::Store(Store {
        mode,
        flags: flags.client_flags,
        exptime: vivify.or(flags.touch).unwrap_or_default(),
        compare: flags.compare.unwrap_or(0),
        new_cas: flags.new_cas,
        creates: vivify.is_some(),
        allows_stale: flags.has(b'I'),
        drops_old_if_refused: true,
    }))
}

fn delete(flags: &Flags) -> Operation {
    Operation::Delete(Delete {
        compare: flags.compare,
        empty: flags.has(b'x').then_some(flags.client_flags),
        invalidate: flags.has(b'I'),
        exptime: flags.touch,
        new_cas: flags.new_cas,
    })
}

fn arithmetic(flags: &Flags) -> Result<Operation, &'static str> {
    Ok(Operation::Arithmetic(Arithmetic {
        direction: match flags.mode {
            None | Some(b'I' | b'+') => Direction::Increment,
            Some(b'D' | b'-') => Direction::Decrement,
            Some(_) => return Err("CLIENT_ERROR invalid mode for ma M token"),
        },
        delta: flags.delta.unwrap_or(1),
        compare: flags.compare.and_then(NonZeroU64::new),
        create: flags.vivify.map(|_| flags.created_exptime),
        initial: flags.initial,
        touch: flags.touch,
        new_cas: flags.new_cas,
    }))
}
