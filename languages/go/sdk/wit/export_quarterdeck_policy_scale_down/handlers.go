package export_quarterdeck_policy_scale_down

import (
	"quarterdeck.dev/sdk/abi/types"
	wit "quarterdeck.dev/sdk/wit/quarterdeck_policy_scale_down"
)

// The generated bindings call these, and Register sets them.
var (
	Choose func(wit.Request) types.Result[wit.Choice, string]
)
