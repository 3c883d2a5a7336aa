//! Sends a span over OTLP for each call whose caller is tracing it.

use std::collections::HashMap;
use std::io;
use std::sync::OnceLock;

use futures_util::future::Either;
use opentelemetry::context::FutureExt;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{SpanKind, TraceContextExt, Tracer, TracerProvider, get_active_span};
use opentelemetry::{Context, KeyValue};
use opentelemetry_otlp::{SpanExporter, WithExportConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};

use crate::engine::Decision;

/// Empty unless tracing is on.
static TRACER: OnceLock<SdkTracer> = OnceLock::new();

/// Turns tracing on. Shut the provider down at exit, to send the spans that are left.
pub fn start_tracing(mut collector: reqwest::Url) -> io::Result<SdkTracerProvider> {
    if collector.path() == "/" {
        collector.set_path("/v1/traces");
    }
    let exporter = SpanExporter::builder()
        .with_http()
        .with_endpoint(collector)
        .build()
        .map_err(io::Error::other)?;
    let service = Resource::builder().with_service_name("weir").build();
    let provider = SdkTracerProvider::builder()
        .with_batch_exporter(exporter)
        .with_resource(service)
        .build();
    TRACER.get_or_init(|| provider.tracer("weir"));
    Ok(provider)
}

/// Serves a request, inside a span if the request carries a sampled trace.
pub fn traced<B, F: Future, S: FnOnce(http::Request<B>) -> F>(
    request: http::Request<B>,
    serve: S,
) -> impl Future<Output = F::Output> + use<B, F, S> {
    match start_span(request.headers()) {
        None => Either::Left(serve(request)),
        Some(context) => Either::Right(serve(request).with_context(context)),
    }
}

fn start_span(headers: &http::HeaderMap) -> Option<Context> {
    let tracer = TRACER.get()?;
    let header = |name| Some(headers.get(name)?.to_str().ok()?.to_owned());
    let mut trace_headers = HashMap::from([("traceparent".to_owned(), header("traceparent")?)]);
    if let Some(state) = header("tracestate") {
        trace_headers.insert("tracestate".to_owned(), state);
    }
    let parent = TraceContextPropagator::new().extract(&trace_headers);
    if !parent.span().span_context().is_sampled() {
        return None;
    }
    let span = tracer
        .span_builder("weir")
        .with_kind(SpanKind::Server)
        .start_with_context(tracer, &parent);
    Some(parent.with_span(span))
}

/// Adds a decision to the current span. It adds only names from the policy, never a caller's text.
pub fn describe_span(decision: &Decision) {
    if TRACER.get().is_none() {
        return;
    }
    let limit = decision.refusal.as_ref().and_then(|refusal| refusal.limit);
    let names = [
        ("weir.domain", decision.domain.map(|domain| &*domain.name)),
        ("weir.route", decision.route.map(|route| &*route.name)),
        ("weir.result", Some(decision.result())),
        ("weir.limit", limit.map(|limit| &*limit.name)),
    ];
    get_active_span(|span| {
        for (key, name) in names {
            if let Some(name) = name {
                span.set_attribute(KeyValue::new(key, name.to_owned()));
            }
        }
        span.set_attribute(KeyValue::new("weir.degraded", decision.degraded));
    });
}
