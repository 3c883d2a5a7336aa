//! Calls the admin API of a running weir.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url};
use serde::Deserialize;
use serde_json::Value;

use super::arguments::address;
use super::domain::only_domain;
use super::result::CommandResult;
use crate::secret::read_word;
use crate::telemetry::root_cause;

/// The longest wait for the answer to begin, and then for each part of it.
const READ_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Args)]
pub struct AdminClient {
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

impl AdminClient {
    /// Sends a request to a path below the domain's, and prints the answer if it has a body.
    pub async fn send_and_print(
        &self,
        method: Method,
        path: &[&str],
        body: Option<Value>,
    ) -> CommandResult {
        let mut request = self.request(method, path).await?;
        if let Some(body) = body {
            request = request.json(&body);
        }
        let answer = self.send(request).await?;
        if answer.status() != StatusCode::NO_CONTENT {
            let body: Value = answer.json().await?;
            writeln!(io::stdout(), "{body:#}")?;
        }
        Ok(())
    }

    /// Builds a request for `/v1/domains/DOMAIN/PATH`.
    pub async fn request(&self, method: Method, path: &[&str]) -> CommandResult<RequestBuilder> {
        let domain = self.chosen_domain().await?;
        let mut segments = vec![domain.as_str()];
        segments.extend(path);
        self.domains_request(method, &segments)
    }

    /// Without `--domain`, weir is asked which domains it has.
    async fn chosen_domain(&self) -> CommandResult<String> {
        #[derive(Deserialize)]
        struct Listing {
            domains: Vec<String>,
        }

        if let Some(domain) = &self.domain {
            return Ok(domain.clone());
        }
        let request = self.domains_request(Method::GET, &[])?;
        let listing: Listing = self.send(request).await?.json().await?;
        Ok(only_domain(&listing.domains, "--domain")?)
    }

    /// Builds a request for `/v1/domains/PATH`, with the admin token if there is one.
    fn domains_request(&self, method: Method, path: &[&str]) -> CommandResult<RequestBuilder> {
        let mut url = if self.admin.contains("://") {
            Url::parse(&self.admin)?
        } else {
            Url::parse(&format!("http://{}", address(&self.admin)?))?
        };
        url.path_segments_mut()
            .map_err(|()| "--admin takes an address")?
            .pop_if_empty()
            .extend(["v1", "domains"])
            .extend(path);
        let client = reqwest::Client::builder()
            .no_proxy()
            .read_timeout(READ_TIMEOUT)
            .build()?;
        let mut request = client.request(method, url);
        if let Some(file) = &self.admin_token_file {
            request = request.bearer_auth(read_word(file)?);
        }
        Ok(request)
    }

    /// Any answer but a success is an error, in weir's own words if it gave any.
    pub async fn send(&self, request: RequestBuilder) -> CommandResult<Response> {
        let answer = request.send().await.map_err(|error| {
            format!("no weir answers at {}: {}", self.admin, root_cause(&error))
        })?;
        let status = answer.status();
        if status.is_success() {
            return Ok(answer);
        }
        let text = answer.text().await?;
        let problem: Value = serde_json::from_str(&text).unwrap_or_default();
        if let Some(detail) = problem["detail"].as_str() {
            return Err(detail.into());
        }
        let message = format!("{} answers {status} {text}", self.admin);
        Err(message.trim_end().into())
    }
}
