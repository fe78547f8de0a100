package main

import (
	"cmp"
	"math"
	"slices"

	qd "quarterdeck.dev/sdk"
)

// Removes the least loaded.
func choose(request qd.ScaleDown, _ Settings) (qd.Choice, error) {
	positions := make([]uint32, len(request.Candidates))
	for at := range positions {
		positions[at] = uint32(at)
	}
	slices.SortStableFunc(positions, func(a, b uint32) int {
		return cmp.Compare(cost(request.Candidates[a]), cost(request.Candidates[b]))
	})
	return qd.Remove(positions[:request.Count], "they have the least load"), nil
}

// The doomed must be among the victims, and an unknown load is not an idle one.
func cost(candidate qd.Candidate) float64 {
	if candidate.Doomed {
		return math.Inf(-1)
	}
	if load, known := candidate.Load.Get(); known {
		return load
	}
	return math.Inf(1)
}
