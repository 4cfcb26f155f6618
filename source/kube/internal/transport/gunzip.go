package transport

import (
	"bufio"
	"io"
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/klauspost/compress/gzip"
	utilnet "k8s.io/apimachinery/pkg/util/net"
)

// packedBuffer holds what gathers in a pause of the socket, since HTTP/2 acknowledges each read with a packet.
const packedBuffer = 16 << 10

// gunzipping asks for gzip and unpacks it, as net/http would. Unpacking is half the cost
// of a large list, and this decoder takes a third less time than the standard one.
type gunzipping struct {
	next     http.RoundTripper
	unpacked *atomic.Int64 // for the socket
}

func (g gunzipping) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Header.Get("Accept-Encoding") != "" {
		return g.next.RoundTrip(req) // a wrapper has chosen the encoding, so it must unpack it too
	}
	req = utilnet.CloneRequest(req)
	req.Header.Set("Accept-Encoding", "gzip")
	resp, err := g.next.RoundTrip(req)
	if err == nil && strings.EqualFold(resp.Header.Get("Content-Encoding"), "gzip") {
		resp.Header.Del("Content-Encoding")
		resp.Header.Del("Content-Length")
		resp.Body, resp.ContentLength, resp.Uncompressed = &gzipBody{ReadCloser: resp.Body, unpacked: g.unpacked}, -1, true
	}
	return resp, err
}

func (g gunzipping) WrappedRoundTripper() http.RoundTripper { return g.next }

// A gzipBody makes its decoder at the first read, since that waits for the first bytes.
type gzipBody struct {
	io.ReadCloser
	unpacked *atomic.Int64
	decoder  *gzip.Reader
	err      error
}

func (b *gzipBody) Read(p []byte) (int, error) {
	if b.decoder == nil && b.err == nil {
		b.decoder, b.err = gzip.NewReader(bufio.NewReaderSize(b.ReadCloser, packedBuffer))
	}
	if b.err != nil {
		return 0, b.err
	}
	n, err := b.decoder.Read(p)
	b.unpacked.Add(int64(n))
	return n, err
}
