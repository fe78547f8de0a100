package export_quarterdeck_policy_topology

import (
	"quarterdeck.dev/sdk/abi/types"
	wit "quarterdeck.dev/sdk/wit/quarterdeck_policy_topology"
)

// The generated bindings call these, and Register sets them.
var (
	Align func(wit.Machine, []wit.Demand) types.Result[types.Option[wit.Alignment], string]
)
