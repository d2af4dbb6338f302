# A service whose deploys lose no request. `make demo` runs it.

variable "app" {
  type        = string
  description = "Absolute path of a web server that listens on NOMAD_ADDR_http, such as test/app."
}

job "shop" {
  group "shop" {
    count = 2

    network {
      port "http" {}
    }

    # Fewer than count, since Nomad stops an instance before it starts the replacement.
    update {
      max_parallel     = 1
      min_healthy_time = "1s"
    }

    service {
      name     = "shop"
      provider = "nomad"
      port     = "http"
      tags     = ["haproxy.domain=shop.example.com"]

      # An instance gets no request before it passes this.
      check {
        type     = "http"
        path     = "/health"
        interval = "2s"
        timeout  = "1s"
      }
    }

    task "server" {
      driver = "raw_exec"
      # The time between deregistration and the kill signal, in which requests in flight finish.
      shutdown_delay = "2s"

      env {
        VERSION = "v1"
      }

      config {
        command = var.app
      }
    }
  }
}
