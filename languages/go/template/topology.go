package main

import (
	"slices"

	qd "quarterdeck.dev/sdk"
)

// Chooses the first NUMA node that has enough of everything that is counted.
func align(machine qd.Machine, demands []qd.Demand, _ Settings) (*qd.Alignment, error) {
	for at, node := range machine.Nodes {
		lacks := func(demand qd.Demand) bool {
			supply := demand.Supply
			return supply.Tag() == qd.SupplyAmounts && supply.Amounts().Free[at] < supply.Amounts().Request
		}
		if !slices.ContainsFunc(demands, lacks) {
			return qd.AlignTo(node), nil
		}
	}
	return nil, nil
}
