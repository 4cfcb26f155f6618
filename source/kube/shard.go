package kube

import (
	"fmt"
	"math/bits"

	"k8s.io/apimachinery/pkg/sharding"
)

// A Shard is one of Count shares of the objects, by Kubernetes' own hash of their
// UIDs. The shards 0 to Count-1 are disjoint, and together have every object. The
// zero Shard has all.
//
// The server is asked to filter. One that cannot ignores the request, so the backend
// always filters too.
type Shard struct{ Index, Count int }

// String returns "Index/Count", or "" for the zero Shard.
func (s Shard) String() string {
	if s == (Shard{}) {
		return ""
	}
	return fmt.Sprintf("%d/%d", s.Index, s.Count)
}

// hashRange is a shard's part of the hash space. A nil one is all of it.
type hashRange sharding.ShardRangeRequirement

func (s Shard) hashRange() (*hashRange, error) {
	switch {
	case s == Shard{} || s == Shard{Count: 1}:
		return nil, nil
	case s.Index < 0 || s.Index >= s.Count:
		return nil, fmt.Errorf("there is no shard %s: Index must be from 0 to Count-1", s)
	}
	bound := func(index int) string {
		if index == s.Count {
			return "0x10000000000000000"
		}
		start, _ := bits.Div64(uint64(index), 0, uint64(s.Count)) // index * 2^64 / Count
		return fmt.Sprintf("0x%016x", start)
	}
	return &hashRange{Key: "object.metadata.uid", Start: bound(s.Index), End: bound(s.Index + 1)}, nil
}

func (r *hashRange) selector() string {
	if r == nil {
		return ""
	}
	return sharding.NewSelector(sharding.ShardRangeRequirement(*r)).String()
}

func (r *hashRange) holds(uid string) bool {
	if r == nil {
		return true
	}
	hash := "0x" + sharding.HashField(uid)
	return !sharding.HexLess(hash, r.Start) && sharding.HexLess(hash, r.End)
}
