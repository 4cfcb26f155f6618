package kubetest

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
)

// newStatus returns an error with the reason that goes with its code.
func newStatus(code int, message string) *apierrors.StatusError {
	err := apierrors.NewGenericServerResponse(code, http.MethodGet, schema.GroupResource{}, "", "", 0, false)
	err.ErrStatus.Message = message
	return err
}

func tooLarge(version, current uint64, retryAfterSeconds int) error {
	err := apierrors.NewTimeoutError(fmt.Sprintf("Too large resource version: %d, current: %d", version, current), retryAfterSeconds)
	err.ErrStatus.Details.Causes = []metav1.StatusCause{{
		Type: metav1.CauseTypeResourceVersionTooLarge, Message: "Too large resource version",
	}}
	return err
}

// expiredToken offers, as the real server does, a token that goes on inconsistently.
func expiredToken(token continueToken) *apierrors.StatusError {
	err := apierrors.NewResourceExpired("the continue token is too old for a consistent list")
	err.ErrStatus.Continue = continueToken{Start: token.Start}.String()
	return err
}

// injectedStatus words a fault's code as the real server would.
func (x *exchange) injectedStatus(f *injected) error {
	var err *apierrors.StatusError
	switch {
	case f.Code < 200 || f.Code > 999:
		err = apierrors.NewInternalError(fmt.Errorf("kubetest: Fault.Code %d is not a final HTTP status", f.Code))
	case f.Code == http.StatusForbidden:
		gr, scope := parseRoute(x.Path).GroupResource(), "at the cluster scope"
		if x.Namespace != "" {
			scope = fmt.Sprintf("in the namespace %q", x.Namespace)
		}
		err = apierrors.NewForbidden(gr, "", fmt.Errorf("User %q cannot %s resource %q in API group %q %s", //nolint:staticcheck // the real server's wording
			"kubetest", x.Verb, gr.Resource, gr.Group, scope))
	case f.Code == http.StatusConflict:
		err = apierrors.NewConflict(parseRoute(x.Path).GroupResource(), x.Name, errModified)
	case f.Code == http.StatusGone:
		err = apierrors.NewResourceExpired("too old resource version")
		if token, bad := parseContinueToken(x.Query.Get("continue")); bad == nil {
			err = expiredToken(token)
		}
	default:
		err = newStatus(f.Code, http.StatusText(f.Code))
	}
	if f.RetryAfter > 0 {
		if err.ErrStatus.Details == nil {
			err.ErrStatus.Details = &metav1.StatusDetails{}
		}
		err.ErrStatus.Details.RetryAfterSeconds = int32((f.RetryAfter + time.Second - 1) / time.Second)
	}
	return err
}

// fail reports an error: as the response, or as an event once a watch has begun.
func (x *exchange) fail(cause error) {
	statusErr, ok := errors.AsType[*apierrors.StatusError](cause)
	if !ok {
		// The real server gives no reason for an error that is not an API error.
		statusErr = newStatus(http.StatusInternalServerError, cause.Error())
		statusErr.ErrStatus.Reason = metav1.StatusReasonUnknown
	}
	status := statusErr.Status()
	c := x.codec
	if x.body == nil {
		// Errors that come before negotiation follow the client's first choice.
		c.protobuf = !x.s.opts.JSONOnly && prefersProtobuf(x.Accept) && (c.kind == nil || c.protobuf)
	}
	data, err := c.status(&status)
	switch {
	case err != nil, x.body != nil && x.Verb != Watch:
		panic(http.ErrAbortHandler)
	case x.body != nil:
		x.write(c.event(watch.Error, data))
	default:
		if d := status.Details; d != nil && d.RetryAfterSeconds > 0 {
			x.w.Header().Set("Retry-After", strconv.Itoa(int(d.RetryAfterSeconds)))
		}
		x.writeHeader(int(status.Code), c.contentType())
		x.write(data)
	}
}
