# A complete edge. Run it with:
#   haproxy-nomad run --start-haproxy -f production.yaml
service_discovery:
  nomads:
    - address: http://127.0.0.1:4646
      # Only services with the tag haproxy.enable=true, and only on the cluster's network.
      exposed_by_default: false
      allowed_networks: [10.0.0.0/8]
      strict_tags: true

haproxy_nomad:
  cert_dir: certs
  entrypoints:
    web:
      bind: ":80"
      redirect_to: websecure
      health_path: /lb-health
    websecure:
      bind: ":443"
      tls: true
      trusted_proxies: [192.0.2.0/24]
      policies: [hsts]
    internal:
      bind: "10.0.0.5:8080"
      default: false
      default_host: "{service}.{namespace}.internal"
  policies:
    hsts:
      response_headers: {Strict-Transport-Security: max-age=31536000}
    office:
      allow: [203.0.113.0/24]
    staff:
      basic_auth: {users_file: staff.users}
    sso:
      forward_auth: {service: auth/authelia, path: /api/authz/forward-auth, copy_headers: [Remote-User, Remote-Groups]}
    api:
      rate_limit: {requests: 20, per: 10s}
      max_body: 10MB
      cors: {origins: ["https://app.example.com"]}
      compress: true
  namespace_policies:
    staging: [office]
  domains:
    www.example.com: default
    www.example.com/api: team-api
