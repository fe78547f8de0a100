# The team's own machines. Quarterdeck never changes or removes these.
worker_nodes = {
  permanent = { cpu = "2", memory = "4Gi" }
}
