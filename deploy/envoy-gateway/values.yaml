# Values for Envoy Gateway's own Helm chart. It starts /bin/ratelimit in this image, and sends it the
# rules of each BackendTrafficPolicy over xDS.
config:
  envoyGateway:
    provider:
      type: Kubernetes
      kubernetes:
        rateLimitDeployment:
          container: { image: "weir:0.1.0" }
    rateLimit:
      backend:
        type: Redis
        redis: { url: "redis.redis.svc.cluster.local:6379" }
