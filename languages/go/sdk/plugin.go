// Package quarterdeck is for writing Quarterdeck plugins in Go.
//
// A plugin is a plain function from facts and typed settings to a decision. The same function runs
// natively, so `go test` needs no host. The comments in sdk/wit say what each fact means.
package quarterdeck

import (
	"quarterdeck.dev/sdk/abi/types"
	shared "quarterdeck.dev/sdk/wit/quarterdeck_policy_types"
)

// Option is a value that may be absent. Read it with Get.
type Option[T any] = types.Option[T]

// Kind is a kind of Kubernetes object.
type Kind = shared.Kind

// Plugin is what to Register. Set a function for each of the interfaces in project.yaml.
//
// S is the type of its settings, which are read as JSON. An unknown key is an error. After an error
// or a panic in a decision, the plugin's onFailure applies.
type Plugin[S any] struct {
	Version, Summary string
	// Reads are the kinds that it gets or lists.
	Reads []Kind
	// Defaults are what the settings are read over.
	Defaults S
	// Validate runs at load, for what the type alone cannot check.
	Validate func(S) error

	Admission  Admission[S]
	Scheduling func(Pod, *Nodes, S) (Placement, error)
	// Topology returns nil to leave the choice to the next plugin.
	Topology   func(Machine, []Demand, S) (*Alignment, error)
	ScaleDown  func(ScaleDown, S) (Choice, error)
	PoolSizing func(Pool, S) (Plan, error)
}

// Register exports a plugin. Call it from an init function.
//
// Start-up code runs once, at build time, and so cannot ask the host anything.
func Register[S any](plugin Plugin[S]) { export(plugin) }

// Some is an Option that has a value.
func Some[T any](value T) Option[T] { return types.Some(value) }

func optional(text string) Option[string] {
	if text == "" {
		return types.None[string]()
	}
	return Some(text)
}
