package kubetest

import (
	"compress/gzip"
	"io"
	"net/http"
	"strings"
	"sync"
)

// A compressor takes about a megabyte, so an idle watch holds none.
var compressors = sync.Pool{New: func() any {
	z, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed) // the level is valid
	return z
}}

// gzipBody writes one gzip member for each flush, as the real server does.
type gzipBody struct {
	to     io.Writer
	member *gzip.Writer // nil between members
}

func (b *gzipBody) Write(data []byte) (int, error) {
	if b.member == nil {
		b.member, _ = compressors.Get().(*gzip.Writer)
		b.member.Reset(b.to)
	}
	return b.member.Write(data)
}

// writeOK sends the headers of a success. The body is compressed if the server
// wants that and the client accepts it.
func (x *exchange) writeOK(contentType string, compress bool) {
	compress = compress && strings.Contains(x.r.Header.Get("Accept-Encoding"), "gzip")
	if compress {
		x.w.Header().Set("Content-Encoding", "gzip")
	}
	x.writeHeader(http.StatusOK, contentType)
	if compress {
		x.body = &gzipBody{to: x.w}
	}
}

func (x *exchange) endGzipMember() {
	if b, ok := x.body.(*gzipBody); ok && b.member != nil {
		// Without the flush, Go's reader keeps the last bytes until the next member begins.
		// Errors are ignored, since a lost client also cancels the request's context.
		_ = b.member.Flush()
		_ = b.member.Close()
		b.member.Reset(nil)
		compressors.Put(b.member)
		b.member = nil
	}
}
