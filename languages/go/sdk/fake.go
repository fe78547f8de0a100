//go:build !wasm

package quarterdeck

import (
	"encoding/json"
	"slices"
)

// FakeObjects is, in native tests, the cluster: each object as JSON.
var FakeObjects []string

// FakeReplicas and FakeSpreads are, in native tests, what Replicas and Spreads return.
var (
	FakeReplicas []Replica
	FakeSpreads  []Spread
)

// FakeNode is a node for native tests.
type FakeNode struct {
	Name        string
	Labels      map[string]string
	Allocatable map[string]int64
	Pods        []Pod
}

// FakeNodes offers nodes, in native tests.
func FakeNodes(nodes ...FakeNode) *Nodes { return newNodes(len(nodes), fakeNodes(nodes)) }

type fakeNodes []FakeNode

func (f fakeNodes) allocatable(resource string) (column []int64) {
	for _, node := range f {
		column = append(column, node.Allocatable[resource])
	}
	return column
}

func (f fakeNodes) free(resource string) []int64 {
	column := f.allocatable(resource)
	for at, node := range f {
		for _, pod := range node.Pods {
			column[at] -= pod.Request(resource)
		}
	}
	return column
}

func (f fakeNodes) labelColumn(key string) []uint32 {
	column := make([]uint32, len(f))
	for at, node := range f {
		if _, ok := node.Labels[key]; ok {
			column[at] = uint32(at) + 1
		}
	}
	return column
}

func (f fakeNodes) labelValue(key string, id uint32) string { return f[id-1].Labels[key] }
func (f fakeNodes) name(node int) string                    { return f[node].Name }
func (f fakeNodes) pods(node int) []Pod                     { return f[node].Pods }

func export[S any](Plugin[S]) {}

func replicas() []Replica { return FakeReplicas }
func spreads() []Spread   { return FakeSpreads }

func getObject(kind Kind, namespace, name string) (Option[string], error) {
	if found := fakeObjects(kind, namespace, name); len(found) > 0 {
		return Some(found[0]), nil
	}
	return Option[string]{}, nil
}

func listObjects(kind Kind, namespace string) ([]string, error) {
	return fakeObjects(kind, namespace, ""), nil
}

// FakeKeys is, in native tests, every key that Reserve was given.
var FakeKeys []string

func reserve(key string, _ uint64) { FakeKeys = append(FakeKeys, key) }

func fakeObjects(kind Kind, namespace, name string) []string {
	return slices.DeleteFunc(slices.Clone(FakeObjects), func(text string) bool {
		var object struct {
			APIVersion, Kind string
			Metadata         Metadata
		}
		return json.Unmarshal([]byte(text), &object) != nil ||
			kind != Kind{ApiVersion: object.APIVersion, Kind: object.Kind} ||
			namespace != "" && namespace != object.Metadata.Namespace ||
			name != "" && name != object.Metadata.Name
	})
}
