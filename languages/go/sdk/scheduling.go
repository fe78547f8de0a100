package quarterdeck

import (
	"iter"
	"time"

	wit "quarterdeck.dev/sdk/wit/quarterdeck_policy_scheduling"
	shared "quarterdeck.dev/sdk/wit/quarterdeck_policy_types"
)

// MaxScore is the best score.
const MaxScore = 10_000

// Pod is what most decisions need to know about a pod.
type Pod = shared.Pod

type source interface {
	allocatable(resource string) []int64
	free(resource string) []int64
	labelColumn(key string) []uint32
	labelValue(key string, id uint32) string
	name(node int) string
	pods(node int) []Pod
}

// Nodes are those on offer. They already meet the pod's own hard constraints.
type Nodes struct {
	count             int
	source            source
	allocatable, free map[string][]int64
	labels            map[string][]uint32
	values            map[labelID]string
}

type labelID struct {
	key string
	id  uint32
}

func newNodes(count int, from source) *Nodes {
	return &Nodes{count, from, map[string][]int64{}, map[string][]int64{}, map[string][]uint32{}, map[labelID]string{}}
}

// Len is how many there are.
func (n *Nodes) Len() int { return n.count }

// All gives each in turn. An amount or a label is fetched once, for all of them.
func (n *Nodes) All() iter.Seq[Node] {
	return func(yield func(Node) bool) {
		for number := 0; number < n.count && yield(Node{n, number}); number++ {
		}
	}
}

// Node is one of the Nodes.
type Node struct {
	nodes  *Nodes
	Number int
}

// Allocatable is what it offers of a resource: millicores for cpu, and otherwise units.
func (n Node) Allocatable(resource string) int64 {
	return cached(n.nodes.allocatable, resource, n.nodes.source.allocatable)[n.Number]
}

// Free is the same, less the requests of the pods that are there or on their way.
func (n Node) Free(resource string) int64 {
	return cached(n.nodes.free, resource, n.nodes.source.free)[n.Number]
}

// Label is its value for a label, and whether it has one.
func (n Node) Label(key string) (string, bool) {
	id := cached(n.nodes.labels, key, n.nodes.source.labelColumn)[n.Number]
	if id == 0 {
		return "", false
	}
	return cached(n.nodes.values, labelID{key, id}, func(labelID) string { return n.nodes.source.labelValue(key, id) }), true
}

// Name is a call to the host each time.
func (n Node) Name() string { return n.nodes.source.name(n.Number) }

// Pods are those on it or on their way. This is a call to the host each time.
func (n Node) Pods() []Pod { return n.nodes.source.pods(n.Number) }

func cached[K comparable, V any](cache map[K]V, key K, fetch func(K) V) V {
	value, ok := cache[key]
	if !ok {
		value = fetch(key)
		cache[key] = value
	}
	return value
}

// Placement is a verdict on the nodes. Its zero value passes all, and prefers none.
type Placement struct {
	Rejections []wit.Rejection
	Scores     []uint16
	// RetryAfter asks again, for an answer that depends on time.
	RetryAfter time.Duration
}

// Reject refuses a node. Keep the reason the same from call to call.
func (p *Placement) Reject(node Node, reason string) {
	at := 0
	for at < len(p.Rejections) && p.Rejections[at].Reason != reason {
		at++
	}
	if at == len(p.Rejections) {
		p.Rejections = append(p.Rejections, wit.Rejection{Reason: reason})
	}
	p.Rejections[at].Nodes = append(p.Rejections[at].Nodes, uint32(node.Number))
}

// Score gives a node from 0 to MaxScore, higher being better. Nodes without one have 0.
func (p *Placement) Score(node Node, score int64) {
	if p.Scores == nil {
		p.Scores = make([]uint16, node.nodes.count)
	}
	p.Scores[node.Number] = uint16(min(max(score, 0), MaxScore))
}

func (p Placement) lower() wit.Placement {
	lowered := wit.Placement{Rejections: p.Rejections, Scores: p.Scores}
	if p.RetryAfter > 0 {
		lowered.RetryAfter = Some(uint64(p.RetryAfter.Milliseconds()))
	}
	return lowered
}
