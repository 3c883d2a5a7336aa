//! Real programs on loopback, ended when their handle is dropped. The benchmark uses them too.

use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};
use std::{env, thread};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

/// Below the range from which the kernel picks, so that nothing takes the port before its server.
pub fn free_port() -> u16 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let candidates = (0..12_000).map(|_| {
        let next = NEXT.fetch_add(1, Ordering::Relaxed) + std::process::id() % 6 * 2_000;
        20_000 + (next % 12_000) as u16
    });
    candidates
        .into_iter()
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .expect("no free port")
}

/// A program from PATH, or from the variable `WEIR_TEST_<NAME>`.
pub fn program(name: &str) -> Command {
    let variable = format!("WEIR_TEST_{}", name.to_uppercase().replace('-', "_"));
    Command::new(env::var_os(variable).unwrap_or_else(|| name.into()))
}

pub struct Process {
    child: Child,
    command: Command,
    pub folder: TempDir,
}

impl Process {
    /// `command` is given a folder for the program's files.
    pub fn start(command: impl FnOnce(&Path) -> Command) -> Self {
        let folder = TempDir::new().unwrap();
        let mut command = command(folder.path());
        let log = File::create(folder.path().join("output.log")).unwrap();
        let started = command
            .stdin(Stdio::null())
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn();
        let child = started.unwrap_or_else(|error| {
            panic!(
                "cannot start {:?}: {error}; scripts/test installs what the tests need",
                command.get_program()
            )
        });
        Self {
            child,
            command,
            folder,
        }
    }

    pub fn listening(mut self, port: u16) -> Self {
        self.wait_for(port);
        self
    }

    /// Kills the program, and starts it again on the same files with any further arguments.
    pub fn restart(&mut self, port: u16, more: &[&str]) {
        self.kill();
        self.child = self.command.args(more).spawn().unwrap();
        self.wait_for(port);
    }

    fn wait_for(&mut self, port: u16) {
        let started = Instant::now();
        while TcpStream::connect(("127.0.0.1", port)).is_err() {
            let alive = self.child.try_wait().unwrap().is_none();
            assert!(
                alive && started.elapsed().as_secs() < 60,
                "nothing listens on {port}:\n{}",
                self.output()
            );
            thread::sleep(Duration::from_millis(5));
        }
    }

    /// A line of the kernel's status, such as `VmRSS`.
    pub fn memory_mib(&self, kind: &str) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with(kind)).unwrap();
        line.split_whitespace()
            .nth(1)
            .unwrap()
            .parse::<f64>()
            .unwrap()
            / 1024.0
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.path().join("output.log")).unwrap())
            .into_owned()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn wait(&mut self) -> ExitStatus {
        self.child.wait().unwrap()
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        self.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

pub fn write(folder: &Path, name: &str, text: &str) -> PathBuf {
    let path = folder.join(name);
    fs::write(&path, text).unwrap();
    path
}

/// nginx as one process, with `site` in its `http` block.
pub fn nginx(folder: &Path, site: &str) -> Command {
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path .;"))
        .join(" ");
    let config = format!(
        "daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}} http {{ access_log off; {temporary}\n{site} }}"
    );
    let mut command = program("nginx");
    command
        .args(["-e", "stderr", "-p"])
        .arg(folder)
        .arg("-c")
        .arg(write(folder, "nginx.conf", &config));
    command
}

pub struct Redis {
    pub process: Process,
    pub port: u16,
    pub password: Option<String>,
}

impl Redis {
    pub fn start() -> Self {
        Self::start_with(free_port(), &[])
    }

    pub fn start_with(port: u16, arguments: &[&str]) -> Self {
        Self::start_program("redis-server", port, arguments)
    }

    pub fn start_program(name: &str, port: u16, arguments: &[&str]) -> Self {
        let process = Process::start(|folder| {
            let mut command = program(name);
            command.current_dir(folder).args([
                "--bind",
                "127.0.0.1",
                "--save",
                "",
                "--port",
                &port.to_string(),
            ]);
            command.args(arguments);
            command
        });
        let password = arguments
            .windows(2)
            .find(|pair| pair[0] == "--requirepass")
            .map(|pair| pair[1].to_owned());
        Self {
            process: process.listening(port),
            port,
            password,
        }
    }

    /// On another loopback address, beside a server that has the same port.
    pub fn start_at(address: &str, port: u16) -> Self {
        Self::start_with(port, &["--bind", address])
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// How often it has run a command.
    pub fn calls_of(&self, command: &str) -> usize {
        let commands: String = self.run(&["INFO", "commandstats"]);
        let counts = commands
            .split(&format!("cmdstat_{command}:calls="))
            .nth(1)
            .unwrap();
        counts.split(',').next().unwrap().parse().unwrap()
    }

    pub fn try_run<T: redis::FromRedisValue>(&self, words: &[&str]) -> redis::RedisResult<T> {
        let password = self
            .password
            .as_deref()
            .unwrap_or_default()
            .replace('/', "%2F");
        let url = format!("redis://:{password}@127.0.0.1:{}", self.port);
        redis::Cmd::new()
            .arg(words)
            .query(&mut redis::Client::open(url)?.get_connection()?)
    }

    pub fn run<T: redis::FromRedisValue>(&self, words: &[&str]) -> T {
        self.try_run(words)
            .unwrap_or_else(|error| panic!("{words:?}: {error}"))
    }
}

/// The `weir` binary, serving.
pub struct Weir {
    pub process: Process,
    pub grpc: u16,
    pub http: u16,
    pub admin: u16,
}

impl Weir {
    pub fn command() -> Command {
        Command::new(env!("CARGO_BIN_EXE_weir"))
    }

    pub fn start(policy: &str, arguments: &[&str]) -> Self {
        Self::start_on(
            free_port(),
            |folder| write(folder, "policy.yaml", policy),
            arguments,
        )
    }

    pub fn start_on(grpc: u16, config: impl FnOnce(&Path) -> PathBuf, arguments: &[&str]) -> Self {
        Self::start_program(Self::command(), grpc, config, arguments)
    }

    /// Serves with the binary that `command` names, which may be another build of weir.
    pub fn start_program(
        mut command: Command,
        grpc: u16,
        config: impl FnOnce(&Path) -> PathBuf,
        arguments: &[&str],
    ) -> Self {
        let admin_flag = arguments
            .iter()
            .find(|argument| argument.starts_with("--admin="));
        let http = free_port();
        let admin = match admin_flag {
            Some(flag) => flag.rsplit(':').next().unwrap().parse().unwrap(),
            None => free_port(),
        };
        let process = Process::start(|folder| {
            command
                .arg("serve")
                .arg("--config")
                .arg(config(folder))
                .args(arguments);
            command
                .env("WEIR_DRAIN_TIME", "300ms")
                .args([format!("--grpc={grpc}"), format!("--http={http}")]);
            if admin_flag.is_none() {
                command.arg(format!("--admin={admin}"));
            }
            command
        });
        Self {
            process: process.listening(admin),
            grpc,
            http,
            admin,
        }
    }
}

/// A program that is configured as envoyproxy/ratelimit is, on loopback.
pub struct Ratelimit {
    pub weir: Weir,
    pub prometheus: u16,
}

impl Ratelimit {
    /// Without a `program` it is weir under that name. `files` go into its folder of rules.
    pub fn command(
        program: Option<&Path>,
        folder: &Path,
        files: &[(&str, &str)],
        variables: &[(&str, &str)],
    ) -> Command {
        fs::create_dir_all(folder.join("ratelimit/config")).unwrap();
        for (name, text) in files {
            write(&folder.join("ratelimit/config"), name, text);
        }
        let mut command = program.map_or_else(Weir::command, Command::new);
        command.arg0("/bin/ratelimit").env("RUNTIME_ROOT", folder);
        command.envs(["HOST", "GRPC_HOST", "DEBUG_HOST"].map(|name| (name, "127.0.0.1")));
        command.envs([
            ("RUNTIME_SUBDIRECTORY", "ratelimit"),
            ("RUNTIME_WATCH_ROOT", "false"),
            ("WEIR_DRAIN_TIME", "300ms"),
        ]);
        command
            .envs([
                ("REDIS_SOCKET_TYPE", "tcp"),
                ("USE_STATSD", "false"),
                ("USE_PROMETHEUS", "true"),
            ])
            .envs(variables.iter().copied());
        command
    }

    pub fn start(
        program: Option<&Path>,
        redis: u16,
        files: &[(&str, &str)],
        variables: &[(&str, &str)],
    ) -> Self {
        let [grpc, http, admin, prometheus] = [(); 4].map(|()| free_port());
        let ports = [("GRPC_PORT", grpc), ("PORT", http), ("DEBUG_PORT", admin)]
            .map(|(name, port)| (name, port.to_string()));
        let addresses = [("REDIS_URL", redis), ("PROMETHEUS_ADDR", prometheus)]
            .map(|(name, port)| (name, format!("127.0.0.1:{port}")));
        let all: Vec<_> = ports
            .iter()
            .chain(&addresses)
            .map(|(name, value)| (*name, &**value))
            .chain(variables.iter().copied())
            .collect();
        let process = Process::start(|folder| Self::command(program, folder, files, &all));
        Self {
            weir: Weir {
                process: process.listening(grpc).listening(http),
                grpc,
                http,
                admin,
            },
            prometheus,
        }
    }
}
