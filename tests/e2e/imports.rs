//! The modules at the top of `src/` import each other in one direction.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use regex::Regex;

type Imports = BTreeMap<String, BTreeSet<String>>;

fn source(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| source(&entry.unwrap().path())).collect(),
        Err(_) if path.extension().is_some_and(|extension| extension == "rs") => fs::read_to_string(path).unwrap(),
        Err(_) => String::new(),
    }
}

/// The first name of each path after `crate::`, which may be a list in braces.
fn imported(source: &str) -> BTreeSet<String> {
    let paths = Regex::new(r"\bcrate::(\w+|\{[^;]*)").unwrap();
    let tails = Regex::new(r"::(\w+|\{[^}]*\})|[{}\s]").unwrap();
    let lists = paths.captures_iter(source).map(|found| tails.replace_all(&found[1], "").into_owned());
    lists.flat_map(|list| Vec::from_iter(list.split(',').map(str::to_owned))).collect()
}

/// The modules that are in a circle, or that import one.
fn tangled(mut imports: Imports) -> Imports {
    let is_leaf =
        |all: &Imports, name: &String| all[name].iter().all(|other| other == name || !all.contains_key(other));
    while let Some(leaf) = imports.keys().find(|name| is_leaf(&imports, name)).cloned() {
        imports.remove(&leaf);
    }
    imports
}

#[test]
fn no_modules_import_each_other_in_a_circle() {
    let modules = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("src")).unwrap().map(|it| it.unwrap().path());
    let name = |path: &Path| path.file_stem().unwrap().to_str().unwrap().to_owned();
    let mut imports: Imports = modules.map(|path| (name(&path), imported(&source(&path)))).collect();
    assert_eq!(tangled(imports.clone()), Imports::new());

    imports.insert("settings".to_owned(), imported("use crate::{files::{self, text}, server};"));
    assert!(tangled(imports).contains_key("settings"), "a circle is found");
}
