# The shape of Shopify's published limits: a leaky bucket for each app in each store, sized by the
# store's plan. Send `app`, `store`, `plan` and `path`. For GraphQL send the query's requested cost
# as `points`, and finish with its actual cost.
#
# Shopify publishes no limit for a call without an app or a store, since it serves no such call. No
# limit here applies to one either. If your gateway could let one through, refuse it with this limit:
#   - { name: unidentified, deny: true, unless: { app: { present: true }, store: { present: true } } }
domain: shopify

routes:
  - { name: graphql, match: "/admin/api/{version}/graphql.json" }
  - { name: rest, match: "/admin/{*resource}" }

limits:
  - { name: rest, per: [app, store], routes: [rest, other], rate: 2/s, burst: 40 }
  - { name: graphql, per: [app, store], routes: [graphql], rate: 100/s, burst: 2000, counts: points, reserve: 1000, max_per_call: 1000 }

plans:
  standard: {}
  advanced: { rest: { rate: 4/s, burst: 80 }, graphql: { rate: 200/s, burst: 4000 } }
  plus: { rest: { rate: 20/s, burst: 400 }, graphql: { rate: 1000/s, burst: 20000 } }
default_plan: standard
