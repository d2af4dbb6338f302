# docs/configuration.md lists every key. `systemctl reload haproxy-nomad` applies changes.
service_discovery:
  nomads:
    - name: nomad
      address: http://127.0.0.1:4646
      # With ACLs on, a token that has deploy/policy.hcl:
      # secret_id_file: /etc/haproxy/nomad.token

# A frontend that routes by the services' tags:
# haproxy_nomad:
#   http_bind: ":80"
