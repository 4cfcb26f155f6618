package kubestream

import (
	"errors"
	"fmt"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// ConfigOptions are kubectl's flags of the same names.
type ConfigOptions struct {
	// Kubeconfig is the file to read. The default is $KUBECONFIG, then ~/.kube/config,
	// and with neither, the settings of the pod that the program runs in.
	Kubeconfig string

	// Context is the context to use. The default is the current one.
	Context string
}

// LoadConfig finds the cluster as kubectl does. It also returns the namespace of the
// context, or of the pod that the program runs in, or else "default".
func LoadConfig(opts ConfigOptions) (cfg *rest.Config, namespace string, err error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = opts.Kubeconfig
	rules.MigrationRules, rules.WarnIfAllMissing = nil, false // a library neither moves files nor prints
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: opts.Context})

	if cfg, err = loader.ClientConfig(); err == nil {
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
