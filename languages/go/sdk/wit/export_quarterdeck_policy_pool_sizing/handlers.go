package export_quarterdeck_policy_pool_sizing

import (
	"quarterdeck.dev/sdk/abi/types"
	wit "quarterdeck.dev/sdk/wit/quarterdeck_policy_pool_sizing"
)

// The generated bindings call these, and Register sets them.
var (
	Size func(wit.Pool) types.Result[wit.Plan, string]
)
