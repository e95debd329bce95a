//! The text commands that are not about a key.
//!
//! Those that tune memcached's slabs and LRU have nothing to act on here. Their arguments are
//! checked and answered as memcached does, so that scripts which send them keep working.

use super::Words;
use super::line::exptime;
use crate::style::Form;
use crate::{
    Admin, Classes, Dump, Error, EventKinds, Exptime, FlashSetting, MAX_KEY_BYTES, Ranking, Reply,
    Request, ShutdownMode, StatsGroup, Style, number,
};

/// memcached's classes are numbered below this.
const CLASS_LIMIT: u32 = 64;
/// No command here has more words, `noreply` included.
const MAX_WORDS: usize = 8;

enum Answer<'a> {
    Admin(Admin<'a>),
    Line(&'static str),
    Error(Error),
}

const OK: Answer = Answer::Line("OK");
const UNKNOWN: Answer = Answer::Error(Error::UnknownCommand);
const BAD_FORMAT: Answer = Answer::Error(Error::BadFormat);

impl<'a> Answer<'a> {
    fn into_request(self, style: Style) -> Request<'a> {
        match self {
            Self::Admin(admin) => Request::Admin(admin, style),
            _ if style.form == Form::Binary => Request::Answered(Reply::NotFound, style),
            Self::Line(line) => Request::AnsweredWith(line, style),
            Self::Error(error) => Request::error(error, style),
        }
    }
}

/// `words` follow the word `stats`, or are the key of the binary command.
pub(crate) fn stats(words: Words<'_>, style: Style) -> Request<'static> {
    let group = |group| Answer::Admin(Admin::Stats(group));
    let answer = match words.take(MAX_WORDS).collect::<Vec<_>>()[..] {
        [] => group(StatsGroup::General),
        [b"settings", ..] => group(StatsGroup::Settings),
        [b"items", ..] => group(StatsGroup::Items),
        [b"slabs", ..] => group(StatsGroup::Slabs),
        [b"reactors", ..] => group(StatsGroup::Reactors),
        [b"hotkeys", b"bytes", ..] => group(StatsGroup::HotKeys(Ranking::Bytes)),
        [b"hotkeys", ..] => group(StatsGroup::HotKeys(Ranking::Requests)),
        [b"bigkeys", ..] => Answer::Admin(Admin::Dump(Dump::Largest)),
        [b"namespaces", ..] => group(StatsGroup::Namespaces),
        [b"sizing", ..] => group(StatsGroup::Sizing),
        [b"reset", ..] => group(StatsGroup::Reset),
        [b"sizes", ..] => Answer::Admin(Admin::Dump(Dump::Sizes)),
        [b"conns", ..] => Answer::Admin(Admin::Dump(Dump::Connections)),
        [b"extstore", ..] => group(StatsGroup::Flash),
        [b"detail", b"on", ..] => Answer::Admin(Admin::StatsDetail(true)),
        [b"detail", b"off", ..] => Answer::Admin(Admin::StatsDetail(false)),
        [b"detail", b"dump", ..] => group(StatsGroup::Prefixes),
        [b"detail", ..] => Answer::Line("CLIENT_ERROR usage: stats detail on|off|dump"),
        _ if style.form == Form::Binary => UNKNOWN,
        [b"cachedump", class, limit, ..] => {
            match (number::unsigned(class), number::unsigned(limit)) {
                (Some(CLASS_LIMIT..), Some(_)) => Answer::Line("CLIENT_ERROR Illegal slab id"),
                (Some(class), Some(limit)) => {
                    Answer::Admin(Admin::Dump(Dump::Items { classes: Classes(1 << class), limit }))
                }
                _ => BAD_FORMAT,
            }
        }
        [b"cachedump", ..] => Answer::Line("CLIENT_ERROR bad command line"),
        _ => UNKNOWN,
    };
    answer.into_request(style)
}

pub(super) fn watch(words: Words<'_>) -> Request<'static> {
    let kind = |word: &[u8]| match word {
        b"fetchers" => Some(EventKinds::FETCHES),
        b"mutations" => Some(EventKinds::MUTATIONS),
        b"evictions" => Some(EventKinds::EVICTIONS),
        b"deletions" => Some(EventKinds::DELETIONS),
        b"connevents" => Some(EventKinds::CONNECTIONS),
        b"rawcmds" | b"sysevents" | b"proxyreqs" | b"proxyevents" | b"proxyuser" => {
            Some(EventKinds::default())
        }
        _ => None,
    };
    let first = if words.has_more() { EventKinds::default() } else { EventKinds::FETCHES };
    let kinds = { words }.try_fold(first, |all, word| Some(EventKinds(all.0 | kind(word)?.0)));
    kinds.map_or(UNKNOWN, |kinds| Answer::Admin(Admin::Watch(kinds))).into_request(Style::default())
}

/// The commands that memcached also finds behind leading spaces, and the unknown ones.
#[cold]
pub(super) fn other(words: Words<'_>) -> Request<'_> {
    let answer = match words.take(MAX_WORDS).collect::<Vec<_>>()[..] {
        [b"flush_all"] | [b"flush_all", b"noreply"] => Answer::Admin(Admin::FlushAll(Exptime(0))),
        [b"flush_all", delay, ..] => {
            exptime(delay).map_or_else(Answer::Error, |delay| Answer::Admin(Admin::FlushAll(delay)))
        }
        [b"flush_prefix", ref rest @ ..] => flush_prefix(rest),
        [b"verbosity", ref rest @ ..] => {
            first_number(rest).map_or(BAD_FORMAT, |level| Answer::Admin(Admin::Verbosity(level)))
        }
        [b"cache_memlimit", ref rest @ ..] => first_number(rest)
            .map_or(UNKNOWN, |mebibytes| Answer::Admin(Admin::MemoryLimit { mebibytes })),
        [b"shutdown"] => Answer::Admin(Admin::Shutdown(Some(ShutdownMode::Plain))),
        [b"shutdown", b"graceful"] => Answer::Admin(Admin::Shutdown(Some(ShutdownMode::Graceful))),
        [b"shutdown", ..] => Answer::Admin(Admin::Shutdown(None)),
        [b"refresh_certs", ..] => Answer::Admin(Admin::RefreshCertificates),
        [b"lru_crawler", ref rest @ ..] => crawler(rest),
        [b"extstore", ref rest @ ..] => {
            flash_setting(rest).map_or(UNKNOWN, |setting| Answer::Admin(Admin::Flash(setting)))
        }
        [b"lru", ref rest @ ..] => lru(rest),
        [b"slabs", ref rest @ ..] => slabs(rest),
        // A browser was pointed at us: its headers and body must not run as commands.
        [_, _, ..] if words.last().is_some_and(|word| word.starts_with(b"HTTP/")) => {
            return Request::CLOSE_ON_ERROR;
        }
        _ => UNKNOWN,
    };
    answer.into_request(words.style())
}

fn flush_prefix<'a>(words: &[&'a [u8]]) -> Answer<'a> {
    match *words {
        // That is what a client sends whose prefix has turned out empty.
        [] | [b"noreply"] => Answer::Line("CLIENT_ERROR prefix is empty"),
        [prefix] | [prefix, b"noreply"] if prefix.len() > MAX_KEY_BYTES => {
            Answer::Line("CLIENT_ERROR prefix is longer than a key")
        }
        [prefix] | [prefix, b"noreply"] => Answer::Admin(Admin::FlushPrefix(prefix)),
        _ => Answer::Line("CLIENT_ERROR usage: flush_prefix <prefix> [noreply]"),
    }
}

fn crawler(words: &[&[u8]]) -> Answer<'static> {
    match *words {
        [b"enable"] => Answer::Admin(Admin::Crawler(true)),
        [b"disable"] => Answer::Admin(Admin::Crawler(false)),
        [b"crawl", list] => Answer::Admin(Admin::Crawl(classes(list))),
        [b"metadump", list] => Answer::Admin(Admin::Dump(Dump::Metadata(classes(list)))),
        [b"mgdump", list] => Answer::Admin(Admin::Dump(Dump::Keys(classes(list)))),
        [b"tocrawl", count] => first_number(&[count]).map_or(BAD_FORMAT, |_| OK),
        [b"sleep", time] => match first_number(&[time]) {
            Some(..=1_000_000) => OK,
            Some(_) => Answer::Line("CLIENT_ERROR sleep must be one second or less"),
            None => BAD_FORMAT,
        },
        _ => UNKNOWN,
    }
}

fn lru(words: &[&[u8]]) -> Answer<'static> {
    match *words {
        [b"tune", hot, warm, hot_factor, warm_factor, ..] => {
            let percent = first_number(&[hot]).zip(first_number(&[warm]));
            match percent.zip(fraction(hot_factor).zip(fraction(warm_factor))) {
                None => UNKNOWN,
                Some(((hot, warm), _)) if hot.saturating_add(warm) > 80 => {
                    Answer::Line("ERROR hot and warm pcts must not exceed 80")
                }
                Some((_, (hot, warm))) if hot <= 0.0 || warm <= 0.0 => {
                    Answer::Line("ERROR hot/warm age factors must be greater than 0")
                }
                Some(_) => OK,
            }
        }
        [b"mode", b"flat" | b"segmented", ..] => OK,
        [b"temp_ttl", time, ..] if number::signed(time).is_some() => OK,
        _ => UNKNOWN,
    }
}

fn slabs(words: &[&[u8]]) -> Answer<'static> {
    let is_class = |id: i32| (0..CLASS_LIMIT as i32).contains(&id);
    match *words {
        [b"reassign", from, to] => match number::signed(from).zip(number::signed(to)) {
            None => BAD_FORMAT,
            Some((from, to)) if from == to => Answer::Line("SAME src and dst class are identical"),
            Some((from, to)) if (from == -1 || is_class(from)) && is_class(to) => OK,
            Some(_) => Answer::Line("BADCLASS invalid src or dst class id"),
        },
        [b"automove", b"ratio" | b"freeratio", ref rest @ ..] => {
            rest.first().and_then(|ratio| fraction(ratio)).map_or(UNKNOWN, |_| OK)
        }
        [b"automove", b"window", ref rest @ ..] => match first_number(rest) {
            Some(3..=1800) => OK,
            Some(_) => Answer::Line("CLIENT_ERROR automove window too low or too high"),
            None => BAD_FORMAT,
        },
        [b"automove", level, ..] => match first_number(&[level]) {
            Some(..=2) => OK,
            Some(_) => UNKNOWN,
            None => BAD_FORMAT,
        },
        _ => UNKNOWN,
    }
}

fn flash_setting(words: &[&[u8]]) -> Option<FlashSetting> {
    const IGNORED: [&str; 5] =
        ["low_ttl", "compact_under", "drop_under", "max_sleep", "drop_unread"];
    let (&name, rest) = words.split_first()?;
    match name {
        b"item_size" => first_number(rest).map(FlashSetting::ItemSize),
        b"item_age" => first_number(rest).map(FlashSetting::ItemAge),
        b"recache_rate" => first_number(rest).map(FlashSetting::RecacheRate),
        b"max_frag" => fraction(rest.first()?).map(|share| FlashSetting::MaxFragment {
            thousandths: (share.clamp(0.0, 1.0) * 1000.0).round() as u16,
        }),
        b"free_memchunks" => {
            first_number(rest).filter(|&class| class < CLASS_LIMIT)?;
            first_number(&rest[1..]).map(|_| FlashSetting::Ignored("free_memchunks"))
        }
        _ => {
            let known = IGNORED.into_iter().find(|one| one.as_bytes() == name)?;
            first_number(rest).map(|_| FlashSetting::Ignored(known))
        }
    }
}

fn classes(list: &[u8]) -> Option<Classes> {
    if list == b"all" || list == b"hash" {
        return Some(Classes::ALL);
    }
    list.split(|&byte| byte == b',').try_fold(Classes(0), |all, id| {
        let class = number::unsigned(id).filter(|class| (1..CLASS_LIMIT).contains(class))?;
        Some(Classes(all.0 | 1 << class))
    })
}

fn first_number(words: &[&[u8]]) -> Option<u32> {
    number::unsigned(words.first()?)
}

fn fraction(word: &[u8]) -> Option<f64> {
    str::from_utf8(word).ok()?.parse().ok()
}
