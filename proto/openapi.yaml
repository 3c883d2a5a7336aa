openapi: 3.1.0
info:
  title: weir
  version: "1"
  description: The calls for apps, on the HTTP port, and the admin API. Errors are problem+json.
servers:
  - { url: "http://127.0.0.1:6070", description: The admin port }
security: [{ adminToken: [] }, {}]

paths:
  /v1/check:
    servers: &http [{ url: "http://127.0.0.1:8080", description: The HTTP port }]
    post:
      operationId: check
      summary: Decide a call and charge it. The response carries the headers to emit.
      security: []
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [domain]
              properties:
                domain: { type: string }
                attributes: &attributes { $ref: "#/components/schemas/Attributes" }
                hits: { type: integer, minimum: 0, default: 1, description: Multiplies the route's cost. }
                max_delay_ms: { type: integer, minimum: 0, description: The longest delay that the app will take. }
      responses:
        "200":
          description: The call may pass.
          content: { application/json: { schema: { $ref: "#/components/schemas/Decision" } } }
        "429": &refusal
          description: The call is refused.
          content: { application/problem+json: { schema: { $ref: "#/components/schemas/Refusal" } } }
        "503": *refusal
        default: &problem { $ref: "#/components/responses/Problem" }
  /v1/finish:
    servers: *http
    post:
      operationId: finish
      summary: Free a call's slots and settle its amounts.
      security: []
      requestBody:
        required: true
        content:
          application/json:
            schema: { type: object, required: [ticket], properties: { ticket: { type: string }, attributes: *attributes } }
      responses:
        "200":
          description: Finished, now or before.
          content:
            application/json:
              schema:
                type: object
                required: [repeated, limits]
                properties:
                  repeated: { type: boolean }
                  ignored: { type: array, items: { type: string }, description: The attributes that could not be read. Their estimates stay charged. }
                  limits: &limits { type: array, items: { $ref: "#/components/schemas/LimitStatus" } }
        default: *problem
  /v1/renew:
    servers: *http
    post:
      operationId: renew
      summary: Hold a call's slots, and keep its ticket open, for as long again.
      security: []
      requestBody:
        required: true
        content:
          application/json:
            schema: { type: object, required: [ticket], properties: { ticket: { type: string } } }
      responses: { "200": { description: Renewed. }, default: *problem }
  /v1/charge:
    servers: *http
    post:
      operationId: charge
      summary: Count the amounts given, past the limit if need be.
      security: []
      requestBody: &amounts
        required: true
        content:
          application/json:
            schema: { type: object, required: [domain, attributes], properties: { domain: { type: string }, attributes: *attributes } }
      responses: &amended
        "200":
          description: The limits that changed.
          content: { application/json: { schema: { type: object, required: [limits], properties: { limits: *limits } } } }
        default: *problem
  /v1/refund:
    servers: *http
    post:
      operationId: refund
      summary: Return the amounts given, up to a full allowance.
      security: []
      requestBody: *amounts
      responses: *amended
  /v1/utilisation:
    servers: *http
    post:
      operationId: reportUtilisation
      summary: Set the figure by which a utilisation limit sheds.
      security: []
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [domain, limit, utilisation]
              properties:
                domain: { type: string }
                limit: { type: string }
                utilisation: { type: number, minimum: 0, maximum: 1 }
                ttl_ms: { type: integer, minimum: 0, default: 10000 }
                attributes: *attributes
      responses: { "200": { description: Stored. }, default: *problem }

  /v1/status:
    get:
      operationId: showStatus
      summary: How this replica is doing.
      responses:
        "200":
          description: Its state.
          content:
            application/json:
              schema:
                type: object
                properties:
                  version: { type: string }
                  replicas: { type: integer }
                  store_fault: { type: [string, "null"] }
                  store_may_evict: { type: boolean }
                  reload_failure: { type: [string, "null"] }
        default: *problem
  /v1/domains:
    get:
      operationId: listDomains
      summary: The domains of the loaded policy.
      responses:
        "200":
          description: Their names.
          content:
            application/json:
              schema: { type: object, properties: { domains: { type: array, items: { type: string } } } }
        default: *problem
  /v1/domains/{domain}/tenants/{tenant}:
    parameters:
      - &domain { name: domain, in: path, required: true, schema: { type: string } }
      - &tenant { name: tenant, in: path, required: true, schema: { type: string } }
    get:
      operationId: showTenant
      summary: A tenant's run-time settings and keys, and the terms that result.
      responses:
        "200":
          description: The tenant.
          content: { application/json: { schema: { $ref: "#/components/schemas/Tenant" } } }
        default: *problem
  /v1/domains/{domain}/tenants/{tenant}/plan:
    parameters: [*domain, *tenant]
    put:
      operationId: setPlan
      summary: Set a tenant's plan and calendar. What is left out comes from the policy.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties:
                plan: { type: string }
                time_zone: { type: string, examples: [Europe/Berlin] }
                billing_day: { type: integer, minimum: 1, maximum: 31 }
                expires_at: &expires_at { type: string, format: date-time }
                expires_in: &expires_in { type: string, examples: [2h] }
      responses: &stored
        "204": { description: Stored. Every replica applies it within 2 s. }
        default: *problem
    delete: { operationId: removePlan, summary: Go back to the policy's plan and calendar., responses: *stored }
  /v1/domains/{domain}/tenants/{tenant}/overrides/{limit}:
    parameters: [*domain, *tenant, { name: limit, in: path, required: true, schema: { type: string } }]
    put:
      operationId: setOverride
      summary: Give a tenant other figures for a limit.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [value]
              properties:
                value:
                  type: [string, integer, object]
                  description: As under a plan in the policy.
                  examples: [1000/s, unlimited, { rate: 1000/s, burst: 2000 }]
                expires_at: *expires_at
                expires_in: *expires_in
      responses: *stored
    delete: { operationId: removeOverride, summary: Go back to the policy's figures., responses: *stored }
  /v1/domains/{domain}/tenants/{tenant}/usage:
    parameters: [*domain, *tenant]
    get:
      operationId: showUsage
      summary: A tenant's usage, free of charge and without capacity limits.
      responses:
        "200":
          description: One entry for each limit, or for each of its routes.
          content: { application/json: { schema: { $ref: "#/components/schemas/Usage" } } }
        default: *problem
  /v1/domains/{domain}/keys:
    parameters: [*domain]
    post:
      operationId: setKeys
      summary: Give keys to tenants, or revoke them. All are stored or none.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: array
              maxItems: 1000
              items:
                type: object
                required: [digest, tenant]
                properties:
                  digest: &digest { type: string, pattern: "^sha256:[0-9a-fA-F]{64}$" }
                  tenant: { type: string }
                  plan: { type: string }
                  revoked: { type: boolean }
                  expires_at: *expires_at
                  expires_in: *expires_in
      responses: *stored
  /v1/domains/{domain}/keys/{digest}:
    parameters: [*domain, { name: digest, in: path, required: true, schema: *digest }]
    delete: { operationId: removeKey, summary: Forget a key that was set at run time., responses: *stored }
  /v1/domains/{domain}/usage:
    parameters: [*domain]
    get:
      operationId: exportUsage
      summary: The quota usage and overage of all tenants that have any.
      parameters:
        - { name: period, in: query, schema: { enum: [current, last], default: current } }
        - { name: format, in: query, schema: { enum: [json, csv], default: json } }
      responses:
        "200":
          description: One row for each tenant and quota, sorted by tenant.
          content:
            text/csv: { schema: { type: string } }
            application/json:
              schema:
                type: array
                items:
                  allOf: [&period { $ref: "#/components/schemas/Period" }]
                  properties:
                    tenant: { type: string }
                    plan: &text_or_null { type: [string, "null"] }
                    limit: { type: string }
                    route: *text_or_null
                    quota: &count_or_null { type: [integer, "null"] }
        default: *problem
  /v1/domains/{domain}/explain:
    parameters: [*domain]
    post:
      operationId: explain
      summary: What the policy makes of a call, free of charge.
      requestBody:
        required: true
        content:
          application/json:
            schema: { type: object, properties: { attributes: *attributes } }
      responses:
        "200":
          description: >-
            The call's route, cost, plan and priority, the attributes that are `unread`, and `limits`.
            Each of those has `counts` and `remaining` if it applies, and otherwise `why_not`.
        default: *problem
  /v1/domains/{domain}/reset:
    parameters: [*domain]
    post:
      operationId: reset
      summary: Empty the counters that the attributes pick out.
      requestBody:
        required: true
        content:
          application/json:
            schema: { type: object, properties: { attributes: *attributes, limit: { type: string } } }
      responses:
        "200":
          description: The limits that were reset.
          content:
            application/json:
              schema: { type: object, properties: { reset: { type: array, items: { type: string } } } }
        default: *problem

components:
  securitySchemes:
    adminToken: { type: http, scheme: bearer }
  responses:
    Problem:
      description: The call failed.
      content: { application/problem+json: { schema: { $ref: "#/components/schemas/Problem" } } }
  schemas:
    Attributes:
      type: object
      additionalProperties: { type: [string, number, boolean, "null"] }
    LimitStatus:
      type: object
      required: [name, limit, remaining, reset]
      properties:
        name: { type: string }
        limit: { type: integer }
        remaining: { type: integer }
        reset: { type: integer, description: Seconds until more room appears. }
        warning: { type: boolean, description: A soft quota has been reached. }
    Decision:
      type: object
      required: [allowed, limits]
      properties:
        allowed: { type: boolean }
        limits: *limits
        delay_ms: { type: integer, description: Wait this long before doing the work. }
        ticket: { type: string, description: Hand it to /v1/finish when the work ends. }
        degraded: { type: boolean, description: "The store failed, so the route's on_failure decided." }
    Problem:
      type: object
      required: [title, status, detail]
      properties:
        type: { type: string }
        title: { type: string }
        status: { type: integer }
        detail: { type: string }
        reason: { type: string }
    Refusal:
      allOf: [{ $ref: "#/components/schemas/Problem" }, { $ref: "#/components/schemas/Decision" }]
      properties:
        limit: { type: string }
        violated-policies: { type: array, items: { type: string } }
        retry_after: { type: integer, description: Seconds. Absent if waiting cannot help. }
    Period:
      type: object
      properties:
        start: &time_or_null { type: [string, "null"], format: date-time }
        end: *time_or_null
        used: { type: integer, description: Overage included. }
        overage: { type: integer }
    Usage:
      type: object
      properties:
        tenant: { type: string }
        plan: *text_or_null
        limits:
          type: array
          items:
            type: object
            properties:
              name: { type: string }
              route: *text_or_null
              kind: { enum: [rate, window, quota, concurrent] }
              allows: { type: string }
              limit: *count_or_null
              remaining: *count_or_null
              reset: { type: integer }
              current: *period
              last: { oneOf: [*period, { type: "null" }] }
    Tenant:
      type: object
      properties:
        tenant: { type: string }
        plan: { type: [object, "null"], description: What was set at run time. }
        overrides: { type: object, description: By limit. }
        keys:
          type: array
          items:
            type: object
            properties:
              digest: *digest
              plan: *text_or_null
              revoked: { type: boolean }
              expires_at: *time_or_null
              source: { enum: [file, override] }
        terms:
          type: object
          properties:
            plan: *text_or_null
            time_zone: { type: string }
            billing_day: { type: integer }
            limits:
              type: array
              items:
                type: object
                properties:
                  name: { type: string }
                  allows: { type: string }
                  source: &source { enum: [limit, plan, tenant, override] }
                  layers:
                    type: array
                    description: Weakest first.
                    items: { type: object, properties: { source: *source, allows: { type: string } } }
