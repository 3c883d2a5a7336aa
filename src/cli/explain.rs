//! `weir explain`: shows which limits apply to a call, by a policy file or by a running weir.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde_json::json;

use super::admin_client::AdminClient;
use super::arguments::{attribute, json_object};
use super::domain::chosen_domain;
use super::offline::offline_limiter;
use super::result::CommandResult;
use crate::console;
use crate::engine::{self, Explanation, Request};
use crate::policy::Policy;
use crate::time::Clock;

#[derive(clap::Args)]
pub struct Options {
    /// Attributes, as in tenant=acme path=/v1/login
    #[arg(value_name = "KEY=VALUE", value_parser = attribute)]
    attributes: Vec<(String, String)>,
    /// Ask this policy instead of a running weir
    #[arg(long, value_name = "PATH")]
    config: Option<PathBuf>,
    #[command(flatten)]
    client: AdminClient,
}

pub async fn run(options: Options) -> CommandResult {
    let explanation = match &options.config {
        Some(path) => ask_policy(path, &options).await?,
        None => ask_server(options).await?,
    };
    for table in console::explanation(&explanation) {
        if !table.is_empty() {
            writeln!(io::stdout(), "{table}")?;
        }
    }
    Ok(())
}

async fn ask_policy(path: &Path, options: &Options) -> CommandResult<Explanation> {
    let policy = Policy::load(path, Default::default())?;
    let limiter = offline_limiter(policy.into(), Clock::system()).await?;
    let domain = chosen_domain(
        limiter.policy(),
        options.client.domain.as_deref(),
        "--domain",
    )?;
    let attributes = options.attributes.iter().map(|(key, value)| (key, value));
    let request = Request::with(&domain.name, attributes);
    Ok(limiter.with_context(|context| engine::explain(context, domain, &request))?)
}

async fn ask_server(options: Options) -> CommandResult<Explanation> {
    let client = options.client;
    let body = json!({ "attributes": json_object(options.attributes)? });
    let request = client.request(reqwest::Method::POST, &["explain"]).await?;
    let answer = client.send(request.json(&body)).await?;
    Ok(answer.json().await?)
}
