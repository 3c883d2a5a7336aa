//! Runs a Lua script on a node that may not have seen it yet.

use redis::aio::MultiplexedConnection;
use redis::{Cmd, ErrorKind, FromRedisValue, RedisResult, ServerErrorKind};

pub struct Script {
    source: &'static str,
    hash: String,
}

impl Script {
    pub fn new(source: &'static str) -> Self {
        Self {
            source,
            hash: redis::Script::new(source).get_hash().to_owned(),
        }
    }

    /// `write_arguments` appends the number of keys, the keys and the other arguments.
    pub async fn run<T: FromRedisValue>(
        &self,
        connection: &mut MultiplexedConnection,
        write_arguments: impl Fn(&mut Cmd) -> &mut Cmd,
    ) -> RedisResult<T> {
        let command = |name: &str, script: &str| {
            let mut command = redis::cmd(name);
            write_arguments(command.arg(script));
            command
        };
        match command("EVALSHA", &self.hash).query_async(connection).await {
            // Sending it again is safe, since this error proves that nothing ran.
            Err(error) if error.kind() == ErrorKind::Server(ServerErrorKind::NoScript) => {
                command("EVAL", self.source).query_async(connection).await
            }
            reply => reply,
        }
    }
}
