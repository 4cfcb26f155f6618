package kubetest

import (
	"cmp"
	"fmt"
	"mime"
	"net/http"
	"slices"
	"sort"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metascheme "k8s.io/apimachinery/pkg/apis/meta/internalversion/scheme"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/selection"
)

const (
	nameField      = "metadata.name"
	namespaceField = "metadata.namespace"
)

// query is the validated options of a list or a watch.
type query struct {
	internalversion.ListOptions
	kind      *kind
	namespace string
	terms     fields.Requirements
}

// parseQuery decodes and validates with the real server's own functions.
func (x *exchange) parseQuery() (*query, error) {
	q := &query{kind: x.table.kind, namespace: x.Namespace}
	if err := metascheme.ParameterCodec.DecodeParameters(x.Query, metav1.SchemeGroupVersion, &q.ListOptions); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	streaming := x.s.opts.StreamingLists != StreamingListsOff
	internalversion.SetListOptionsDefaults(&q.ListOptions, streaming)
	if errs := validation.ValidateListOptions(&q.ListOptions, streaming); len(errs) > 0 {
		return nil, invalidOptions("ListOptions", errs)
	}
	if q.LabelSelector == nil {
		q.LabelSelector = labels.Everything()
	}
	if q.FieldSelector != nil {
		q.terms = q.FieldSelector.Requirements()
	}
	for _, term := range q.terms {
		known := term.Field == nameField || (term.Field == namespaceField && !q.kind.ClusterScoped)
		if !known && !slices.Contains(q.kind.SelectableFields, term.Field) {
			return nil, apierrors.NewBadRequest("field label not supported: " + term.Field)
		}
	}
	return q, nil
}

// onlyKey returns the key of the one object that the query can match, if it names one.
func (q *query) onlyKey() (key string, ok bool) {
	if q.FieldSelector == nil {
		return "", false
	}
	name, _ := q.FieldSelector.RequiresExactMatch(nameField)
	namespace, _ := q.FieldSelector.RequiresExactMatch(namespaceField)
	namespace = cmp.Or(q.namespace, namespace)
	return keyOf(namespace, name), name != "" && (namespace != "" || q.kind.ClusterScoped)
}

// parseVersion returns zero for "" and "0".
func parseVersion(text string) (uint64, error) {
	if text == "" {
		return 0, nil
	}
	v, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return 0, fmt.Errorf("invalid resource version: %w", err)
	}
	return v, nil
}

func (q *query) matches(o *object) bool {
	if o == nil || (q.namespace != "" && o.namespace != q.namespace) || !q.LabelSelector.Matches(o.labels) {
		return false
	}
	for _, term := range q.terms {
		var value string
		switch term.Field {
		case nameField:
			value = o.name
		case namespaceField:
			value = o.namespace
		default:
			value = o.fields[slices.Index(q.kind.SelectableFields, term.Field)]
		}
		if (value == term.Value) == (term.Operator == selection.NotEquals) {
			return false
		}
	}
	return true
}

// mediaRange is one clause of an Accept header.
type mediaRange struct {
	json, protobuf bool
	params         map[string]string
	quality        float64
}

// parseAccept returns the clauses, best first.
func parseAccept(header string) []mediaRange {
	if header == "" {
		return []mediaRange{{json: true}}
	}
	var ranges []mediaRange
	for clause := range strings.SplitSeq(header, ",") {
		name, params, err := mime.ParseMediaType(clause)
		if err != nil {
			continue
		}
		r := mediaRange{params: params, protobuf: name == runtime.ContentTypeProtobuf}
		r.json = name == runtime.ContentTypeJSON || name == "*/*" || name == "application/*"
		r.quality, err = strconv.ParseFloat(params["q"], 64)
		if err != nil {
			r.quality = 1
		}
		ranges = append(ranges, r)
	}
	sort.SliceStable(ranges, func(i, j int) bool { return ranges[i].quality > ranges[j].quality })
	return ranges
}

func prefersProtobuf(accept string) bool {
	ranges := parseAccept(accept)
	return len(ranges) > 0 && ranges[0].protobuf
}

// negotiate picks the codec from the Accept header.
func (x *exchange) negotiate() error {
	for _, r := range parseAccept(x.Accept) {
		as := r.params["as"]
		partial := (as == partialKind || as == partialKind+"List") && r.params["g"] == metav1.GroupName && r.params["v"] == "v1"
		protobuf := r.protobuf && !x.s.opts.JSONOnly && (x.table.builtIn || partial)
		if (as != "" && !partial) || (!r.json && !protobuf) {
			continue
		}
		x.codec = codec{kind: x.table.kind, protobuf: protobuf, partial: partial}
		if !partial || (as != partialKind) == (x.Verb == List) {
			return nil
		}
		if x.Verb == Watch {
			// The real server opens this watch, and ends it at once without a word.
			x.writeHeader(http.StatusOK, x.codec.watchContentType())
			return errCut
		}
		return newStatus(http.StatusNotAcceptable, fmt.Sprintf("you requested %s, which does not fit a %s", as, x.Verb))
	}
	return newStatus(http.StatusNotAcceptable, "none of the media types in the Accept header is served for "+x.Resource)
}
