package quarterdeck

import (
	"encoding/json"
	"errors"
	"fmt"

	wit "quarterdeck.dev/sdk/wit/quarterdeck_policy_admission"
)

// What a request does.
const (
	Create  = wit.OperationCreate
	Update  = wit.OperationUpdate
	Delete  = wit.OperationDelete
	Connect = wit.OperationConnect
)

// Rule is a set of requests, as in a webhook configuration.
type Rule = wit.Rule

// On matches operations on one resource. The core group is "".
func On(group, version, resource string, operations ...wit.Operation) Rule {
	return Rule{Operations: operations, ApiGroups: []string{group}, ApiVersions: []string{version}, Resources: []string{resource}}
}

// Admission is a function with the requests that it sees. Make one with Validator or Mutator.
type Admission[S any] struct {
	review       func(Request, S) (Decision, error)
	subscription wit.Subscription
}

// Validator sees requests after every mutator, and may deny them.
func Validator[S any](review func(Request, S) (Decision, error), rules ...Rule) Admission[S] {
	return Admission[S]{review, wit.Subscription{Phase: wit.PhaseValidate, Rules: rules}}
}

// Mutator sees requests before the validators, and may change or deny them.
func Mutator[S any](review func(Request, S) (Decision, error), rules ...Rule) Admission[S] {
	return Admission[S]{review, wit.Subscription{Phase: wit.PhaseMutate, Rules: rules}}
}

// Request is one request to the API server.
type Request struct{ wit.Request }

// FakeRequest is, for tests, a request to create an object that is given as JSON.
func FakeRequest(object string) Request {
	return Request{wit.Request{Operation: Create, Object: Some(object)}}
}

// Decode reads the object as it would be stored. A type with few fields is quickest.
func (r Request) Decode(into any) error { return decode(r.Object, into) }

// DecodeOld reads the stored object, on update and delete.
func (r Request) DecodeOld(into any) error { return decode(r.OldObject, into) }

// Pod reads the object as a pod.
func (r Request) Pod() (pod PodObject, err error) {
	err = r.Decode(&pod)
	return pod, err
}

func decode(object Option[string], into any) error {
	text, ok := object.Get()
	if !ok {
		return errors.New("the request has no such object")
	}
	return json.Unmarshal([]byte(text), into)
}

// Decision is what should become of a request. Its zero value allows it.
type Decision struct {
	Denied   bool
	Reason   string
	Changes  []Change
	Warnings []string
}

// Change is one operation of a JSON Patch.
type Change struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value"`
}

// Allow lets the request through unchanged.
func Allow() Decision { return Decision{} }

// Deny refuses the request. Say what is wrong and how to mend it.
func Deny(format string, args ...any) Decision {
	return Decision{Denied: true, Reason: fmt.Sprintf(format, args...)}
}

// Patch lets the request through with changes.
func Patch(changes ...Change) Decision { return Decision{Changes: changes} }

// Warn adds a warning for the client.
func (d Decision) Warn(format string, args ...any) Decision {
	d.Warnings = append(d.Warnings, fmt.Sprintf(format, args...))
	return d
}

func (d Decision) lower() (wit.Decision, error) {
	lowered := wit.Decision{Verdict: wit.MakeVerdictAllow(), Warnings: d.Warnings}
	if d.Denied {
		lowered.Verdict = wit.MakeVerdictDeny(d.Reason)
	} else if len(d.Changes) > 0 {
		patch, err := json.Marshal(d.Changes)
		if err != nil {
			return lowered, err
		}
		lowered.Verdict = wit.MakeVerdictPatch(string(patch))
	}
	return lowered, nil
}
