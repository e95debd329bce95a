//! The format of a case file.
//!
//! Each `[[case]]` has a `name`, a `why` and `steps`. With `alone = true`, no other case runs
//! meanwhile. A step is `send = DATA`, `expect = DATA`, `sleep = SECONDS`, or one of `half_close`,
//! `expect_close` and `reconnect`.
//!
//! DATA is a string, `{ hex = "80 0a" }`, `{ repeat = DATA, times = N }`, `{ regex = '...' }` (only
//! to expect), or a list of these. In a string, `{k}` is a key prefix of this play alone, `{i}`
//! counts repeats in four digits, `{now+N}` is a Unix time, and any other `{name}` is what a
//! regex group of that name has matched.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use fancy_regex::Regex;
use toml::{Table, Value};

pub type Names = HashMap<String, String>;

pub struct Case {
    pub name: String,
    pub alone: bool,
    pub steps: Vec<Step>,
}

pub enum Step {
    Send(Vec<Part>),
    Expect(Vec<Part>),
    Sleep(Duration),
    HalfClose,
    ExpectClose,
    Reconnect,
}

pub enum Part {
    Text(String),
    Bytes(Vec<u8>),
    /// Anchored, and to be matched against bytes read as Latin-1.
    Pattern(Regex),
}

pub fn load(file: &str) -> Vec<Case> {
    let file: Table = file.parse().unwrap();
    let case = |case: &Value| Case {
        name: case["name"].as_str().unwrap().into(),
        alone: case.get("alone").is_some_and(|alone| alone.as_bool().unwrap()),
        steps: case["steps"].as_array().unwrap().iter().map(step).collect(),
    };
    file["case"].as_array().unwrap().iter().map(case).collect()
}

fn step(step: &Value) -> Step {
    let (kind, value) = step.as_table().unwrap().iter().next().unwrap();
    match kind.as_str() {
        "send" => Step::Send(parts(value, 0)),
        "expect" => Step::Expect(parts(value, 0)),
        "sleep" => Step::Sleep(Duration::from_secs_f64(value.to_string().parse().unwrap())),
        "half_close" => Step::HalfClose,
        "expect_close" => Step::ExpectClose,
        "reconnect" => Step::Reconnect,
        _ => panic!("unknown step {step}"),
    }
}

fn parts(data: &Value, count: i64) -> Vec<Part> {
    let text = |key| data.get(key).and_then(Value::as_str);
    if let Some(text) = data.as_str() {
        vec![Part::Text(text.replace("{i}", &format!("{:04}", count % 10_000)))]
    } else if let Some(list) = data.as_array() {
        list.iter().flat_map(|item| parts(item, count)).collect()
    } else if let Some(hex) = text("hex") {
        let digits: Vec<_> = hex.chars().filter_map(|digit| digit.to_digit(16)).collect();
        vec![Part::Bytes(digits.chunks(2).map(|pair| (pair[0] * 16 + pair[1]) as u8).collect())]
    } else if let Some(pattern) = text("regex") {
        vec![Part::Pattern(Regex::new(&format!(r"(?s)\A(?:{pattern})")).unwrap())]
    } else {
        let counts = 1..=data["times"].as_integer().unwrap();
        counts.flat_map(|count| parts(&data["repeat"], count)).collect()
    }
}

impl Part {
    /// `None` for a pattern, or while a name in the text is unknown.
    pub fn render(&self, names: &Names) -> Option<Vec<u8>> {
        static PLACEHOLDER: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"\{([a-z]\w*)(?:\+(\d+))?\}").unwrap());
        let text = match self {
            Self::Text(text) => text,
            Self::Bytes(bytes) => return Some(bytes.clone()),
            Self::Pattern(_) => return None,
        };
        let (mut bytes, mut copied) = (Vec::new(), 0);
        for found in PLACEHOLDER.captures_iter(text.as_str()).map(Result::unwrap) {
            let place = found.get(0)?.range();
            bytes.extend(text[copied..place.start].bytes());
            bytes.extend(
                fill(&found[1], found.get(2).map(|n| n.as_str()), names)?
                    .chars()
                    .map(|letter| letter as u8),
            );
            copied = place.end;
        }
        bytes.extend(text[copied..].bytes());
        Some(bytes)
    }
}

fn fill(name: &str, offset: Option<&str>, names: &Names) -> Option<String> {
    if name != "now" {
        return names.get(name).cloned();
    }
    let offset: u64 = offset.map_or(0, |seconds| seconds.parse().unwrap());
    Some((SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() + offset).to_string())
}
