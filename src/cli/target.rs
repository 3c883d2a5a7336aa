//! Calls the admin API of a running weir.

use std::error::Error;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url};
use serde_json::Value;

use super::Outcome;
use crate::secret::read_word;
use crate::telemetry::root_cause;

/// For the connection, and for each part of the answer.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Args)]
pub struct Target {
    /// The admin port of a running weir
    #[arg(
        long,
        env = "WEIR_ADMIN",
        value_name = "ADDR",
        default_value = "127.0.0.1:6070",
        global = true
    )]
    admin: String,
    /// A file with the admin token
    #[arg(
        long,
        env = "WEIR_ADMIN_TOKEN_FILE",
        value_name = "PATH",
        global = true
    )]
    admin_token_file: Option<PathBuf>,
    /// The domain, if the policy has more than one
    #[arg(long, env = "WEIR_DOMAIN", global = true)]
    pub domain: Option<String>,
}

impl Target {
    /// Sends any body to a path below the domain's, and prints any answer.
    pub async fn call(&self, method: Method, path: &[&str], body: Option<Value>) -> Outcome {
        let request = self.request(method, path).await?;
        let answer = self
            .send(body.iter().fold(request, RequestBuilder::json))
            .await?;
        if answer.status() != StatusCode::NO_CONTENT {
            writeln!(io::stdout(), "{:#}", answer.json::<Value>().await?)?;
        }
        Ok(())
    }

    /// For a path below the domain's.
    pub async fn request(
        &self,
        method: Method,
        path: &[&str],
    ) -> Result<RequestBuilder, Box<dyn Error>> {
        let domain = match &self.domain {
            Some(domain) => domain.clone(),
            None => {
                let mut listed: Value = self
                    .send(self.below_domains(Method::GET, &[])?)
                    .await?
                    .json()
                    .await?;
                super::only_domain(
                    serde_json::from_value(listed["domains"].take())?,
                    "--domain",
                )?
            }
        };
        self.below_domains(method, &[&[&*domain], path].concat())
    }

    fn below_domains(
        &self,
        method: Method,
        path: &[&str],
    ) -> Result<RequestBuilder, Box<dyn Error>> {
        let mut url = match &self.admin {
            url if url.contains("://") => Url::parse(url)?,
            address => Url::parse(&format!("http://{}", super::address(address)?))?,
        };
        let mut segments = url
            .path_segments_mut()
            .map_err(|()| "--admin takes an address")?;
        segments
            .pop_if_empty()
            .extend(["v1", "domains"])
            .extend(path);
        drop(segments);
        let client = reqwest::Client::builder()
            .no_proxy()
            .read_timeout(PATIENCE)
            .build()?;
        let token = self
            .admin_token_file
            .as_deref()
            .map(read_word)
            .transpose()?;
        Ok(token
            .into_iter()
            .fold(client.request(method, url), RequestBuilder::bearer_auth))
    }

    /// Anything but a success is an error.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response, Box<dyn Error>> {
        let answer = request.send().await.map_err(|error| {
            format!("no weir answers at {}: {}", self.admin, root_cause(&error))
        })?;
        let status = answer.status();
        if status.is_success() {
            return Ok(answer);
        }
        let text = answer.text().await?;
        let problem: Value = serde_json::from_str(&text).unwrap_or_default();
        let other = || {
            format!("{} answers {status} {text}", self.admin)
                .trim_end()
                .to_owned()
        };
        Err(problem["detail"]
            .as_str()
            .map_or_else(other, Into::into)
            .into())
    }
}
