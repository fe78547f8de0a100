// A container that serves a port needs a readiness probe. This uses Kubernetes' own types.
package main

import (
	"encoding/json"
	"slices"

	core "k8s.io/api/core/v1"
	qd "quarterdeck.dev/sdk"
)

type settings struct {
	ExemptContainers []string `json:"exemptContainers"`
}

func review(request qd.Request, settings settings) (qd.Decision, error) {
	var pod core.Pod
	if err := request.Decode(&pod); err != nil {
		return qd.Decision{}, err
	}
	decision := qd.Allow()
	for _, container := range pod.Spec.Containers {
		switch {
		case len(container.Ports) == 0 || slices.Contains(settings.ExemptContainers, container.Name):
		case container.ReadinessProbe == nil:
			return qd.Deny("container %q serves a port, so it needs a readinessProbe", container.Name), nil
		case container.LivenessProbe == nil:
			decision = decision.Warn("container %q has no livenessProbe", container.Name)
		}
	}
	return decision, nil
}

func init() {
	// encoding/json studies a type on first use. Here that happens once, during the build.
	_ = json.Unmarshal([]byte("{}"), new(core.Pod))
	qd.Register(qd.Plugin[settings]{
		Version:   "0.1.0",
		Summary:   "Containers that serve a port need a readiness probe",
		Admission: qd.Validator(review, qd.On("", "v1", "pods", qd.Create)),
	})
}

func main() {}
