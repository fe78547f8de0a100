package quarterdeck

import (
	"time"

	pools "quarterdeck.dev/sdk/wit/quarterdeck_policy_pool_sizing"
	scaledown "quarterdeck.dev/sdk/wit/quarterdeck_policy_scale_down"
	topology "quarterdeck.dev/sdk/wit/quarterdeck_policy_topology"
)

// The types of topology, scale-down and pool sizing. Instants are milliseconds since 1970.
type (
	Machine   = topology.Machine
	Demand    = topology.Demand
	Alignment = topology.Alignment

	ScaleDown = scaledown.Request
	Candidate = scaledown.Candidate
	Choice    = scaledown.Choice

	Pool     = pools.Pool
	PoolNode = pools.Node
	Plan     = pools.Plan
)

// The tags of a Demand's Supply.
const (
	SupplyAnywhere = topology.SupplyAnywhere
	SupplyHints    = topology.SupplyHints
	SupplyAmounts  = topology.SupplyAmounts
)

// Why something must go.
const (
	CauseWorkload   = scaledown.CauseWorkload
	CausePool       = scaledown.CausePool
	CausePreemption = scaledown.CausePreemption
)

// The states of a PoolNode.
const (
	Booting = pools.NodeStateBooting
	Ready   = pools.NodeStateReady
	Leaving = pools.NodeStateLeaving
)

// AlignTo admits a container on these NUMA nodes, in ascending order.
func AlignTo(nodes ...uint32) *Alignment {
	return &Alignment{Nodes: Some(nodes), Preferred: true, ProvenBest: true}
}

// Refuse fails a container.
func Refuse(reason string) *Alignment { return &Alignment{Refusal: Some(reason), ProvenBest: true} }

// Abstain leaves the choice of victims to the next plugin.
func Abstain() Choice { return scaledown.MakeChoiceAbstain() }

// Remove chooses the candidates at these positions.
func Remove(positions []uint32, reason string) Choice {
	return scaledown.MakeChoiceRemove(scaledown.Victims{Positions: positions, Reason: reason})
}

// Hold puts a scale-down off, and asks again by the given time.
func Hold(until time.Time, reason string) Choice {
	return scaledown.MakeChoiceHold(scaledown.Hold{Reason: reason, Until: uint64(until.UnixMilli())})
}
