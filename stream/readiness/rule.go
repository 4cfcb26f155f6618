package readiness

import (
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
)

// A Rule decides the verdict of an object. Use one of this package, such as [Default], or write your own.
type Rule struct {
	// Fields are the paths that Judge reads, such as "status.conditions". Only they are
	// decoded, along with the object's kind, API version and name. With no Fields, the
	// whole object is decoded.
	Fields []string

	// Judge returns the verdict. It may be called concurrently. It must not change the
	// object, and must depend on nothing else.
	Judge func(*unstructured.Unstructured) Verdict

	// matches is Judge without regard to whether the object is being deleted or has finished.
	// FailOn needs that. It is nil if Judge will do.
	matches func(*unstructured.Unstructured) Verdict
}

var apiVersions = map[string]string{
	"k8s.io/api/core/v1":  "v1",
	"k8s.io/api/apps/v1":  "apps/v1",
	"k8s.io/api/batch/v1": "batch/v1",
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1": "apiextensions.k8s.io/v1",
}

// Of judges an object that you already have, such as an *appsv1.Deployment or an
// *unstructured.Unstructured.
func (r Rule) Of(object runtime.Object) Verdict {
	if value := reflect.ValueOf(object); r.Judge == nil || value.Kind() != reflect.Pointer || value.IsNil() {
		return verdict(Failed, "the rule has no Judge function, or the object is nil or not a pointer")
	}
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	if err != nil {
		return verdict(Failed, "the object cannot be read: %v", err)
	}
	converted := &unstructured.Unstructured{Object: content}
	// Typed clients leave the kind empty. For the kinds that have a rule of their own, the Go type tells it.
	goType := reflect.TypeOf(object).Elem()
	if apiVersion := apiVersions[goType.PkgPath()]; converted.GetKind() == "" && apiVersion != "" {
		converted.SetAPIVersion(apiVersion)
		converted.SetKind(goType.Name())
	}
	return r.Judge(converted)
}

// And returns a rule under which an object is ready when both r and other call it
// ready, and has failed when either of them says so.
func (r Rule) And(other Rule) Rule {
	choose := func(first, second Verdict) Verdict {
		if first.State == Ready && second.State == Ready {
			second.Patience, second.Assumed = max(first.Patience, second.Patience), first.Assumed && second.Assumed
		}
		if first.State == Ready || first.State == InProgress && second.State == Failed {
			return second
		}
		return first
	}
	both := combine(r, other, choose)
	both.matches = combine(r.plain(), other.plain(), choose).Judge
	return both
}

// FailOn returns a rule like r, under which an object has also failed when it meets
// failure, as in FailOn(Condition("Stalled", "True")). A failure wins over readiness.
func (r Rule) FailOn(failure Rule) Rule {
	return combine(r, failure.plain(), func(own, failure Verdict) Verdict {
		if failure.State != InProgress {
			return because(Failed, failure.Reason)
		}
		return own
	})
}

// ForKind returns a rule that judges the objects of one kind by special, and all others by r. The kind is
// written with its group, as in "Deployment.apps", or "Service." for the core group. Without a dot,
// it stands for that kind in every group. Case does not matter.
func (r Rule) ForKind(kind string, special Rule) Rule {
	either := Rule{Fields: fieldsOfBoth(r, special)}
	if r.Judge == nil || special.Judge == nil {
		return either // whoever uses it reports the missing function
	}
	choose := func(u *unstructured.Unstructured) Rule {
		if strings.EqualFold(kind, u.GetKind()) || strings.EqualFold(kind, u.GetKind()+"."+u.GroupVersionKind().Group) {
			return special
		}
		return r
	}
	either.Judge = func(u *unstructured.Unstructured) Verdict { return choose(u).Judge(u) }
	either.matches = func(u *unstructured.Unstructured) Verdict { return choose(u).plain().Judge(u) }
	return either
}

func (r Rule) plain() Rule {
	if r.matches != nil {
		r.Judge = r.matches
	}
	return r
}

func combine(a, b Rule, choose func(a, b Verdict) Verdict) (both Rule) {
	both.Fields = fieldsOfBoth(a, b)
	if a.Judge != nil && b.Judge != nil { // otherwise, whoever uses the result reports the missing function
		both.Judge = func(o *unstructured.Unstructured) Verdict { return choose(a.Judge(o), b.Judge(o)) }
	}
	return both
}

func fieldsOfBoth(a, b Rule) []string {
	if len(a.Fields) == 0 || len(b.Fields) == 0 {
		return nil // the whole object
	}
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a.Fields, b.Fields))))
}
