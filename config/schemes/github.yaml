# The shape of GitHub's published limits. Send `user` if signed in, `remote_address`, `method` and
# `path`, and for GraphQL the query's `points` and `nodes`. Finish with `cpu_ms`.
domain: github
headers: [github]
attributes: { user: name }

routes: # reads cost 1 and writes 5
  - { name: read-issues, match: "GET /repos/{owner}/{repo}/issues/{*rest}" }
  - { name: write-issues, match: "/repos/{owner}/{repo}/issues/{*rest}", cost: 5 }
  - { name: read-repo, match: "GET /repos/{owner}/{repo}" }
  - { name: write-repo, match: "/repos/{owner}/{repo}", cost: 5 }
  - { name: graphql, match: POST /graphql }

limits:
  - { name: core, per: [user], unless: { route: graphql }, window: 5000/h, style: fixed, counts: requests }
  - { name: anonymous, per: [remote_address], unless: { user: { present: true } }, window: 60/h, style: fixed, counts: requests }
  - { name: endpoint-points, per: [user, route], unless: { route: graphql }, window: 900/min }
  - { name: in-flight, per: [user], concurrent: 100 }
  - { name: cpu, per: [user], window: 90000/min, counts: cpu_ms, reserve: 10 }
  - { name: content-minute, per: [user], routes: [write-issues], when: { method: POST }, window: 80/min, counts: requests }
  - { name: content-hour, per: [user], routes: [write-issues], when: { method: POST }, window: 500/h, counts: requests }
  - { name: graphql, per: [user], routes: [graphql], window: 5000/h, style: fixed, counts: points, reserve: 1 }
  - { name: graphql-nodes, per: [user], routes: [graphql], quota: unlimited/day, counts: nodes, max_per_call: 500000, settle: false }
