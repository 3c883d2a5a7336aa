//! Shrinks the Unicode classes of a regular expression.
//!
//! `\w` stands for some 770 ranges of characters, and an automaton repeats them for each use, so
//! `\w{1,16}` alone compiles to a megabyte. But an expression cannot tell two characters apart if
//! each of its classes has both or neither. So the characters outside ASCII are put into such
//! groups, and the first of each group stands in for the rest. The expression keeps only ASCII and
//! the stand-ins in its classes, and a value has its characters replaced before it is matched.

use foldhash::HashMap;
use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, Hir, HirKind};

/// A class with more ranges than this is worth shrinking.
const MAX_SMALL_RANGES: usize = 32;

/// A character's group is known by one bit for each class.
const MAX_CLASSES: usize = u128::BITS as usize;

const FIRST_NON_ASCII: char = '\u{80}';

/// Runs of characters in rising order, which cover all that is not ASCII.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Alphabet(Vec<Run>);

/// It ends where the next begins.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Run {
    first: char,
    stand_in: char,
}

impl Alphabet {
    /// There is none for an expression without a large class, or with too many different classes.
    pub fn of(expression: &Hir) -> Option<Self> {
        let mut classes = Vec::new();
        collect_classes(expression, &mut classes)?;
        let is_large = |class: &ClassUnicode| class.ranges().len() > MAX_SMALL_RANGES;
        if !classes.iter().any(is_large) {
            return None;
        }
        // `\b` tells word characters from others, though it has no class.
        if expression.properties().look_set().contains_word_unicode() {
            collect_classes(&regex_syntax::parse(r"\w").ok()?, &mut classes)?;
        }

        // At these characters, a class begins or ends.
        let mut edges = vec![(FIRST_NON_ASCII, 0_u128)];
        for (index, class) in classes.iter().enumerate() {
            for range in class.ranges() {
                edges.push((range.start(), 1 << index));
                if let Some(after) = (range.end()..=char::MAX).nth(1) {
                    edges.push((after, 1 << index));
                }
            }
        }
        edges.sort_unstable();

        let mut group = 0;
        let mut stand_ins = HashMap::default();
        let mut runs = Vec::new();
        for edges_here in edges.chunk_by(|a, b| a.0 == b.0) {
            for (_, class_bit) in edges_here {
                group ^= class_bit;
            }
            let (first, _) = edges_here[0];
            let stand_in = *stand_ins.entry(group).or_insert(first);
            runs.push(Run { first, stand_in });
        }
        Some(Self(runs))
    }

    pub fn memory_usage(&self) -> usize {
        self.0.capacity() * size_of::<Run>()
    }

    /// The expression with only ASCII and the stand-ins in its classes.
    pub fn shrink(&self, expression: Hir) -> Hir {
        let stand_ins = self.0.iter().filter(|run| run.first == run.stand_in);
        let mut kept = ClassUnicode::new(stand_ins.map(|run| only(run.stand_in)));
        kept.push(ClassUnicodeRange::new('\0', '\x7f'));
        restrict(expression, &kept)
    }

    /// The text with each character outside ASCII replaced by its stand-in.
    pub fn translate(&self, text: &str) -> String {
        let stand_in = |character: char| {
            let end = self.0.partition_point(|run| run.first <= character);
            self.0[..end].last().map_or(character, |run| run.stand_in)
        };
        text.chars().map(stand_in).collect()
    }
}

fn only(character: char) -> ClassUnicodeRange {
    ClassUnicodeRange::new(character, character)
}

/// Adds the part outside ASCII of each class. A literal character is a class of one. Returns `None`
/// once there are too many.
fn collect_classes(expression: &Hir, classes: &mut Vec<ClassUnicode>) -> Option<()> {
    match expression.kind() {
        HirKind::Class(Class::Unicode(class)) => add_class(class.clone(), classes)?,
        HirKind::Literal(literal) => {
            let text = String::from_utf8_lossy(&literal.0);
            for character in text.chars().filter(|character| !character.is_ascii()) {
                add_class(ClassUnicode::new([only(character)]), classes)?;
            }
        }
        other => {
            for part in other.subs() {
                collect_classes(part, classes)?;
            }
        }
    }
    Some(())
}

fn add_class(mut class: ClassUnicode, classes: &mut Vec<ClassUnicode>) -> Option<()> {
    let non_ascii = ClassUnicodeRange::new(FIRST_NON_ASCII, char::MAX);
    class.intersect(&ClassUnicode::new([non_ascii]));
    if !class.ranges().is_empty() && !classes.contains(&class) {
        classes.push(class);
    }
    (classes.len() <= MAX_CLASSES).then_some(())
}

fn restrict(expression: Hir, kept: &ClassUnicode) -> Hir {
    let restrict_all =
        |parts: Vec<Hir>| parts.into_iter().map(|part| restrict(part, kept)).collect();
    match expression.into_kind() {
        HirKind::Class(Class::Unicode(mut class)) => {
            class.intersect(kept);
            Hir::class(Class::Unicode(class))
        }
        HirKind::Class(ascii) => Hir::class(ascii),
        HirKind::Repetition(mut repetition) => {
            *repetition.sub = restrict(*repetition.sub, kept);
            Hir::repetition(repetition)
        }
        // A condition asks only whether there is a match, so a group need not capture.
        HirKind::Capture(group) => restrict(*group.sub, kept),
        HirKind::Concat(parts) => Hir::concat(restrict_all(parts)),
        HirKind::Alternation(parts) => Hir::alternation(restrict_all(parts)),
        HirKind::Literal(literal) => Hir::literal(literal.0),
        HirKind::Look(look) => Hir::look(look),
        HirKind::Empty => Hir::empty(),
    }
}
