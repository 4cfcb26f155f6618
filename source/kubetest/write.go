package kubetest

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metascheme "k8s.io/apimachinery/pkg/apis/meta/internalversion/scheme"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// bodyLimit is the size of the largest request that the real server takes.
const bodyLimit = 3 << 20

// payload is the body of a request.
type payload struct {
	mediaType string
	data      []byte
}

// A reply sends the answer to a write, once Server.mu has been released.
type reply func() error

// serveWrite answers any request that is not a GET.
func (x *exchange) serveWrite() error {
	var write func(registry, payload) (reply, error)
	switch onObject := x.Name != ""; {
	case x.Verb == Update && onObject:
		write = x.update
	case x.Verb == Patch && onObject:
		write = x.patch
	case x.Subresource == evictionSubresource:
		write = x.evict
	case x.Subresource != "", x.Namespace == "" && !x.table.ClusterScoped:
	case x.Verb == Create && !onObject:
		write = x.create
	case x.Verb == Delete:
		write = x.delete
	case x.Verb == DeleteCollection:
		write = x.deleteCollection
	}
	if write == nil {
		return errMethodNotAllowed()
	}
	body, err := x.readPayload()
	if err != nil {
		return err
	}
	if errs := validation.ValidateDryRun(field.NewPath("dryRun"), x.Query["dryRun"]); len(errs) > 0 {
		return invalidOptions("WriteOptions", errs)
	}
	if err := x.awaitStore(); err != nil {
		return err
	}
	var answer reply
	var lost bool
	x.locked(func() {
		lost = x.hitBy(LoseResponse) != nil
		if x.table.removed {
			err = newStatus(http.StatusNotFound, "the server could not find the requested resource")
			return
		}
		answer, err = write(registry{table: x.table, s: x.s, dryRun: x.Query.Has("dryRun")}, body)
	})
	if lost {
		return errCut
	}
	if err != nil {
		return err
	}
	return answer()
}

func errMethodNotAllowed() error {
	return newStatus(http.StatusMethodNotAllowed, "the server does not allow this method on the requested resource")
}

func invalidOptions(kind string, errs field.ErrorList) error {
	return apierrors.NewInvalid(schema.GroupKind{Group: metav1.GroupName, Kind: kind}, "", errs)
}

func (x *exchange) readPayload() (payload, error) {
	data, err := io.ReadAll(http.MaxBytesReader(x.w, x.r.Body, bodyLimit))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return payload{}, apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("limit is %d", bodyLimit))
	} else if err != nil {
		return payload{}, errCut
	}
	// A header that cannot be parsed gives "", which nothing accepts.
	mediaType, _, _ := mime.ParseMediaType(cmp.Or(x.r.Header.Get("Content-Type"), runtime.ContentTypeJSON))
	return payload{mediaType, data}, nil
}

func (p payload) unsupported() error {
	return newStatus(http.StatusUnsupportedMediaType, fmt.Sprintf("the body has the type %q: send JSON, or protobuf for a built-in kind", p.mediaType))
}

// decodeInto reads a body that is not an object of the resource, such as options.
func (p payload) decodeInto(value interface{ Unmarshal([]byte) error }) error {
	var err error
	switch p.mediaType {
	case runtime.ContentTypeJSON:
		err = utiljson.Unmarshal(p.data, value)
	case runtime.ContentTypeProtobuf:
		var envelope *runtime.Unknown
		envelope, err = unwrap(p.data)
		if err == nil {
			err = value.Unmarshal(envelope.Raw)
		}
	default:
		return p.unsupported()
	}
	if err != nil {
		return apierrors.NewBadRequest(err.Error())
	}
	return nil
}

// decode returns the object in the body of a create or an update.
func (x *exchange) decode(body payload) (d *draft, err error) {
	switch k := x.table.kind; {
	case body.mediaType == runtime.ContentTypeJSON:
		d, err = k.draftOfJSON(body.data)
	case body.mediaType == runtime.ContentTypeProtobuf && k.builtIn:
		var envelope *runtime.Unknown
		envelope, err = unwrap(body.data)
		if err == nil {
			err = k.checkType(envelope.APIVersion, envelope.Kind)
		}
		if err == nil {
			d, err = k.draftOfProtobuf(envelope.Raw)
		}
	default:
		return nil, body.unsupported()
	}
	if err != nil {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("the body cannot be handled as a %s: %v", x.table.Kind, err))
	}
	return d, x.place(d)
}

// place checks that d belongs at the request's URL.
func (x *exchange) place(d *draft) error {
	if d.Namespace != "" && d.Namespace != x.Namespace && !x.table.ClusterScoped {
		return apierrors.NewBadRequest("the namespace of the provided object does not match the namespace sent on the request")
	}
	d.Namespace = x.Namespace
	if x.Name != "" && d.Name != x.Name {
		return apierrors.NewBadRequest(fmt.Sprintf("the name of the object (%s) does not match the name on the URL (%s)", d.Name, x.Name))
	}
	return nil
}

func (x *exchange) replyWith(code int, o *object) reply {
	return func() error {
		data, err := x.codec.object(o, o.version)
		if err != nil {
			return err
		}
		x.writeHeader(code, x.codec.contentType())
		return x.send(data, true)
	}
}

func (x *exchange) replyWithStatus(code int, status *metav1.Status) reply {
	return func() error {
		data, err := x.codec.status(status)
		if err != nil {
			return err
		}
		x.writeHeader(code, x.codec.contentType())
		return x.send(data, true)
	}
}

func (x *exchange) create(r registry, body payload) (reply, error) {
	d, err := x.decode(body)
	if err != nil {
		return nil, err
	}
	o, err := r.create(d)
	return x.replyWith(http.StatusCreated, o), err
}

func (x *exchange) update(r registry, body payload) (reply, error) {
	d, err := x.decode(body)
	if err != nil {
		return nil, err
	}
	old, err := r.load(x.Namespace, x.Name)
	if err == nil && d.UID != "" {
		err = r.check(old, metav1.Preconditions{UID: &d.UID})
	}
	if err != nil {
		return nil, err
	}
	return x.replace(r, d, old)
}

// replace ends an update, and any patch but an apply.
func (x *exchange) replace(r registry, d, old *draft) (reply, error) {
	if err := x.trackOwners(d, old); err != nil {
		return nil, err
	}
	o, err := r.update(d, old, x.Subresource != "")
	return x.replyWith(http.StatusOK, o), err
}

func (x *exchange) patch(r registry, body payload) (reply, error) {
	opts, patchType := &metav1.PatchOptions{}, types.PatchType(body.mediaType)
	if err := metascheme.ParameterCodec.DecodeParameters(x.Query, metav1.SchemeGroupVersion, opts); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	if errs := validation.ValidatePatchOptions(opts, patchType); len(errs) > 0 {
		return nil, invalidOptions("PatchOptions", errs)
	}
	if patchType == types.ApplyYAMLPatchType {
		return x.apply(r, body.data, opts)
	}
	apply, err := r.patcher(body.mediaType)
	if err != nil {
		return nil, err
	}
	old, err := r.load(x.Namespace, x.Name)
	if err != nil {
		return nil, err
	}
	d, err := r.patched(old, apply, body.data)
	if err == nil {
		err = x.place(d)
	}
	if err != nil {
		return nil, err
	}
	return x.replace(r, d, old)
}

// deleteOptions come from the body, or from the query if there is no body.
func (x *exchange) deleteOptions(body payload) (*metav1.DeleteOptions, error) {
	opts := &metav1.DeleteOptions{}
	if len(body.data) > 0 {
		if err := body.decodeInto(opts); err != nil {
			return nil, err
		}
	} else if err := metascheme.ParameterCodec.DecodeParameters(x.Query, metav1.SchemeGroupVersion, opts); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	if errs := validation.ValidateDeleteOptions(opts); len(errs) > 0 {
		return nil, invalidOptions("DeleteOptions", errs)
	}
	return opts, nil
}

func (x *exchange) delete(r registry, body payload) (reply, error) {
	opts, err := x.deleteOptions(body)
	if err != nil {
		return nil, err
	}
	r.dryRun = len(opts.DryRun) > 0
	old, err := r.load(x.Namespace, x.Name)
	if err != nil {
		return nil, err
	}
	last, gone, err := r.delete(old, opts)
	if !gone || r.isPod() {
		return x.replyWith(http.StatusOK, last), err
	}
	details := &metav1.StatusDetails{Name: old.Name, Group: r.Group, Kind: r.Name, UID: old.UID}
	return x.replyWithStatus(http.StatusOK, &metav1.Status{Status: metav1.StatusSuccess, Details: details}), nil
}

func (x *exchange) deleteCollection(r registry, body payload) (reply, error) {
	q, err := x.parseQuery()
	if err != nil {
		return nil, err
	}
	opts, err := x.deleteOptions(body)
	if err != nil {
		return nil, err
	}
	r.dryRun = len(opts.DryRun) > 0
	meta := metav1.ListMeta{ResourceVersion: formatVersion(r.s.version)}
	var listed []*object
	for _, o := range r.store.snapshot(r.s.version) {
		if !q.matches(o) {
			continue
		}
		old, err := r.draftOf(o)
		if err == nil {
			_, _, err = r.delete(old, opts)
		}
		if err != nil {
			return nil, err
		}
		listed = append(listed, o)
	}
	return func() error { return x.writeList(meta, listed) }, nil
}
