//! The compiler lets modules import each other in a circle, so this test forbids it.

use std::fs;
use std::path::{Path, PathBuf};

fn source_root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

/// The top-level modules, in the order in which `lib.rs` declares them.
fn layers() -> Vec<String> {
    let lib = fs::read_to_string(source_root().join("lib.rs")).unwrap();
    lib.lines()
        .filter_map(|line| Some(line.strip_prefix("mod ")?.strip_suffix(';')?.into()))
        .collect()
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

fn files_of(module: &str) -> Vec<PathBuf> {
    let folder = source_root().join(module);
    if folder.is_dir() { files_in(&folder) } else { vec![folder.with_extension("rs")] }
}

/// The first segment of each path that starts at the crate's root.
fn imports(source: &str) -> Vec<&str> {
    let is_name = |letter: char| letter.is_alphanumeric() || letter == '_';
    let paths = source.split("crate::").skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(list) => list.split('}').next().unwrap().split(',').map(str::trim).collect(),
        None => vec![rest],
    });
    paths.map(|path| path.split(|letter| !is_name(letter)).next().unwrap()).collect()
}

#[test]
fn each_module_imports_only_from_those_before_it() {
    let (layers, mut checked) = (layers(), 0);
    for (place, module) in layers.iter().enumerate() {
        for file in files_of(module) {
            for import in imports(&fs::read_to_string(&file).unwrap()) {
                let is_below = layers[..=place].iter().any(|layer| layer == import);
                assert!(is_below, "{} imports `crate::{import}`", file.display());
                checked += 1;
            }
        }
    }
    assert!(checked > layers.len(), "the imports were not found");
}

#[test]
fn the_reactor_has_one_impl_block() {
    let blocks = |file| fs::read_to_string(file).unwrap().matches("impl Reactor {").count();
    assert_eq!(files_in(&source_root()).into_iter().map(blocks).sum::<usize>(), 1);
}
