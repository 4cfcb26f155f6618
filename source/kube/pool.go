package kube

import (
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/rest"
)

const (
	// seatsPerLink leaves room below the API server's limit of 100 streams on a connection,
	// so that a health check can go over the same connection as the watches that it checks.
	seatsPerLink = 90

	// youngLink is the age below which a stream stays on a shared link after an error.
	// Otherwise a few forbidden watches would keep making new connections.
	youngLink = time.Minute
)

// pool has the servers that some stream of this process is using. Its lock guards
// the counts and lists of all servers and links, and what is known of their routes.
var pool struct {
	sync.Mutex
	servers map[configKey]*server
}

// A server is the links of one config.
type server struct {
	key     configKey
	config  *rest.Config // which also keeps alive what the key names by its address
	holders int
	links   []*link
	dialed  uint64 // the number of links so far
	http1   bool   // the last response was not over HTTP/2
	route   route
}

// hold returns the server for key, with one more holder. The caller has locked the pool.
func hold(key configKey, cfg *rest.Config) (*server, error) {
	s := pool.servers[key]
	if s == nil {
		s = &server{key: key, config: cfg}
		if _, err := s.addLink(); err != nil {
			return nil, err
		}
		if pool.servers == nil {
			pool.servers = map[configKey]*server{}
		}
		pool.servers[key] = s
	}
	s.holders++
	return s, nil
}

// release undoes hold. The caller has locked the pool.
func (s *server) release() {
	if s.holders--; s.holders == 0 {
		delete(pool.servers, s.key)
	}
}

func (s *server) addLink() (*link, error) {
	l, err := newLink(s)
	if err == nil {
		s.dialed++
		l.number, s.links = s.dialed, append(s.links, l)
	}
	return l, err
}

// seats is how many streams a link may have. Over HTTP/1.1 each has its own, so that
// its health check finds the connection of its watch. The caller has locked the pool.
func (s *server) seats() int {
	if s.http1 {
		return 1
	}
	return seatsPerLink
}

// sit takes a seat on a link whose number is above the given one. The caller has locked the pool.
func (s *server) sit(above uint64) (l *link, err error) {
	if i := slices.IndexFunc(s.links, func(l *link) bool { return l.number > above && !l.retired && l.seated < s.seats() }); i >= 0 {
		l = s.links[i]
	} else if l, err = s.addLink(); err != nil {
		return nil, err
	}
	l.seated++
	return l, nil
}

// leave gives up a seat. It returns the function to call once the pool, which the caller has locked, is unlocked.
func (l *link) leave() (then func()) {
	if l.seated--; l.seated > 0 {
		return func() {}
	}
	l.server.links = slices.DeleteFunc(l.server.links, func(other *link) bool { return other == l })
	return l.close
}
