http:
  routers:
    api: { rule: "PathPrefix(`/`)", service: app, middlewares: [weir, quota-headers] }
  middlewares:
    weir:
      forwardAuth:
        address: http://127.0.0.1:8080/v1/auth/api
        trustForwardHeader: false
        authResponseHeaders: &quota [RateLimit, RateLimit-Policy, X-RateLimit-Warning]
    # forwardAuth can put weir's headers only on the request, so this moves them to the response.
    quota-headers:
      plugin: { quotaheaders: { headers: *quota } }
  services:
    app:
      loadBalancer: { servers: [{ url: "http://127.0.0.1:8000" }] }
