# All that haproxy-nomad needs. Name namespaces in place of "*" to limit it to those.
namespace "*" {
  capabilities = ["read-job"]
}
