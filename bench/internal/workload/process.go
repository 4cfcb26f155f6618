package workload

import (
	"encoding/json"
	"io"
	"os"
	"os/exec"

	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream/test/rig/must"
)

// A Server is the other process, so that all CPU and memory in this one are the client's.
type Server struct {
	Spec
	Digests
	greeting greeting
	process  *exec.Cmd
	in       io.WriteCloser
	out      *json.Decoder
}

// Start runs this program again as the server, on loopback with TLS and HTTP/2.
func Start(spec Spec) (*Server, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	s := &Server{Spec: spec, process: exec.Command(self)}
	s.process.Env = append(os.Environ(), specVariable+"="+string(must.Get(json.Marshal(spec))))
	s.process.Stderr = os.Stderr
	s.in, err = s.process.StdinPipe()
	if err != nil {
		return nil, err
	}
	out, err := s.process.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := s.process.Start(); err != nil {
		return nil, err
	}
	s.out = json.NewDecoder(out)
	if err := s.out.Decode(&s.greeting); err != nil {
		s.Close()
		return nil, err
	}
	s.Digests = s.greeting.Digests
	return s, nil
}

// Config returns a new config for the server.
func (s *Server) Config() *rest.Config {
	return &rest.Config{Host: s.greeting.URL, TLSClientConfig: rest.TLSClientConfig{CAData: s.greeting.CA}}
}

// Do returns once the server has played a command. For a trickle it also returns when
// each update was sent, in nanoseconds of Unix time.
func (s *Server) Do(command Command) (sent []int64, err error) {
	if err := json.NewEncoder(s.in).Encode(command); err != nil {
		return nil, err
	}
	err = s.out.Decode(&sent)
	return sent, err
}

// Close stops the process.
func (s *Server) Close() {
	_ = s.process.Process.Kill()
	_ = s.process.Wait()
}
