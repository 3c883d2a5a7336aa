//! The commands that call a running weir's admin API.

use std::io::{self, Write};

use clap::{Args, Subcommand};
use reqwest::Method;
use serde_json::{Value, json};

use super::admin_client::AdminClient;
use super::arguments::{attribute, json_object};
use super::result::CommandResult;
use crate::policy::{AttributeType, KeyDigest};

#[derive(Args)]
pub struct Expiry {
    /// When it ends: a span such as 2h, or a time such as 2028-03-01T00:00:00Z
    #[arg(long, value_name = "WHEN")]
    expires: Option<String>,
}

#[derive(Args)]
pub struct WithClient<C: Subcommand> {
    #[command(flatten)]
    client: AdminClient,
    #[command(subcommand)]
    command: C,
}

#[derive(Subcommand)]
pub enum Command {
    /// Show a tenant's plan, overrides and keys, and where each limit's figures come from
    Tenant {
        tenant: String,
        #[command(flatten)]
        client: AdminClient,
    },
    /// Give a tenant other figures for a limit
    Override(WithClient<OverrideCommand>),
    /// Put a tenant on a plan
    Plan(WithClient<PlanCommand>),
    /// Map API keys to tenants
    Key(WithClient<KeyCommand>),
    /// Show one tenant's usage, or export the quota usage of all
    Usage {
        tenant: Option<String>,
        /// The period before the current one
        #[arg(long, conflicts_with = "tenant")]
        last: bool,
        /// CSV instead of JSON
        #[arg(long, conflicts_with = "tenant")]
        csv: bool,
        #[command(flatten)]
        client: AdminClient,
    },
    /// Empty a caller's counters
    Reset {
        /// Attributes, as in tenant=acme
        #[arg(value_name = "KEY=VALUE", value_parser = attribute)]
        attributes: Vec<(String, String)>,
        /// Only this limit
        #[arg(long)]
        limit: Option<String>,
        #[command(flatten)]
        client: AdminClient,
    },
}

#[derive(Subcommand)]
pub enum OverrideCommand {
    /// Set an override
    Set {
        tenant: String,
        limit: String,
        /// As in the policy: 1000/s, 20, unlimited, or '{ rate: 1000/s, burst: 2000 }'
        value: String,
        #[command(flatten)]
        expiry: Expiry,
    },
    /// Go back to the policy's figures
    Remove { tenant: String, limit: String },
}

#[derive(Subcommand)]
pub enum PlanCommand {
    /// Set a tenant's plan and calendar, replacing any that was set before
    Set {
        tenant: String,
        plan: Option<String>,
        /// As in Europe/Berlin
        #[arg(long)]
        time_zone: Option<String>,
        /// The day on which monthly quotas start again
        #[arg(long)]
        billing_day: Option<u8>,
        #[command(flatten)]
        expiry: Expiry,
    },
    /// Go back to the policy's plan and calendar
    Remove { tenant: String },
}

#[derive(Subcommand)]
pub enum KeyCommand {
    /// Print the digest of the key on standard input
    Digest,
    /// Give a key to a tenant, or revoke it
    Set {
        tenant: String,
        /// If left out, the key itself is read from standard input
        digest: Option<KeyDigest>,
        #[arg(long)]
        plan: Option<String>,
        /// Refuse calls with this key
        #[arg(long)]
        revoked: bool,
        #[command(flatten)]
        expiry: Expiry,
    },
    /// Forget a key, which then counts as anonymous
    Remove {
        /// If left out, the key itself is read from standard input
        digest: Option<KeyDigest>,
    },
}

pub async fn run(command: Command) -> CommandResult {
    match command {
        Command::Tenant { tenant, client } => {
            client
                .send_and_print(Method::GET, &["tenants", &tenant], None)
                .await
        }
        Command::Override(WithClient { client, command }) => run_override(&client, command).await,
        Command::Plan(WithClient { client, command }) => run_plan(&client, command).await,
        Command::Key(WithClient { client, command }) => run_key(&client, command).await,
        Command::Usage {
            tenant,
            last,
            csv,
            client,
        } => match tenant {
            Some(tenant) => {
                let path = ["tenants", &tenant, "usage"];
                client.send_and_print(Method::GET, &path, None).await
            }
            None => {
                let period = if last { "last" } else { "current" };
                let format = if csv { "csv" } else { "json" };
                export_usage(&client, period, format).await
            }
        },
        Command::Reset {
            attributes,
            limit,
            client,
        } => {
            let body = json!({ "attributes": json_object(attributes)?, "limit": limit });
            client
                .send_and_print(Method::POST, &["reset"], Some(body))
                .await
        }
    }
}

async fn run_override(client: &AdminClient, command: OverrideCommand) -> CommandResult {
    match command {
        OverrideCommand::Set {
            tenant,
            limit,
            value,
            expiry,
        } => {
            let value: Value = yaml_serde::from_str(&value)?;
            let body = expiry.added_to(json!({ "value": value }));
            let path = ["tenants", &tenant, "overrides", &limit];
            client.send_and_print(Method::PUT, &path, Some(body)).await
        }
        OverrideCommand::Remove { tenant, limit } => {
            let path = ["tenants", &tenant, "overrides", &limit];
            client.send_and_print(Method::DELETE, &path, None).await
        }
    }
}

async fn run_plan(client: &AdminClient, command: PlanCommand) -> CommandResult {
    match command {
        PlanCommand::Set {
            tenant,
            plan,
            time_zone,
            billing_day,
            expiry,
        } => {
            let body = json!({ "plan": plan, "time_zone": time_zone, "billing_day": billing_day });
            let body = expiry.added_to(body);
            let path = ["tenants", &tenant, "plan"];
            client.send_and_print(Method::PUT, &path, Some(body)).await
        }
        PlanCommand::Remove { tenant } => {
            let path = ["tenants", &tenant, "plan"];
            client.send_and_print(Method::DELETE, &path, None).await
        }
    }
}

async fn run_key(client: &AdminClient, command: KeyCommand) -> CommandResult {
    match command {
        KeyCommand::Digest => {
            writeln!(io::stdout(), "{}", digest_of_input()?)?;
            Ok(())
        }
        KeyCommand::Set {
            tenant,
            digest,
            plan,
            revoked,
            expiry,
        } => {
            let digest = digest.map_or_else(digest_of_input, Ok)?;
            let key =
                json!({ "digest": digest, "tenant": tenant, "plan": plan, "revoked": revoked });
            let body = json!([expiry.added_to(key)]);
            client
                .send_and_print(Method::POST, &["keys"], Some(body))
                .await
        }
        KeyCommand::Remove { digest } => {
            let digest = digest.map_or_else(digest_of_input, Ok)?;
            let path = ["keys", &digest.to_string()];
            client.send_and_print(Method::DELETE, &path, None).await
        }
    }
}

/// Prints the export as it arrives, since it may be too large to hold.
async fn export_usage(client: &AdminClient, period: &str, format: &str) -> CommandResult {
    let request = client.request(Method::GET, &["usage"]).await?;
    let request = request.query(&[("period", period), ("format", format)]);
    let mut export = client.send(request).await?;
    while let Some(chunk) = export.chunk().await? {
        io::stdout().write_all(&chunk)?;
    }
    Ok(())
}

/// Keys are read from standard input, because one on the command line would stay in the shell's history.
fn digest_of_input() -> io::Result<KeyDigest> {
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    let key = AttributeType::Key.normalise(line.as_bytes());
    if key.is_empty() {
        return Err(io::Error::other("there is no key on standard input"));
    }
    Ok(KeyDigest::of(&key))
}

impl Expiry {
    fn added_to(self, mut body: Value) -> Value {
        if let Some(when) = self.expires {
            // A time has dashes in its date, and a span has none.
            let member = if when.contains('-') {
                "expires_at"
            } else {
                "expires_in"
            };
            body[member] = when.into();
        }
        body
    }
}
