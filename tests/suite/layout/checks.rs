//! Holds src/ to the rules, and shows on made-up trees that a breach would be found.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use super::resolve::{Import, imports};
use super::rules::{compat_imports_from_below, cycles};

fn library_imports() -> BTreeSet<Import> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut sources = BTreeMap::new();
    let mut folders = vec![root.clone()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).unwrap() {
            let path = entry.unwrap().path();
            let name = path.strip_prefix(&root).unwrap().display().to_string();
            if path.is_dir() {
                folders.push(path);
            } else if name.ends_with(".rs") && name != "main.rs" {
                sources.insert(name, fs::read_to_string(path).unwrap());
            }
        }
    }
    let imports = imports(&sources);
    assert!(
        imports.len() > 500,
        "only {} imports were found",
        imports.len()
    );
    imports
}

#[test]
fn src_has_no_import_cycle() {
    let cycles = cycles(&library_imports());
    assert!(cycles.is_empty(), "\n{}", cycles.join("\n"));
}

#[test]
fn nothing_below_api_imports_compat() {
    let breaches = compat_imports_from_below(&library_imports());
    assert!(breaches.is_empty(), "\n{}", breaches.join("\n"));
}

/// A tree without a cycle, to whose files `additions` are appended.
fn made_up(additions: &[(&str, &str)]) -> BTreeSet<Import> {
    let files = [
        ("lib.rs", "mod api; mod compat; mod engine; mod store;"),
        ("api/mod.rs", ""),
        ("compat/mod.rs", "pub struct Rule;"),
        ("engine/mod.rs", "use crate::store::Key; pub struct Gate;"),
        (
            "store/mod.rs",
            "mod group; mod key; pub use group::Group; pub use key::Key;",
        ),
        (
            "store/group.rs",
            "use super::key::Key; pub struct Group(Key);",
        ),
        ("store/key.rs", "pub struct Key;"),
    ];
    let mut sources = BTreeMap::<String, String>::new();
    for (file, text) in files.iter().chain(additions) {
        sources.entry(file.to_string()).or_default().push_str(text);
    }
    imports(&sources)
}

#[test]
fn a_cycle_between_files_is_found_however_it_is_written() {
    for code in [
        "use super::group::Group;",
        "use crate::store::{Group as Renamed};",
        "use super::*; fn f(_: Group) {}",
        "use crate::store; fn f(_: store::Group) {}",
        "impl super::Group {}",
        "fn f() { crate::store::Group::new(); }",
        "fn f() { html! { p { (super::Group::new()) } } }",
        "mod inline { use super::super::Group; }",
    ] {
        let found = cycles(&made_up(&[("store/key.rs", code)]));
        assert_eq!(found.len(), 1, "{code}: {found:?}");
        assert!(
            found[0].ends_with("from store/group.rs"),
            "{code}: {found:?}"
        );
    }
}

#[test]
fn a_cycle_between_modules_is_found_though_no_files_form_one() {
    let found = cycles(&made_up(&[("store/group.rs", "use crate::engine::Gate;")]));
    let expected = "engine/mod.rs takes crate::store::Key from store/key.rs; \
                    store/group.rs takes crate::engine::Gate from engine/mod.rs";
    assert_eq!(found, [expected]);
}

#[test]
fn a_mod_rs_may_define_what_a_child_needs_only_if_it_does_not_use_the_child() {
    let child = ("store/key.rs", "use super::Shared;");
    let unused = made_up(&[child, ("store/mod.rs", "struct Shared;")]);
    assert_eq!(cycles(&unused), [""; 0]);
    let used = made_up(&[child, ("store/mod.rs", "struct Shared(Key);")]);
    assert_eq!(cycles(&used).len(), 1);
}

#[test]
fn calling_a_method_imports_the_file_of_its_impl_block() {
    let block = ("store/group.rs", "impl Key { fn hash(&self) {} }");
    assert_eq!(cycles(&made_up(&[block])), [""; 0]);
    let call = ("store/key.rs", "impl Key { fn f(&self) { self.hash() } }");
    assert_eq!(cycles(&made_up(&[block, call])).len(), 1);
}

#[test]
fn comments_strings_and_unit_tests_import_nothing() {
    let code = r#"/// See [`super::Group`].
        const NAME: &str = "super::Group";
        #[cfg(test)] mod tests { use crate::engine::Gate; }"#;
    let imports = made_up(&[
        ("store/key.rs", code),
        ("store/mod.rs", "#[cfg(test)] mod tests;"),
        ("store/tests.rs", "use crate::engine::Gate;"),
    ]);
    assert_eq!(cycles(&imports), [""; 0]);
}

#[test]
fn an_import_of_compat_is_found_only_below_api() {
    let code = "fn f(_: crate::compat::Rule) {}";
    let imports = made_up(&[("api/mod.rs", code), ("engine/mod.rs", code)]);
    assert_eq!(
        compat_imports_from_below(&imports),
        ["engine/mod.rs takes crate::compat::Rule from compat/mod.rs"]
    );
}
