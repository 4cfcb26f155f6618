package kube

import (
	"crypto/sha256"
	"encoding/hex"
	"os"
	"slices"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
)

// fingerprints has a digest for each authority that cfg trusts. Many clusters have the same
// address, from the inside or on a laptop, but not the same CA. It is the key that counts,
// since a renewed certificate keeps it.
func fingerprints(cfg *rest.Config) []string {
	bundle := cfg.CAData
	if len(bundle) == 0 && cfg.CAFile != "" {
		bundle, _ = os.ReadFile(cfg.CAFile) // connecting will report what is wrong with it
	}
	authorities, _ := cert.ParseCertsPEM(bundle)
	var digests []string
	for _, authority := range authorities {
		sum := sha256.Sum256(authority.RawSubjectPublicKeyInfo)
		digests = append(digests, hex.EncodeToString(sum[:8]))
	}
	slices.Sort(digests)
	return slices.Compact(digests)
}
