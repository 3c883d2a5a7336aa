//! The flags that choose the store.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use clap::Args;

use crate::policy::Span;
use crate::secret::Secret;
use crate::server::Backend;
use crate::store::{
    DEFAULT_MAX_KEYS, DEFAULT_PREFIX, Login, MemoryStore, RedisBackend, RedisConfig, TlsFiles,
};
use crate::time::Clock;

#[derive(Args)]
#[command(next_help_heading = "Store")]
pub struct StoreOptions {
    /// Count in Redis instead of in memory: redis://HOST, rediss://HOST, unix:///PATH, nodes of a
    /// cluster as redis://HOST,HOST, or redis+sentinel://HOST,HOST/NAME
    #[arg(long, env = "WEIR_REDIS", value_name = "URL", hide_env_values = true)]
    redis: Option<String>,
    /// The longest that a call waits for Redis, unless its own deadline is nearer
    #[arg(
        long,
        env = "WEIR_REDIS_TIMEOUT",
        value_name = "TIME",
        default_value = "50ms"
    )]
    redis_timeout: Span,
    /// What weir's keys in Redis start with
    #[arg(long, env = "WEIR_REDIS_PREFIX", value_name = "TEXT", default_value = DEFAULT_PREFIX)]
    redis_prefix: String,
    /// A file with the password; the user is in the URL, as in redis://USER@HOST
    #[arg(
        long,
        env = "WEIR_REDIS_PASSWORD_FILE",
        value_name = "PATH",
        requires = "redis"
    )]
    redis_password_file: Option<PathBuf>,
    /// The user for the sentinels
    #[arg(
        long,
        env = "WEIR_REDIS_SENTINEL_USER",
        value_name = "NAME",
        requires = "redis"
    )]
    redis_sentinel_user: Option<String>,
    /// A file with the password for the sentinels
    #[arg(
        long,
        env = "WEIR_REDIS_SENTINEL_PASSWORD_FILE",
        value_name = "PATH",
        requires = "redis"
    )]
    redis_sentinel_password_file: Option<PathBuf>,
    /// For envoyproxy/ratelimit's variable, which holds the password itself
    #[arg(long, hide = true)]
    redis_sentinel_password: Option<String>,
    /// The authority of Redis's certificate [default: the system's]
    #[arg(long, env = "WEIR_REDIS_CA", value_name = "PATH", requires = "redis")]
    redis_ca: Option<PathBuf>,
    /// A client certificate to show Redis
    #[arg(long, env = "WEIR_REDIS_CERT", value_name = "PATH", requires_all = ["redis", "redis_key"])]
    redis_cert: Option<PathBuf>,
    /// Its key
    #[arg(
        long,
        env = "WEIR_REDIS_KEY",
        value_name = "PATH",
        requires = "redis_cert"
    )]
    redis_key: Option<PathBuf>,
    /// The secret for digests and tickets, the same on every replica [default: made once, and kept in the store]
    #[arg(long, env = "WEIR_SECRET_FILE", value_name = "PATH")]
    secret_file: Option<PathBuf>,
    /// Without Redis, keep quotas and overrides in this file
    #[arg(
        long,
        env = "WEIR_STATE_FILE",
        value_name = "PATH",
        conflicts_with = "redis"
    )]
    state_file: Option<PathBuf>,
    /// The most counters kept in memory
    #[arg(long, env = "WEIR_MAX_KEYS", value_name = "N", default_value_t = DEFAULT_MAX_KEYS)]
    max_keys: usize,
}

/// Makes an error name the flag that it is about.
fn blame(flag: &str) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::other(format!("{flag}: {error}"))
}

fn read_secret(path: &Path) -> io::Result<Secret> {
    Secret::from_text(&fs::read(path)?)
}

impl StoreOptions {
    fn memory_store(&self, secret: Option<Secret>) -> io::Result<MemoryStore> {
        if let Some(path) = &self.state_file {
            return MemoryStore::with_state_file(path, secret, Clock::system(), self.max_keys)
                .map_err(blame("--state-file"));
        }
        tracing::info!(
            "quotas and overrides live in memory and end with this process; --redis or --state-file keeps them"
        );
        let secret = secret.map_or_else(Secret::random, Ok)?;
        Ok(MemoryStore::new(secret, Clock::system(), self.max_keys))
    }

    pub fn backend(self) -> io::Result<Backend> {
        let secret = match &self.secret_file {
            Some(path) => Some(read_secret(path).map_err(blame("--secret-file"))?),
            None => None,
        };
        let Some(url) = &self.redis else {
            return Ok(Backend::Memory(Arc::new(self.memory_store(secret)?)));
        };

        let mut config = RedisConfig::new(url, self.max_keys).map_err(blame("--redis"))?;
        config.secret = secret;
        config.prefix = self.redis_prefix;
        config.timeout = self.redis_timeout.into();
        config.login.password_file = self.redis_password_file;
        config.sentinel_login = Login {
            user: self.redis_sentinel_user,
            password: self.redis_sentinel_password,
            password_file: self.redis_sentinel_password_file,
        };
        let files = TlsFiles {
            authority: self.redis_ca,
            identity: self.redis_cert.zip(self.redis_key),
        };
        match &mut config.tls {
            Some(tls) => *tls = files,
            None if files.authority.is_none() && files.identity.is_none() => {}
            None => {
                return Err(io::Error::other(
                    "certificates for Redis need a URL that starts with rediss",
                ));
            }
        }
        let redis = RedisBackend::new(config).map_err(blame("--redis"))?;
        Ok(Backend::Redis(Box::new(redis)))
    }
}
