//! Each test edits a folder that exists only in memory, once in each dialect.

use super::*;

const BROKEN_YAML: &str = "more: [}\n";

struct Folder {
    dialect: Dialect,
    contents: Contents,
    versions: Versions,
    rules: Ruleset,
    failure: Option<String>,
}

impl Folder {
    /// `a.yaml` has the domain `a` with a limit of 1, and `b.yaml` has `b` with 2.
    fn new(dialect: Dialect, settings: DescriptorSettings) -> Self {
        let mut folder = Self {
            dialect,
            contents: Contents::new(),
            rules: Ruleset::awaited(settings.clone()),
            versions: Versions::new(settings),
            failure: None,
        };
        folder.write("a.yaml", "a=1");
        folder.write("b.yaml", "b=2");
        folder.rules = folder.versions.start(&folder.contents).unwrap();
        folder
    }

    fn in_each_dialect() -> [Self; 2] {
        [Dialect::Weir, Dialect::Foreign].map(|dialect| Self::new(dialect, Default::default()))
    }

    /// A file with a document for each `DOMAIN=LIMIT`.
    fn text(&self, domains: &str) -> String {
        let document = |domain: &str| {
            let (name, limit) = domain.split_once('=').unwrap();
            let rules = match self.dialect {
                Dialect::Weir => format!("limits: [{{ name: only, window: {limit}/h }}]"),
                Dialect::Foreign => format!(
                    "descriptors: [{{ key: k{limit}, rate_limit: {{ unit: hour, requests_per_unit: {limit} }} }}]"
                ),
            };
            format!("domain: {name}\n{rules}\n")
        };
        let documents: Vec<_> = domains.split(' ').map(document).collect();
        documents.join("---\n")
    }

    fn write_text(&mut self, name: &str, text: &str) {
        let source = Source::new(Path::new(name), text);
        self.contents.insert(name.into(), Ok(Arc::new(source)));
    }

    fn write(&mut self, name: &str, domains: &str) {
        self.write_text(name, &self.text(domains));
    }

    /// The last document's YAML is broken.
    fn write_broken(&mut self, name: &str, domains: &str) {
        self.write_text(name, &(self.text(domains) + BROKEN_YAML));
    }

    fn make_unreadable(&mut self, name: &str) {
        let error = PolicyError::about(Path::new(name), "permission denied");
        self.contents.insert(name.into(), Err(error));
    }

    fn delete(&mut self, name: &str) {
        self.contents.remove(Path::new(name));
    }

    /// Returns each running `DOMAIN=LIMIT`, and `!` if a failure is reported.
    fn reload(&mut self) -> String {
        let reload = self.versions.reload(Path::new("folder"), &self.contents);
        if let Some(rules) = reload.rules {
            self.rules = rules;
        }
        self.failure = reload.failure;

        let mut running = Vec::new();
        for domain in self.rules.policy.domains() {
            for limit in domain.limits() {
                running.push(format!("{}={}", domain.name, limit.allowance.count));
            }
        }
        for domain in self.rules.descriptors.domains() {
            for rule in &domain.rules {
                running.push(format!("{}={}", domain.name, rule.rate.unwrap().requests));
            }
        }
        running.sort();
        if self.failure.is_some() {
            running.push("!".into());
        }
        running.join(" ")
    }
}

#[test]
fn a_mistake_holds_up_only_its_own_domain() {
    let mistakes: [fn(&mut Folder); 6] = [
        |folder| folder.write("a.yaml", "a=typo"),
        |folder| folder.write("a.yaml", "renamed=typo"),
        |folder| folder.write_broken("a.yaml", "a=5"),
        |folder| folder.write_text("a.yaml", &folder.text("a=5").replace("domain", "domian")),
        |folder| folder.write_text("a.yaml", " \n"),
        |folder| folder.make_unreadable("a.yaml"),
    ];
    for make_mistake in mistakes {
        for mut folder in Folder::in_each_dialect() {
            make_mistake(&mut folder);
            folder.write("b.yaml", "b=3");
            assert_eq!(folder.reload(), "a=1 b=3 !");
            let failure = folder.failure.clone().unwrap();
            assert!(failure.starts_with("a.yaml"), "{failure}");
            assert!(failure.ends_with("kept as before: `a`"), "{failure}");

            folder.write("c.yaml", "c=4");
            folder.delete("b.yaml");
            assert_eq!(folder.reload(), "a=1 c=4 !");
            folder.write("a.yaml", "a=5");
            assert_eq!(folder.reload(), "a=5 c=4");
        }
    }
}

#[test]
fn a_mistake_alone_replaces_nothing() {
    for mut folder in Folder::in_each_dialect() {
        folder.write("a.yaml", "a=typo");
        folder.write("new.yaml", "new=typo");
        let reload = folder
            .versions
            .reload(Path::new("folder"), &folder.contents);
        assert!(reload.rules.is_none());
        let failure = reload.failure.unwrap();
        assert!(
            failure.contains("a.yaml:2") && failure.contains("new.yaml:2"),
            "{failure}"
        );
    }
}

#[test]
fn the_documents_of_one_file_are_taken_one_by_one() {
    for mut folder in Folder::in_each_dialect() {
        folder.write("a.yaml", "a=1 c=3 d=4 e=5");
        assert_eq!(folder.reload(), "a=1 b=2 c=3 d=4 e=5");
        folder.write("a.yaml", "a=6 c=typo d=7");
        assert_eq!(folder.reload(), "a=6 b=2 c=3 d=7 !");
        // `c` and `d` are now kept from two different versions of the file.
        folder.write_broken("a.yaml", "a=8 c=9");
        assert_eq!(folder.reload(), "a=8 b=2 c=3 d=7 !");
    }
}

#[test]
fn deleting_a_file_removes_its_domains_but_never_the_last() {
    for mut folder in Folder::in_each_dialect() {
        folder.write_broken("a.yaml", "a=5");
        assert_eq!(folder.reload(), "a=1 b=2 !");
        folder.delete("a.yaml");
        assert_eq!(folder.reload(), "b=2");
        folder.delete("b.yaml");
        assert_eq!(folder.reload(), "b=2 !");
        folder.write("c.yaml", "c=3");
        assert_eq!(folder.reload(), "c=3");
    }
}

#[test]
fn a_domain_survives_a_rename_of_its_file_with_a_mistake() {
    let mistakes: [fn(&mut Folder); 4] = [
        |folder| folder.write("new.yaml", "a=typo"),
        |folder| folder.write_broken("new.yaml", "a=5"),
        |folder| folder.write_text("new.yaml", "domian: 'a' # ours\n"),
        |folder| folder.make_unreadable("new.yaml"),
    ];
    for make_mistake in mistakes {
        for mut folder in Folder::in_each_dialect() {
            folder.delete("a.yaml");
            make_mistake(&mut folder);
            assert_eq!(folder.reload(), "a=1 b=2 !");
            folder.write("b.yaml", "b=3");
            assert_eq!(folder.reload(), "a=1 b=3 !");
            folder.write("new.yaml", "a=5");
            assert_eq!(folder.reload(), "a=5 b=3");
        }
    }
}

#[test]
fn a_broken_file_does_not_keep_a_domain_with_a_similar_name() {
    for mut folder in Folder::in_each_dialect() {
        folder.delete("a.yaml");
        folder.write_broken("new.yaml", "a-v2=5");
        assert_eq!(folder.reload(), "b=2 !");
    }
}

#[test]
fn a_domain_that_is_defined_twice_is_kept_until_it_has_moved() {
    for mut folder in Folder::in_each_dialect() {
        folder.write("b.yaml", "a=5 b=3 new=6 new=7");
        assert_eq!(folder.reload(), "a=1 b=3 !");
        assert!(
            folder
                .failure
                .as_ref()
                .unwrap()
                .contains("`a` is defined twice, here and in a.yaml:1")
        );
        folder.delete("a.yaml");
        folder.write("b.yaml", "a=5 b=3");
        assert_eq!(folder.reload(), "a=5 b=3");
    }
}

#[test]
fn a_file_that_was_overwritten_with_anothers_domain_keeps_its_own() {
    for (file, pasted) in [("a.yaml", "b=7"), ("b.yaml", "a=7")] {
        for mut folder in Folder::in_each_dialect() {
            folder.write(file, pasted);
            assert_eq!(folder.reload(), "a=1 b=2 !");
        }
    }
}

#[test]
fn a_name_that_was_pasted_within_a_file_keeps_the_one_that_it_replaced() {
    for mut folder in Folder::in_each_dialect() {
        folder.write("b.yaml", "b=2 c=3");
        assert_eq!(folder.reload(), "a=1 b=2 c=3");
        folder.write("b.yaml", "b=2 b=3");
        assert_eq!(folder.reload(), "a=1 b=2 c=3 !");
    }
}

#[test]
fn a_domain_can_change_its_dialect_but_not_lose_its_limits() {
    let mut folder = Folder::new(Dialect::Weir, Default::default());
    folder.write_text("a.yaml", "domain: a\n");
    folder.dialect = Dialect::Foreign;
    folder.write("b.yaml", "b=3");
    assert_eq!(folder.reload(), "a=1 b=3 !");
    assert!(
        folder
            .failure
            .unwrap()
            .contains("`a` has lost its `limits`")
    );
}

#[test]
fn a_merged_domain_is_never_taken_in_part() {
    let settings = DescriptorSettings {
        merge_domains: true,
        ..Default::default()
    };
    let mut folder = Folder::new(Dialect::Foreign, settings);
    folder.write("more.yaml", "a=3");
    assert_eq!(folder.reload(), "a=1 a=3 b=2");

    folder.write("a.yaml", "a=4");
    folder.write("b.yaml", "b=5");
    folder.write("more.yaml", "a=typo");
    assert_eq!(folder.reload(), "a=1 a=3 b=5 !");
    folder.write_text("more.yaml", BROKEN_YAML);
    assert_eq!(folder.reload(), "a=1 a=3 b=5 !");
    folder.delete("more.yaml");
    assert_eq!(folder.reload(), "a=4 b=5");
}

#[test]
fn a_start_takes_all_or_names_every_mistake() {
    for mut folder in Folder::in_each_dialect() {
        folder.write("c.yaml", "c=typo");
        folder.write_broken("d.yaml", "d=4");
        let started = Versions::new(Default::default()).start(&folder.contents);
        let mistakes = started.unwrap_err();
        assert!(
            mistakes.contains("c.yaml:2") && mistakes.contains("d.yaml:3"),
            "{mistakes}"
        );
    }
}

#[test]
fn a_kept_domain_is_not_said_to_have_no_limits() {
    for text in ["", "domain: a\n"] {
        let mut folder = Folder::new(Dialect::Weir, Default::default());
        folder.write_text("a.yaml", text);
        folder.write("b.yaml", "b=3");
        assert_eq!(folder.reload(), "a=1 b=3 !");
        assert_eq!(folder.rules.policy.warnings().count(), 0);
    }
}
