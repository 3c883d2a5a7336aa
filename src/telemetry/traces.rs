//! A span for each call whose caller is tracing it, sent over OTLP.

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

static TRACER: OnceLock<SdkTracer> = OnceLock::new();

/// Shutting the provider down sends the spans that are left.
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

pub fn traced<B, F: Future, S: FnOnce(http::Request<B>) -> F>(
    call: http::Request<B>,
    serve: S,
) -> impl Future<Output = F::Output> + use<B, F, S> {
    match TRACER
        .get()
        .and_then(|tracer| continued(tracer, call.headers()))
    {
        None => Either::Left(serve(call)),
        Some(context) => Either::Right(serve(call).with_context(context)),
    }
}

fn continued(tracer: &SdkTracer, headers: &http::HeaderMap) -> Option<Context> {
    let text = |name: &str| {
        Some((
            name.to_owned(),
            headers.get(name)?.to_str().ok()?.to_owned(),
        ))
    };
    let carried: std::collections::HashMap<_, _> = [text("traceparent")?]
        .into_iter()
        .chain(text("tracestate"))
        .collect();
    let parent = TraceContextPropagator::new().extract(&carried);
    let is_sampled = parent.span().span_context().is_sampled();
    is_sampled.then(|| {
        parent.with_span(
            tracer
                .span_builder("weir")
                .with_kind(SpanKind::Server)
                .start_with_context(tracer, &parent),
        )
    })
}

/// Names from the policy only, never a caller's text.
pub fn describe_span(decision: &Decision) {
    if TRACER.get().is_none() {
        return;
    }
    let refusal = decision.refusal.as_ref();
    let texts = [
        ("weir.domain", decision.domain.map(|domain| &*domain.name)),
        ("weir.route", decision.route.map(|route| &*route.name)),
        ("weir.result", Some(decision.result())),
        (
            "weir.limit",
            refusal
                .and_then(|refusal| refusal.limit)
                .map(|limit| &*limit.name),
        ),
    ];
    get_active_span(|span| {
        span.set_attributes(
            texts
                .into_iter()
                .filter_map(|(key, text)| Some(KeyValue::new(key, text?.to_owned()))),
        );
        span.set_attribute(KeyValue::new("weir.degraded", decision.degraded));
    });
}
