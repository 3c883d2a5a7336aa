//! The manual's policies load, its commands run, and what it names exists.

use std::fs;
use std::path::Path;
use std::process::Command;

use regex::Regex;
use tempfile::TempDir;
use weir::policy::Policy;

use crate::command::weir;
use crate::replay::log_with_a_looper;
use crate::support::process::{Process, Redis, Weir, free_port, write};
use crate::support::project_file;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Prefixes of the commands that this test does not run.
const NOT_RUN: [&str; 10] = [
    "scripts/test",
    "WEIR_TEST_POLICIES=100000 scripts/test ",
    // gateways.rs runs these.
    "python3 examples/python",
    "(cd examples/",
    // They take many minutes.
    "cargo bench --bench ",
    // These need a container engine or a cluster, as docs/deploying.md says.
    "docker ",
    "export ADMIN_TOKEN=",
    "curl -i localhost:10000",
    "helm install ",
    "  --set ",
];

/// Each page's text and path.
fn pages() -> Vec<(String, String)> {
    let names = fs::read_dir(format!("{ROOT}/docs"))
        .unwrap()
        .map(|file| file.unwrap().file_name());
    let paths = names
        .map(|name| format!("docs/{}", name.display()))
        .chain(["README.md".into()]);
    paths
        .filter(|path| path.ends_with(".md"))
        .map(|path| (project_file(&path), path))
        .collect()
}

/// What the pattern's first group matches, at each match.
fn captures<'t>(pattern: &str, text: &'t str) -> Vec<&'t str> {
    let pattern = Regex::new(pattern).unwrap();
    pattern
        .captures_iter(text)
        .map(|found| found.get(1).unwrap().as_str())
        .collect()
}

/// Someone who follows a page, and serves the policy that it showed last.
struct Reader {
    policy: String,
    server: Option<Weir>,
    redis: Redis,
}

impl Reader {
    /// Makes a shell that runs the command in a folder with the files that the manual names, and with
    /// the binary under test on its path.
    fn shell(&self, folder: &Path, command: &str, [grpc, http, admin]: [u16; 3]) -> Command {
        let users = log_with_a_looper().replace("- - [", "- acme [");
        let tests = "policy: policy.yaml\ntests: [{ name: one, steps: [call: { tenant: acme }] }]";
        if command != "weir init" {
            write(folder, "policy.yaml", &self.policy);
        }
        for (name, text) in [
            ("new.yaml", &*self.policy),
            ("old.yaml", &self.policy),
            ("tests.yaml", tests),
            ("key.txt", "sk_live\n"),
            ("access.log", &users),
            ("access.log.1", &users),
        ] {
            write(folder, name, text);
        }
        let substitutions = [
            ("cargo run --release --", "weir".into()),
            ("config/", format!("{ROOT}/config/")),
            ("localhost:8080", format!("127.0.0.1:{http}")),
            ("0.0.0.0:8081", format!("127.0.0.1:{grpc}")),
            ("curl ", "curl --fail --noproxy '*' ".into()),
            ("URL", self.redis.url()),
            ("FOLDER", format!("{ROOT}/config/schemes")),
            ("PATH", "policy.yaml".into()),
            ("NAME", "acme".into()),
            ("KEY=VALUE…", "tenant=acme".into()),
        ];
        let mut command = command.to_owned();
        for (written, meant) in substitutions {
            command = command.replace(written, &meant);
        }
        let programs = Path::new(env!("CARGO_BIN_EXE_weir"))
            .parent()
            .unwrap()
            .display();
        let mut shell = Command::new("sh");
        shell
            .current_dir(folder)
            .args([
                "-c",
                &format!("gzip access.log.1 && exec <key.txt && exec {command}"),
            ])
            .env(
                "PATH",
                format!("{programs}:{}", std::env::var("PATH").unwrap()),
            )
            .envs(
                [
                    ("WEIR_GRPC", grpc),
                    ("WEIR_HTTP", http),
                    ("WEIR_ADMIN", admin),
                ]
                .map(|(name, port)| (name, port.to_string())),
            );
        shell
    }

    fn run(&mut self, command: &str) {
        if command.contains("serve --config") {
            let ports @ [grpc, http, admin] = [(); 3].map(|()| free_port());
            let process = Process::start(|folder| self.shell(folder, command, ports));
            self.server = Some(Weir {
                process: process.listening(admin),
                grpc,
                http,
                admin,
            });
            return;
        }
        let server = self
            .server
            .get_or_insert_with(|| Weir::start(&self.policy, &[]));
        let ports = [server.grpc, server.http, server.admin];
        let folder = TempDir::new().unwrap();
        let output = self.shell(folder.path(), command, ports).output().unwrap();
        assert!(output.status.success(), "{command}: {output:?}");
    }

    fn read_yaml(&mut self, page: &str, text: &str) {
        if text.contains("\ntests:") {
            let folder = TempDir::new().unwrap();
            let file = write(
                folder.path(),
                "t.yaml",
                &text.replace("../", &format!("{ROOT}/config/")),
            );
            let (code, output) = weir(&["test", file.to_str().unwrap()]);
            assert_eq!(code, Some(0), "{page}: {output}");
            return;
        }
        Policy::parse(text).unwrap_or_else(|error| panic!("{page}: {error}"));
        self.policy = text.into();
        self.server = None;
    }
}

#[test]
fn every_policy_loads_and_every_command_runs() {
    let mut policies = 0;
    let mut commands = 0;
    for (text, page) in pages() {
        let policy = project_file("config/example.yaml");
        let mut reader = Reader {
            policy,
            server: None,
            redis: Redis::start(),
        };
        for item in captures("(?s)(```.*?```|`weir [^`]*`)", &text) {
            let lines = match item.trim_matches('`').split_once('\n') {
                Some(("yaml", yaml)) => {
                    reader.read_yaml(&page, yaml);
                    policies += 1;
                    continue;
                }
                Some(("sh", lines)) => lines,
                Some(_) if item.starts_with("```") => continue,
                _ => item.trim_matches('`'),
            };
            for line in lines
                .lines()
                .filter(|line| !NOT_RUN.iter().any(|start| line.starts_with(start)))
            {
                let is_only_named = ["weir check", "weir serve"].contains(&line);
                reader.run(&format!(
                    "{line}{}",
                    if is_only_named { " --help" } else { "" }
                ));
                commands += 1;
            }
        }
    }
    assert!(
        policies >= 12 && commands >= 25,
        "only {policies} policies and {commands} commands"
    );
}

#[test]
fn every_link_leads_somewhere() {
    let anchor = |title: &str| {
        let kept = title
            .chars()
            .filter(|letter| letter.is_alphanumeric() || " -".contains(*letter));
        kept.collect::<String>().to_lowercase().replace(' ', "-")
    };
    for (text, page) in pages() {
        let here = Path::new(ROOT).join(&page);
        for link in captures(r"\]\(([^):]+)\)", &text) {
            let (file, part) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                here.clone()
            } else {
                here.with_file_name(file)
            };
            assert!(target.exists(), "{page}: {link}");
            if !part.is_empty() {
                let target = fs::read_to_string(target).unwrap();
                let titles = captures("(?m)^#+ (.*)", &target);
                assert!(
                    titles.iter().any(|title| anchor(title) == part),
                    "{page}: {link}"
                );
            }
        }
    }
}

#[test]
fn every_flag_exists() {
    let commands = [
        "serve", "check", "explain", "replay", "usage", "reset", "key set", "plan set",
    ];
    let helps = commands
        .map(|command| weir(&format!("{command} --help").split(' ').collect::<Vec<_>>()).1)
        .concat();
    let existing = captures("(--[a-z-]+)", &helps);
    // That page's flags are the benchmarks'.
    for (text, page) in pages()
        .into_iter()
        .filter(|(_, page)| !page.contains("performance"))
    {
        for flag in captures("`(--[a-z-]+)", &text) {
            assert!(existing.contains(&flag), "{page}: {flag}");
        }
    }
}
