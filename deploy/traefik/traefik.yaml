# Run Traefik 3 in this folder, where it finds its plugin. It goes with config/example.yaml.
global: { checkNewVersion: false, sendAnonymousUsage: false }
entryPoints:
  # Traefik drops the X-Forwarded headers of any client that is not in `forwardedHeaders.trustedIPs`.
  api: { address: ":10000" }
providers:
  file: { filename: routes.yaml }
experimental:
  localPlugins:
    quotaheaders: { moduleName: weir/quotaheaders }
