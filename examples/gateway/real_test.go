package main

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestRepointingAnIngressNeverShowsARouteWithoutItsCertificate(t *testing.T) {
	r := newRig(t)
	certificates := map[string]string{"old": r.addSecret("old"), "new": r.addSecret("new")}
	r.putIngress("shop", "old")
	r.start(r.cp.Kubeconfig())
	r.expect(r.live("added", "shop", certificates["old"]), "synced")
	for range 5 {
		for _, secret := range []string{"new", "old"} {
			r.putIngress("shop", secret)
			r.expect(r.live("modified", "shop", certificates[secret]))
		}
	}

	r.putIngress("shop", "late")
	r.expect(r.broken("modified", "shop", "late") + "not found")
	r.expect(r.live("modified", "shop", r.addSecret("late")))
}

func TestAForbiddenSecretAffectsOnlyItsOwnRoutes(t *testing.T) {
	r := newRig(t)
	allowed, denied := r.addSecret("allowed"), r.addSecret("denied")
	r.allowSecret("allowed")
	r.putIngress("a", "allowed")
	r.putIngress("b", "denied")
	r.start(r.cp.NobodyKubeconfig())
	if line := r.expect(r.live("added", "a", allowed), r.broken("added", "b", "denied")); !strings.Contains(line, "forbidden") {
		t.Errorf("the problem is not named: %s", line)
	}
	if line := r.next(); line != "synced (listed)" {
		t.Fatalf("the first list ended with %q", line)
	}

	r.putIngress("c", "also-denied")
	r.expect(r.broken("added", "c", "also-denied"))
	r.putIngress("d", "allowed")
	r.expect(r.live("added", "d", allowed))

	r.allowSecret("denied")
	r.expect(r.live("modified", "b", denied))
}

func TestASecretThatNobodyNamesIsNoLongerWatched(t *testing.T) {
	r := newRig(t)
	one, two := r.addSecret("one"), r.addSecret("two")
	r.putIngress("a", "one")
	r.putIngress("b", "two")
	r.putIngress("c", "")
	r.start(r.cp.Kubeconfig())
	r.expect(r.live("added", "a", one), r.live("added", "b", two), r.broken("added", "c", ""), "synced")
	r.expectSecretWatches(2)

	r.putIngress("b", "one")
	r.expect(r.live("modified", "b", one))
	r.expectSecretWatches(1)
	for _, name := range []string{"a", "b"} {
		r.check(nil, r.ingresses().Delete(t.Context(), name, metav1.DeleteOptions{}))
		r.expect(r.live("deleted", name, one))
	}
	r.expectSecretWatches(0)
}

func TestARestartOfTheServerChangesNothingThatDidNotChange(t *testing.T) {
	r := newRig(t)
	one, two := r.addSecret("one"), r.addSecret("two")
	r.putIngress("a", "one")
	r.putIngress("b", "two")
	r.start(r.cp.Kubeconfig())
	r.expect(r.live("added", "a", one), r.live("added", "b", two), "synced")

	r.cp.KillAPIServer()
	r.expect("stale")
	r.cp.StartAPIServer(t)
	r.expect("synced")

	// Each input shows a change of its own, so nothing that the restart caused can still be on its way.
	r.check(nil, r.core.Secrets(r.namespace).Delete(t.Context(), "two", metav1.DeleteOptions{}))
	r.expect(r.broken("modified", "b", "two"))
	r.putIngress("c", "")
	r.expect(r.broken("added", "c", ""))
	r.addEndpoint("192.0.2.2")
	r.expect(strings.Replace(r.live("modified", "a", one), "]", " 192.0.2.2:8080]", 1))
	r.check(nil, r.core.Services(r.namespace).Delete(t.Context(), "web", metav1.DeleteOptions{}))
	if line := r.expect(`modified "a.example.com/`); !strings.HasSuffix(line, `problem="service web: not found"`) {
		t.Errorf("the gateway printed %s", line)
	}
}
