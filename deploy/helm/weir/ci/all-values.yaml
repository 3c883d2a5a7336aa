# Turns every option on, for scripts/check-deploy.
image: { tag: edge, pullSecrets: [{ name: pull }] }
redis: { url: "redis://redis" }
secrets:
  redisPassword: { name: redis }
  adminToken: { name: weir }
  secret: { name: weir }
env: [{ name: WEIR_LOG_FORMAT, value: json }]
autoscaling: { enabled: true }
serviceMonitor: { enabled: true, labels: { release: prometheus } }
podAnnotations: { team: edge }
nodeSelector: { kubernetes.io/os: linux }
tolerations: [{ key: edge, operator: Exists }]
