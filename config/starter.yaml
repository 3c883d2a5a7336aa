# yaml-language-server: $schema=weir.schema.json
domain: api # the name that callers send

# Count, and record who would be refused, but refuse nobody. Once the figures below fit your
# traffic, change this to `enforce`.
mode: observe

routes: # the most specific match wins, and the rest is `other`
  - { name: login, match: POST /login }
  - { name: search, match: GET /search, cost: 5 }

limits: # every limit that applies is charged, all or none
  # Each tenant gets a steady rate, and room for a burst.
  - { name: tenant-rate, per: [tenant], rate: 50/s, burst: 100 }
  # Callers without a tenant are counted by their address.
  - { name: anonymous, per: [remote_address], unless: { tenant: { present: true } }, window: 300/min }
  - { name: logins, per: [remote_address], routes: [login], window: 10/min }
  # Without `per`, a limit guards the service as a whole.
  - { name: capacity, rate: 5000/s }
