# A Data Plane API file with our blocks added.
config_version: 2
dataplaneapi:
  user:
    - name: admin
      insecure: true
service_discovery:
  consuls:
    - address: 127.0.0.1
  nomads:
    - id: b40eb63b-2fb2-4996-b870-20f50ca173de
      name: prod
      description: "Zürich, rack #2"
      enabled: false
      address: https://nomad.example.com
      port: 4747
      namespace: shop
      region: eu
      datacenters: [dc1, dc2]
      secret_id_file: /run/secrets/token
      ca_file: /etc/nomad/ca.pem
      cert_file: /etc/nomad/cli.pem
      key_file: /etc/nomad/cli.key
      tls_server_name: server.eu.nomad
      retry_timeout: 30
      allowlist:
        - shop/*
      denylist:
        - shop-admin
      server_slots_base: 4
      server_slots_growth_type: exponential
      server_slots_growth_increment: 2
      defaults: web
      balance: leastconn
      allowed_networks: [10.0.0.0/8]
      tag_prefix: edge
      exposed_by_default: false
    - name: local
      address: unix:///run/nomad.sock
      secret_id: 5ec2e7aa-0000-4000-8000-00000000c0de
haproxy_nomad:
  http_bind: ":80"
  port: 5557
  tcp:
    - bind: 5432
      service: shop/postgres
      source: prod
    - bind: "[::1]:6379"
      service: shop/redis
  domains:
    my-shop.example.com: shop
    "*.team.example.com": team
