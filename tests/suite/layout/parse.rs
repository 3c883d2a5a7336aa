//! Reads the names that each module defines and imports, and the paths that its code mentions.

use std::collections::{BTreeMap, BTreeSet};

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, Expr, ImplItem, Item, Meta, Type, UseTree, Visibility};

/// The names between the `::` of a path. A module is known by its path from the crate's root.
pub type Path = Vec<String>;

#[derive(Default)]
pub struct Module {
    /// Below src/. A module that is written inline has the file of its parent.
    pub file: String,
    /// Its child modules that are under `#[cfg(test)]`.
    test_modules: Vec<Path>,
    pub items: BTreeSet<String>,
    /// The path for which each imported name stands.
    pub aliases: BTreeMap<String, Path>,
    /// The paths before each `::*`.
    pub globs: Vec<Path>,
    /// The paths of its `use` lines, but for a mod.rs's re-exports.
    pub uses: Vec<Path>,
    /// Every other path, whether in a type, an `impl` block's head, an expression or a macro.
    pub mentions: BTreeSet<Path>,
    /// The methods that it gives to types, and those that it calls on `self` or `Self`.
    pub methods_defined: Vec<Method>,
    pub methods_called: Vec<Method>,
}

pub struct Method {
    pub self_type: Path,
    pub name: String,
}

/// `sources` has each file's text by its path below src/.
pub fn modules(sources: &BTreeMap<String, String>) -> BTreeMap<Path, Module> {
    let mut modules = BTreeMap::new();
    for (file, text) in sources {
        let syntax = syn::parse_file(text).unwrap_or_else(|error| panic!("{file}: {error}"));
        let mut path: Path = file
            .trim_end_matches(".rs")
            .split('/')
            .map(String::from)
            .collect();
        if is_folder_root(file) {
            path.pop();
        }
        add_module(&mut modules, file, path, &syntax.items);
    }
    let test_modules: Vec<Path> = modules
        .values()
        .flat_map(|module| module.test_modules.clone())
        .collect();
    modules.retain(|path, _| !test_modules.iter().any(|tests| path.starts_with(tests)));
    modules
}

fn is_folder_root(file: &str) -> bool {
    file == "lib.rs" || file.ends_with("/mod.rs")
}

fn add_module(modules: &mut BTreeMap<Path, Module>, file: &str, path: Path, items: &[Item]) {
    let mut reader = Reader::default();
    reader.module.file = file.into();
    for item in items {
        match item {
            Item::Mod(child) => {
                let mut child_path = path.clone();
                child_path.push(child.ident.to_string());
                if is_for_tests(&child.attrs) {
                    reader.module.test_modules.push(child_path);
                } else if let Some((_, items)) = &child.content {
                    add_module(modules, file, child_path, items);
                }
            }
            _ => {
                reader.module.items.extend(defined_name(item));
                reader.visit_item(item);
            }
        }
    }
    modules.insert(path, reader.module);
}

fn defined_name(item: &Item) -> Option<String> {
    let name = match item {
        Item::Const(item) => &item.ident,
        Item::Enum(item) => &item.ident,
        Item::Fn(item) => &item.sig.ident,
        Item::Macro(item) => item.ident.as_ref()?,
        Item::Static(item) => &item.ident,
        Item::Struct(item) => &item.ident,
        Item::Trait(item) => &item.ident,
        Item::Type(item) => &item.ident,
        _ => return None,
    };
    Some(name.to_string())
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|attribute| match &attribute.meta {
        Meta::List(list) => list.path.is_ident("cfg") && list.tokens.to_string() == "test",
        _ => false,
    })
}

fn names(path: &syn::Path) -> Path {
    path.segments
        .iter()
        .map(|segment| segment.ident.to_string())
        .collect()
}

#[derive(Default)]
struct Reader {
    module: Module,
    /// The type of the `impl` block that is being read.
    self_type: Option<Path>,
}

impl Reader {
    /// Notes the names that a `use` line brings in, and returns the path of each.
    fn read_use(&mut self, mut path: Path, tree: &UseTree) -> Vec<Path> {
        let (name, rename) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.read_use(path, &step.tree);
            }
            UseTree::Group(group) => {
                let branches = group.items.iter();
                return branches
                    .flat_map(|branch| self.read_use(path.clone(), branch))
                    .collect();
            }
            UseTree::Glob(_) => {
                self.module.globs.push(path.clone());
                return vec![path];
            }
            UseTree::Name(leaf) => (&leaf.ident, None),
            UseTree::Rename(leaf) => (&leaf.ident, Some(leaf.rename.to_string())),
        };
        if name != "self" {
            path.push(name.to_string());
        }
        let alias = rename.unwrap_or_else(|| path.last().unwrap().clone());
        self.module.aliases.insert(alias, path.clone());
        vec![path]
    }

    fn note_call(&mut self, name: String) {
        if let Some(self_type) = self.self_type.clone() {
            self.module.methods_called.push(Method { self_type, name });
        }
    }
}

impl<'ast> Visit<'ast> for Reader {
    fn visit_item_use(&mut self, item: &'ast syn::ItemUse) {
        if is_for_tests(&item.attrs) {
            return;
        }
        let paths = self.read_use(Path::new(), &item.tree);
        let is_re_export = !matches!(item.vis, Visibility::Inherited);
        if !(is_re_export && is_folder_root(&self.module.file)) {
            self.module.uses.extend(paths);
        }
    }

    fn visit_item_fn(&mut self, item: &'ast syn::ItemFn) {
        if !is_for_tests(&item.attrs) {
            visit::visit_item_fn(self, item);
        }
    }

    fn visit_item_impl(&mut self, block: &'ast syn::ItemImpl) {
        if is_for_tests(&block.attrs) {
            return;
        }
        let outer = self.self_type.take();
        if let Type::Path(self_type) = &*block.self_ty {
            let self_type = names(&self_type.path);
            // Methods of different traits may share a name, so only the type's own are noted.
            for item in &block.items {
                if let ImplItem::Fn(method) = item
                    && block.trait_.is_none()
                {
                    self.module.methods_defined.push(Method {
                        self_type: self_type.clone(),
                        name: method.sig.ident.to_string(),
                    });
                }
            }
            self.self_type = Some(self_type);
        }
        visit::visit_item_impl(self, block);
        self.self_type = outer;
    }

    fn visit_expr_method_call(&mut self, call: &'ast syn::ExprMethodCall) {
        if matches!(&*call.receiver, Expr::Path(receiver) if receiver.path.is_ident("self")) {
            self.note_call(call.method.to_string());
        }
        visit::visit_expr_method_call(self, call);
    }

    fn visit_path(&mut self, path: &'ast syn::Path) {
        let names = names(path);
        if let [first, method] = &names[..]
            && first == "Self"
        {
            self.note_call(method.clone());
        }
        self.module.mentions.insert(names);
        visit::visit_path(self, path);
    }

    /// The path in `pub(in crate::store)` imports nothing.
    fn visit_visibility(&mut self, _: &'ast Visibility) {}

    /// The arguments of macros and attributes need not be Rust, so any names joined by `::` count.
    fn visit_token_stream(&mut self, tokens: &'ast TokenStream) {
        self.module.mentions.extend(paths_in(tokens.clone()));
    }
}

fn paths_in(tokens: TokenStream) -> Vec<Path> {
    let mut paths: Vec<Path> = Vec::new();
    // The punctuation since the last name. It is `None` if something else has come since.
    let mut separator: Option<String> = None;
    for token in tokens {
        match token {
            TokenTree::Ident(name) => {
                match paths.last_mut() {
                    Some(path) if separator.as_deref() == Some("::") => path.push(name.to_string()),
                    _ => paths.push(vec![name.to_string()]),
                }
                separator = Some(String::new());
            }
            TokenTree::Punct(mark) => {
                if let Some(separator) = &mut separator {
                    separator.push(mark.as_char());
                }
            }
            TokenTree::Group(group) => {
                paths.extend(paths_in(group.stream()));
                separator = None;
            }
            TokenTree::Literal(_) => separator = None,
        }
    }
    paths
}
