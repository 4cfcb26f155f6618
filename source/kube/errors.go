package kube

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/internal/wire"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube/internal/transport"
)

func fatal(err error) error { return &source.Error{Class: source.Fatal, Err: err} }

// A misconfigured backend keeps its description. So its error names the objects, and a
// checkpoint reports the mistake itself instead of a changed query.
type misconfigured[T any] struct {
	source.Backend[T]
	description source.Description
}

func (b misconfigured[T]) Describe() source.Description { return b.description }

// classify says what the reconnector should do about err.
func classify(err error) error {
	if _, classed := errors.AsType[*source.Error](err); classed || err == nil {
		return err
	}
	if _, misconfigured := errors.AsType[*transport.ConfigError](err); misconfigured {
		return &source.Error{Class: source.Refused, Err: err}
	}
	if plugin, ok := errors.AsType[*transport.PluginError](err); ok {
		// A plugin may call a cloud's login service, or open a browser, so retries must be sparing.
		return &source.Error{Class: source.Refused, Overloaded: true, Err: steady(plugin.Err)}
	}
	var status apierrors.APIStatus
	if errors.As(err, &status) {
		seconds, _ := apierrors.SuggestsClientDelay(err)
		code := status.Status().Code
		class := statusClass(err, code)
		if apierrors.IsBadRequest(err) || apierrors.IsInvalid(err) {
			err = pipe.AsMistake(err)
		}
		return &source.Error{
			Class: class, RetryAfter: time.Duration(seconds) * time.Second, Err: err,
			Overloaded:  code == http.StatusTooManyRequests || class == source.Busy && seconds > 0,
			Unconfirmed: code == http.StatusUnauthorized || code == http.StatusForbidden || code == http.StatusNotFound,
		}
	}
	err = steady(err)
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted || errors.Is(err, http.ErrSchemeMismatch) {
		return &source.Error{Class: source.Refused, Err: err}
	}
	if errors.Is(err, wire.ErrCorrupt) {
		// Resuming would meet the same bytes again.
		return &source.Error{Class: source.Expired, Err: err}
	}
	return err
}

// overloaded reports whether the server has asked for fewer requests.
func overloaded(err error) bool {
	failure, ok := errors.AsType[*source.Error](err)
	return ok && failure.Class == source.Busy && failure.Overloaded
}

// forbidden reports whether the server has refused a request. It is false if the credential plugin failed.
func forbidden(err error) bool {
	failure, ok := errors.AsType[*source.Error](err)
	return ok && failure.Class == source.Refused && !failure.Overloaded
}

func isRewound(err error) bool { return errors.Is(err, source.ErrRewound) }

func retryAfterOf(err error) time.Duration {
	if failure, ok := errors.AsType[*source.Error](err); ok {
		return failure.RetryAfter
	}
	return 0
}

func unreachable(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "dial"
}

// costly slows the retries of a request that broke off, since the server worked for it.
func costly(err error) error {
	if err == nil || source.ClassOf(err) != source.Lost {
		return err
	}
	return &source.Error{Class: source.Busy, Err: err}
}

func statusClass(err error, code int32) source.Class {
	switch {
	case code == http.StatusGone, tooLarge(err):
		return source.Expired
	case code == http.StatusTooManyRequests, code == http.StatusRequestTimeout, code == http.StatusConflict:
		return source.Busy
	case code >= 300 && code < 500:
		return source.Refused
	default:
		return source.Busy
	}
}

// steady drops the URL and the local port from a network error. They differ with
// each attempt, and would make one outage look like many.
func steady(err error) error {
	if request, ok := errors.AsType[*url.Error](err); ok {
		err = request.Err
	}
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Source != nil {
		return &net.OpError{Op: op.Op, Net: op.Net, Addr: op.Addr, Err: op.Err}
	}
	if errors.Is(err, io.EOF) {
		// From a watcher, io.EOF means a good end.
		return errors.New("the connection was closed")
	}
	return err
}

// responseError turns a response other than 200 into a StatusError.
func responseError(resp *http.Response) error {
	const mostRead, mostShown = 64 << 10, 200
	body, _ := io.ReadAll(io.LimitReader(resp.Body, mostRead))
	format, _ := formatOf(resp)
	object, err := wire.Unwrap(body, format)
	var status metav1.Status
	if err == nil {
		status, err = wire.Status(object)
	}
	if err != nil {
		status = apierrors.NewGenericServerResponse(resp.StatusCode, http.MethodGet, schema.GroupResource{}, "", "", 0, false).ErrStatus
		status.Message = fmt.Sprintf("the server answered %d %s", resp.StatusCode, http.StatusText(resp.StatusCode))
		text := strings.TrimSpace(string(body))
		if resp.StatusCode != http.StatusNotFound && text != "" && strings.HasPrefix(resp.Header.Get("Content-Type"), "text/plain") {
			status.Message += fmt.Sprintf(": %.*q", mostShown, withoutCredentials(text, resp.Request))
		}
	}
	status.Code = int32(resp.StatusCode)
	if status.Code == http.StatusNotFound {
		status.Message += ": it has no such resource; check the group, the version and the lower-case plural name, " +
			"and give no namespace if the resource has none"
	}
	if seconds := retryAfter(resp.Header.Get("Retry-After")); seconds > 0 {
		if status.Details == nil {
			status.Details = &metav1.StatusDetails{}
		}
		status.Details.RetryAfterSeconds = seconds
	}
	return &apierrors.StatusError{ErrStatus: status}
}

// withoutCredentials guards against a proxy that echoes the request in its error page.
func withoutCredentials(text string, req *http.Request) string {
	if req != nil {
		if _, secret, _ := strings.Cut(req.Header.Get("Authorization"), " "); secret != "" {
			return strings.ReplaceAll(text, secret, "[hidden]")
		}
	}
	return text
}

func retryAfter(header string) int32 {
	const day = 24 * 60 * 60
	seconds, err := strconv.Atoi(header)
	if err != nil {
		if at, err := http.ParseTime(header); err == nil {
			seconds = int(time.Until(at)/time.Second) + 1
		}
	}
	return int32(min(max(seconds, 0), day))
}
