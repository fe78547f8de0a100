package quarterdeck

import "slices"

// PodObject has the parts of a pod that most policies look at. For the rest, decode into a type of
// your own, or into those of k8s.io/api.
type PodObject struct {
	Metadata Metadata
	Spec     struct {
		Containers, InitContainers, EphemeralContainers []Container
		ServiceAccountName                              string
		HostNetwork                                     bool
	}
}

// Metadata is that of any object.
type Metadata struct {
	Name, Namespace     string
	Labels, Annotations map[string]string
}

// Container is one of a pod's.
type Container struct {
	Name, Image string
	Resources   struct{ Requests, Limits map[string]any }
}

// AllContainers are its init, ordinary and ephemeral containers.
func (p PodObject) AllContainers() []Container {
	return slices.Concat(p.Spec.InitContainers, p.Spec.Containers, p.Spec.EphemeralContainers)
}
