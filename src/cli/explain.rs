//! `weir explain`.

use std::io::{self, Write};
use std::path::PathBuf;

use serde_json::json;

use super::target::Target;
use super::{Outcome, chosen_domain, offline_limiter};
use crate::console;
use crate::engine::{self, Request};
use crate::policy::Policy;
use crate::time::Clock;

#[derive(clap::Args)]
pub struct Options {
    /// Attributes, as in tenant=acme path=/v1/login
    #[arg(value_name = "KEY=VALUE", value_parser = super::attribute)]
    attributes: Vec<(String, String)>,
    /// Ask this policy instead of a running weir
    #[arg(long, value_name = "PATH")]
    config: Option<PathBuf>,
    #[command(flatten)]
    target: Target,
}

pub async fn run(
    Options {
        attributes,
        config,
        target,
    }: Options,
) -> Outcome {
    let explanation = match config {
        Some(path) => {
            let limiter = offline_limiter(
                Policy::load(&path, Default::default())?.into(),
                Clock::system(),
            )
            .await?;
            let domain = chosen_domain(limiter.policy(), target.domain.as_deref(), "--domain")?;
            let request = Request::with(
                &domain.name,
                attributes.iter().map(|(key, value)| (key, value)),
            );
            limiter.look(|context| engine::explain(context, domain, &request))?
        }
        None => {
            let call = json!({ "attributes": super::as_object(attributes)? });
            let request = target.request(reqwest::Method::POST, &["explain"]).await?;
            target.send(request.json(&call)).await?.json().await?
        }
    };
    for table in console::explanation(&explanation)
        .iter()
        .filter(|table| !table.is_empty())
    {
        writeln!(io::stdout(), "{table}")?;
    }
    Ok(())
}
