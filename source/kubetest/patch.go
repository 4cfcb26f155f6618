package kubetest

import (
	"fmt"
	"net/http"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// A patcher applies a patch to the JSON of an object.
type patcher func(object, patch []byte) ([]byte, error)

func (k *kind) patcher(mediaType string) (patcher, error) {
	switch types.PatchType(mediaType) {
	case types.JSONPatchType:
		return applyJSONPatch, nil
	case types.MergePatchType:
		return jsonpatch.MergePatch, nil
	case types.StrategicMergePatchType:
		if !k.builtIn {
			return nil, newStatus(http.StatusUnsupportedMediaType, "a custom resource takes no strategic merge patch: use a merge patch or a JSON patch")
		}
		return func(object, patch []byte) ([]byte, error) {
			return strategicpatch.StrategicMergePatch(object, patch, k.Type)
		}, nil
	case types.ApplyCBORPatchType:
		return nil, newStatus(http.StatusUnsupportedMediaType, "the server does not take CBOR: apply YAML or JSON")
	default:
		return nil, newStatus(http.StatusUnsupportedMediaType, fmt.Sprintf("%q is no type of patch", mediaType))
	}
}

func applyJSONPatch(object, patch []byte) ([]byte, error) {
	operations, err := jsonpatch.DecodePatch(patch)
	if err != nil {
		return nil, err
	}
	object, err = operations.Apply(object)
	if err != nil {
		return nil, newStatus(http.StatusUnprocessableEntity, err.Error())
	}
	return object, nil
}

// patched returns what a patch makes of old.
func (r registry) patched(old *draft, apply patcher, patch []byte) (*draft, error) {
	data, err := r.jsonOf(old)
	if err != nil {
		return nil, err
	}
	data, err = apply(data, patch)
	if apierrors.IsInvalid(err) {
		return nil, err
	} else if err != nil {
		return nil, apierrors.NewBadRequest("the patch is not valid: " + err.Error())
	}
	d, err := r.draftOfJSON(data)
	if err != nil {
		return nil, r.invalid(old.Name, field.Invalid(field.NewPath("patch"), field.OmitValueType{}, err.Error()))
	}
	return d, nil
}
