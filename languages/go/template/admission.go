package main

import qd "quarterdeck.dev/sdk"

// Pods must carry a label.
func review(request qd.Request, settings Settings) (qd.Decision, error) {
	pod, err := request.Pod()
	if err != nil {
		return qd.Decision{}, err
	}
	if _, ok := pod.Metadata.Labels[settings.Label]; !ok {
		return qd.Deny("pods need the label %s", settings.Label), nil
	}
	return qd.Allow(), nil
}
