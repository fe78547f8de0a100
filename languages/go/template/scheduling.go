package main

import qd "quarterdeck.dev/sdk"

// A node with the label is kept for pods with the same value. The emptiest node is best.
func place(pod qd.Pod, nodes *qd.Nodes, settings Settings) (placement qd.Placement, _ error) {
	ours, _ := pod.Label(settings.Label)
	for node := range nodes.All() {
		if theirs, ok := node.Label(settings.Label); ok && theirs != ours {
			placement.Reject(node, "it is kept for other pods")
		}
		placement.Score(node, qd.MaxScore*node.Free("cpu")/max(node.Allocatable("cpu"), 1))
	}
	return placement, nil
}
