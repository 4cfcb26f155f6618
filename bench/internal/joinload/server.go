package joinload

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream/test/rig/must"
)

// sizeVariable turns a process into the server. It holds the numbers of pods and of updates.
const sizeVariable = "KUBESTREAM_JOIN_SERVER"

// A Server is another process, so that all CPU and memory in this one are the client's.
type Server struct {
	Plan
	URL string
	CA  []byte

	process  *exec.Cmd
	commands io.Writer
}

// Start runs this program again as the server, on loopback with TLS and HTTP/2.
func Start(pods, updates int) (*Server, error) {
	s := &Server{process: exec.Command(must.Get(os.Executable()))}
	s.process.Env, s.process.Stderr = append(os.Environ(), fmt.Sprint(sizeVariable, "=", pods, " ", updates)), os.Stderr
	s.commands = must.Get(s.process.StdinPipe())
	greeting := json.NewDecoder(must.Get(s.process.StdoutPipe()))
	if err := s.process.Start(); err != nil {
		return nil, err
	}
	if err := greeting.Decode(s); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Config returns a new config for the server.
func (s *Server) Config() *rest.Config {
	return &rest.Config{Host: s.URL, TLSClientConfig: rest.TLSClientConfig{CAData: s.CA}}
}

// Play starts to send the updates of a phase on the open watch, as fast as the client takes them.
func (s *Server) Play(p Phase) error {
	_, err := fmt.Fprintln(s.commands, p.Resource)
	return err
}

// Close stops the process.
func (s *Server) Close() {
	_ = s.process.Process.Kill()
	_ = s.process.Wait()
}

// ServeIfAsked must be called before any test runs. In the process that [Start] has
// started, it serves until standard input closes, and exits.
func ServeIfAsked() {
	var pods, updates int
	if _, err := fmt.Sscan(os.Getenv(sizeVariable), &pods, &updates); err != nil {
		return
	}
	s, play := newScript(pods, updates), map[string]chan struct{}{}
	for _, resource := range resourceOf {
		play[resource] = make(chan struct{})
	}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.serve(w, r, play[path.Base(r.URL.Path)])
	}))
	server.EnableHTTP2, server.Config.ErrorLog = true, log.New(io.Discard, "", 0)
	server.StartTLS()
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	_ = json.NewEncoder(os.Stdout).Encode(Server{Plan: s.Plan, URL: server.URL, CA: authority})
	for {
		var resource string
		if _, err := fmt.Scan(&resource); err != nil {
			os.Exit(0)
		}
		play[resource] <- struct{}{}
	}
}

// serve answers a streaming list, and ignores its timeout, so that no run is cut in two.
func (s *script) serve(w http.ResponseWriter, r *http.Request, play <-chan struct{}) {
	if r.URL.Query().Get("sendInitialEvents") != "true" {
		http.Error(w, "only streaming lists are served", http.StatusNotImplemented)
		return
	}
	w.Header().Set("Content-Type", runtime.ContentTypeProtobuf+";stream=watch")
	for frames := s.lists; ; frames = s.updates {
		for _, frame := range frames[path.Base(r.URL.Path)] {
			_, _ = w.Write(frame) // a client that has gone ends the context
		}
		_ = http.NewResponseController(w).Flush()
		select {
		case <-play:
		case <-r.Context().Done():
			return
		}
	}
}
