package main

import (
	"crypto/tls"
	"errors"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/dedup/checkpoint"
	"github.com/kubestream/kubestream/source"
)

func isUntrusted(err error) bool {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return untrusted
}

// advice returns what the user can do about a failure, to be printed after its message.
func advice(err error) string {
	_, atStart := errors.AsType[startError](err)
	switch {
	case isUntrusted(err):
		return "; check the cluster's certificate-authority in your kubeconfig"
	case strings.Contains(err.Error(), "getting credentials"): // client-go has no type for a failed plugin
		return "; log in again, or check the user's exec plugin in your kubeconfig"
	case errors.Is(err, kubestream.ErrUnknownKind):
		return "; to wait until it is installed, add --keep-trying"
	case apierrors.IsUnauthorized(err):
		return "; log in again, or renew the credentials in your kubeconfig"
	case atStart && source.ClassOf(err) == source.Lost:
		return "; check that the cluster is running, or choose another with --context or --kubeconfig"
	case atStart && source.ClassOf(err) == source.Busy:
		return "; try again, or check the server's address in your kubeconfig"
	case atStart && apierrors.IsForbidden(err):
		return "; log in, or ask for the role system:discovery"
	case apierrors.IsForbidden(err):
		return "; ask for a role that allows list and watch, or choose another namespace with -n"
	case apierrors.IsBadRequest(err):
		return "; check the selectors"
	case errors.Is(err, checkpoint.ErrMismatch):
		return "; run with the same selection as before, or give --checkpoint another file"
	case errors.Is(err, checkpoint.ErrDamaged):
		return "; give --checkpoint another file, or remove this one to start afresh"
	default:
		return ""
	}
}
