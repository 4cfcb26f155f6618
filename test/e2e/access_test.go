package e2e_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/test/rig/must"
)

func TestARotatedTokenFileIsReadAgain(t *testing.T) {
	simulate(t, kubetest.Options{Token: "old-secret"}, func(t *testing.T, s *simulation) {
		file := filepath.Join(t.TempDir(), "token")
		must.OK(t, os.WriteFile(file, []byte("old-secret"), 0o600))
		s.cfg.BearerToken, s.cfg.BearerTokenFile = "", file
		core, logs := observer.New(zap.DebugLevel)
		r := s.synced(podOptions{Logger: zap.New(core)})

		s.SetToken("new-secret")
		equal(t, "the reason is a 401", apierrors.IsUnauthorized(r.expect("stale")[0].Err), true)
		s.Inject(kubetest.Fault{Effect: kubetest.End, Scope: kubetest.OpenRequests}) // a new token leaves open watches alone
		s.put("c")
		r.quietFor(5 * time.Minute)
		must.OK(t, os.WriteFile(file, []byte("new-secret"), 0o600))
		r.expectWithin(time.Minute, "added c, synced (resumed)")

		equal(t, "warnings", logs.FilterLevelExact(zap.WarnLevel).Len(), 1)
		for _, entry := range logs.All() {
			equal(t, "a token in the log", strings.Contains(fmt.Sprint(entry.ContextMap()), "-secret"), false)
		}
	})
}

func TestARotatedCAFileIsReadAgain(t *testing.T) {
	simulate(t, kubetest.Options{}, func(t *testing.T, s *simulation) {
		// The same store under another certificate.
		renewed := newSimulation(t, kubetest.Options{})
		renewed.put("a", "b", "c")
		var rotated atomic.Bool
		dial := s.cfg.Dial
		s.cfg.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
			if rotated.Load() {
				return renewed.cfg.Dial(ctx, network, address)
			}
			return dial(ctx, network, address)
		}
		file := filepath.Join(t.TempDir(), "ca.crt")
		must.OK(t, os.WriteFile(file, s.cfg.CAData, 0o600))
		s.cfg.CAData, s.cfg.CAFile = nil, file
		r := s.synced()

		rotated.Store(true)
		s.Down()
		equal(t, "events", spell(r.during(5*time.Minute)), "stale")
		errorMentions(t, r.stales[len(r.stales)-1], "certificate")
		must.OK(t, os.WriteFile(file, renewed.cfg.CAData, 0o600))
		r.expectWithin(time.Minute, "added c, synced (resumed)")
	})
}

func TestRevokedRightsMakeTheViewStaleUntilTheyReturn(t *testing.T) {
	simulateAll(t, func(t *testing.T, s *simulation) {
		r := s.synced()
		restore := s.Inject(kubetest.Fault{Code: http.StatusForbidden})
		equal(t, "the reason is a 403", apierrors.IsForbidden(r.expect("stale")[0].Err), true)
		s.put("b2")
		r.expectWithin(0, "added b2") // the server leaves an open watch alone
		s.Disconnect()
		s.put("c")
		s.Expire()
		r.during(time.Minute)
		reasons := len(r.stales)
		r.quietFor(10 * time.Minute)
		equal(t, "new reasons", len(r.stales), reasons)
		restore()
		r.expectWithin(62*time.Second, "added c, synced (listed)")
	})
}

func TestAForbiddenWatchEndsTheStreamAndIsNamed(t *testing.T) {
	for name, match := range map[string]func(kubetest.Request) bool{"a streaming list": isWatch, "after a list": isPlainWatch} {
		t.Run(name, func(t *testing.T) {
			simulate(t, kubetest.Options{StreamingLists: kubetest.StreamingListsOff}, func(t *testing.T, s *simulation) {
				s.put("a")
				s.Inject(kubetest.Fault{Code: http.StatusForbidden, Match: match})
				start := time.Now()
				equal(t, "IsForbidden", apierrors.IsForbidden(s.follow().failure("watch pods in default: ")), true)
				equal(t, "the delay", time.Since(start), 0)
			})
		})
	}
}

type widget struct {
	Spec struct {
		Size int `json:"size"`
	} `json:"spec"`
}

var widgetResource = kube.Resource{Group: "example.com", Version: "v1", Name: "widgets"}

func newWidget(name string, spec map[string]any) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "example.com/v1", "kind": "Widget", "metadata": map[string]any{"name": name}, "spec": spec,
	}}
}

func TestAnAbsentCRDEndsTheStream(t *testing.T) {
	simulateAll(t, func(t *testing.T, s *simulation) {
		r := read(t, kubestream.Watch[widget](t.Context(), s.cfg, widgetResource, kube.Query{}))
		equal(t, "IsNotFound", apierrors.IsNotFound(r.failure("widgets.example.com", "no such resource")), true)
	})
}

func TestKeepTryingFollowsACRDThatComesAndGoes(t *testing.T) {
	simulateAll(t, func(t *testing.T, s *simulation) {
		crd := kubetest.Resource{Group: "example.com", Kind: "Widget"}
		core, logs := observer.New(zap.WarnLevel)
		opts := kubestream.Options[widget]{KeepTrying: true, Logger: zap.New(core)}
		r := read(t, kubestream.Watch(t.Context(), s.cfg, widgetResource, kube.Query{}, opts))
		equal(t, "events", spell(r.during(10*time.Minute)), "stale")

		must.OK(t, s.Install(crd))
		must.Get(s.Put(newWidget("first", nil)))
		r.expectWithin(time.Minute, "added first, synced (listed)")
		r.quietFor(2 * time.Minute)

		must.OK(t, s.Uninstall(crd))
		equal(t, "events", spell(r.during(10*time.Minute)), "deleted first (removed), stale")
		must.OK(t, s.Install(crd))
		must.Get(s.Put(newWidget("second", nil)))
		equal(t, "changes", spell(changes(r.during(62*time.Second))), "added second")
		equal(t, "healthy", r.Stats().Health.OK(), true)

		equal(t, "Stale events", len(r.stales), 2)
		equal(t, "warnings", logs.Len(), 2)
	})
}
