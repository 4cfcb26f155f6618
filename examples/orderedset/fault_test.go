package main

import (
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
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
				attempts[kind]++
				if attempts[kind]%3 != 0 {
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
