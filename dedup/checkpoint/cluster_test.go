package checkpoint_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/test/rig/must"
)

func TestAnotherClusterAtTheSameAddressIsListed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		one, other := newCluster(t, kubetest.Options{InMemory: true}), newCluster(t, kubetest.Options{InMemory: true})
		if one.Config().Host != other.Config().Host {
			t.Fatal("the addresses differ, so this would prove nothing")
		}
		must.Get(one.Put(configMap("prod", "a", "1")))
		must.Get(other.Put(configMap("prod", "b", "1")))
		p := changesOnly(from(settings(one.Config(), "prod")))
		p.prime(t)
		p.recipe = from(settings(other.Config(), "prod"))
		p.expect(t, "deleted prod/a (missed) +", "added prod/b +", "synced (listed)")
	})
}

func TestACheckpointFollowsTheRotationOfACA(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := newCluster(t, kubetest.Options{InMemory: true})
		cfg := cluster.Config()
		present, next := cfg.CAData, newCluster(t, kubetest.Options{InMemory: true}).Config().CAData
		cfg.CAData, cfg.CAFile = nil, filepath.Join(t.TempDir(), "ca.crt")
		trust := func(authorities ...[]byte) {
			// Replaced in one step, as the kubelet does, since the stream may read it at any moment.
			next := cfg.CAFile + ".new"
			if err := errors.Join(os.WriteFile(next, slices.Concat(authorities...), 0o600), os.Rename(next, cfg.CAFile)); err != nil {
				t.Error(err)
			}
		}
		p := changesOnly(from(settings(cfg, "prod")))
		trust(present)
		time.AfterFunc(time.Minute, func() {
			trust(present, next)
			must.Get(cluster.Put(configMap("prod", "a", "1")))
		})
		p.expect(t, "synced (listed)", "added prod/a")
		p.expect(t, "synced (resumed)")
	})
}

func TestAServerThatMayBeAnotherIsListed(t *testing.T) {
	for name, saved := range map[string][]string{"no CA before": nil, "one CA in common": {"root", "one's own"}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				one, other := numbers("a", "b"), numbers("a", "c") // at the same version
				one.description.Fingerprints, other.description.Fingerprints = saved, []string{"root", "the other's own"}
				p := changesOnly(from(one))
				p.prime(t)
				p.recipe = from(other)
				p.expect(t, "deleted b (missed) +", "added c +", "synced (listed)")
			})
		})
	}
}
