package main

import (
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/tools/clientcmd"
)

// A selection is the flags that choose clusters and objects in them.
type selection struct {
	kubeconfig      string
	contexts        []string
	namespaces      []string
	namespaceLabels string
	allNamespaces   bool
	labels, fields  string
	keepTrying      bool
	files           []string
	recursive       bool
}

func (s *selection) bind(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringArrayVarP(&s.namespaces, "namespace", "n", nil, "the namespace `NS`, in place of the context's; may be repeated")
	flags.StringVar(&s.namespaceLabels, "namespace-selector", "", "the namespaces that match the label `SELECTOR`, such as team=shop")
	flags.BoolVarP(&s.allNamespaces, "all-namespaces", "A", false, "every namespace")
	flags.StringVarP(&s.labels, "selector", "l", "", "a label `SELECTOR`, such as app=web,tier!=cache")
	flags.StringVar(&s.fields, "field-selector", "", "a field `SELECTOR`, such as spec.nodeName=n1")
	flags.StringVar(&s.kubeconfig, "kubeconfig", "", "the kubeconfig `FILE`, in place of $KUBECONFIG or ~/.kube/config")
	flags.StringArrayVar(&s.contexts, "context", nil, "the `NAME` of the context, in place of the current one; may be repeated")
	flags.BoolVar(&s.keepTrying, "keep-trying", false, "at the start, keep waiting for the server, for rights or for a CRD, instead of failing")

	complete(cmd, "context", s.knownContexts)
	complete(cmd, "namespace", func() []string { return nil })
}

func complete(cmd *cobra.Command, flag string, choices func() []string) {
	// This fails only for a flag that does not exist.
	_ = cmd.RegisterFlagCompletionFunc(flag, func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
		return choices(), cobra.ShellCompDirectiveNoFileComp
	})
}

func (s *selection) knownContexts() []string {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.MigrationRules = s.kubeconfig, nil
	config, err := rules.Load()
	if err != nil {
		return nil
	}
	return slices.Sorted(maps.Keys(config.Contexts))
}

func (s *selection) check() error {
	s.namespaces = slices.DeleteFunc(s.namespaces, func(name string) bool { return name == "" }) // kubectl ignores -n "" too
	for _, name := range s.namespaces {
		if len(validation.IsDNS1123Label(name)) > 0 {
			return usagef("%q is not the name of a namespace: give one name to each -n", name)
		}
	}
	if s.namespaceLabels != "" && (s.allNamespaces || len(s.namespaces) > 0) {
		return usagef("--namespace-selector cannot be combined with -n or -A")
	}
	if len(s.contexts) > 1 && slices.Contains(s.contexts, "") {
		return usagef("with several --context flags, each needs a name")
	}
	for _, selector := range []string{s.labels, s.namespaceLabels} {
		if _, err := labels.Parse(selector); err != nil {
			return usagef("the label selector %q is not valid: %w", selector, err)
		}
	}
	if _, err := fields.ParseSelector(s.fields); err != nil {
		return usagef("the field selector %q is not valid: %w", s.fields, err)
	}
	return nil
}

// isPods reports whether the argument is a spelling of the core pods. It does not ask the server.
func isPods(argument string) bool {
	spelled, _, _ := strings.Cut(strings.ToLower(argument), "/")
	spelled = strings.TrimSuffix(strings.TrimSuffix(spelled, "."), ".v1")
	return spelled == "pods" || spelled == "pod" || spelled == "po"
}
