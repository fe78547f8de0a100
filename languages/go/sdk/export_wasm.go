package quarterdeck

import (
	"encoding/json"
	"fmt"
	"runtime/debug"
	"strings"
	"time"

	"quarterdeck.dev/sdk/abi/types"
	admissionExports "quarterdeck.dev/sdk/wit/export_quarterdeck_policy_admission"
	pluginExports "quarterdeck.dev/sdk/wit/export_quarterdeck_policy_plugin"
	poolExports "quarterdeck.dev/sdk/wit/export_quarterdeck_policy_pool_sizing"
	scaleDownExports "quarterdeck.dev/sdk/wit/export_quarterdeck_policy_scale_down"
	schedulingExports "quarterdeck.dev/sdk/wit/export_quarterdeck_policy_scheduling"
	topologyExports "quarterdeck.dev/sdk/wit/export_quarterdeck_policy_topology"
	admission "quarterdeck.dev/sdk/wit/quarterdeck_policy_admission"
	host "quarterdeck.dev/sdk/wit/quarterdeck_policy_host"
	plugin "quarterdeck.dev/sdk/wit/quarterdeck_policy_plugin"
	scheduling "quarterdeck.dev/sdk/wit/quarterdeck_policy_scheduling"
	_ "quarterdeck.dev/sdk/wit/wit_exports" // The functions that the host calls.
)

func export[S any](p Plugin[S]) {
	// An instance lasts one call, so most need never collect. Garbage alone must not reach the default limit.
	debug.SetGCPercent(400)
	debug.SetMemoryLimit(40 << 20)
	// What encoding/json learns of a type on first use is then part of the snapshot.
	_ = json.Unmarshal([]byte("{}"), new(S))
	_, _ = FakeRequest(`{"metadata": {}, "spec": {"containers": [{"resources": {}}]}}`).Pod()

	pluginExports.Describe = func() plugin.Description {
		return plugin.Description{Version: p.Version, Summary: p.Summary, Reads: p.Reads}
	}
	pluginExports.ValidateSettings = func() types.Result[types.Unit, string] {
		return decide(p, func(settings S) (_ types.Unit, err error) {
			if p.Validate != nil {
				err = p.Validate(settings)
			}
			return types.Unit{}, err
		})
	}
	admissionExports.Subscribe = func() admission.Subscription { return p.Admission.subscription }
	admissionExports.Review = func(request admission.Request) types.Result[admission.Decision, string] {
		return decide(p, func(settings S) (admission.Decision, error) {
			decision, err := p.Admission.review(Request{request}, settings)
			if err != nil {
				return admission.Decision{}, err
			}
			return decision.lower()
		})
	}
	schedulingExports.Place = func(pod Pod, count uint32) types.Result[scheduling.Placement, string] {
		return decide(p, func(settings S) (scheduling.Placement, error) {
			placement, err := p.Scheduling(pod, newNodes(int(count), hostNodes{}), settings)
			return placement.lower(), err
		})
	}
	topologyExports.Align = func(machine Machine, demands []Demand) types.Result[Option[Alignment], string] {
		return decide(p, func(settings S) (Option[Alignment], error) {
			alignment, err := p.Topology(machine, demands, settings)
			if alignment == nil {
				return types.None[Alignment](), err
			}
			return Some(*alignment), err
		})
	}
	scaleDownExports.Choose = func(request ScaleDown) types.Result[Choice, string] {
		return decide(p, func(settings S) (Choice, error) { return p.ScaleDown(request, settings) })
	}
	poolExports.Size = func(pool Pool) types.Result[Plan, string] {
		return decide(p, func(settings S) (Plan, error) { return p.PoolSizing(pool, settings) })
	}
}

func decide[S, T any](p Plugin[S], call func(S) (T, error)) (result types.Result[T, string]) {
	defer func() {
		if cause := recover(); cause != nil {
			result = types.Err[T](fmt.Sprint("panic: ", cause))
		}
	}()
	// The first use of WASI allocates, which is best not done in the middle of something else.
	_ = time.Now()
	settings, decoder := p.Defaults, json.NewDecoder(strings.NewReader(host.Settings()))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&settings); err != nil {
		return types.Err[T](strings.TrimPrefix(err.Error(), "json: "))
	}
	answer, err := call(settings)
	if err != nil {
		return types.Err[T](err.Error())
	}
	return types.Ok[T, string](answer)
}
