package kubestream

import (
	"cmp"
	"errors"
	"fmt"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// ConfigOptions choose a cluster, like kubectl's flags --kubeconfig and --context.
type ConfigOptions struct {
	// Kubeconfig is the file to read. The default is $KUBECONFIG, or else ~/.kube/config.
	// If neither exists, the settings of the pod that the program runs in are used.
	Kubeconfig string

	// Context is the context to use. The default is the current one.
	Context string
}

// LoadConfig finds the cluster as kubectl does. It also returns the namespace of the
// context, or of the pod that the program runs in, or else "default".
//
// Unlike kubectl, it returns an error if the context names a cluster or a user that the
// kubeconfig does not define.
func LoadConfig(opts ConfigOptions) (cfg *rest.Config, namespace string, err error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = opts.Kubeconfig
	rules.MigrationRules, rules.WarnIfAllMissing = nil, false // a library neither moves files nor prints
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: opts.Context})

	err = checkContext(loader, opts.Context)
	if err == nil {
		cfg, err = loader.ClientConfig()
	}
	if err == nil {
		namespace, _, err = loader.Namespace()
	}
	switch {
	case clientcmd.IsEmptyConfig(err):
		return nil, "", errors.New("no cluster is configured: set KUBECONFIG, choose a context, or run inside a pod")
	case err != nil:
		return nil, "", fmt.Errorf("load kubeconfig: %w", err)
	}
	return cfg, namespace, nil
}

// checkContext finds the mistakes that client-go passes over. Without the user it would
// connect anonymously, and without the cluster it would connect to the pod's own.
func checkContext(loader clientcmd.ClientConfig, name string) error {
	config, err := loader.RawConfig()
	if err != nil {
		return err
	}
	name = cmp.Or(name, config.CurrentContext)
	switch chosen := config.Contexts[name]; {
	case chosen == nil:
		return nil // client-go reports this itself
	case chosen.Cluster != "" && config.Clusters[chosen.Cluster] == nil:
		return fmt.Errorf("the context %q names the cluster %q, which is not defined", name, chosen.Cluster)
	case chosen.AuthInfo != "" && config.AuthInfos[chosen.AuthInfo] == nil:
		return fmt.Errorf("the context %q names the user %q, which is not defined", name, chosen.AuthInfo)
	default:
		return nil
	}
}
