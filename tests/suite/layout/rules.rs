//! The rules that imports must follow. Each function describes every breach of its rule.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::resolve::Import;

/// `compat` itself, `api`, and the layers above `api`.
const MAY_IMPORT_COMPAT: [&str; 6] = ["compat/", "api/", "server/", "replay/", "client/", "cli/"];

/// For each file or folder, the neighbours that it imports, each with one import as an example.
type Graph<'i> = BTreeMap<&'i str, BTreeMap<&'i str, &'i Import>>;

pub fn compat_imports_from_below(imports: &BTreeSet<Import>) -> Vec<String> {
    let is_allowed = |file: &str| {
        MAY_IMPORT_COMPAT
            .iter()
            .any(|layer| file.starts_with(layer))
    };
    imports
        .iter()
        .filter(|import| import.to.starts_with("compat/") && !is_allowed(&import.from))
        .map(describe)
        .collect()
}

/// Finds cycles among the entries of any one folder. A subfolder is one entry, with all of its
/// files' imports, so the same search finds the cycles between modules.
pub fn cycles(imports: &BTreeSet<Import>) -> Vec<String> {
    let mut graph = Graph::new();
    for import in imports {
        let from = entry_apart_from(&import.from, &import.to);
        let to = entry_apart_from(&import.to, &import.from);
        graph.entry(from).or_default().entry(to).or_insert(import);
    }
    let mut cycles = BTreeSet::new();
    for start in graph.keys() {
        if let Some(mut cycle) = shortest_cycle(&graph, start) {
            // The same cycle is found from each of its entries.
            cycle.sort();
            let steps: Vec<_> = cycle.into_iter().map(describe).collect();
            cycles.insert(steps.join("; "));
        }
    }
    cycles.into_iter().collect()
}

/// The outermost folder around `file` that does not hold `other`, or else the file itself.
fn entry_apart_from<'f>(file: &'f str, other: &str) -> &'f str {
    let mut folders = file.match_indices('/').map(|(slash, _)| &file[..=slash]);
    folders
        .find(|folder| !other.starts_with(folder))
        .unwrap_or(file)
}

fn shortest_cycle<'i>(graph: &Graph<'i>, start: &'i str) -> Option<Vec<&'i Import>> {
    let mut seen = BTreeSet::new();
    let mut queue = VecDeque::from([(start, Vec::new())]);
    while let Some((entry, way_here)) = queue.pop_front() {
        for (&next, &import) in graph.get(entry).into_iter().flatten() {
            let mut way = way_here.clone();
            way.push(import);
            if next == start {
                return Some(way);
            }
            if seen.insert(next) {
                queue.push_back((next, way));
            }
        }
    }
    None
}

fn describe(Import { from, to, name }: &Import) -> String {
    format!("{from} takes {name} from {to}")
}
