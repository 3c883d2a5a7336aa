//! One open stream to the management server.

use std::error::Error;
use std::time::Duration;
use std::{fs, io};

use tokio::sync::mpsc;
use tonic::Streaming;
use tonic::metadata::MetadataKey;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};

use super::settings::XdsSettings;
use crate::proto::envoy::service::discovery::v3::aggregated_discovery_service_client::AggregatedDiscoveryServiceClient;
use crate::proto::envoy::service::discovery::v3::{DiscoveryRequest, DiscoveryResponse};
use crate::store::TlsFiles;

const MAX_RESPONSE_BYTES: usize = 64 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const KEEPALIVE_PERIOD: Duration = Duration::from_secs(15);

pub struct Stream {
    requests: mpsc::UnboundedSender<DiscoveryRequest>,
    responses: Streaming<DiscoveryResponse>,
}

impl Stream {
    /// A server may hold back its response's head until it has a request, so the first goes with
    /// the call.
    pub async fn open(
        settings: &XdsSettings,
        first: DiscoveryRequest,
    ) -> Result<Self, Box<dyn Error>> {
        let (requests, mut outgoing) = mpsc::unbounded_channel();
        requests.send(first)?;
        let outgoing = futures_util::stream::poll_fn(move |task| outgoing.poll_recv(task));
        let mut call = tonic::Request::new(outgoing);
        for (name, value) in &settings.headers {
            let name = MetadataKey::from_bytes(name.as_bytes())?;
            call.metadata_mut().append(name, value.parse()?);
        }

        let endpoint = endpoint(settings)?;
        let channel = endpoint.connect().await?;
        let mut client = AggregatedDiscoveryServiceClient::new(channel)
            .max_decoding_message_size(MAX_RESPONSE_BYTES);
        let responses = client.stream_aggregated_resources(call).await?.into_inner();
        Ok(Self {
            requests,
            responses,
        })
    }

    pub fn send(&self, request: DiscoveryRequest) {
        // If the stream has ended, the next read says so.
        let _ = self.requests.send(request);
    }

    pub async fn receive(&mut self) -> Result<DiscoveryResponse, Box<dyn Error>> {
        let response = self.responses.message().await?;
        Ok(response.ok_or("the server ended the stream")?)
    }
}

fn endpoint(settings: &XdsSettings) -> Result<Endpoint, Box<dyn Error>> {
    let scheme = if settings.tls.is_some() {
        "https"
    } else {
        "http"
    };
    // Go's gRPC takes this prefix for a host that DNS resolves.
    let address = settings.server.trim_start_matches("dns:///");
    let endpoint = Endpoint::from_shared(format!("{scheme}://{address}"))?
        .connect_timeout(CONNECT_TIMEOUT)
        .tcp_keepalive(Some(KEEPALIVE_PERIOD));
    let Some(files) = &settings.tls else {
        return Ok(endpoint);
    };
    let mut config = tls_config(files)?;
    if let Some(name) = &settings.server_name {
        config = config.domain_name(name);
    }
    Ok(endpoint.tls_config(config)?)
}

/// The files are read for each stream, so that a reconnection takes renewed certificates.
fn tls_config(files: &TlsFiles) -> io::Result<ClientTlsConfig> {
    let mut config = match &files.authority {
        Some(path) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(fs::read(path)?)),
        None => ClientTlsConfig::new().with_native_roots(),
    };
    if let Some((certificate, key)) = &files.identity {
        config = config.identity(Identity::from_pem(fs::read(certificate)?, fs::read(key)?));
    }
    Ok(config)
}
