image:
  repository: weir
  tag: "" # the chart's appVersion by default
  pullPolicy: IfNotPresent
  pullSecrets: []

# Text, not a map: Helm would turn large counts into floats. A change restarts nothing.
policy: |
  domain: api
  mode: observe
  limits:
    - { name: per-address, per: [remote_address], window: 300/min }

redis:
  # Such as redis://HOST. Without it weir counts in memory, so the chart allows only one replica.
  url: ""

# Keys of Secrets that you make. One without a name is not used.
secrets:
  redisPassword: { name: "", key: redis-password }
  adminToken: { name: "", key: admin-token } # the admin API is off without it
  secret: { name: "", key: secret } # for --secret-file

# Further WEIR_* variables, as in a container's `env`.
env: []

replicas: 1
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 10
  cpuPercent: 60
disruptionBudget:
  enabled: true
  maxUnavailable: 1
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}

# No CPU limit: a throttled replica misses its callers' deadlines.
resources:
  requests: { cpu: 500m, memory: 128Mi }
  limits: { memory: 512Mi }
podAnnotations: {}
nodeSelector: {}
tolerations: []
