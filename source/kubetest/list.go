package kubetest

import (
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"errors"
	"net/http"
	"sort"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// gzipThreshold is the size above which the real server compresses a response.
const gzipThreshold = 128 << 10

// continueToken says where a paged list goes on. Version zero means the latest.
type continueToken struct {
	Version uint64 `json:"rv"`
	Start   string `json:"start"`
}

func (t continueToken) String() string {
	data, _ := json.Marshal(t) // a number and a string always encode
	return base64.RawURLEncoding.EncodeToString(data)
}

func parseContinueToken(text string) (continueToken, error) {
	var t continueToken
	data, err := base64.RawURLEncoding.DecodeString(text)
	if err != nil || json.Unmarshal(data, &t) != nil || t.Start == "" {
		return t, errors.New("invalid continue token")
	}
	return t, nil
}

func (x *exchange) get(name string) error {
	text := x.Query.Get("resourceVersion")
	version, err := parseVersion(text)
	if err != nil {
		return err
	}
	if err := x.awaitVersion(version); err != nil {
		return err
	}
	if err := x.lockOpen(); err != nil {
		return err
	}
	o := x.table.stateAt(x.readVersion(text))[keyOf(x.Namespace, name)]
	x.s.mu.Unlock()
	if o == nil {
		return x.table.notFound(name)
	}
	data, err := x.codec.object(o, o.version)
	if err != nil {
		return err
	}
	x.beginBody(len(data))
	return x.send(data, true)
}

// readVersion is where a read that is not exact happens: one without a version is
// consistent, and others take what the replica has. The caller holds s.mu.
func (x *exchange) readVersion(resourceVersion string) uint64 {
	if resourceVersion == "" {
		return x.s.version
	}
	return x.horizon()
}

func (x *exchange) list(q *query) error {
	objects, from, err := x.snapshot(q)
	if err != nil {
		return err
	}
	objects = objects[sort.Search(len(objects), func(i int) bool { return objects[i].key >= from.Start }):]
	if q.namespace != "" {
		objects = withPrefix(objects, keyOf(q.namespace, ""))
	}
	limit := q.Limit
	// The real server's cache answers version "0" in one piece.
	if x.s.opts.IgnoreLimit || (q.ResourceVersion == "0" && q.Continue == "") {
		limit = 0
	}
	meta := metav1.ListMeta{ResourceVersion: formatVersion(from.Version)}
	var page []*object
	for i, o := range objects {
		if limit > 0 && int64(len(page)) == limit {
			meta.Continue = continueToken{Version: from.Version, Start: o.key}.String()
			if q.LabelSelector.Empty() && len(q.terms) == 0 {
				meta.RemainingItemCount = new(int64(len(objects) - i))
			}
			break
		}
		if q.matches(o) {
			page = append(page, o)
		}
	}
	x.locked(func() {
		if meta.Continue == "" && limit > 0 && x.under(LoopPages) != nil {
			meta.Continue = continueToken{Version: from.Version, Start: "/"}.String()
		}
	})
	return x.writeList(meta, page)
}

func withPrefix(objects []*object, prefix string) []*object {
	objects = objects[sort.Search(len(objects), func(i int) bool { return objects[i].key >= prefix }):]
	return objects[:sort.Search(len(objects), func(i int) bool { return !strings.HasPrefix(objects[i].key, prefix) })]
}

// snapshot returns the state that a list asks for, its version, and where to start.
func (x *exchange) snapshot(q *query) ([]*object, continueToken, error) {
	var from continueToken
	version, err := parseVersion(q.ResourceVersion)
	if err == nil && q.Continue != "" {
		if from, err = parseContinueToken(q.Continue); version != 0 {
			err = errors.New("specifying resource version is not allowed when using continue")
		}
	}
	if err != nil {
		return nil, from, apierrors.NewBadRequest(err.Error())
	}
	// A version with a limit is exact even without resourceVersionMatch.
	if q.ResourceVersionMatch == metav1.ResourceVersionMatchExact || (q.ResourceVersionMatch == "" && q.Limit > 0 && version != 0) {
		from.Version = version
	}
	// Exact reads go to the store, so a lagging replica serves them too.
	var stored bool
	x.locked(func() { stored = from.Version != 0 && from.Version <= x.s.version })
	if !stored {
		if err := x.awaitVersion(max(version, from.Version)); err != nil {
			return nil, from, err
		}
	}
	if err := x.lockOpen(); err != nil {
		return nil, from, err
	}
	defer x.s.mu.Unlock()
	switch {
	case from.Version == 0:
		from.Version = x.readVersion(q.ResourceVersion)
	case from.Version < x.s.compacted && q.Continue != "":
		return nil, from, expiredToken(from)
	case from.Version < x.s.compacted:
		return nil, from, apierrors.NewResourceExpired("The resourceVersion for the provided list is too old.")
	}
	return x.table.snapshot(from.Version), from, nil
}

func (x *exchange) writeList(meta metav1.ListMeta, page []*object) error {
	// Protobuf states its length first. JSON is measured only to decide on gzip.
	size := 0
	for i, o := range page {
		if !x.codec.protobuf && size > gzipThreshold {
			break
		}
		prefix, body, err := x.codec.item(o, i)
		if err != nil {
			return err
		}
		size += len(prefix) + len(body)
	}
	head, tail, err := x.codec.listEnds(meta, size)
	if err != nil {
		return err
	}
	x.beginBody(size)
	x.write(head)
	var frame []byte
	for i, o := range page {
		prefix, body, err := x.codec.item(o, i)
		if err != nil {
			return err
		}
		frame = append(append(frame[:0], prefix...), body...)
		if err := x.send(frame, true); err != nil {
			return err
		}
	}
	return x.send(tail, false)
}

// beginBody sends the headers for a body of about size bytes.
func (x *exchange) beginBody(size int) {
	compress := size > gzipThreshold && strings.Contains(x.r.Header.Get("Accept-Encoding"), "gzip")
	if compress {
		x.w.Header().Set("Content-Encoding", "gzip")
	}
	x.writeHeader(http.StatusOK, x.codec.contentType())
	if compress {
		x.body, _ = gzip.NewWriterLevel(x.w, gzip.BestSpeed) // the level is valid
	}
}
