package transport

import (
	"bytes"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// dribble gives one packet for each read, as a server that is slower than its client does.
type dribble struct {
	net.Conn
	data *bytes.Reader
}

func (d dribble) Read(p []byte) (int, error) { return d.data.Read(p[:min(len(p), 8<<10)]) }

// Simulated time cannot pass while a real socket is read, so this test is inside the package.
func TestOnlyAFloodWaitsForItsBytesToGather(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sent := bytes.Repeat([]byte("0123456789abcdef"), 64<<10)
		s := &socket{Conn: dribble{data: bytes.NewReader(sent)}, tcp: new(net.TCPConn), unpacked: new(atomic.Int64)}
		var got []byte
		waited := func(bytes int) time.Duration {
			start, piece := time.Now(), make([]byte, bytes)
			if _, err := io.ReadFull(s, piece); err != nil {
				t.Fatal(err)
			}
			got = append(got, piece...)
			return time.Since(start)
		}
		if wait := waited(floodBytes); wait != 0 {
			t.Errorf("a burst waited for %v", wait)
		}
		if wait := waited(8 << 10); wait != floodPause {
			t.Errorf("a flood waited for %v, want %v", wait, floodPause)
		}
		time.Sleep(2 * bufferLinger)
		waited(8 << 10) // this read finds that the flood is over
		if wait := waited(8 << 10); wait != 0 || s.buffer != nil {
			t.Errorf("after the flood, a read waited for %v and the buffer has %d bytes", wait, len(s.buffer))
		}
		s.unpacked.Add(floodBytes)
		waited(16 << 10) // these reads find the flood, and that the socket is drained
		if wait := waited(8 << 10); wait != floodPause {
			t.Errorf("a gzipped flood waited for %v, want %v", wait, floodPause)
		}
		if !bytes.HasPrefix(sent, got) {
			t.Error("the bytes were changed")
		}
	})
}
