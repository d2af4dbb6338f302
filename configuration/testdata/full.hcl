# A Data Plane API file with our blocks added.
config_version = 2

dataplaneapi {
  user "admin" { insecure = true }
  user "other" { insecure = true }
}

log_target "a" { log_types = ["app", "access"] }
log_target "b" {
  format = <<-EOT
    } "unbalanced
  EOT
}

service_discovery {
  consuls = [{ Address = "127.0.0.1" }]

  /* One block
     for each source. */
  nomads {
    ID                         = "b40eb63b-2fb2-4996-b870-20f50ca173de"
    Name                       = "prod" // part of backend names
    Description                = "Zürich, rack #2"
    Enabled                    = false
    Address                    = "https://nomad.example.com"
    Port                       = 4747
    Namespace                  = "shop"
    Region                     = "eu"
    Datacenters                = ["dc1", "dc2",]
    SecretIDFile               = "/run/secrets/token"
    CAFile                     = "/etc/nomad/ca.pem"
    CertFile                   = "/etc/nomad/cli.pem"
    KeyFile                    = "/etc/nomad/cli.key"
    TLSServerName              = "server.eu.nomad"
    RetryTimeout               = 30
    Allowlist                  = ["shop/*"]
    Denylist                   = ["shop-admin"]
    ServerSlotsBase            = 4
    ServerSlotsGrowthType      = "exponential"
    ServerSlotsGrowthIncrement = 2
    Defaults                   = "web"
    Balance                    = "leastconn"
    AllowedNetworks            = ["10.0.0.0/8"]
    TagPrefix                  = "edge"
    ExposedByDefault           = false
  }

  nomads {
    name      = "local"
    address   = "unix:///run/nomad.sock"
    secret_id = "5ec2e7aa-0000-4000-8000-00000000c0de"
  }
}

haproxy_nomad {
  http_bind = ":80"
  port      = 5557

  tcp {
    bind    = 5432
    service = "shop/postgres"
    source  = "prod"
  }
  tcp { bind = "[::1]:6379", service = "shop/redis" }

  domains = {
    "my-shop.example.com" = "shop"
    "*.team.example.com"  = "team"
  }
}
