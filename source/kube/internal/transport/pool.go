// Package transport lets the streams of a process share their connections to an API server.
// client-go's shared transports would not do: they cannot be closed when the last stream
// ends, a stream cannot leave a bad one, and they are slower to notice a dead peer.
package transport

import (
	"slices"
	"sync"

	"k8s.io/client-go/rest"
)

// clientsPerLink leaves room below the API server's limit of 100 streams on a connection,
// so that a health check can go over the same connection as the watches that it checks.
const clientsPerLink = 90

// A Pool has the connections that its clients are using. The zero Pool is empty.
//
//	Pool ──► server, one for each config ──► link, one for each HTTP/2 connection ◄── Client
//
// A client takes a slot on a link at its first request, and keeps it until it leaves the link or is closed.
// A link is closed when it has neither a client nor an open request. S is what the clients of one link share.
type Pool[S any] struct {
	mu      sync.Mutex // guards servers, and the counts, lists and flags of every server and link
	servers map[configKey]*server[S]
}

// A server is the links of one config.
type server[S any] struct {
	key     configKey
	config  *rest.Config // which also keeps alive what the key names by its address
	clients int
	links   []*link[S]
	dialed  uint64 // the number of links so far
	http1   bool   // the last response was not over HTTP/2
}

// The caller of each function below holds the pool's lock.

// acquire returns the server for key, with one more client.
func (p *Pool[S]) acquire(key configKey, cfg *rest.Config) (*server[S], error) {
	s := p.servers[key]
	if s == nil {
		s = &server[S]{key: key, config: cfg}
		if _, err := s.addLink(); err != nil {
			return nil, err
		}
		if p.servers == nil {
			p.servers = map[configKey]*server[S]{}
		}
		p.servers[key] = s
	}
	s.clients++
	return s, nil
}

// release undoes acquire.
func (p *Pool[S]) release(s *server[S]) {
	s.clients--
	if s.clients == 0 {
		delete(p.servers, s.key)
	}
}

func (s *server[S]) addLink() (*link[S], error) {
	l, err := newLink(s)
	if err != nil {
		return nil, err
	}
	s.dialed++
	l.number = s.dialed
	s.links = append(s.links, l)
	return l, nil
}

// slots is how many clients a link may have. Over HTTP/1.1 each has its own link,
// so that its health check and its probes use the same connection.
func (s *server[S]) slots() int {
	if s.http1 {
		return 1
	}
	return clientsPerLink
}

// takeSlot returns a link whose number is above the given one, with one more client.
func (s *server[S]) takeSlot(above uint64) (*link[S], error) {
	for _, l := range s.links {
		if l.number > above && !l.retired && l.clients < s.slots() {
			l.clients++
			return l, nil
		}
	}
	l, err := s.addLink()
	if err != nil {
		return nil, err
	}
	l.clients++
	return l, nil
}

// removeIfUnused reports whether the link has gone from its server. The caller must then close it, after unlocking.
func (l *link[S]) removeIfUnused() bool {
	if l.clients > 0 || l.requests > 0 {
		return false
	}
	l.server.links = slices.DeleteFunc(l.server.links, func(other *link[S]) bool { return other == l })
	return true
}
