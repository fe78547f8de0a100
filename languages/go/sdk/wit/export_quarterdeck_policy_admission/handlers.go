package export_quarterdeck_policy_admission

import (
	"quarterdeck.dev/sdk/abi/types"
	wit "quarterdeck.dev/sdk/wit/quarterdeck_policy_admission"
)

// The generated bindings call these, and Register sets them.
var (
	Subscribe func() wit.Subscription
	Review    func(wit.Request) types.Result[wit.Decision, string]
)
