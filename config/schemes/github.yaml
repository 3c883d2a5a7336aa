# The shape of GitHub's published limits. Send `user` if signed in, `remote_address`, `method` and
# `path`, and for GraphQL the query's `points` and `nodes`. Finish with `cpu_ms`.
domain: github
headers: [github]
attributes: { user: name }

# An endpoint is a route and a resource, so each has its own count without being listed here.
routes: # reads cost 1 and writes 5
  - { name: read, match: "/{resource}/{*rest}" }
  - { name: write, match: "POST,PUT,PATCH,DELETE /{resource}/{*rest}", cost: 5 }
  - { name: read-in-repo, match: "/repos/{owner}/{repo}/{resource}/{*rest}" }
  - { name: write-in-repo, match: "POST,PUT,PATCH,DELETE /repos/{owner}/{repo}/{resource}/{*rest}", cost: 5 }
  - { name: graphql, match: POST /graphql }

limits:
  - { name: core, per: [user], unless: { route: graphql }, window: 5000/h, style: fixed, counts: requests }
  - { name: anonymous, per: [remote_address], unless: { user: { present: true } }, window: 60/h, style: fixed, counts: requests }
  - { name: endpoint-points, per: [user, route, resource], window: 900/min }
  - { name: other-points, per: [user, route], routes: [other], window: 900/min } # calls that match no route
  - { name: in-flight, per: [user], concurrent: 100 }
  - { name: cpu, per: [user], window: 90000/min, counts: cpu_ms, reserve: 10 }
  - { name: content-minute, per: [user], routes: [write-in-repo], when: { method: POST, resource: issues }, window: 80/min, counts: requests }
  - { name: content-hour, per: [user], routes: [write-in-repo], when: { method: POST, resource: issues }, window: 500/h, counts: requests }
  - { name: graphql, per: [user], routes: [graphql], window: 5000/h, style: fixed, counts: points, reserve: 1 }
  - { name: graphql-nodes, per: [user], routes: [graphql], quota: unlimited/day, counts: nodes, max_per_call: 500000, settle: false }
