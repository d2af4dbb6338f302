# What haproxy-nomad's token needs in Consul.
service_prefix "" {
  policy = "read"
}
node_prefix "" {
  policy = "read"
}
