package kube

import (
	"fmt"
	"hash/fnv"
	"math/bits"
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A Shard is one of Count shares of the objects. Kubernetes' own hash of an object's UID
// decides its share. Each object is in exactly one of the shards 0 to Count-1. The zero
// Shard has all objects.
//
// The backend asks the server to send only the shard. An older server ignores that, so the
// backend also filters the objects itself. [Typed] can ask only with client-go v0.36 or later.
type Shard struct{ Index, Count int }

// String returns "Index/Count", or "" for the zero Shard.
func (s Shard) String() string {
	if s == (Shard{}) {
		return ""
	}
	return fmt.Sprintf("%d/%d", s.Index, s.Count)
}

// A hashRange is a shard's part of the hash space, with both ends included. A nil one is all of it.
type hashRange struct{ first, last uint64 }

func (s Shard) hashRange() (*hashRange, error) {
	switch {
	case s == Shard{} || s == Shard{Count: 1}:
		return nil, nil
	case s.Index < 0 || s.Index >= s.Count:
		return nil, fmt.Errorf("there is no shard %s: Index must be from 0 to Count-1", s)
	}
	start := func(index int) uint64 {
		// This is index * 2^64 / Count. It is 0 for the index after the last, and 0 - 1 is the highest hash.
		quotient, _ := bits.Div64(uint64(index%s.Count), 0, uint64(s.Count))
		return quotient
	}
	return &hashRange{first: start(s.Index), last: start(s.Index+1) - 1}, nil
}

// selector spells the range as the server's shardSelector parameter, whose end is excluded.
func (r *hashRange) selector() string {
	if r == nil {
		return ""
	}
	end := "0x10000000000000000"
	if r.last+1 != 0 {
		end = fmt.Sprintf("0x%016x", r.last+1)
	}
	return fmt.Sprintf("shardRange(object.metadata.uid, '0x%016x', '%s')", r.first, end)
}

// holds hashes as k8s.io/apimachinery/pkg/sharding does. Releases before v0.36 lack that package.
func (r *hashRange) holds(uid string) bool {
	if r == nil {
		return true
	}
	hash := fnv.New64a()
	hash.Write([]byte(uid))
	return r.first <= hash.Sum64() && hash.Sum64() <= r.last
}

// askServer puts the range into opts, if this release of apimachinery has the field for it.
func (r *hashRange) askServer(opts *metav1.ListOptions) {
	if field := reflect.ValueOf(opts).Elem().FieldByName("ShardSelector"); field.IsValid() {
		field.SetString(r.selector())
	}
}
