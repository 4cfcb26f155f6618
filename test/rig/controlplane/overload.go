package controlplane

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream/test/rig/must"
)

// LetNobodyFollow gives [Nobody] the rights to list and watch the pods of a namespace, and waits until they hold.
func (cp *ControlPlane) LetNobodyFollow(tb testing.TB, namespace string) {
	tb.Helper()
	rbac, meta := "/apis/rbac.authorization.k8s.io/v1/namespaces/"+namespace, object{"name": "follow"}
	must.OK(tb, cp.call(http.MethodPost, rbac+"/roles", object{"metadata": meta, "rules": []object{
		{"apiGroups": []string{""}, "resources": []string{"pods"}, "verbs": []string{"list", "watch"}},
		{"apiGroups": []string{""}, "resources": []string{"configmaps"}, "verbs": []string{"create"}}, // for ShedLists
	}}, nil))
	must.OK(tb, cp.call(http.MethodPost, rbac+"/rolebindings", object{
		"metadata": meta, "roleRef": object{"kind": "Role", "name": "follow"}, "subjects": []object{{"kind": "User", "name": Nobody}},
	}, nil))
	must.OK(tb, poll(nil, func() error { return cp.listPodsAsNobody(namespace) }))
}

func (cp *ControlPlane) listPodsAsNobody(namespace string) error {
	return cp.callAs(cp.nobodyToken, http.MethodGet, "/api/v1/namespaces/"+namespace+"/pods", nil, nil)
}

// ShedLists makes API Priority and Fairness answer the lists of [Nobody] in a namespace with 429, until lift is
// called or the test ends. It needs [ControlPlane.LetNobodyFollow], and Kubernetes 1.29 or later.
func (cp *ControlPlane) ShedLists(tb testing.TB, namespace string) (lift func()) {
	tb.Helper()
	const flowControl = "/apis/flowcontrol.apiserver.k8s.io/v1"
	meta := object{"name": namespace}
	err := cp.call(http.MethodPost, flowControl+"/prioritylevelconfigurations", object{"metadata": meta, "spec": object{
		"type":    "Limited",
		"limited": object{"nominalConcurrencyShares": 1, "borrowingLimitPercent": 0, "limitResponse": object{"type": "Reject"}},
	}}, nil)
	if hasStatus(err, http.StatusNotFound) {
		tb.Skip("this server has no version 1 of API Priority and Fairness")
	}
	must.OK(tb, err)
	must.OK(tb, cp.call(http.MethodPost, flowControl+"/flowschemas", object{"metadata": meta, "spec": object{
		"priorityLevelConfiguration": meta, "matchingPrecedence": 100,
		"rules": []object{{
			"subjects": []object{{"kind": "User", "user": object{"name": Nobody}}},
			"resourceRules": []object{{
				"verbs": []string{"list", "create"}, "apiGroups": []string{"*"}, "resources": []string{"*"}, "namespaces": []string{namespace},
			}},
		}},
	}}, nil))

	ctx, cancel := context.WithCancel(context.Background())
	var writers sync.WaitGroup
	lift = func() {
		cancel()
		writers.Wait()
	}
	tb.Cleanup(lift)
	const moreThanItsSeats = 4
	for range moreThanItsSeats {
		writers.Go(func() { cp.occupySeat(ctx, namespace) })
	}
	must.OK(tb, poll(nil, func() error {
		if err := cp.listPodsAsNobody(namespace); !hasStatus(err, http.StatusTooManyRequests) {
			return errors.Join(errors.New("lists are not shed"), err)
		}
		return nil
	}))
	return lift
}

// occupySeat keeps making writes whose body never ends. Each is given up after a while, since
// one that began before the server had read the flow schema has a seat in another priority level.
func (cp *ControlPlane) occupySeat(ctx context.Context, namespace string) {
	cfg := cp.NobodyConfig()
	cfg.NextProtos = []string{"http/1.1"}
	client := must.Get(rest.HTTPClientFor(cfg))
	for patience := time.Second; ctx.Err() == nil; patience = min(2*patience, 50*time.Second) {
		attempt, cancel := context.WithTimeout(ctx, patience)
		body, unwritten := io.Pipe()
		context.AfterFunc(attempt, func() { unwritten.CloseWithError(attempt.Err()) })
		req := must.Get(http.NewRequestWithContext(attempt, http.MethodPost, cfg.Host+"/api/v1/namespaces/"+namespace+"/configmaps", body))
		req.Header.Set("Content-Type", "application/json")
		req.Close = true
		if resp, err := client.Do(req); err == nil {
			_ = resp.Body.Close()
			time.Sleep(50 * time.Millisecond)
		}
		cancel()
	}
}
