# One replica, with an HAProxy of its own, on each node that has the meta ingress = "true".
# It needs Nomad 1.5 or later, and haproxy-nomad and haproxy installed on those nodes.

variable "program" {
  type    = string
  default = "/usr/bin/haproxy-nomad"
}

variable "haproxy" {
  type    = string
  default = "/usr/sbin/haproxy"
}

variable "http_port" {
  type    = number
  default = 80
}

variable "https_port" {
  type    = number
  default = 443
}

# With an address, the replicas serve HTTPS and share their certificates. That needs policy-acme.hcl too.
variable "acme_email" {
  type    = string
  default = ""
}

variable "more_flags" {
  type    = list(string)
  default = []
}

variable "node_pool" {
  type    = string
  default = "all"
}

job "haproxy-nomad" {
  type = "system"
  # Nomad 1.5 has no node pools: remove this line there.
  node_pool = var.node_pool

  constraint {
    attribute = "${meta.ingress}"
    value     = "true"
  }

  update {
    max_parallel = 1
    stagger      = "30s"
  }

  group "ingress" {
    network {
      port "http" {
        static = var.http_port
      }
      dynamic "port" {
        for_each = var.acme_email == "" ? [] : ["https"]
        labels   = [port.value]
        content {
          static = var.https_port
        }
      }
      port "api" {}
      port "metrics" {}
    }

    # The local copy of the certificates outlives an update of the job.
    ephemeral_disk {
      sticky = true
    }

    service {
      name     = "haproxy-nomad-metrics"
      provider = "nomad"
      port     = "metrics"
      tags     = ["haproxy.enable=false"]
    }

    service {
      name     = "haproxy-nomad"
      provider = "nomad"
      port     = "api"
      tags     = ["haproxy.enable=false"]

      check {
        type     = "http"
        path     = "/readyz"
        interval = "5s"
        timeout  = "2s"
      }
    }

    # The task's name is short, as it is part of the socket's path, which may have 107 bytes.
    task "proxy" {
      driver = "raw_exec"
      # Requests in flight get 10 s.
      kill_timeout = "15s"

      identity {
        env = true
      }

      env {
        NOMAD_ADDR = "unix://${NOMAD_SECRETS_DIR}/api.sock"
      }

      config {
        command = var.program
        args = concat([
          "run", "--start-haproxy", "--haproxy-bin", var.haproxy,
          "--http-bind", "${NOMAD_ADDR_http}",
          "--host", "${NOMAD_IP_api}", "--port", "${NOMAD_PORT_api}",
          "--metrics-bind", "${NOMAD_ADDR_metrics}",
          ], var.acme_email == "" ? [] : [
          "--https-bind", "${NOMAD_ADDR_https}", "--acme-email", var.acme_email, "--acme-storage", "nomad",
        ], var.more_flags)
      }

      resources {
        cpu    = 500
        memory = 512
      }
    }
  }
}
