package quarterdeck_policy_types

// Label is the value of one of the pod's labels, and whether it has it.
func (p Pod) Label(key string) (string, bool) {
	for _, label := range p.Labels {
		if label.Key == key {
			return label.Value, true
		}
	}
	return "", false
}

// Request is how much of a resource the pod asks for: millicores for cpu, and otherwise units.
func (p Pod) Request(resource string) int64 {
	for _, amount := range p.Requests {
		if amount.Name == resource {
			return amount.Value
		}
	}
	return 0
}
