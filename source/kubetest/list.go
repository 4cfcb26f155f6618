package kubetest

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"sort"
	"strings"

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
	objects := x.table.store.objects
	if text != "" {
		objects = x.table.cache.stateAt(x.horizon())
	}
	o := objects[keyOf(x.Namespace, name)]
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
	x.writeOK(x.codec.contentType(), size > gzipThreshold)
}
