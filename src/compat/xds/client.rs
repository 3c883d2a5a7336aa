//! The client's side of xDS, in its "state of the world" form: each response holds every domain.
//!
//! | When | The client sends |
//! |---|---|
//! | A stream opens | A request without a version, since a new server may number its versions afresh |
//! | A response is accepted | Its nonce and its version |
//! | A response is rejected | Its nonce, the last accepted version, and the cause |
//! | The rejected version comes again | The same, after a pause, so that the two do not spin |

use std::error::Error;
use std::time::Duration;

use serde_json::json;

use super::resources;
use super::settings::XdsSettings;
use super::stream::Stream;
use crate::compat::ruleset::Ruleset;
use crate::compat::settings::DescriptorSettings;
use crate::proto::envoy::service::discovery::v3::discovery_request::{Node, Status};
use crate::proto::envoy::service::discovery::v3::{DiscoveryRequest, DiscoveryResponse};
use crate::protocol::structs;
use crate::telemetry::root_cause;

const RESOURCE_TYPE: &str = "type.googleapis.com/ratelimit.config.ratelimit.v3.RateLimitConfig";
/// The pause before a reconnection doubles from the one to the other.
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const PAUSE_BEFORE_REJECTING_AGAIN: Duration = Duration::from_secs(1);

pub struct Xds {
    settings: XdsSettings,
    descriptor_settings: DescriptorSettings,
    stream: Option<Stream>,
    accepted_version: String,
    /// Set while the latest response is a rejected one.
    rejected_version: Option<String>,
}

impl Xds {
    pub fn new(settings: XdsSettings, descriptor_settings: DescriptorSettings) -> Self {
        Self {
            settings,
            descriptor_settings,
            stream: None,
            accepted_version: String::new(),
            rejected_version: None,
        }
    }

    /// The next rules that the server sends, or why they were rejected. A version's rejection is
    /// returned only once.
    pub async fn next(&mut self) -> Result<Ruleset, String> {
        loop {
            let response = self.next_response().await;
            if self.rejected_version.as_ref() != Some(&response.version_info) {
                return self.answer(response);
            }
            tokio::time::sleep(PAUSE_BEFORE_REJECTING_AGAIN).await;
            if let Ok(rules) = self.answer(response) {
                return Ok(rules);
            }
        }
    }

    /// Reconnects until there is a response.
    async fn next_response(&mut self) -> DiscoveryResponse {
        let mut pause = SHORTEST_PAUSE;
        loop {
            let cause = match self.receive().await {
                Ok(response) => return response,
                Err(error) => root_cause(&*error),
            };
            let server = &self.settings.server;
            tracing::warn!(
                server,
                cause,
                "no stream from the xDS server; the last policy holds"
            );
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }

    /// An error drops the stream.
    async fn receive(&mut self) -> Result<DiscoveryResponse, Box<dyn Error>> {
        let mut stream = match self.stream.take() {
            Some(stream) => stream,
            None => Stream::open(&self.settings, self.first_request()).await?,
        };
        loop {
            let response = stream.receive().await?;
            if response.type_url == RESOURCE_TYPE {
                self.stream = Some(stream);
                return Ok(response);
            }
        }
    }

    /// Compiles the response, and tells the server whether it was accepted.
    fn answer(&mut self, response: DiscoveryResponse) -> Result<Ruleset, String> {
        let compiled = resources::compile(&response, self.descriptor_settings.clone());
        let mut request = self.first_request();
        match &compiled {
            Ok(_) => {
                self.accepted_version = response.version_info;
                self.rejected_version = None;
            }
            Err(cause) => {
                self.rejected_version = Some(response.version_info);
                request.error_detail = Some(Status {
                    code: tonic::Code::InvalidArgument.into(),
                    message: cause.clone(),
                });
            }
        }
        request.version_info = self.accepted_version.clone();
        request.response_nonce = response.nonce;
        if let Some(stream) = &self.stream {
            stream.send(request);
        }
        compiled
    }

    fn first_request(&self) -> DiscoveryRequest {
        let metadata = self.settings.node_metadata.iter();
        let metadata = metadata.map(|(name, value)| (name.clone(), json!(value)));
        DiscoveryRequest {
            node: Some(Node {
                id: self.settings.node.clone(),
                metadata: Some(structs::from_json(metadata.collect())),
            }),
            type_url: RESOURCE_TYPE.to_owned(),
            ..DiscoveryRequest::default()
        }
    }
}
