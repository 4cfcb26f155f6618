package kubetest

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
)

// Options configure a [Server]. The zero value is a healthy, current API server
// on a loopback port.
type Options struct {
	// Resources are served besides the default ones: pods, configmaps, secrets,
	// services, namespaces, nodes, endpointslices, deployments, statefulsets,
	// daemonsets, replicasets, jobs, cronjobs and ingresses. One of the last
	// seven that is given here replaces the default.
	Resources []Resource
	// InMemory replaces sockets with in-memory connections, which clients reach
	// through the Dial function of [Server.Config].
	InMemory bool
	// HTTP1 turns HTTP/2 off.
	HTTP1 bool
	// JSONOnly turns protobuf off.
	JSONOnly bool
	// IgnoreLimit answers every list in one page.
	IgnoreLimit bool
	// StreamingLists says how a watch with sendInitialEvents is answered.
	StreamingLists StreamingLists
	// GzipStreamingLists compresses a streaming list, and the events after it, for a
	// client that accepts gzip, as Kubernetes does since 1.37.
	GzipStreamingLists bool
	// BookmarkInterval is the time between bookmarks; one more comes two seconds
	// before a watch times out. Zero means a minute. A negative value leaves only
	// the bookmark that closes a streaming list.
	BookmarkInterval time.Duration
	// Token, unless empty, is the bearer token that requests must carry.
	Token string
	// Warning, unless empty, is sent as a Warning header with every response, as
	// for a deprecated version.
	Warning string
}

// StreamingLists is a server's level of support for streaming lists.
type StreamingLists int

const (
	// StreamingListsOn serves them.
	StreamingListsOn StreamingLists = iota
	// StreamingListsOff answers 422, like a server with the feature turned off.
	StreamingListsOff
	// StreamingListsFail answers 200 and then an ERROR event with code 500, like
	// a server whose etcd is too old.
	StreamingListsFail
	// StreamingListsUnfinished never sends the closing bookmark, like some proxies.
	StreamingListsUnfinished
	// StreamingListsLag fails each after three seconds with "Too large resource
	// version", like a server whose watch cache is behind etcd.
	StreamingListsLag
	// StreamingListsEmpty sends no objects, and a closing bookmark without a version.
	StreamingListsEmpty
	// StreamingListsEndless sends no objects and no end, but ten bookmarks a second.
	StreamingListsEndless
)

// Verb is what a request asks for.
type Verb string

// The verbs. As for authorization, a streaming list is a Watch, and discovery is a Get.
const (
	Get              Verb = "get"
	List             Verb = "list"
	Watch            Verb = "watch"
	Create           Verb = "create"
	Update           Verb = "update"
	Patch            Verb = "patch"
	Delete           Verb = "delete"
	DeleteCollection Verb = "deletecollection"

	// Write is no request's verb. In a [Fault] it stands for every verb that changes objects.
	Write Verb = "write"
)

func (v Verb) writes() bool { return v != Get && v != List && v != Watch }

// Request describes a request that the server received. Its Query is read-only.
type Request struct {
	Time        time.Time
	Verb        Verb
	Resource    string // the plural name; empty for discovery
	Namespace   string // empty for all namespaces
	Name        string // empty for a collection, and so for a create
	Subresource string // such as "status"
	Path        string
	Query       url.Values
	Accept      string // the Accept header
	Code        int    // the HTTP status; zero until the headers are sent
}

// Server is an API server. Its methods are safe for concurrent use.
type Server struct {
	opts    Options
	network *network
	active  sync.WaitGroup // running handlers

	mu         sync.Mutex
	closed     bool
	token      string
	tables     []*table
	down       bool
	version    uint64 // of the store
	cacheAhead uint64 // the watch cache's version when the store last went back
	cacheWrong bool   // the watch cache has missed a write or a restore
	compacted  uint64 // the oldest version that can be listed
	watchFloor uint64 // the oldest version that the watch cache has
	uids       uint64
	faults     []*injected
	open       []*exchange
	requests   []Request
}

// NewServer starts a server with no objects. The caller must close it.
func NewServer(opts Options) (*Server, error) {
	if opts.BookmarkInterval == 0 {
		opts.BookmarkInterval = time.Minute
	}
	if _, err := utilnet.NewWarningHeader(299, "-", opts.Warning); err != nil {
		return nil, fmt.Errorf("kubetest: Options.Warning: %w", err)
	}
	// Versions start above zero, which in a request means "any version".
	s := &Server{opts: opts, token: opts.Token, version: 1, compacted: 1, watchFloor: 1}
	for _, r := range append(defaultResources(), opts.Resources...) {
		if err := s.Install(r); err != nil {
			return nil, err
		}
	}
	var err error
	s.network, err = newNetwork(opts, http.HandlerFunc(s.serve))
	if err != nil {
		return nil, fmt.Errorf("kubetest: start the server: %w", err)
	}
	return s, nil
}

// Config returns a new client configuration, with the current token and without
// a client-side rate limit.
func (s *Server) Config() *rest.Config {
	s.mu.Lock()
	defer s.mu.Unlock()
	cfg := &rest.Config{
		Host:            "https://" + s.network.address,
		BearerToken:     s.token,
		QPS:             -1,
		TLSClientConfig: rest.TLSClientConfig{CAData: slices.Clone(s.network.caPEM)},
	}
	if s.opts.InMemory {
		cfg.Dial = s.network.dial
	}
	return cfg
}

// Close stops the server and waits for its goroutines. It may be called twice.
func (s *Server) Close() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.network.close()
	s.active.Wait()
}

// SetToken changes the bearer token that new requests must carry. The empty
// token admits everyone.
func (s *Server) SetToken(token string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.token = token
}

// Requests returns the requests received so far, oldest first.
func (s *Server) Requests() []Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

// Down closes every connection and refuses new ones until [Server.Up].
// [Server.Put] and [Server.Delete] still work in between.
func (s *Server) Down() {
	s.mu.Lock()
	s.down = true
	s.mu.Unlock()
	s.network.down()
}

// Up accepts connections again, on the same address. Cursors stay valid unless
// [Server.Expire] or [Server.Compact] was called. A watch cache that [Drop] or
// [Server.RewindQuietly] has left wrong is filled anew, and older cursors then expire.
func (s *Server) Up() error {
	s.mu.Lock()
	if s.down && s.cacheWrong {
		s.refillCache()
	}
	s.down = false
	s.mu.Unlock()
	if err := s.network.up(); err != nil {
		return fmt.Errorf("kubetest: bring the server up: %w", err)
	}
	return nil
}

// Disconnect closes every open connection without warning. New ones work.
func (s *Server) Disconnect() { s.network.disconnect() }

// BlackHole makes every open connection swallow all bytes in both directions for
// good, HTTP/2 pings included. New connections work.
func (s *Server) BlackHole() { s.network.blackHole() }
