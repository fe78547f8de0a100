package quarterdeck

import (
	"errors"

	"quarterdeck.dev/sdk/abi/types"
	candidates "quarterdeck.dev/sdk/wit/quarterdeck_policy_candidates"
	cluster "quarterdeck.dev/sdk/wit/quarterdeck_policy_cluster"
	workload "quarterdeck.dev/sdk/wit/quarterdeck_policy_workload"
)

type hostNodes struct{}

func (hostNodes) allocatable(resource string) []int64 { return candidates.Allocatable(resource) }
func (hostNodes) free(resource string) []int64        { return candidates.Free(resource) }
func (hostNodes) labelColumn(key string) []uint32     { return candidates.LabelColumn(key) }
func (hostNodes) name(node int) string                { return candidates.NodeName(uint32(node)) }
func (hostNodes) pods(node int) []Pod                 { return candidates.NodePods(uint32(node)) }

func (hostNodes) labelValue(key string, id uint32) string {
	return candidates.LabelValue(key, id).Some()
}

func replicas() []Replica { return workload.Replicas() }
func spreads() []Spread   { return workload.Spreads() }

func getObject(kind Kind, namespace, name string) (Option[string], error) {
	return unpack(cluster.GetObject(kind, optional(namespace), name))
}

func listObjects(kind Kind, namespace string) ([]string, error) {
	return unpack(cluster.ListObjects(kind, optional(namespace)))
}

func reserve(key string, expiry uint64) { cluster.Reserve(key, expiry) }

func unpack[T any](result types.Result[T, string]) (T, error) {
	if result.Tag() == types.ResultErr {
		return result.Ok(), errors.New(result.Err())
	}
	return result.Ok(), nil
}
