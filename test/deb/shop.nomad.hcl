job "shop" {
  group "shop" {
    service {
      name     = "shop"
      provider = "nomad"
      address  = "127.0.0.1"
      port     = "8000"
      tags     = ["haproxy.domain=shop.test"]
    }

    task "wait" {
      driver = "raw_exec"

      config {
        command = "/bin/sleep"
        args    = ["3600"]
      }
    }
  }
}
