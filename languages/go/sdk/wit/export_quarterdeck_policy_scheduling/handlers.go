package export_quarterdeck_policy_scheduling

import (
	"quarterdeck.dev/sdk/abi/types"
	wit "quarterdeck.dev/sdk/wit/quarterdeck_policy_scheduling"
	shared "quarterdeck.dev/sdk/wit/quarterdeck_policy_types"
)

// The generated bindings call these, and Register sets them.
var (
	Place func(shared.Pod, uint32) types.Result[wit.Placement, string]
)
