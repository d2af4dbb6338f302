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

# The load balancer in front asks /readyz on this port.
variable "api_port" {
  type    = number
  default = 5556
}

# For so many seconds before a stop, /readyz fails while all is still served. The load balancer must notice within that time.
# Nomad waits at most its max_kill_timeout, which is 30 s by default, for this and up to 12 s more.
variable "drain_seconds" {
  type    = number
  default = 15
}

# With an image from `make image`, the task runs in Docker, and needs neither program on the node.
variable "image" {
  type    = string
  default = ""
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

locals {
  flags = concat([
    "--http-bind", "${NOMAD_ADDR_http}",
    "--host", "${NOMAD_IP_api}", "--port", "${NOMAD_PORT_api}",
    "--metrics-bind", "${NOMAD_ADDR_metrics}",
    "--drain-time", "${var.drain_seconds}s",
    ], var.acme_email == "" ? [] : [
    "--https-bind", "${NOMAD_ADDR_https}", "--acme-email", var.acme_email, "--acme-storage", "nomad",
  ], var.more_flags)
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
      port "api" {
        static = var.api_port
      }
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
    dynamic "task" {
      for_each = var.image == "" ? ["proxy"] : []
      labels   = [task.value]
      content {
        driver       = "raw_exec"
        kill_timeout = "${var.drain_seconds + 12}s"

        identity {
          env = true
        }

        env {
          NOMAD_ADDR = "unix://${NOMAD_SECRETS_DIR}/api.sock"
        }

        config {
          command = var.program
          args    = concat(["run", "--start-haproxy", "--haproxy-bin", var.haproxy], local.flags)
        }

        resources {
          cpu    = 500
          memory = 512
        }
      }
    }

    # The image's user is not root. For a port below 1024, the node needs net.ipv4.ip_unprivileged_port_start = 80.
    dynamic "task" {
      for_each = var.image == "" ? [] : ["proxy"]
      labels   = [task.value]
      content {
        driver       = "docker"
        kill_timeout = "${var.drain_seconds + 12}s"

        identity {
          env = true
        }

        env {
          NOMAD_ADDR = "unix://${NOMAD_SECRETS_DIR}/api.sock"
        }

        config {
          image        = var.image
          network_mode = "host"
          args         = concat(["run", "--start-haproxy", "--state-dir", "/local/haproxy-nomad"], local.flags)
        }

        resources {
          cpu    = 500
          memory = 512
        }
      }
    }
  }
}
