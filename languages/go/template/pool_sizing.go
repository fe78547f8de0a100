package main

import (
	"fmt"

	qd "quarterdeck.dev/sdk"
)

// One node for each waiting pod, and none that is idle.
func size(pool qd.Pool, _ Settings) (qd.Plan, error) {
	waiting := len(pool.Pending)
	plan := qd.Plan{Add: uint32(waiting), Reason: fmt.Sprint(waiting, " pods are waiting")}
	for _, node := range pool.Nodes {
		if node.State == qd.Booting && plan.Add > 0 {
			plan.Add--
		}
		if _, idle := node.IdleSince.Get(); idle && waiting == 0 {
			plan.Remove++
		}
	}
	return plan, nil
}
