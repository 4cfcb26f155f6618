// Package netproxy is a loopback TCP proxy that can lose its connections
// silently, as a load balancer or a NAT table does.
package netproxy

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
)

// Proxy forwards connections to one target.
type Proxy struct {
	listener net.Listener
	target   string
	running  sync.WaitGroup

	mu     sync.Mutex
	closed bool
	links  map[*link]struct{}
}

// link is one forwarded connection.
type link struct {
	client, server net.Conn
	swallows       atomic.Bool
}

// Start forwards a free loopback port to target, which is a loopback IP address
// and port, with or without "https://". The caller must close the proxy.
func Start(target string) (*Proxy, error) {
	addr, err := netip.ParseAddrPort(strings.TrimPrefix(target, "https://"))
	if err != nil || !addr.Addr().IsLoopback() {
		return nil, fmt.Errorf("netproxy: the target %q is not a loopback address and port", target)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("netproxy: %w", err)
	}
	p := &Proxy{listener: listener, target: addr.String(), links: map[*link]struct{}{}}
	p.running.Go(p.accept)
	return p, nil
}

// Addr returns the host and port to connect to.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// BlackHole makes the open connections swallow everything from now on, even the
// other side's closing. New connections work.
func (p *Proxy) BlackHole() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.links {
		l.swallows.Store(true)
	}
}

// Disconnect closes the open connections. New ones work.
func (p *Proxy) Disconnect() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.links {
		l.close()
	}
}

// Close closes all connections and waits for the proxy's goroutines.
func (p *Proxy) Close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	_ = p.listener.Close()
	p.Disconnect()
	p.running.Wait()
}

func (p *Proxy) accept() {
	for {
		client, err := p.listener.Accept()
		if err != nil {
			return
		}
		p.running.Go(func() { p.forward(client) })
	}
}

func (p *Proxy) forward(client net.Conn) {
	server, err := net.Dial("tcp", p.target)
	if err != nil {
		_ = client.Close()
		return
	}
	l := &link{client: client, server: server}
	defer l.close()
	p.mu.Lock()
	if p.closed {
		p.mu.Unlock()
		return
	}
	p.links[l] = struct{}{}
	p.mu.Unlock()

	var upstream sync.WaitGroup
	upstream.Go(func() { l.copy(server, client) })
	l.copy(client, server)
	upstream.Wait()

	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.links, l)
}

func (l *link) copy(to, from net.Conn) {
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		if n > 0 && !l.swallows.Load() {
			_, err = to.Write(buffer[:n])
		}
		if err != nil {
			if !l.swallows.Load() {
				l.close()
			}
			return
		}
	}
}

func (l *link) close() {
	_ = l.client.Close()
	_ = l.server.Close()
}
