// A Quarterdeck plugin.
package main

import qd "quarterdeck.dev/sdk"

// Settings are the `settings` of the plugin's .yaml.
type Settings struct {
	Label string `json:"label"`
}

var defaults = Settings{Label: "team"}

func init() {
	plugin := qd.Plugin[Settings]{Version: "0.1.0", Summary: "A sample policy", Defaults: defaults}
	plugin.Admission = qd.Validator(review, qd.On("", "v1", "pods", qd.Create))
	plugin.Scheduling = place
	plugin.Topology = align
	plugin.ScaleDown = choose
	plugin.PoolSizing = size
	qd.Register(plugin)
}

func main() {}
