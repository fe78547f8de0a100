package export_quarterdeck_policy_plugin

import (
	"quarterdeck.dev/sdk/abi/types"
	wit "quarterdeck.dev/sdk/wit/quarterdeck_policy_plugin"
)

// The generated bindings call these, and Register sets them.
var (
	Describe         func() wit.Description
	ValidateSettings func() types.Result[types.Unit, string]
)
