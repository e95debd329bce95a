//! Words that belong to no flag. memcached passes over them, and sysconfig files rely on that with
//! `>> log 2>&1`. A configuration file must not be passed over, though, nor a mistyped command.

use std::path::Path;

use clap::Arg;
use clap::builder::ArgAction;

use super::tasks::COMMANDS;
use crate::os::files::read_small;

pub const ID: &str = "stray";
const CONFIG_EXTENSIONS: [&str; 4] = ["toml", "conf", "cfg", "ini"];

pub fn argument() -> Arg {
    Arg::new(ID)
        .value_name("WORD")
        .hide(true)
        .action(ArgAction::Append)
        .value_parser(unless_command)
}

fn unless_command(word: &str) -> Result<String, String> {
    let is_near = |name: &&str| strsim::damerau_levenshtein(word, name) <= name.len() / 3;
    match COMMANDS.into_iter().find(is_near) {
        Some(name) => Err(format!("did you mean `tesserad {name}`?")),
        None => Ok(word.into()),
    }
}

/// For each word, whether a shell would have taken it: as a redirection, its target, or a pipeline.
pub fn meant_for_shell<'a>(words: impl Iterator<Item = &'a str>) -> impl Iterator<Item = bool> {
    words.scan((false, false), |(awaits_target, is_piped), word| {
        let operator = word.trim_start_matches(|letter: char| letter.is_ascii_digit());
        *is_piped |= word.starts_with(['|', '#']);
        let is_redirection = operator.starts_with(['<', '>', '&']);
        let was_awaited = std::mem::replace(awaits_target, word.ends_with(['<', '>']));
        Some(*is_piped || is_redirection || was_awaited)
    })
}

/// By its name, or else by what is in it.
pub fn is_config_file(word: &str) -> bool {
    let path = Path::new(word);
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    let has_settings = || {
        let bytes = read_small(path).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        toml::de::DeTable::parse(&text).is_ok_and(|table| !table.get_ref().is_empty())
    };
    CONFIG_EXTENSIONS.iter().any(|&one| extension == one) || path.is_file() && has_settings()
}

pub fn is_path(word: &str) -> bool {
    word.contains(['/', '.']) || Path::new(word).exists()
}
