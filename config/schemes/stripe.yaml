# The shape of Stripe's published limits. Send `tenant`, `method` and `path`, `mode: sandbox` for a
# call that is not live, and `subscription` when an invoice is created. Stripe does not publish its
# concurrency limits, so those figures are ours.
domain: stripe
headers: [stripe]

# An endpoint is a route and a resource, so each has its own count without being listed here.
routes:
  - { name: list, match: "GET /{version}/{resource}" }
  - { name: create, match: "/{version}/{resource}" }
  - { name: read, match: "GET /{version}/{resource}/{object}/{*action}" }
  - { name: update, match: "/{version}/{resource}/{object}/{*action}" }

# A limit per `mode` would skip the calls that send none, so each mode has limits of its own.
limits:
  - { name: live, per: [tenant], unless: { mode: sandbox }, window: 100/s, reason: global-rate }
  - { name: endpoint-rate, per: [tenant, route, resource], unless: { mode: sandbox }, window: 25/s }
  - { name: global-concurrency, per: [tenant], unless: { mode: sandbox }, concurrent: 50 }
  - { name: endpoint-concurrency, per: [tenant, route, resource], unless: { mode: sandbox }, concurrent: 20 }

  # A sandbox's rate as a whole is no more than one endpoint's.
  - { name: sandbox, per: [tenant], when: { mode: sandbox }, window: 25/s, reason: global-rate }
  - { name: sandbox-concurrency, per: [tenant], when: { mode: sandbox }, concurrent: 50, reason: global-concurrency }
  - { name: sandbox-endpoint-concurrency, per: [tenant, route, resource], when: { mode: sandbox }, concurrent: 20, reason: endpoint-concurrency }

  # Calls that match no route count as one more endpoint.
  - { name: other-rate, per: [tenant, route], routes: [other], window: 25/s, reason: endpoint-rate }
  - { name: other-concurrency, per: [tenant, route], routes: [other], concurrent: 20, reason: endpoint-concurrency }

  - { name: object-updates, per: [tenant, object], routes: [update], when: { resource: payment_intents }, window: 1000/h, reason: resource-specific }
  - { name: invoices, per: [tenant, subscription], routes: [create], when: { resource: invoices }, window: 10/min, reason: resource-specific }

  # Each transaction earns 500 reads over a rolling 30 days, and everyone has at least 10,000.
  - name: transactions
    per: [tenant]
    routes: [create]
    when: { resource: payment_intents }
    unless: { mode: sandbox }
    quota: unlimited/30d
    outcome: { status: 2xx }
  - name: reads
    per: [tenant]
    when: { method: GET }
    unless: { mode: sandbox }
    quota: 10000/30d
    earn: { each: 500, from: transactions }
    reason: resource-specific
