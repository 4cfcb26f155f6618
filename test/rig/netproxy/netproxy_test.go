package netproxy_test

import (
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/kubestream/kubestream/test/rig/must"
	"github.com/kubestream/kubestream/test/rig/netproxy"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func Example() {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	proxy, err := netproxy.Start(server.Listener.Addr().String())
	if err != nil {
		log.Panic(err)
	}
	defer proxy.Close()

	resp, err := server.Client().Get("http://" + proxy.Addr())
	if err != nil {
		log.Panic(err)
	}
	defer resp.Body.Close()
	fmt.Println(resp.Status)
	// Output: 404 Not Found
}

// relay sends a byte and reports what the other end reads within the wait.
func relay(from, to net.Conn, wait time.Duration) error {
	_, _ = from.Write([]byte{1}) // the read tells the outcome
	_ = to.SetReadDeadline(time.Now().Add(wait))
	_, err := to.Read(make([]byte, 1))
	return err
}

func TestABlackHoleSwallowsOldConnectionsOnly(t *testing.T) {
	listener := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	proxy := must.Get(netproxy.Start(listener.Addr().String()))
	defer proxy.Close()
	connect := func() (client, server net.Conn) {
		client = must.Get(net.Dial("tcp", proxy.Addr()))
		server = must.Get(listener.Accept())
		t.Cleanup(func() { _, _ = client.Close(), server.Close() })
		if err := errors.Join(relay(client, server, time.Minute), relay(server, client, time.Minute)); err != nil {
			t.Fatal(err)
		}
		return client, server
	}
	client, server := connect()
	proxy.BlackHole()
	if err := relay(client, server, 100*time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("the server read %v, want silence", err)
	}
	_ = server.Close()
	if err := relay(server, client, 100*time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("the client read %v, want silence", err)
	}
	connect()
	proxy.Disconnect()
	if err := relay(server, client, time.Minute); !errors.Is(err, io.EOF) {
		t.Errorf("the client read %v, want EOF", err)
	}
}

func TestATargetMustBeAnAddressAndPort(t *testing.T) {
	if _, err := netproxy.Start("no port"); err == nil {
		t.Fatal("no error")
	}
}
