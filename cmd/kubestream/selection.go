package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
)

// A selection is the flags that choose a cluster and objects in it.
type selection struct {
	config         kubestream.ConfigOptions
	namespaces     []string
	allNamespaces  bool
	labels, fields string
	keepTrying     bool
}

func (s *selection) bind(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringArrayVarP(&s.namespaces, "namespace", "n", nil, "the namespace `NS`, in place of the context's; may be repeated")
	flags.BoolVarP(&s.allNamespaces, "all-namespaces", "A", false, "every namespace")
	flags.StringVarP(&s.labels, "selector", "l", "", "a label `SELECTOR`, such as app=web,tier!=cache")
	flags.StringVar(&s.fields, "field-selector", "", "a field `SELECTOR`, such as spec.nodeName=n1")
	flags.StringVar(&s.config.Kubeconfig, "kubeconfig", "", "the kubeconfig `FILE`, in place of $KUBECONFIG or ~/.kube/config")
	flags.StringVar(&s.config.Context, "context", "", "the `NAME` of the context, in place of the current one")
	flags.BoolVar(&s.keepTrying, "keep-trying", false, "at the start, keep waiting for the server, for rights or for a CRD, instead of failing")

	complete(cmd, "context", s.contexts)
	complete(cmd, "namespace", func() []string { return nil })
}

func complete(cmd *cobra.Command, flag string, choices func() []string) {
	// This fails only for a flag that does not exist.
	_ = cmd.RegisterFlagCompletionFunc(flag, func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
		return choices(), cobra.ShellCompDirectiveNoFileComp
	})
}

func (s *selection) contexts() []string {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.MigrationRules = s.config.Kubeconfig, nil
	config, err := rules.Load()
	if err != nil {
		return nil
	}
	return slices.Sorted(maps.Keys(config.Contexts))
}

// A target is a selection, resolved against a cluster.
type target struct {
	config     *rest.Config
	resource   kube.Resource
	groupKind  schema.GroupKind
	query      kube.Query // without the namespace
	namespaces []string   // sorted; a single "" for all namespaces, and for a resource that has none
}

// kind spells the kind as kubectl prints it, as in "deployment.apps".
func (t *target) kind() string { return strings.ToLower(t.groupKind.String()) }

// requirePods is for --ready. A custom resource can take the short name "po" for itself.
func (t *target) requirePods() error {
	if t.kind() != "pod" {
		return usagef("--ready is for pods, but on this server the name stands for %s; write pods in full", t.resource)
	}
	return nil
}

// resolve finds the cluster and the resource. argument is RESOURCE or RESOURCE/NAME.
func (s *selection) resolve(ctx context.Context, c *console, argument string) (*target, error) {
	spelled, name, named := strings.Cut(argument, "/")
	if spelled == "" || strings.Contains(argument, ",") || named && (name == "" || strings.Contains(name, "/")) {
		return nil, usagef("%q is not one resource: write it as in pods, deployments.apps or pod/web-0", argument)
	}
	if err := s.check(); err != nil {
		return nil, err
	}
	config, namespace, err := s.load()
	if err != nil {
		return nil, err
	}
	found, err := findResource(ctx, c, config, spelled, s.keepTrying)
	if err != nil {
		return nil, err
	}
	if !s.keepTrying {
		awaitRoles(config)
	}

	t := &target{
		config:     config,
		resource:   kube.Resource{Group: found.Group, Version: found.Version, Name: found.Name},
		groupKind:  schema.GroupKind{Group: found.Group, Kind: found.Kind},
		query:      kube.Query{Name: name, Labels: s.labels, Fields: s.fields},
		namespaces: []string{namespace},
	}
	if s.allNamespaces || !found.Namespaced {
		t.namespaces = []string{""}
	} else if len(s.namespaces) > 0 {
		t.namespaces = slices.Compact(slices.Sorted(slices.Values(s.namespaces)))
	}
	return t, nil
}

func (s *selection) check() error {
	s.namespaces = slices.DeleteFunc(s.namespaces, func(name string) bool { return name == "" }) // kubectl ignores -n "" too
	for _, name := range s.namespaces {
		if len(validation.IsDNS1123Label(name)) > 0 {
			return usagef("%q is not the name of a namespace: give one name to each -n", name)
		}
	}
	if _, err := labels.Parse(s.labels); err != nil {
		return usagef("the label selector %q is not valid: %w", s.labels, err)
	}
	if _, err := fields.ParseSelector(s.fields); err != nil {
		return usagef("the field selector %q is not valid: %w", s.fields, err)
	}
	return nil
}

func (s *selection) load() (config *rest.Config, namespace string, err error) {
	if config, namespace, err = kubestream.LoadConfig(s.config); err != nil {
		return nil, "", fmt.Errorf("%w; --kubeconfig FILE and --context NAME choose a cluster", err)
	}
	return config, namespace, nil
}

// isPods reports whether the argument is a spelling of the core pods. It does not ask the server.
func isPods(argument string) bool {
	spelled, _, _ := strings.Cut(strings.ToLower(argument), "/")
	spelled = strings.TrimSuffix(strings.TrimSuffix(spelled, "."), ".v1")
	return spelled == "pods" || spelled == "pod" || spelled == "po"
}

// eachNamespace merges the pipelines of t's namespaces. With a single namespace there is no merge, so events have no origin.
func eachNamespace[T any](
	t *target,
	backend func(*target, kube.Query) source.Backend[T],
	pipeline func(source.Backend[T]) stream.Pipeline[T],
) stream.Pipeline[T] {
	inputs := map[string]stream.Pipeline[T]{}
	for _, namespace := range t.namespaces {
		query := t.query
		query.Namespace = namespace
		inputs[namespace] = pipeline(backend(t, query))
	}
	if len(inputs) == 1 {
		return inputs[t.namespaces[0]]
	}
	return stream.Merge(inputs)
}
