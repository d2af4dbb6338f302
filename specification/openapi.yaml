openapi: 3.0.3
info:
  title: haproxy-nomad
  version: "1.0"
  description: >-
    Manages the Nomad clusters whose services become HAProxy backends, and
    reports on them. The /v2 and /v3 routes follow the service discovery routes
    of those versions of the HAProxy Data Plane API, and act on the same
    sources. A trailing slash is ignored, and HEAD works wherever GET does. An
    unknown path is 404 and an unknown method 405, both with an Error.
  license:
    name: Apache-2.0
    url: https://www.apache.org/licenses/LICENSE-2.0
servers:
  # Relative to where the document is served, so that it holds under a prefix.
  - url: ..
security:
  - basic: []
tags:
  - {name: v3, description: Replies are bare.}
  - {name: v2, description: Replies to GET are wrapped in "data".}
  - {name: monitoring}

paths:
  /v3/service_discovery/nomad:
    get:
      operationId: getNomads
      tags: [v3]
      summary: List the sources
      responses:
        "200":
          description: All sources, with their defaults.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Nomads"}
        "401": {$ref: "#/components/responses/Unauthorized"}
    post:
      operationId: createNomad
      tags: [v3]
      summary: Add a source
      requestBody: {$ref: "#/components/requestBodies/Nomad"}
      responses:
        "201":
          description: The stored source, with a new id.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Nomad"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "409": {$ref: "#/components/responses/Conflict"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "415": {$ref: "#/components/responses/NotJSON"}
        "422": {$ref: "#/components/responses/Invalid"}
        "500": {$ref: "#/components/responses/Failure"}
  /v3/service_discovery/nomad/{id}:
    parameters:
      - {$ref: "#/components/parameters/ID"}
    get:
      operationId: getNomad
      tags: [v3]
      summary: Get a source
      responses:
        "200":
          description: The source, with its defaults.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Nomad"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "404": {$ref: "#/components/responses/NotFound"}
        "500": {$ref: "#/components/responses/Failure"}
    put:
      operationId: replaceNomad
      tags: [v3]
      summary: Replace a source
      requestBody: {$ref: "#/components/requestBodies/Nomad"}
      responses:
        "200":
          description: The stored source.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Nomad"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "415": {$ref: "#/components/responses/NotJSON"}
        "422": {$ref: "#/components/responses/Invalid"}
        "500": {$ref: "#/components/responses/Failure"}
    delete:
      operationId: deleteNomad
      tags: [v3]
      summary: Stop watching a source and retire its backends
      responses:
        "204":
          description: The source is gone.
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "500": {$ref: "#/components/responses/Failure"}
  /v3/service_discovery/nomad/{id}/status:
    parameters:
      - {$ref: "#/components/parameters/ID"}
    get:
      operationId: getNomadStatus
      tags: [v3]
      summary: Get a source's services, servers, problems and events
      responses:
        "200":
          description: The status.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/NomadStatus"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "404": {$ref: "#/components/responses/NotFound"}
        "500": {$ref: "#/components/responses/Failure"}
  /v3/specification:
    get:
      operationId: getSpecification
      tags: [v3]
      summary: Get this document
      responses:
        "200":
          description: The OpenAPI document.
          content:
            application/json:
              schema: {type: object}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "500": {$ref: "#/components/responses/Failure"}

  /v2/service_discovery/nomad:
    get:
      operationId: getNomadsV2
      tags: [v2]
      summary: List the sources
      responses:
        "200":
          description: All sources, with their defaults.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/NomadsV2"}
        "401": {$ref: "#/components/responses/Unauthorized"}
    post:
      operationId: createNomadV2
      tags: [v2]
      summary: Add a source
      requestBody: {$ref: "#/components/requestBodies/Nomad"}
      responses:
        "201":
          description: The stored source, with a new id.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Nomad"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "409": {$ref: "#/components/responses/Conflict"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "415": {$ref: "#/components/responses/NotJSON"}
        "422": {$ref: "#/components/responses/Invalid"}
        "500": {$ref: "#/components/responses/Failure"}
  /v2/service_discovery/nomad/{id}:
    parameters:
      - {$ref: "#/components/parameters/ID"}
    get:
      operationId: getNomadV2
      tags: [v2]
      summary: Get a source
      responses:
        "200":
          description: The source, with its defaults.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/NomadV2"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "404": {$ref: "#/components/responses/NotFound"}
        "500": {$ref: "#/components/responses/Failure"}
    put:
      operationId: replaceNomadV2
      tags: [v2]
      summary: Replace a source
      requestBody: {$ref: "#/components/requestBodies/Nomad"}
      responses:
        "200":
          description: The stored source.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Nomad"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "415": {$ref: "#/components/responses/NotJSON"}
        "422": {$ref: "#/components/responses/Invalid"}
        "500": {$ref: "#/components/responses/Failure"}
    delete:
      operationId: deleteNomadV2
      tags: [v2]
      summary: Stop watching a source and retire its backends
      responses:
        "204":
          description: The source is gone.
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "500": {$ref: "#/components/responses/Failure"}
  /v2/service_discovery/nomad/{id}/status:
    parameters:
      - {$ref: "#/components/parameters/ID"}
    get:
      operationId: getNomadStatusV2
      tags: [v2]
      summary: Get a source's services, servers, problems and events
      responses:
        "200":
          description: The status.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/NomadStatusV2"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "404": {$ref: "#/components/responses/NotFound"}
        "500": {$ref: "#/components/responses/Failure"}
  /v2/specification:
    get:
      operationId: getSpecificationV2
      tags: [v2]
      summary: Get this document
      responses:
        "200":
          description: The OpenAPI document.
          content:
            application/json:
              schema: {type: object}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "500": {$ref: "#/components/responses/Failure"}

  /:
    get:
      operationId: getStatusPage
      tags: [monitoring]
      summary: Get the status page
      responses:
        "200":
          description: A page that needs no other file.
          content:
            text/html: {}
        "401": {$ref: "#/components/responses/Unauthorized"}
  /v3/explain:
    get:
      operationId: explainRequest
      tags: [monitoring]
      summary: Tell what a request for a URL would meet. Nothing is sent to it.
      parameters:
        - {name: url, in: query, required: true, schema: {type: string}}
      responses:
        "200":
          description: One explanation for each entrypoint that the request may arrive at.
          content:
            application/json:
              schema:
                type: array
                items: {$ref: "#/components/schemas/Explanation"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "404": {$ref: "#/components/responses/NotFound"}
        "422": {$ref: "#/components/responses/Invalid"}
        "500": {$ref: "#/components/responses/Failure"}
  /metrics:
    get:
      operationId: getMetrics
      tags: [monitoring]
      summary: Get Prometheus metrics
      responses:
        "200":
          description: The metrics, in the format that the scraper asks for.
          content:
            text/plain: {}
            application/vnd.google.protobuf: {}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "404":
          description: The program that embeds the API serves no metrics here.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Error"}
  /healthz:
    get:
      operationId: getHealth
      tags: [monitoring]
      summary: Check that the process answers
      security: []
      responses:
        "200":
          description: It does.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Probe"}
  /readyz:
    get:
      operationId: getReadiness
      tags: [monitoring]
      summary: Check that the provider is ready
      security: []
      responses:
        "200":
          description: It is.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Probe"}
        "503":
          description: It is not, and the message says why.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Error"}

components:
  securitySchemes:
    basic:
      type: http
      scheme: basic
      description: A user of the HAProxy userlist.

  parameters:
    ID:
      name: id
      in: path
      required: true
      description: The source's id.
      schema: {type: string}

  requestBodies:
    Nomad:
      required: true
      description: At most 1 MiB. Unknown fields are dropped.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Nomad"}

  responses:
    BadRequest:
      description: The body is not JSON, or a value has the wrong type.
      content: &error
        application/json:
          schema: {$ref: "#/components/schemas/Error"}
    Unauthorized:
      description: The credentials are missing or wrong.
      headers:
        WWW-Authenticate:
          required: true
          schema: {type: string, enum: ['Basic realm="API"']}
      content: *error
    Forbidden:
      description: A browser sent the request on behalf of another origin.
      content: *error
    NotFound:
      description: No source has this id.
      content: *error
    Conflict:
      description: Another source has the name, or the source belongs to the config file.
      content: *error
    TooLarge:
      description: The body is larger than 1 MiB.
      content: *error
    NotJSON:
      description: The Content-Type is not application/json.
      content: *error
    Invalid:
      description: A field is missing or breaks a rule. Only the first fault is reported.
      content: *error
    Failure:
      description: The server failed, for instance to store the change.
      content: *error

  schemas:
    Nomad:
      type: object
      description: >-
        A source: one Nomad cluster to watch, and how its services become
        backends. For an optional field, null and "" mean the same as leaving it out.
      required: [address, enabled]
      properties:
        id:
          description: A UUID that the server generates. It is ignored in requests.
          type: string
          nullable: true
          readOnly: true
        name:
          description: Unique among the sources, and part of their backends' names.
          type: string
          nullable: true
          maxLength: 64
          pattern: '^([A-Za-z0-9][A-Za-z0-9_.-]*)?$'
        description:
          description: Free text.
          type: string
          nullable: true
          maxLength: 1024
        enabled:
          description: False stops watching and leaves the backends as they are.
          type: boolean
        address:
          description: http://host, https://host, a bare host, or unix:///path. A host may have a port.
          type: string
          minLength: 1
          maxLength: 1024
          pattern: '^\S+$'
          example: http://127.0.0.1
        port:
          description: A port inside the address replaces the default, and must not differ from this one.
          type: integer
          nullable: true
          minimum: 1
          maximum: 65535
          default: 4646
        namespace:
          description: One namespace, or * for all.
          type: string
          nullable: true
          maxLength: 128
          pattern: '^(\*|[a-zA-Z0-9-]*)$'
          default: "*"
        region:
          description: Without it, the agent's own region.
          type: string
          nullable: true
          maxLength: 128
          pattern: '^\S*$'
        datacenters:
          description: If set, only instances in these datacenters are used.
          type: array
          nullable: true
          maxItems: 1024
          items: {type: string, minLength: 1, maxLength: 128}
        secret_id:
          description: >-
            The ACL token. A PUT without it keeps the stored token, unless the
            address or port changes.
          type: string
          nullable: true
          writeOnly: true
          maxLength: 8192
          pattern: '^\S*$'
        secret_id_file:
          description: >-
            A file that holds the token, in place of secret_id; it is read again
            when it changes. Like the other files, it must exist under the
            server's files directory, where a relative path starts.
          type: string
          nullable: true
          maxLength: 4096
        ca_file:
          description: The authorities that sign Nomad's certificate. Without it, the system's.
          type: string
          nullable: true
          maxLength: 4096
        cert_file:
          description: The client certificate for mutual TLS. It needs key_file.
          type: string
          nullable: true
          maxLength: 4096
        key_file:
          description: The key of cert_file.
          type: string
          nullable: true
          maxLength: 4096
        tls_server_name:
          description: The name to expect in Nomad's certificate.
          type: string
          nullable: true
          maxLength: 253
          pattern: '^\S*$'
        retry_timeout:
          description: In seconds, the longest wait between looks at Nomad's index, and the longest back-off.
          type: integer
          nullable: true
          minimum: 1
          maximum: 3600
          default: 15
        allowlist:
          description: If set, only these services are used, and denylist is ignored.
          type: array
          nullable: true
          maxItems: 1024
          items: {$ref: "#/components/schemas/ServiceGlob"}
        denylist:
          description: Services to leave out.
          type: array
          nullable: true
          maxItems: 1024
          items: {$ref: "#/components/schemas/ServiceGlob"}
        server_slots_base:
          description: The slots of a new backend.
          type: integer
          nullable: true
          minimum: 1
          maximum: 10000
          default: 10
        server_slots_growth_type:
          description: Whether a full backend grows by the increment or doubles.
          type: string
          nullable: true
          enum: [linear, exponential, "", null]
          default: linear
        server_slots_growth_increment:
          description: The step of linear growth.
          type: integer
          nullable: true
          minimum: 1
          maximum: 10000
          default: 10
        defaults:
          description: The named defaults section that backends inherit. Without it, the last one.
          type: string
          nullable: true
          maxLength: 128
          pattern: '^[A-Za-z0-9_.:-]*$'
        balance:
          description: The backends' algorithm; inherit leaves it to the defaults section.
          type: string
          nullable: true
          enum: [roundrobin, leastconn, random, source, uri, first, static-rr, inherit, "", null]
          default: roundrobin
        fallback_addresses:
          description: >-
            Other agents of the same cluster, in the form of address. One without
            a port has the source's. A PUT that adds one must send the token again.
          type: array
          nullable: true
          maxItems: 16
          items: {type: string, minLength: 1, maxLength: 1024, example: "https://nomad-2.example.com:4646"}
        allowed_networks:
          description: >-
            The networks, in CIDR form, that instances may be in. Without it, all
            but link-local, multicast and unspecified addresses.
          type: array
          nullable: true
          maxItems: 1024
          items: {type: string, minLength: 1, example: 10.0.0.0/8}
        prefer_datacenter:
          description: Instances elsewhere serve only while none in this datacenter does.
          type: string
          nullable: true
          maxLength: 128
          pattern: '^\S*$'
        strict_tags:
          description: A service with an unknown key gets no route.
          type: boolean
          nullable: true
        consul:
          description: A Consul agent. With it, the jobs that register there are served too.
          type: object
          nullable: true
          required: [address]
          properties:
            address:
              description: In the form of the source's own. The port defaults to 8500, and with https to 8501.
              type: string
              minLength: 1
              maxLength: 1024
            token:
              description: The ACL token. A PUT without it keeps the stored token, unless this address changes.
              type: string
              nullable: true
              writeOnly: true
              maxLength: 8192
              pattern: '^\S*$'
            token_file:
              description: A file that holds the token, in place of token. It must exist under the server's files directory.
              type: string
              nullable: true
              maxLength: 4096
            ca_file:
              description: The authorities that sign Consul's certificate. Without any of these four fields, the source's files are used.
              type: string
              nullable: true
              maxLength: 4096
            cert_file: {description: A client certificate., type: string, nullable: true, maxLength: 4096}
            key_file: {description: Its key., type: string, nullable: true, maxLength: 4096}
            tls_server_name: {description: The name expected in Consul's certificate., type: string, nullable: true, maxLength: 253, pattern: '^\S*$'}
            exposed_by_default:
              description: Replaces the source's own, for the instances in Consul.
              type: boolean
              nullable: true
        traefik_tags:
          description: Read `traefik.*` tags too.
          type: boolean
          nullable: true
        tag_prefix:
          description: The prefix of the service tags that are read.
          type: string
          nullable: true
          maxLength: 64
          pattern: '^([A-Za-z0-9][A-Za-z0-9_.-]*)?$'
          default: haproxy
        exposed_by_default:
          description: If false, a service needs the tag haproxy.enable=true.
          type: boolean
          nullable: true
          default: true
    ServiceGlob:
      description: A glob of namespace/service, or namespace-service.
      type: string
      minLength: 1
      maxLength: 256
      pattern: '^[^\s,]+$'
      example: shop/web-*
    Nomads:
      type: array
      items: {$ref: "#/components/schemas/Nomad"}

    NomadStatus:
      type: object
      required: [id, watch_mode, errors, haproxy, problems, services, left_out, events]
      properties:
        id: {type: string}
        name: {type: string}
        watch_mode:
          description: How the source learns of changes.
          type: string
          enum: [connecting, stream, blocking, disabled]
        last_sync:
          description: When the source was last known to be complete and current.
          type: string
          format: date-time
        stale:
          description: Why the services may no longer be as shown. Absent while they are current.
          type: string
        last_error:
          description: It stays after recovery; problems lists only what is wrong now.
          type: string
        last_error_at: {type: string, format: date-time}
        errors:
          description: Failed requests to Nomad since the watch started.
          type: integer
        haproxy: {$ref: "#/components/schemas/HAProxyStatus"}
        problems:
          type: array
          items: {$ref: "#/components/schemas/Problem"}
        services:
          type: array
          items: {$ref: "#/components/schemas/ServiceStatus"}
        left_out:
          type: array
          items: {$ref: "#/components/schemas/LeftOut"}
        events:
          description: The most recent changes and reloads, newest first.
          type: array
          items: {$ref: "#/components/schemas/Event"}
        entrypoints:
          type: array
          items: {$ref: "#/components/schemas/EntrypointStatus"}
        certificates:
          type: array
          items: {$ref: "#/components/schemas/CertificateStatus"}
    EntrypointStatus:
      description: A listener.
      type: object
      required: [name, bind]
      properties:
        name: {type: string}
        bind:
          type: array
          items: {type: string}
        tls: {type: boolean}
        unbound:
          description: Those of bind on which HAProxy does not listen.
          type: array
          items: {type: string}
        traffic: {$ref: "#/components/schemas/Traffic"}
    CertificateStatus:
      description: A host that has a certificate, or is to get one.
      type: object
      required: [host]
      properties:
        host: {type: string}
        file:
          description: The operator's file. Absent for a certificate by ACME.
          type: string
        issuer: {type: string}
        not_before: {type: string, format: date-time}
        not_after: {type: string, format: date-time}
        ordering:
          description: An order is under way, or will be at next_try.
          type: boolean
        next_try: {type: string, format: date-time}
        last_error: {type: string}
    HAProxyStatus:
      description: The HAProxy that all sources share.
      type: object
      required: [reachable, errors, reloads]
      properties:
        reachable: {type: boolean}
        worker:
          description: Identifies the current worker process.
          type: string
        errors:
          description: Failed commands, writes and reloads since the start.
          type: integer
        reloads:
          description: Confirmed reloads, counted by their first reason.
          type: object
          additionalProperties: {type: integer}
    Problem:
      description: Something that is wrong now. Without a service it concerns the whole namespace, source or HAProxy.
      type: object
      required: [severity, message]
      properties:
        severity:
          description: An error costs traffic.
          type: string
          enum: [error, warning]
        namespace: {type: string}
        service: {type: string}
        message: {type: string}
        kind:
          description: The same for problems that differ only in names and numbers.
          type: string
        code:
          description: What is wrong. Unlike the message, it stays the same from release to release. New codes may be added.
          type: string
          example: no-instance
        subject: {$ref: '#/components/schemas/Subject'}
        job:
          description: Set if it concerns only one of the service's jobs.
          type: string
        backend:
          description: Set if it concerns only one of the service's backends.
          type: string
    Subject:
      description: What a problem is about.
      type: object
      required: [kind]
      properties:
        kind:
          type: string
          enum: [source, haproxy, entrypoint, policy, backend, route, certificate]
        name:
          description: Absent if the problem is about all of that kind in its service or source.
          type: string
    ServiceStatus:
      description: One backend.
      type: object
      required: [namespace, service, backend, check, routes, slots, servers]
      properties:
        namespace: {type: string}
        service: {type: string}
        canary:
          description: Marks the extra backend of canaries that have a domain of their own.
          type: boolean
        backend: {type: string}
        check: {type: string, example: GET /health every 5s}
        routes:
          type: array
          items: {type: string, example: shop.example.com/api}
        slots:
          description: It is 0 until HAProxy has the backend.
          type: integer
        servers:
          type: array
          items: {$ref: "#/components/schemas/ServerStatus"}
        traffic: {$ref: "#/components/schemas/Traffic"}
        maintenance:
          description: It answers 503 on purpose.
          type: boolean
        waiting:
          description: The requests that wait for an instance. Absent without the tag hold.
          type: integer
    Traffic:
      description: By HAProxy's counters. Absent for a backend with no request in the last minutes. A TCP connection counts as a request.
      type: object
      required: [requests_per_second, errors_per_second, latency_ms, requests, errors]
      properties:
        requests_per_second:
          description: Over the last 10 to 20 seconds.
          type: number
        errors_per_second:
          description: An error is a 5xx reply, or a failure to connect.
          type: number
        refusals_per_second:
          description: A refusal is a 4xx reply, from a policy or an instance.
          type: number
        active:
          description: The requests that were under way at the last reading.
          type: integer
        latency_ms:
          description: The mean time until a reply begins, over the last 1024 requests.
          type: integer
        requests:
          description: The count in each 10 seconds of the last 5 minutes, oldest first.
          type: array
          items: {type: integer}
        errors:
          type: array
          items: {type: integer}
        refusals:
          type: array
          items: {type: integer}
    Explanation:
      description: The way of a request through one entrypoint.
      type: object
      required: [served, steps]
      properties:
        served:
          description: It meets no error on its way to an instance or a redirect. A policy may still refuse it.
          type: boolean
        verdict:
          description: Says in a line what the replies do.
          type: string
        replies:
          description: >-
            What a GET with no credentials may get, which is the first whose when holds.
            One with neither status nor instances can't be foreseen.
          type: array
          items:
            type: object
            properties:
              when: {type: string, example: for a client outside 192.0.2.0/24}
              status:
                description: One that HAProxy gives by itself.
                type: integer
              instances:
                description: The addresses of those, one of which answers.
                type: array
                items: {type: string}
        steps:
          type: array
          items:
            type: object
            required: [subject, detail]
            properties:
              subject: {type: string, example: route}
              detail: {type: string}
              fails: {type: boolean}
    ServerStatus:
      description: One instance.
      type: object
      required: [address, health, weight, namespace]
      properties:
        name:
          description: The slot; absent while the instance waits for one.
          type: string
          example: SRV_00001
        address: {type: string}
        health:
          description: >-
            up takes traffic; starting is new and has not passed its check yet;
            down fails its check, after it has served or has been starting for 30 seconds; drained was set so by the operator;
            leaving is gone from Nomad and still has connections; unknown is
            every server's state while HAProxy can't be reached.
          type: string
          enum: [up, starting, down, drained, leaving, unknown]
        weight: {type: integer}
        backup: {type: boolean}
        canary: {type: boolean}
        namespace: {type: string}
        job: {type: string}
        group: {type: string}
        allocation: {type: string}
        node: {type: string}
        node_id: {type: string}
        decided_by:
          description: Whose check lets the instance serve. Absent for an unchecked one.
          type: string
          enum: [haproxy, nomad, consul]
        detail:
          description: Why the instance takes no traffic, if that is known.
          type: string
    LeftOut:
      description: A service, or one registration of it, that has no place in HAProxy.
      type: object
      required: [namespace, service, reason]
      properties:
        namespace: {type: string}
        service: {type: string}
        allocation:
          description: Set when only this allocation's registration is left out.
          type: string
        reason: {type: string}
        hosts:
          description: Those that its domain tags name, with commas.
          type: string
        filtered:
          description: True when the operator or the job asked for it.
          type: boolean
    Event:
      type: object
      required: [time, kind, message]
      properties:
        time: {type: string, format: date-time}
        kind: {type: string, enum: [change, reload]}
        backend: {type: string}
        message: {type: string}

    NomadsV2:
      type: object
      required: [data]
      properties:
        data: {$ref: "#/components/schemas/Nomads"}
    NomadV2:
      type: object
      required: [data]
      properties:
        data: {$ref: "#/components/schemas/Nomad"}
    NomadStatusV2:
      type: object
      required: [data]
      properties:
        data: {$ref: "#/components/schemas/NomadStatus"}

    Probe:
      type: object
      required: [status]
      properties:
        status: {type: string, enum: [ok]}
    Error:
      type: object
      required: [code, message]
      properties:
        code:
          description: >-
            The HTTP status, but for a field's fault under /v2: 602 required, 603
            too long, 604 too short, 605 form, 606 not one of the values, 608
            maximum, 609 minimum, 611 too many entries.
          type: integer
        message: {type: string}
