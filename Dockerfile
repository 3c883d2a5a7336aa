FROM rust:1-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin weir && strip target/release/weir

FROM debian:bookworm-slim
# For webhooks and Redis over TLS.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/target/release/weir /usr/local/bin/weir
# Under this name weir reads envoyproxy/ratelimit's environment.
RUN ln -s /usr/local/bin/weir /bin/ratelimit

# A number, so that Kubernetes can verify `runAsNonRoot`.
USER 65532:65532
ENV WEIR_GRPC=0.0.0.0:8081 WEIR_HTTP=0.0.0.0:8080 WEIR_ADMIN=0.0.0.0:6070
EXPOSE 8081 8080 6070
# No ENTRYPOINT, so that a `command: /bin/ratelimit` works in Compose as it does in Kubernetes.
CMD ["weir", "serve", "--config", "/etc/weir/policy"]
