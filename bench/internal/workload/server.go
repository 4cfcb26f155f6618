package workload

import (
	"encoding/json"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
)

// A Command tells the server what to play on the open watch.
type Command string

// The commands.
const (
	// Reset makes the next streaming list the first one again.
	Reset Command = "reset"
	// Churn plays all updates as fast as the client takes them.
	Churn Command = "churn"
	// Trickle plays the first updates a millisecond apart, and flushes each.
	Trickle Command = "trickle"
	// Drip is a trickle of 100 updates a second.
	Drip Command = "drip"
	// Expire ends the watch with 410. The next streaming list has 1% changed.
	Expire Command = "expire"
)

// specVariable turns a process into the server.
const specVariable = "KUBESTREAM_BENCH_SERVER"

type greeting struct {
	URL     string
	CA      []byte
	Digests Digests
}

// ServeIfAsked is called first in TestMain. In the process that [Start] has started,
// it serves until standard input closes, and exits.
func ServeIfAsked() {
	var spec Spec
	if json.Unmarshal([]byte(os.Getenv(specVariable)), &spec) != nil {
		return
	}
	h := &handler{script: newScript(spec), commands: make(chan Command), played: make(chan []int64)}
	server := httptest.NewUnstartedServer(h)
	server.EnableHTTP2, server.Config.ErrorLog = true, log.New(io.Discard, "", 0)
	server.StartTLS()

	in, out := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	err := out.Encode(greeting{server.URL, authority, h.Digests})
	for command := Reset; err == nil && in.Decode(&command) == nil; {
		var sent []int64
		h.relisting.Store(command == Expire)
		if command != Reset {
			h.commands <- command
			sent = <-h.played
		}
		err = out.Encode(sent)
	}
	os.Exit(0)
}

type handler struct {
	*script
	relisting atomic.Bool
	commands  chan Command
	played    chan []int64
}

// ServeHTTP answers streaming lists, which is all that the contestants ask for. It
// ignores the watch timeout, so that no run is cut in two.
func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Query().Get("sendInitialEvents") != "true" {
		http.Error(w, "only streaming lists are served", http.StatusNotImplemented)
		return
	}
	w.Header().Set("Content-Type", runtime.ContentTypeProtobuf+";stream=watch")
	if h.Custom {
		w.Header().Set("Content-Type", runtime.ContentTypeJSON)
	}
	play := func(frames ...[]byte) {
		for _, frame := range frames {
			if _, err := w.Write(frame); err != nil {
				return
			}
		}
		_ = http.NewResponseController(w).Flush()
	}
	if h.relisting.Load() {
		play(h.relist...)
	} else {
		play(h.list...)
	}

	select {
	case <-r.Context().Done():
		return
	case command := <-h.commands:
		var sent []int64
		switch command {
		case Churn:
			play(h.updates...)
		case Trickle, Drip:
			length, pause := h.TrickleLength(), time.Millisecond
			if command == Drip {
				length, pause = h.DripLength(), dripPause
			}
			for _, frame := range h.updates[:length] {
				time.Sleep(pause)
				sent = append(sent, time.Now().UnixNano())
				play(frame)
			}
		default:
			play(h.expired)
			h.played <- nil
			return
		}
		h.played <- sent
		<-r.Context().Done()
	}
}
