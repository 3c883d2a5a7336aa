//! Settings, consumers and activity in Redis. They all have the hash tag `meta`.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use async_trait::async_trait;
use redis::aio::MultiplexedConnection;
use redis::{Cmd, FromRedisValue, RedisError};

use super::nodes::Nodes;
use super::script::Script;
use crate::store::activity::ActivityStore;
use crate::store::consumers::{Consumer, ConsumerStore};
use crate::store::error::StoreError;
use crate::store::format::PAGE;
use crate::store::settings::{Change, Cursor, Page, SettingsStore};
use crate::time::{Micros, SECOND, UnixTime, whole_seconds};

/// Summaries go into a new hash this often, which leaves behind those of replicas that have gone.
const ACTIVITY_PERIOD: Micros = 5 * SECOND;
const ACTIVITY_LIFETIME_SECONDS: i64 = 15;

static DIRECTORY: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("directory.lua")));

pub struct RedisDirectory {
    nodes: Arc<Nodes>,
}

impl RedisDirectory {
    pub fn new(nodes: Arc<Nodes>) -> Self {
        Self { nodes }
    }

    fn socket(&self) -> Result<MultiplexedConnection, StoreError> {
        self.nodes.meta_socket().ok_or(StoreError::Down)
    }

    fn key(&self, name: &str) -> String {
        self.nodes.shared.names.meta(name)
    }

    fn settings_keys(&self) -> [String; 2] {
        [self.key("settings"), self.key("versions")]
    }

    fn consumers_key(&self, domain: &str) -> String {
        self.key(&format!("consumers:{domain}"))
    }

    fn activity_key(&self, time: UnixTime) -> String {
        self.key(&format!("activity:{}", time.as_micros() / ACTIVITY_PERIOD))
    }

    async fn run_script<T: FromRedisValue>(
        &self,
        keys: &[String],
        write_arguments: impl Fn(&mut Cmd) -> &mut Cmd,
    ) -> Result<T, StoreError> {
        let mut socket = self.socket()?;
        let sent = DIRECTORY.run(&mut socket, |command| {
            write_arguments(command.arg(keys.len()).arg(keys))
        });
        sent.await.map_err(store_error)
    }

    async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, StoreError> {
        let mut socket = self.socket()?;
        command.query_async(&mut socket).await.map_err(store_error)
    }
}

fn store_error(error: RedisError) -> StoreError {
    tracing::debug!(%error, "a command for settings or usage failed");
    if error.is_timeout() {
        StoreError::Timeout
    } else {
        StoreError::Down
    }
}

#[async_trait]
impl SettingsStore for RedisDirectory {
    async fn write(&self, changes: Vec<Change>) -> Result<(), StoreError> {
        let keys = self.settings_keys();
        self.run_script(&keys, |command| {
            command.arg("write");
            for (name, value) in &changes {
                command.arg(name).arg(value.as_deref().unwrap_or(""));
            }
            command
        })
        .await
    }

    async fn follow(&self, cursor: Option<&Cursor>) -> Result<Page, StoreError> {
        let keys = self.settings_keys();
        let after = cursor.map_or((0, ""), |cursor| (cursor.version, &cursor.name));
        let sent = self.run_script(&keys, |command| command.arg("follow").arg(after).arg(PAGE));
        let (restarted, version, names, values): (bool, u64, Vec<String>, Vec<Option<String>>) =
            sent.await?;
        let cursor = names.last().cloned().map(|name| Cursor { version, name });
        Ok(Page {
            restarted,
            changes: names.into_iter().zip(values).collect(),
            cursor,
        })
    }
}

#[async_trait]
impl ConsumerStore for RedisDirectory {
    async fn note(&self, domain: &str, consumers: &[Consumer]) -> Result<(), StoreError> {
        let imposed_clock = self.nodes.shared.backend.time.imposed();
        let imposed_now = imposed_clock.map_or(0, |clock| clock.now().as_micros());
        self.run_script(&[self.consumers_key(domain)], |command| {
            command.arg("note").arg(imposed_now);
            for consumer in consumers {
                command
                    .arg(&consumer.tenant)
                    .arg(whole_seconds(consumer.until.as_micros()))
                    .arg(consumer.plan.as_deref().unwrap_or(""));
            }
            command
        })
        .await
    }

    async fn list(&self, domain: &str, tenant: Option<&[u8]>) -> Result<Vec<Consumer>, StoreError> {
        let key = self.consumers_key(domain);
        if let Some(tenant) = tenant {
            let entry: Option<String> =
                self.query(redis::cmd("HGET").arg(&key).arg(tenant)).await?;
            let consumer = entry.and_then(|entry| parse_consumer(tenant.to_vec(), &entry));
            return Ok(Vec::from_iter(consumer));
        }
        let mut consumers = Vec::new();
        let mut position = 0;
        loop {
            let mut scan = redis::cmd("HSCAN");
            scan.arg(&key).arg(position).arg("COUNT").arg(PAGE);
            let (next_position, entries): (u64, Vec<(Vec<u8>, String)>) = self.query(&scan).await?;
            for (tenant, entry) in entries {
                consumers.extend(parse_consumer(tenant, &entry));
            }
            if next_position == 0 {
                return Ok(consumers);
            }
            position = next_position;
        }
    }
}

/// An entry is the second until which it is kept, a space, and the plan if there is one.
fn parse_consumer(tenant: Vec<u8>, entry: &str) -> Option<Consumer> {
    let (second, plan) = entry.split_once(' ')?;
    let second: u64 = second.parse().ok()?;
    Some(Consumer {
        tenant,
        plan: (!plan.is_empty()).then(|| plan.to_owned()),
        until: UnixTime::from_micros(second.saturating_mul(SECOND)),
    })
}

#[async_trait]
impl ActivityStore for RedisDirectory {
    async fn share(&self, replica: u64, summary: String) -> Result<(), StoreError> {
        let key = self.activity_key(self.nodes.view().now.unix());
        let mut commands = redis::pipe();
        commands.hset(&key, replica, summary);
        commands.expire(&key, ACTIVITY_LIFETIME_SECONDS);
        let mut socket = self.socket()?;
        commands.exec_async(&mut socket).await.map_err(store_error)
    }

    async fn summaries(&self) -> Result<BTreeMap<u64, String>, StoreError> {
        let now = self.nodes.view().now.unix();
        // A replica may not have written to the newest hash yet. If it has, that summary wins.
        let mut commands = redis::pipe();
        commands.hgetall(self.activity_key(now - ACTIVITY_PERIOD));
        commands.hgetall(self.activity_key(now));
        let mut socket = self.socket()?;
        let sent = commands.query_async(&mut socket);
        let hashes: Vec<BTreeMap<u64, String>> = sent.await.map_err(store_error)?;
        Ok(hashes.into_iter().flatten().collect())
    }
}
