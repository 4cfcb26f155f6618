package e2e_test

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/test/rig/must"
)

func TestALaggingReplicaBringsNothingBack(t *testing.T) {
	for name, want := range map[string]string{"resumed": "stale, synced (resumed)", "listed": "stale, synced (listed)"} {
		t.Run(name, func(t *testing.T) {
			simulateAll(t, func(_ *testing.T, s *simulation) {
				r := s.synced()
				s.remove("a")
				s.move("b", "10.0.0.2")
				r.expect("deleted a (removed), modified b")
				if name == "listed" {
					s.Expire()
				}
				catchUp := s.Inject(kubetest.Fault{Effect: kubetest.Lag, Behind: 3, Scope: kubetest.NewRequests})
				s.Disconnect()
				r.expect(want)
				r.quietFor(30 * time.Minute)

				s.put("c")
				catchUp()
				r.expect("added c")
				r.quietFor(time.Minute)
			})
		})
	}
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func TestAVersionThatIsTooLargeLeadsToAConsistentList(t *testing.T) {
	status := apierrors.NewTimeoutError("Too large resource version", 1).ErrStatus
	status.Kind, status.APIVersion = "Status", "v1"
	status.Details.Causes = []metav1.StatusCause{{Type: metav1.CauseTypeResourceVersionTooLarge}}
	body := must.Get(json.Marshal(status))

	simulateAll(t, func(t *testing.T, s *simulation) {
		var refuse atomic.Bool
		s.cfg.Wrap(func(next http.RoundTripper) http.RoundTripper {
			return roundTripper(func(req *http.Request) (*http.Response, error) {
				if query := req.URL.Query(); !query.Has("watch") || !query.Has("resourceVersion") || !refuse.Swap(false) {
					return next.RoundTrip(req)
				}
				return &http.Response{
					StatusCode: http.StatusGatewayTimeout, Request: req,
					Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(bytes.NewReader(body)),
				}, nil
			})
		})
		r := s.synced()
		refuse.Store(true)
		s.Disconnect()
		s.remove("a")
		r.expect("stale, deleted a (missed), synced (listed)")
		for _, req := range s.Requests() {
			if isList(req) {
				equal(t, "the version of a list", req.Query.Get("resourceVersion"), "")
			}
		}
	})
}

func TestARestoreGivesAResetAndTheRightDifference(t *testing.T) {
	simulateAll(t, func(t *testing.T, s *simulation) {
		r := s.synced()
		backup := s.Version()
		version := s.move("a", "10.0.0.2")
		s.remove("b")
		s.put("c")
		r.expect("modified a, deleted b (removed), added c")

		must.OK(t, s.Rewind(backup))
		equal(t, "the reused version", s.move("a", "10.0.0.3"), version)
		events := r.expect("stale, deleted c (missed), modified a, added b, synced (reset)")
		equal(t, "the address", events[2].Object.IPs[0].String(), "10.0.0.3")
		equal(t, "the cursor", events[4].Cursor, version)
		s.put("d")
		r.expect("added d")
	})
}

func TestTheAuditFindsARestoreThatHasOvertakenTheCursor(t *testing.T) {
	simulateAll(t, func(t *testing.T, s *simulation) {
		r := s.synced(podOptions{AuditInterval: time.Minute})
		backup := s.Version()
		s.put("ghost")
		r.expect("added ghost")

		must.OK(t, s.Rewind(backup))
		s.put("unseen", "c")
		r.expect("stale, added c, synced (resumed)")
		r.expectWithin(80*time.Second, "stale, deleted ghost (missed), added unseen, synced (listed)")
	})
}

func TestTheAuditReportsDroppedEventsAndRepairsTheView(t *testing.T) {
	simulateAll(t, func(t *testing.T, s *simulation) {
		r := s.synced(podOptions{AuditInterval: time.Minute})
		r.quietFor(5 * time.Minute)
		lift := s.Inject(kubetest.Fault{Effect: kubetest.Drop})
		s.remove("a")
		s.move("b", "10.0.0.2")
		s.put("c")
		lift()
		s.put("d")
		events := r.expectWithin(80*time.Second, "added d, stale, deleted a (missed), modified b, added c, synced (listed)")
		errorMentions(t, events[1].Err, "mismatch", `1 ghost ["default/a"]`, `1 different ["default/b"]`, `1 missing ["default/c"]`)
		r.quietFor(10 * time.Minute)
	})
}
