//! Takes envoyproxy/ratelimit's rules from a management server, over aggregated xDS.

use std::error::Error;
use std::fs;
use std::time::Duration;

use prost::Message;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use tonic::Streaming;
use tonic::metadata::{MetadataKey, MetadataMap};
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};

use super::ruleset::{Ruleset, RulesetBuilder};
use super::settings::DescriptorSettings;
use crate::proto::envoy::service::discovery::v3::aggregated_discovery_service_client::AggregatedDiscoveryServiceClient;
use crate::proto::envoy::service::discovery::v3::discovery_request::{Node, Status};
use crate::proto::envoy::service::discovery::v3::{DiscoveryRequest, DiscoveryResponse};
use crate::proto::ratelimit::config::ratelimit::v3::{RateLimitConfig, RateLimitDescriptor};
use crate::protocol::{TimeUnit, structs};
use crate::store::TlsFiles;

const RESOURCE_TYPE: &str = "type.googleapis.com/ratelimit.config.ratelimit.v3.RateLimitConfig";
const MAX_RESPONSE_BYTES: usize = 64 << 20;
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub struct XdsSettings {
    /// `HOST:PORT`.
    pub server: String,
    pub tls: Option<TlsFiles>,
    /// The name that the server's certificate has, if not its host's.
    pub server_name: Option<String>,
    pub node: String,
    pub node_metadata: Vec<(String, String)>,
    pub headers: Vec<(String, String)>,
}

pub struct Xds {
    settings: XdsSettings,
    descriptor_settings: DescriptorSettings,
    stream: Option<(
        mpsc::UnboundedSender<DiscoveryRequest>,
        Streaming<DiscoveryResponse>,
    )>,
    /// The last versions that were accepted and rejected.
    accepted: String,
    rejected: Option<String>,
}

impl Xds {
    pub fn new(settings: XdsSettings, descriptor_settings: DescriptorSettings) -> Self {
        Self {
            settings,
            descriptor_settings,
            stream: None,
            accepted: String::new(),
            rejected: None,
        }
    }

    /// The next policy that the server sends, or why it was rejected. It reconnects by itself.
    pub async fn next(&mut self) -> Result<Ruleset, String> {
        let mut pause = SHORTEST_PAUSE;
        loop {
            match self.receive().await {
                // A server may answer a rejection with the same again.
                Ok(response) if self.rejected.as_ref() == Some(&response.version_info) => {
                    tokio::time::sleep(Duration::from_secs(1)).await;
                    if let Ok(policy) = self.judge(response) {
                        return Ok(policy);
                    }
                }
                Ok(response) => return self.judge(response),
                Err(error) => {
                    let cause = crate::telemetry::root_cause(&*error);
                    tracing::warn!(
                        server = self.settings.server,
                        cause,
                        "no stream from the xDS server; the last policy holds"
                    );
                    self.stream = None;
                    tokio::time::sleep(pause).await;
                    pause = LONGEST_PAUSE.min(2 * pause);
                }
            }
        }
    }

    async fn receive(&mut self) -> Result<DiscoveryResponse, Box<dyn Error>> {
        let (_, responses) = match self.stream.take() {
            Some(stream) => self.stream.insert(stream),
            None => {
                let stream = self.open().await?;
                self.stream.insert(stream)
            }
        };
        loop {
            let response = responses
                .message()
                .await?
                .ok_or("the server ended the stream")?;
            if response.type_url == RESOURCE_TYPE {
                return Ok(response);
            }
        }
    }

    async fn open(
        &self,
    ) -> Result<
        (
            mpsc::UnboundedSender<DiscoveryRequest>,
            Streaming<DiscoveryResponse>,
        ),
        Box<dyn Error>,
    > {
        let XdsSettings {
            server,
            tls,
            server_name,
            headers,
            ..
        } = &self.settings;
        let url = format!(
            "http{}://{}",
            if tls.is_some() { "s" } else { "" },
            server.trim_start_matches("dns:///")
        );
        let mut endpoint = Endpoint::from_shared(url)?
            .connect_timeout(LONGEST_PAUSE)
            .tcp_keepalive(Some(Duration::from_secs(15)));
        if let Some(TlsFiles {
            authority,
            identity,
        }) = tls
        {
            let mut config = match authority {
                Some(path) => {
                    ClientTlsConfig::new().ca_certificate(Certificate::from_pem(fs::read(path)?))
                }
                None => ClientTlsConfig::new().with_native_roots(),
            };
            if let Some((certificate, key)) = identity {
                config =
                    config.identity(Identity::from_pem(fs::read(certificate)?, fs::read(key)?));
            }
            endpoint = endpoint.tls_config(
                server_name
                    .iter()
                    .fold(config, |config, name| config.domain_name(name)),
            )?;
        }
        let mut metadata = MetadataMap::new();
        for (name, value) in headers {
            metadata.append(MetadataKey::from_bytes(name.as_bytes())?, value.parse()?);
        }
        let (requests, mut outgoing) = mpsc::unbounded_channel();
        // A new server may number its versions afresh, so the first request names none.
        requests.send(DiscoveryRequest {
            version_info: String::new(),
            ..self.request(String::new(), None)
        })?;
        let call = tonic::Request::from_parts(
            metadata,
            Default::default(),
            futures_util::stream::poll_fn(move |task| outgoing.poll_recv(task)),
        );
        let mut client = AggregatedDiscoveryServiceClient::new(endpoint.connect().await?)
            .max_decoding_message_size(MAX_RESPONSE_BYTES);
        Ok((
            requests,
            client.stream_aggregated_resources(call).await?.into_inner(),
        ))
    }

    fn request(&self, response_nonce: String, rejection: Option<String>) -> DiscoveryRequest {
        let metadata = self
            .settings
            .node_metadata
            .iter()
            .map(|(name, value)| (name.clone(), json!(value)));
        DiscoveryRequest {
            version_info: self.accepted.clone(),
            node: Some(Node {
                id: self.settings.node.clone(),
                metadata: Some(structs::from_json(metadata.collect())),
            }),
            type_url: RESOURCE_TYPE.to_owned(),
            response_nonce,
            error_detail: rejection.map(|message| Status {
                code: tonic::Code::InvalidArgument.into(),
                message,
            }),
        }
    }

    /// A response replaces every domain, or none.
    fn judge(&mut self, response: DiscoveryResponse) -> Result<Ruleset, String> {
        let mut builder = RulesetBuilder::new(self.descriptor_settings.clone());
        let added = response.resources.iter().try_for_each(|resource| {
            let config =
                RateLimitConfig::decode(&resource.value[..]).map_err(|error| error.to_string())?;
            let document =
                json!({ "domain": config.domain, "descriptors": written(&config.descriptors) });
            let raw = serde_json::from_value(document).map_err(|error| error.to_string())?;
            builder
                .add_descriptors(config.domain, raw)
                .map_err(|cause| format!("{}: {cause}", config.name))
        });
        self.rejected = added.is_err().then(|| response.version_info.clone());
        if added.is_ok() {
            self.accepted = response.version_info;
        }
        if let Some((requests, _)) = &self.stream {
            // If the stream has ended, the next read says so.
            let _ = requests.send(self.request(response.nonce, added.clone().err()));
        }
        added.map(|()| builder.finish())
    }
}

/// As a file would have it.
fn written(descriptors: &[RateLimitDescriptor]) -> Vec<Value> {
    let nodes = descriptors.iter().map(|node| {
        let limit = node.rate_limit.as_ref().map(|limit| {
            json!({
                "unit": TimeUnit::numbered(limit.unit).map(TimeUnit::name),
                "requests_per_unit": limit.requests_per_unit,
                "unlimited": limit.unlimited,
                "name": limit.name,
                "replaces": limit.replaces.iter().map(|other| json!({ "name": other.name })).collect::<Vec<_>>(),
            })
        });
        json!({
            "key": node.key,
            "value": node.value,
            "rate_limit": limit,
            "descriptors": written(&node.descriptors),
            "shadow_mode": node.shadow_mode,
            "detailed_metric": node.detailed_metric,
            "quota_mode": node.quota_mode,
            "metadata": serde_json::to_value(&node.metadata).ok(),
        })
    });
    nodes.collect()
}
