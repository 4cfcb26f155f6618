//go:build unix

package bench_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"sync"
	"testing"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/memory"
	"github.com/kubestream/kubestream/stream/balance"
	"github.com/kubestream/kubestream/test/rig/must"
)

// BenchmarkBalance gives the CPU for one small request through a balancing transport, and its share of
// that through a plain transport, which is given the same addresses in turn. The servers are in the same process.
func BenchmarkBalance(b *testing.B) {
	for _, size := range []int{3, 100} {
		b.Run(fmt.Sprint("addresses=", size), func(b *testing.B) {
			var (
				addresses memory.Collection[netip.AddrPort]
				urls      []string
			)
			for i := range size {
				address := answerCheaply(b)
				addresses.Put("", strconv.Itoa(i), address)
				urls = append(urls, "http://"+address.String()+"/")
			}
			plain := &http.Transport{MaxIdleConnsPerHost: 100}
			defer plain.CloseIdleConnections()
			balancing := balance.Start(b.Context(), "web.prod.svc", kubestream.Pipeline(addresses.Backend(nil)))
			defer balancing.Close()

			// The two take turns, so that a change in the machine's load hits both. The first turn opens the connections.
			const turns = 10
			var plainCPU, ourCPU, plainAllocs, ourAllocs float64
			for b.Loop() {
				for turn := range 1 + turns {
					theirs, ours := requestCost(b, plain, urls), requestCost(b, balancing, []string{"http://web.prod.svc/"})
					if turn > 0 {
						plainCPU, plainAllocs = plainCPU+theirs[cpuUnit], plainAllocs+theirs[allocsUnit]
						ourCPU, ourAllocs = ourCPU+ours[cpuUnit], ourAllocs+ours[allocsUnit]
					}
				}
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(ourCPU/float64(turns*b.N), "cpu-ns/request")
			b.ReportMetric(ourCPU/plainCPU, "cpu/plain")
			b.ReportMetric(ourAllocs/plainAllocs, "allocs/plain")
		})
	}
}

func requestCost(b *testing.B, transport http.RoundTripper, urls []string) figures {
	const callers, requestsEach = 8, 500
	return cost(b, callers*requestsEach, func() {
		var running sync.WaitGroup
		for caller := range callers {
			running.Go(func() {
				for i := range requestsEach {
					resp, err := transport.RoundTrip(must.Get(http.NewRequestWithContext(b.Context(), http.MethodGet, urls[(caller+i)%len(urls)], nil)))
					if err != nil {
						b.Error(err)
						return
					}
					must.Get(io.Copy(io.Discard, resp.Body))
					resp.Body.Close()
				}
			})
		}
		running.Wait()
	})
}

// answerCheaply starts a server that does as little as it can, so that most of the measured CPU is the client's.
func answerCheaply(b *testing.B) netip.AddrPort {
	listener := must.Get(new(net.ListenConfig).Listen(b.Context(), "tcp", "127.0.0.1:0"))
	b.Cleanup(func() { listener.Close() })
	answer := []byte("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")
	serve := func(conn net.Conn) {
		defer conn.Close()
		for lines := bufio.NewScanner(conn); lines.Scan(); {
			if len(lines.Bytes()) == 0 {
				_, _ = conn.Write(answer) // the client reports a failure
			}
		}
	}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go serve(conn)
		}
	}()
	return netip.MustParseAddrPort(listener.Addr().String())
}
