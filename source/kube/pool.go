package kube

import (
	"crypto/sha256"
	"encoding/json"
	"reflect"
	"slices"
	"sync"
	"time"
	"unsafe"

	"k8s.io/client-go/rest"
)

const (
	// requestsPerLink leaves room below the API server's limit of 100 streams on a connection,
	// so that a health check can go over the same connection as the watches that it checks.
	requestsPerLink = 90

	// youngLink is the age below which a link that others use survives one stream's errors.
	// Otherwise a few forbidden watches would make all the others change connections.
	youngLink = time.Minute
)

// pool has the servers that some backend of this process is using. Its lock guards the
// counts and lists of all servers and links.
var pool struct {
	sync.Mutex
	servers map[serverKey]*server
}

// A serverKey is equal for two configs only if their connections can be shared.
type serverKey struct {
	settings    [sha256.Size]byte // of the address, the credentials and the TLS settings
	dial, proxy unsafe.Pointer
	transport   any
}

// keyOf needs a config whose TLS files have been read, so that a renewed file gives a new key.
func keyOf(cfg *rest.Config, owner *connector) (serverKey, error) {
	settings, err := json.Marshal([]any{
		cfg.Host, cfg.TLSClientConfig, cfg.DisableCompression, cfg.Username, cfg.Password, cfg.BearerToken,
		cfg.BearerTokenFile, cfg.Impersonate, cfg.AuthProvider, cfg.ExecProvider,
	})
	key := serverKey{settings: sha256.Sum256(settings), dial: identity(cfg.Dial), proxy: identity(cfg.Proxy), transport: cfg.Transport}
	if cfg.Transport != nil && !reflect.ValueOf(cfg.Transport).Comparable() {
		key.transport = owner
	}
	return key, err
}

// identity returns the address of a function's closure, which its copies share. Go cannot compare
// functions, and reflect gives only their code, which is the same for dialers to different clusters.
func identity[F any](function F) unsafe.Pointer { return *(*unsafe.Pointer)(unsafe.Pointer(&function)) }

// A server is the links to one address with one identity.
type server struct {
	key     serverKey
	config  *rest.Config
	holders int
	links   []*link
}

// hold returns the server for key, with one more holder. The caller has locked the pool.
func hold(key serverKey, cfg *rest.Config) (*server, error) {
	s := pool.servers[key]
	if s == nil {
		s = &server{key: key, config: cfg}
		if _, err := s.addLink(); err != nil {
			return nil, err
		}
		if pool.servers == nil {
			pool.servers = map[serverKey]*server{}
		}
		pool.servers[key] = s
	}
	s.holders++
	return s, nil
}

func (s *server) addLink() (*link, error) {
	l, err := newLink(s)
	if err == nil {
		s.links = append(s.links, l)
	}
	return l, err
}

// pick returns a link with room for a request, and prefers the one that the backend used last.
// The caller has locked the pool.
func (s *server) pick(last *link) (*link, error) {
	hasRoom := func(l *link) bool { return l != nil && l.server == s && !l.retired && l.requests < requestsPerLink }
	if hasRoom(last) {
		return last, nil
	}
	if i := slices.IndexFunc(s.links, hasRoom); i >= 0 {
		return s.links[i], nil
	}
	return s.addLink()
}

// change runs do with the pool locked, and then closes the links that are no longer needed.
// One idle link is kept for as long as the server has holders.
func (s *server) change(do func()) {
	var unused []*link
	pool.Lock()
	do()
	spare := s.holders > 0
	s.links = slices.DeleteFunc(s.links, func(l *link) bool {
		switch {
		case l.requests > 0:
			return false
		case spare && !l.retired:
			spare = false
			return false
		}
		l.retired, unused = true, append(unused, l)
		return true
	})
	if s.holders == 0 && len(s.links) == 0 && pool.servers[s.key] == s {
		delete(pool.servers, s.key)
	}
	pool.Unlock()
	for _, l := range unused {
		l.close()
	}
}

// release ends a request.
func (l *link) release() { l.server.change(func() { l.requests-- }) }

// Distrust implements [call.Connection]. The requests that are open on the link go on.
func (l *link) Distrust(silent bool) {
	l.server.change(func() {
		l.retired = l.retired || silent || l.requests == 0 || time.Since(l.created) >= youngLink
	})
}
