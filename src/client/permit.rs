//! The result of a check that passed, which finishes the call when the caller is done.

use std::fmt::{self, Display};
use std::mem::take;
use std::time::Duration;

use http::HeaderMap;
use tokio::runtime::Handle;
use tonic::Status;

use super::call::Call;
use super::transport::{Transport, header_map};
use crate::proto::weir::v1::{CheckResponse, FinishRequest, RenewRequest};

/// A call that may go ahead. Dropping it finishes the call in the background.
pub struct Permit {
    /// `None` once the call is finished, or if weir gave no ticket because it needs no finish.
    open: Option<OpenCall>,
    headers: HeaderMap,
    delay: Duration,
    /// The real amounts and the status, which are sent with the finish.
    reported: Call,
}

/// A call for which weir expects a finish.
struct OpenCall {
    transport: Transport,
    ticket: String,
}

impl OpenCall {
    async fn finish(self, reported: Call) -> Result<(), Status> {
        let request = FinishRequest {
            ticket: self.ticket,
            attributes: reported.into_attributes(),
        };
        self.transport.finish(request).await?;
        Ok(())
    }
}

impl Permit {
    pub(super) fn new(transport: Transport, answer: CheckResponse) -> Self {
        let ticket = answer.ticket;
        Self {
            open: (!ticket.is_empty()).then_some(OpenCall { transport, ticket }),
            headers: header_map(answer.headers),
            delay: Duration::from_millis(answer.delay_ms),
            reported: Call::new(),
        }
    }

    /// The headers to add to the response.
    pub fn headers(&self) -> &HeaderMap {
        &self.headers
    }

    /// How far off the call's turn was when it was decided.
    pub fn delay(&self) -> Duration {
        self.delay
    }

    /// Notes a real amount, or the `status`, for the finish.
    pub fn report(&mut self, key: &str, value: impl Display) {
        self.reported = take(&mut self.reported).with(key, value);
    }

    pub(super) fn report_all(&mut self, amounts: Call) {
        self.reported.merge(amounts);
    }

    /// Holds the call's slots for as long again.
    pub async fn renew(&self) -> Result<(), Status> {
        if let Some(open) = &self.open {
            let request = RenewRequest {
                ticket: open.ticket.clone(),
            };
            open.transport.renew(request).await?;
        }
        Ok(())
    }

    /// Finishes the call as dropping the permit would, but waits for weir's answer.
    pub async fn finish(mut self) -> Result<(), Status> {
        match self.open.take() {
            Some(open) => open.finish(take(&mut self.reported)).await,
            None => Ok(()),
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let Some(open) = self.open.take() else {
            return;
        };
        // Without a runtime nothing can be sent, and the call's slots lapse after their hold.
        let Ok(runtime) = Handle::try_current() else {
            return;
        };
        let reported = take(&mut self.reported);
        runtime.spawn(async move {
            if let Err(status) = open.finish(reported).await {
                tracing::warn!(cause = status.message(), "a call could not be finished");
            }
        });
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permit")
            .field("headers", &self.headers)
            .field("delay", &self.delay)
            .finish_non_exhaustive()
    }
}
