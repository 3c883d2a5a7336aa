//! Follows paths, through any re-exports, to the files that define what they name.

use std::collections::{BTreeMap, BTreeSet};

use super::parse::{self, Module, Path};

/// Imports can lead in a circle, as two globs of each other do. No real chain is this long.
const MAX_STEPS: usize = 8;

/// One file's use of something that another file defines.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Import {
    pub from: String,
    pub to: String,
    pub name: String,
}

/// A module, or an item that it defines.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Target {
    module: Path,
    item: Option<String>,
}

struct Resolver(BTreeMap<Path, Module>);

pub fn imports(sources: &BTreeMap<String, String>) -> BTreeSet<Import> {
    let resolver = Resolver(parse::modules(sources));
    let method_files = resolver.method_files();
    let mut imports = BTreeSet::new();
    for (scope, module) in &resolver.0 {
        let mut add = |to: &str, name: String| {
            if to != module.file {
                imports.insert(Import {
                    from: module.file.clone(),
                    to: to.into(),
                    name,
                });
            }
        };
        for path in &module.uses {
            if let Some(target) = resolver.resolve(scope, path, MAX_STEPS) {
                add(resolver.file_of(&target), path.join("::"));
            }
        }
        for path in &module.mentions {
            // Code cannot use a module by itself, so such a name is a variable's.
            if let Some(target) = resolver.resolve(scope, path, MAX_STEPS)
                && target.item.is_some()
            {
                add(resolver.file_of(&target), path.join("::"));
            }
        }
        for method in &module.methods_called {
            if let Some(self_type) = resolver.resolve(scope, &method.self_type, MAX_STEPS)
                && let Some(file) = method_files.get(&(self_type, &method.name))
            {
                add(file, format!("self.{}", method.name));
            }
        }
    }
    imports
}

impl Resolver {
    fn file_of(&self, target: &Target) -> &str {
        &self.0[&target.module].file
    }

    /// The file of each method, by its type and its name. It need not be the type's own file.
    fn method_files(&self) -> BTreeMap<(Target, &String), &str> {
        let mut files = BTreeMap::new();
        for (scope, module) in &self.0 {
            for method in &module.methods_defined {
                if let Some(self_type) = self.resolve(scope, &method.self_type, MAX_STEPS) {
                    files.insert((self_type, &method.name), module.file.as_str());
                }
            }
        }
        files
    }

    /// What a path means in the module `scope`. It is `None` for other crates and for variables.
    fn resolve(&self, scope: &Path, path: &Path, steps_left: usize) -> Option<Target> {
        let mut module = scope.clone();
        for name in path {
            match name.as_str() {
                "crate" => module.clear(),
                "self" => {}
                "super" => module.truncate(module.len().saturating_sub(1)),
                _ => {
                    let target = self.look_up(&module, name, steps_left.checked_sub(1)?)?;
                    if target.item.is_some() {
                        return Some(target);
                    }
                    module = target.module;
                }
            }
        }
        Some(Target { module, item: None })
    }

    fn look_up(&self, scope: &Path, name: &str, steps_left: usize) -> Option<Target> {
        let mut child = scope.clone();
        child.push(name.into());
        if self.0.contains_key(&child) {
            return Some(Target {
                module: child,
                item: None,
            });
        }
        let module = self.0.get(scope)?;
        if module.items.contains(name) {
            return Some(Target {
                module: scope.clone(),
                item: Some(name.into()),
            });
        }
        if let Some(path) = module.aliases.get(name) {
            return self.resolve(scope, path, steps_left);
        }
        module.globs.iter().find_map(|glob| {
            let source = self.resolve(scope, glob, steps_left)?;
            match source.item {
                // The glob of an enum brings in only its variants.
                Some(_) => None,
                None => self.look_up(&source.module, name, steps_left.checked_sub(1)?),
            }
        })
    }
}
