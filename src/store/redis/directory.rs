//! Settings and consumers in Redis.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use async_trait::async_trait;
use redis::aio::MultiplexedConnection;
use redis::{Cmd, FromRedisValue, RedisError};

use super::RedisStore;
use super::names::META;
use super::script::Script;
use crate::store::{Change, Consumer, Cursor, Directory, PAGE, Page, StoreError};
use crate::time::{Micros, SECOND, whole_seconds};

/// Summaries go into a new hash this often, which leaves behind those of replicas that have gone.
const ACTIVITY_PERIOD: Micros = 5 * SECOND;

static DIRECTORY: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("directory.lua")));

impl RedisStore {
    fn meta_connection(&self) -> Result<MultiplexedConnection, StoreError> {
        self.0
            .routes
            .load()
            .link(META)
            .and_then(|link| link.connection())
            .ok_or(StoreError::Down)
    }

    async fn run<T: FromRedisValue>(
        &self,
        keys: &[&str],
        arguments: impl Fn(&mut Cmd),
    ) -> Result<T, StoreError> {
        let keys: Vec<String> = keys
            .iter()
            .map(|name| self.0.shared.names.meta(name))
            .collect();
        let mut connection = self.meta_connection()?;
        DIRECTORY
            .run(&mut connection, |command| {
                arguments(command.arg(keys.len()).arg(&keys))
            })
            .await
            .map_err(failed)
    }
}

fn failed(error: RedisError) -> StoreError {
    tracing::debug!(%error, "a command for settings or usage failed");
    if error.is_timeout() {
        StoreError::Timeout
    } else {
        StoreError::Down
    }
}

#[async_trait]
impl Directory for RedisStore {
    async fn save(&self) -> Result<(), StoreError> {
        self.0.catch_up().await;
        Ok(())
    }

    async fn share_activity(
        &self,
        replica: u64,
        now: Micros,
        summary: String,
    ) -> Result<(), StoreError> {
        let key = self
            .0
            .shared
            .names
            .meta(&format!("activity:{}", now / ACTIVITY_PERIOD));
        let mut commands = redis::pipe();
        commands
            .hset(&key, replica, summary)
            .expire(&key, (3 * ACTIVITY_PERIOD / SECOND) as i64);
        commands
            .exec_async(&mut self.meta_connection()?)
            .await
            .map_err(failed)
    }

    async fn shared_activity(&self, now: Micros) -> Result<BTreeMap<u64, String>, StoreError> {
        let mut commands = redis::pipe();
        for time in [now.saturating_sub(ACTIVITY_PERIOD), now] {
            commands.hgetall(
                self.0
                    .shared
                    .names
                    .meta(&format!("activity:{}", time / ACTIVITY_PERIOD)),
            );
        }
        let periods: Vec<BTreeMap<u64, String>> = commands
            .query_async(&mut self.meta_connection()?)
            .await
            .map_err(failed)?;
        Ok(periods.into_iter().flatten().collect())
    }

    async fn write(&self, changes: Vec<Change>) -> Result<(), StoreError> {
        let pairs: Vec<_> = changes
            .iter()
            .map(|(name, value)| (name, value.as_deref().unwrap_or("")))
            .collect();
        self.run(&["settings", "versions"], |command| {
            _ = command.arg("write").arg(&pairs)
        })
        .await
    }

    async fn follow(&self, cursor: Option<&Cursor>) -> Result<Page, StoreError> {
        let after = cursor.map_or((0, ""), |cursor| (cursor.version, &cursor.name));
        let (restarted, version, names, values): (bool, u64, Vec<String>, Vec<Option<String>>) =
            self.run(&["settings", "versions"], |command| {
                _ = command.arg("follow").arg(after).arg(PAGE)
            })
            .await?;
        let cursor = names.last().map(|name| Cursor {
            version,
            name: name.clone(),
        });
        Ok(Page {
            restarted,
            changes: names.into_iter().zip(values).collect(),
            cursor,
        })
    }

    async fn note_consumers(&self, domain: &str, consumers: &[Consumer]) -> Result<(), StoreError> {
        let config = &self.0.shared.config;
        let now = if config.impose_clock {
            config.clock.now()
        } else {
            0
        };
        self.run(&[&format!("consumers:{domain}")], |command| {
            command.arg("note").arg(now);
            for Consumer {
                tenant,
                plan,
                until,
            } in consumers
            {
                command
                    .arg(tenant)
                    .arg(whole_seconds(*until))
                    .arg(plan.as_deref().unwrap_or(""));
            }
        })
        .await
    }

    async fn consumers(
        &self,
        domain: &str,
        tenant: Option<&[u8]>,
    ) -> Result<Vec<Consumer>, StoreError> {
        let (key, mut connection) = (
            self.0.shared.names.meta(&format!("consumers:{domain}")),
            self.meta_connection()?,
        );
        let consumer = |(tenant, entry): (Vec<u8>, String)| {
            let (until, plan) = entry.split_once(' ')?;
            let until = until.parse::<u64>().ok()?.saturating_mul(SECOND);
            Some(Consumer {
                tenant,
                plan: (!plan.is_empty()).then(|| plan.to_owned()),
                until,
            })
        };
        if let Some(tenant) = tenant {
            let entry: Option<String> = redis::cmd("HGET")
                .arg(&key)
                .arg(tenant)
                .query_async(&mut connection)
                .await
                .map_err(failed)?;
            return Ok(entry
                .and_then(|entry| consumer((tenant.to_vec(), entry)))
                .into_iter()
                .collect());
        }
        let (mut consumers, mut position) = (Vec::new(), 0);
        loop {
            let mut scan = redis::cmd("HSCAN");
            let page: (u64, Vec<_>) = scan
                .arg(&key)
                .arg(position)
                .arg("COUNT")
                .arg(PAGE)
                .query_async(&mut connection)
                .await
                .map_err(failed)?;
            consumers.extend(page.1.into_iter().filter_map(consumer));
            position = page.0;
            if position == 0 {
                return Ok(consumers);
            }
        }
    }
}
