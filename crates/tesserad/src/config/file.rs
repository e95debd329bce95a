//! From a TOML file to settings that know their line.

use std::path::Path;

use tessera_host::Failure;
use toml::de::{DeTable, DeValue};

use super::{Origin, Setting, keys};
use crate::os::files::read_small;

struct Document<'a> {
    path: &'a Path,
    text: &'a str,
}

pub fn read(path: &Path) -> Result<Vec<Setting>, Failure> {
    let refusal = |why: String| Failure::Usage(format!("cannot read {}: {why}", path.display()));
    let bytes = read_small(path).map_err(|cause| refusal(cause.to_string()))?;
    let text = decode(&bytes).map_err(refusal)?;
    let document = Document { path, text: text.trim_start_matches('\u{feff}') };
    let table = DeTable::parse(document.text).map_err(|error| document.syntax_error(&error))?;
    let mut settings = Vec::new();
    document.collect("", table.get_ref(), &mut settings)?;
    settings.sort_by_key(|(offset, _)| *offset);
    Ok(settings.into_iter().map(|(_, setting)| setting).collect())
}

/// A value as it would be written after a flag. `None` for tables and nested lists.
pub fn flag_text(value: &DeValue<'_>) -> Option<String> {
    Some(match value {
        DeValue::String(text) => text.to_string(),
        DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
            .map_or_else(|_| number.to_string(), |number| number.to_string()),
        DeValue::Float(number) => number.to_string(),
        DeValue::Boolean(truth) => truth.to_string(),
        DeValue::Datetime(date) => date.to_string(),
        DeValue::Array(list) if list.iter().any(|item| item.get_ref().is_array()) => return None,
        DeValue::Array(list) => {
            let items = list.iter().map(|item| flag_text(item.get_ref()));
            items.collect::<Option<Vec<_>>>()?.join(",")
        }
        DeValue::Table(_) => return None,
    })
}

/// UTF-8, or the UTF-16 with a byte order mark that some Windows tools write.
fn decode(bytes: &[u8]) -> Result<String, String> {
    let read_unit = match bytes {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => {
            return str::from_utf8(bytes).map(String::from).map_err(|error| {
                let line = bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
                format!("line {line} is not UTF-8; save the file in that encoding")
            });
        }
    };
    let (pairs, odd_byte) = bytes.as_chunks();
    let units: Vec<_> = pairs.iter().copied().map(read_unit).collect();
    let text = String::from_utf16(&units).ok().filter(|_| odd_byte.is_empty());
    text.ok_or_else(|| "it is not valid UTF-16; save the file as UTF-8".into())
}

impl Document<'_> {
    /// Adds each setting under `table`, with its offset in the file.
    fn collect(
        &self,
        prefix: &str,
        table: &DeTable<'_>,
        settings: &mut Vec<(usize, Setting)>,
    ) -> Result<(), Failure> {
        for (name, value) in table {
            let (offset, key) = (name.span().start, format!("{prefix}{}", name.get_ref()));
            let (origin, inner_prefix) = (self.origin(offset), format!("{key}."));
            let is_section = keys::names().any(|known| known.starts_with(&inner_prefix));
            let is_array = keys::first_key_of(&key).is_some();
            match value.get_ref() {
                DeValue::Array(elements) if is_array => {
                    for element in elements.iter() {
                        let (table, start) = (element.get_ref().as_table(), element.span().start);
                        self.collect_element(&key, table, start, settings)?;
                    }
                }
                DeValue::Table(table) if is_array && !table.is_empty() => {
                    self.collect_element(&key, Some(table), offset, settings)?;
                }
                DeValue::Table(inner) if is_section || (prefix.is_empty() && !inner.is_empty()) => {
                    self.collect(&inner_prefix, inner, settings)?;
                }
                value => {
                    let known = keys::find(&key).map_err(|problem| origin.failure(problem))?;
                    let text = flag_text(value).ok_or_else(|| {
                        let allowed = known.allowed;
                        origin.failure(format!("{key} cannot be nested; allowed: {allowed}"))
                    })?;
                    settings.push((offset, Setting { key, text, origin }));
                }
            }
        }
        Ok(())
    }

    /// For one of an array of tables. The key that begins it is put first, wherever it stands.
    fn collect_element(
        &self,
        section: &str,
        table: Option<&DeTable<'_>>,
        start: usize,
        settings: &mut Vec<(usize, Setting)>,
    ) -> Result<(), Failure> {
        let (first_key, before) = (keys::first_key_of(section).expect("it is one"), settings.len());
        table.map(|table| self.collect(&format!("{section}."), table, settings)).transpose()?;
        let first = settings[before..].iter_mut().find(|(_, one)| one.key == first_key);
        first.map(|(offset, _)| *offset = start).ok_or_else(|| {
            self.origin(start).failure(format_args!("each [[{section}]] needs {first_key}"))
        })
    }

    /// Shows the line, and what its key allows if that can be told: most often quotes are missing.
    fn syntax_error(&self, error: &toml::de::Error) -> Failure {
        let offset = error.span().map_or(0, |span| span.start);
        let before = || self.text.lines().take(self.line_of(offset));
        let line = before().last().unwrap_or_default().trim();
        let header = before().filter_map(|line| line.trim().strip_prefix('[')).last();
        let section = header.and_then(|rest| rest.trim_start_matches('[').split(']').next());
        let name = line.split('=').next().unwrap_or_default().trim();
        let key = keys::find(&section.map_or(name.into(), |section| format!("{section}.{name}")));
        let advice = key.map_or(String::new(), |key| {
            format!("; {} allows, with text in quotes: {}", key.name, key.allowed)
        });
        let excerpt: String = line.chars().take(80).filter(|letter| !letter.is_control()).collect();
        let cause = error.message().replace('\n', ", ");
        self.origin(offset).failure(format_args!("`{excerpt}` is not valid TOML ({cause}){advice}"))
    }

    fn origin(&self, offset: usize) -> Origin {
        Origin::File { path: self.path.into(), line: self.line_of(offset) }
    }

    fn line_of(&self, offset: usize) -> usize {
        1 + self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
    }
}
