//! The commands that call a running weir's admin API.

use std::io::{self, Write};

use clap::{Args, Subcommand};
use reqwest::Method;
use serde_json::{Value, json};

use super::Outcome;
use super::target::Target;
use crate::policy::{AttributeType, KeyDigest};

#[derive(Args)]
pub struct Expiry {
    /// When it ends: a span such as 2h, or a time such as 2028-03-01T00:00:00Z
    #[arg(long, value_name = "WHEN")]
    expires: Option<String>,
}

#[derive(Args)]
pub struct Remote<C: Subcommand> {
    #[command(flatten)]
    target: Target,
    #[command(subcommand)]
    command: C,
}

#[derive(Subcommand)]
pub enum Command {
    /// Show a tenant's plan, overrides and keys, and where each limit's figures come from
    Tenant {
        tenant: String,
        #[command(flatten)]
        target: Target,
    },
    /// Give a tenant other figures for a limit
    Override(Remote<OverrideCommand>),
    /// Put a tenant on a plan
    Plan(Remote<PlanCommand>),
    /// Map API keys to tenants
    Key(Remote<KeyCommand>),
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
        target: Target,
    },
    /// Empty a caller's counters
    Reset {
        /// Attributes, as in tenant=acme
        #[arg(value_name = "KEY=VALUE", value_parser = super::attribute)]
        attributes: Vec<(String, String)>,
        /// Only this limit
        #[arg(long)]
        limit: Option<String>,
        #[command(flatten)]
        target: Target,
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

pub async fn run(command: Command) -> Outcome {
    match command {
        Command::Tenant { tenant, target } => {
            target.call(Method::GET, &["tenants", &tenant], None).await
        }
        Command::Override(Remote { target, command }) => match command {
            OverrideCommand::Set {
                tenant,
                limit,
                value,
                expiry,
            } => {
                let body = expiry.onto(json!({ "value": yaml_serde::from_str::<Value>(&value)? }));
                target
                    .call(
                        Method::PUT,
                        &["tenants", &tenant, "overrides", &limit],
                        Some(body),
                    )
                    .await
            }
            OverrideCommand::Remove { tenant, limit } => {
                target
                    .call(
                        Method::DELETE,
                        &["tenants", &tenant, "overrides", &limit],
                        None,
                    )
                    .await
            }
        },
        Command::Plan(Remote { target, command }) => match command {
            PlanCommand::Set {
                tenant,
                plan,
                time_zone,
                billing_day,
                expiry,
            } => {
                let body = expiry.onto(
                    json!({ "plan": plan, "time_zone": time_zone, "billing_day": billing_day }),
                );
                target
                    .call(Method::PUT, &["tenants", &tenant, "plan"], Some(body))
                    .await
            }
            PlanCommand::Remove { tenant } => {
                target
                    .call(Method::DELETE, &["tenants", &tenant, "plan"], None)
                    .await
            }
        },
        Command::Key(Remote { target, command }) => {
            match command {
                KeyCommand::Digest => Ok(writeln!(io::stdout(), "{}", digest_of_input()?)?),
                KeyCommand::Set {
                    tenant,
                    digest,
                    plan,
                    revoked,
                    expiry,
                } => {
                    let digest = digest.map_or_else(digest_of_input, Ok)?;
                    let key = expiry.onto(json!({ "digest": digest, "tenant": tenant, "plan": plan, "revoked": revoked }));
                    target
                        .call(Method::POST, &["keys"], Some(json!([key])))
                        .await
                }
                KeyCommand::Remove { digest } => {
                    let digest = digest.map_or_else(digest_of_input, Ok)?;
                    target
                        .call(Method::DELETE, &["keys", &digest.to_string()], None)
                        .await
                }
            }
        }
        Command::Usage {
            tenant: Some(tenant),
            target,
            ..
        } => {
            target
                .call(Method::GET, &["tenants", &tenant, "usage"], None)
                .await
        }
        Command::Usage {
            tenant: None,
            last,
            csv,
            target,
        } => {
            let query = [
                ("period", if last { "last" } else { "current" }),
                ("format", if csv { "csv" } else { "json" }),
            ];
            let mut export = target
                .send(target.request(Method::GET, &["usage"]).await?.query(&query))
                .await?;
            while let Some(part) = export.chunk().await? {
                io::stdout().write_all(&part)?;
            }
            Ok(())
        }
        Command::Reset {
            attributes,
            limit,
            target,
        } => {
            let body = json!({ "attributes": super::as_object(attributes)?, "limit": limit });
            target.call(Method::POST, &["reset"], Some(body)).await
        }
    }
}

/// A key on the command line would stay in the shell's history.
fn digest_of_input() -> io::Result<KeyDigest> {
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    match &*AttributeType::Key.normalise(line.as_bytes()) {
        b"" => Err(io::Error::other("there is no key on standard input")),
        key => Ok(KeyDigest::of(key)),
    }
}

impl Expiry {
    fn onto(self, mut body: Value) -> Value {
        if let Some(when) = self.expires {
            body[if when.contains('-') {
                "expires_at"
            } else {
                "expires_in"
            }] = when.clone().into();
        }
        body
    }
}
