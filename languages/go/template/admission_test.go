package main

import (
	"testing"

	qd "quarterdeck.dev/sdk"
)

func TestAPodWithoutTheLabelIsDenied(t *testing.T) {
	decision, err := review(qd.FakeRequest(`{"kind": "Pod"}`), defaults)
	if err != nil || decision.Reason != "pods need the label team" {
		t.Fatal(decision, err)
	}
}
