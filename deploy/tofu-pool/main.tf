# A node pool with no hardware: each "machine" only registers a Node, and removes it again.
# For real machines, put your provider's resources in place of these two, with the same for_each.

variable "worker_nodes" {
  description = "Machines by name. Quarterdeck adds its own to the permanent ones."
  type        = map(object({ cpu = string, memory = string }))
  default     = {}
}

# Apart from the next, because a resource whose creation was cut off is never given its
# destroy-time provisioner.
resource "terraform_data" "machine" {
  for_each = var.worker_nodes
  input    = each.value

  provisioner "local-exec" {
    when        = destroy
    interpreter = ["kubectl", "delete", "node", "--ignore-not-found"]
    command     = each.key
  }
}

# `apply` rather than `create`, so that a run which is repeated finds the machine by its name.
resource "terraform_data" "join" {
  for_each   = var.worker_nodes
  depends_on = [terraform_data.machine]

  provisioner "local-exec" {
    command = "printf '%s' \"$NODE\" | kubectl apply --validate=false -f -"
    environment = {
      NODE = jsonencode({
        apiVersion = "v1"
        kind       = "Node"
        metadata   = { name = each.key, labels = { "kubernetes.io/hostname" = each.key } }
        status = {
          capacity   = { cpu = each.value.cpu, memory = each.value.memory, pods = "110" }
          conditions = [{ type = "Ready", status = "True" }]
        }
      })
    }
  }
}
