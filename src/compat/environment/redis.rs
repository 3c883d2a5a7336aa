//! Turns the variables that say where Redis is into one URL, and the flags that go with it.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::flags::Flags;
use super::variables::Variables;

const DEFAULT_SOCKET: &str = "/var/run/nutcracker/ratelimit.sock";

pub fn translate(variables: &Variables, flags: &mut Flags) -> Result<(), String> {
    if variables.get_or("BACKEND_TYPE", "redis") != "redis" {
        return Err(
            "BACKEND_TYPE is not supported unless it is redis: weir needs Redis's scripts".into(),
        );
    }
    let target = variables.get_or("REDIS_URL", DEFAULT_SOCKET);
    let uses_tls = variables.is_on("REDIS_TLS")? || target.starts_with("rediss://");
    let scheme = if uses_tls { "rediss" } else { "redis" };
    let login = variables.get("REDIS_AUTH").map(Login::parse);
    let before_host = login.as_ref().map(Login::before_host).unwrap_or_default();

    let url = match &*variables.get_or("REDIS_TYPE", "single").to_lowercase() {
        "single" => match target.split_once("://") {
            // A whole URL may have its login already.
            Some((_, rest)) if rest.contains('@') => format!("{scheme}://{rest}"),
            Some((_, rest)) => format!("{scheme}://{before_host}{rest}"),
            None if variables.get_or("REDIS_SOCKET_TYPE", "unix") == "unix" => {
                let query = login.as_ref().map(Login::as_query).unwrap_or_default();
                format!("unix://{target}{query}")
            }
            None => format!("{scheme}://{before_host}{target}"),
        },
        "cluster" => {
            let hosts = target.replace("redis://", "").replace("rediss://", "");
            format!("{scheme}://{before_host}{hosts}")
        }
        "sentinel" => {
            let (name, hosts) = target
                .split_once(',')
                .ok_or("for sentinels, REDIS_URL is the primary's name and then their addresses")?;
            translate_sentinel_login(variables, flags);
            format!("{scheme}+sentinel://{before_host}{hosts}/{name}")
        }
        other => {
            return Err(format!(
                "REDIS_TYPE is `{other}`, but takes SINGLE, SENTINEL or CLUSTER"
            ));
        }
    };
    flags.set("redis", url);
    if let Some(prefix) = variables.get("CACHE_KEY_PREFIX") {
        flags.set("redis-prefix", format!("{prefix}weir"));
    }
    // envoyproxy/ratelimit waits as long as the caller does, so weir's short default would be a change.
    flags.set("redis-timeout", "1s");
    if uses_tls {
        flags.copy("REDIS_TLS_CACERT", "redis-ca");
        flags.copy("REDIS_TLS_CLIENT_CERT", "redis-cert");
        flags.copy("REDIS_TLS_CLIENT_KEY", "redis-key");
    }
    Ok(())
}

fn translate_sentinel_login(variables: &Variables, flags: &mut Flags) {
    let Some(login) = variables.get("REDIS_SENTINEL_AUTH").map(Login::parse) else {
        return;
    };
    if !login.user.is_empty() {
        flags.set("redis-sentinel-user", login.user);
    }
    if !login.password.is_empty() {
        flags.set("redis-sentinel-password", login.password);
    }
}

struct Login<'a> {
    /// Empty for Redis's default user.
    user: &'a str,
    password: &'a str,
}

impl<'a> Login<'a> {
    /// Takes `PASSWORD` or `USER:PASSWORD`.
    fn parse(text: &'a str) -> Self {
        let (user, password) = text.split_once(':').unwrap_or(("", text));
        Self { user, password }
    }

    fn before_host(&self) -> String {
        format!("{}:{}@", escape(self.user), escape(self.password))
    }

    /// A Unix socket's URL has no host, and takes the login here.
    fn as_query(&self) -> String {
        let mut query = format!("?pass={}", escape(self.password));
        if !self.user.is_empty() {
            query += &format!("&user={}", escape(self.user));
        }
        query
    }
}

fn escape(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_address_becomes_a_url() {
        let cases = [
            (
                "REDIS_URL=/r.sock REDIS_AUTH=u:p",
                "unix:///r.sock?pass=p&user=u",
            ),
            (
                "REDIS_URL=h:1 REDIS_SOCKET_TYPE=tcp REDIS_AUTH=p@/",
                "redis://:p%40%2F@h:1",
            ),
            (
                "REDIS_URL=redis://a:b@h:1 REDIS_AUTH=p REDIS_TLS=true",
                "rediss://a:b@h:1",
            ),
            ("REDIS_URL=rediss://h:1 REDIS_AUTH=u:p", "rediss://u:p@h:1"),
            (
                "REDIS_URL=redis://h:1,redis://i:2 REDIS_TYPE=CLUSTER",
                "redis://h:1,i:2",
            ),
            (
                "REDIS_URL=main,h:1,i:2 REDIS_TYPE=SENTINEL",
                "redis+sentinel://h:1,i:2/main",
            ),
        ];
        for (text, url) in cases {
            let variables = Variables::parse(text);
            let mut flags = Flags::new(&variables);
            translate(&variables, &mut flags).unwrap();
            assert_eq!(flags.into_arguments()[0], format!("--redis={url}"));
        }
    }
}
