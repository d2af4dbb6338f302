# For --acme-storage nomad. These Variables hold private keys, so let no other token read them.
namespace "default" {
  # Nomad takes a namespace's own rule over one for "*", so this repeats policy.hcl.
  capabilities = ["read-job"]

  variables {
    path "haproxy-nomad/acme/*" {
      capabilities = ["read", "write", "list"]
    }
  }
}
