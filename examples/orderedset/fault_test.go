package main

import (
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

type sender = func() (*http.Response, error)

func serverError() *http.Response {
	return &http.Response{StatusCode: http.StatusInternalServerError, Body: io.NopCloser(strings.NewReader("injected"))}
}

// loseAnswer makes a write, and reports a failure.
func loseAnswer(send sender) (*http.Response, error) {
	resp, err := send()
	if err != nil {
		return nil, err
	}
	return serverError(), resp.Body.Close()
}

func TestEveryKindOfWriteIsRetriedAfterAServerError(t *testing.T) {
	for name, fail := range map[string]func(sender) (*http.Response, error){
		"before the write": func(sender) (*http.Response, error) { return serverError(), nil },
		"after the write":  loseAnswer,
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			var mu sync.Mutex
			attempts := map[string]int{}
			r.intercept = func(kind string, send sender) (*http.Response, error) {
				mu.Lock()
				defer mu.Unlock()
				if attempts[kind]++; attempts[kind]%3 != 0 {
					return fail(send)
				}
				return send()
			}
			// Only retries move it on: expect would wake the controller.
			await := func(writes int) {
				r.Eventually("writes", func() bool { return len(r.writesSoFar()) >= writes && r.statusIsTrue() })
			}
			r.start().createSet(2)
			await(1)
			r.makeReady(0)
			await(2)
			r.patchPod(1, `{"metadata":{"labels":null}}`)
			await(3)
			r.scale(1)
			await(4)
			r.remove(1)
			await(4)
			r.expect("create web-0", "create web-1", "patch web-1", "delete web-1")

			mu.Lock()
			defer mu.Unlock()
			if len(attempts) != 5 {
				t.Errorf("the writes that failed were only %v", attempts)
			}
		})
	}
}

// lag is how long a view is held back. A controller that does not wait errs within it.
const lag = 500 * time.Millisecond

func TestNoStepIsTakenOnAViewOlderThanTheLastWrite(t *testing.T) {
	for _, write := range []string{"create pods", "patch pods", "delete pods", "patch orderedsets"} {
		for name, answer := range map[string]func(sender) (*http.Response, error){
			"answered":   func(send sender) (*http.Response, error) { return send() },
			"unanswered": loseAnswer,
		} {
			t.Run(write+" "+name, func(t *testing.T) {
				r := newRig(t)
				var armed, lagging atomic.Bool
				thaws := make(chan func(), 1)
				r.intercept = func(kind string, send sender) (*http.Response, error) {
					if lagging.Load() {
						t.Errorf("%s, though the view does not show the last write", kind)
					}
					if kind != write || !armed.CompareAndSwap(true, false) {
						return send()
					}
					view := &r.podsFrozen
					if write == "patch orderedsets" {
						view = &r.setsFrozen
					}
					thaw := freeze(view)
					defer func() { thaws <- thaw }()
					lagging.Store(true)
					return answer(send)
				}
				r.start().createSet(1)
				r.Eventually("a pod", func() bool { return len(r.takeWrites()) == 1 })
				r.makeReady(0)
				r.Eventually("a true status", r.statusIsTrue)

				armed.Store(true)
				want := "create web-1"
				switch write {
				case "patch pods":
					want = "patch web-0"
					r.patchPod(0, `{"metadata":{"labels":null}}`)
				case "delete pods":
					want = "delete web-0"
					r.scale(0)
				default:
					r.scale(2)
				}
				thaw := <-thaws
				// One of these gets through, and wakes the controller.
				r.patchSet(`{"metadata":{"labels":{"poke":"1"}}}`)
				r.patchPod(0, `{"metadata":{"labels":{"poke":"1"}}}`)
				time.Sleep(lag)
				lagging.Store(false)
				thaw()
				r.expect(want)
			})
		}
	}
}

func TestNoStepIsTakenOnAStaleView(t *testing.T) {
	r := running(t, 1)
	r.podsLost.Store(true)
	r.setStatus(0, "Running", "False")
	r.Eventually("attempts to reconnect", func() bool { return r.refusals.Load() >= 2 })
	r.scale(2)
	time.Sleep(lag)
	if writes := r.writesSoFar(); len(writes) > 0 {
		t.Fatalf("writes: %q", writes)
	}
	r.makeReady(0)
	r.podsLost.Store(false)
	r.bringUp(1)
}

func TestADeleteThatIsOvertakenByASuccessorSparesIt(t *testing.T) {
	r := newRig(t)
	sent, replaced := make(chan struct{}), make(chan struct{})
	announce := sync.OnceFunc(func() { close(sent) })
	r.intercept = func(kind string, send sender) (*http.Response, error) {
		if kind == "delete pods" {
			announce()
			select {
			case <-replaced:
			case <-t.Context().Done():
			}
		}
		return send()
	}
	r.start().createSet(1)
	r.bringUp(0)
	r.scale(0)
	<-sent
	r.remove(0)
	successor := r.createPod("web-0", "other")
	close(replaced)
	r.expect()
	if r.pod(0).ResourceVersion != successor.ResourceVersion {
		t.Error("the successor was changed")
	}
}

func TestARolloutSurvivesARestartOfTheAPIServer(t *testing.T) {
	r := newSerialRig(t)
	var creates atomic.Int32
	killed := make(chan struct{})
	r.intercept = func(kind string, send sender) (*http.Response, error) {
		if kind != "create pods" || creates.Add(1) != 2 {
			return send()
		}
		// The worst moment: the second pod is stored, and the controller never hears so.
		defer close(killed)
		defer freeze(&r.podsFrozen)()
		defer r.Plane.KillAPIServer()
		return loseAnswer(send)
	}
	r.start().createSet(4)
	r.bringUp(0)
	<-killed
	r.Plane.StartAPIServer(t)
	r.awaitServed()
	r.bringUp(1, 2, 3)
	r.expect()
}
