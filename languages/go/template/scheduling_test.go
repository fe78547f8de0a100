//go:build !wasm

package main

import (
	"slices"
	"testing"

	qd "quarterdeck.dev/sdk"
)

func TestALabelledNodeIsKept(t *testing.T) {
	nodes := qd.FakeNodes(qd.FakeNode{Name: "a"}, qd.FakeNode{Name: "b", Labels: map[string]string{"team": "lab"}})
	placement, err := place(qd.Pod{Name: "web"}, nodes, defaults)
	if err != nil || !slices.Equal(placement.Rejections[0].Nodes, []uint32{1}) {
		t.Fatal(placement, err)
	}
}
