package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/kubestream/kubestream/source/kubetest"
)

func TestResourcesAreSpelledAsForKubectlDespiteABrokenGroup(t *testing.T) {
	t.Parallel()
	c := newCluster(t,
		kubetest.Resource{Group: "aggregated.example.com", Kind: "Metric"},
		kubetest.Resource{Group: "apps", Kind: "Deployment", ShortNames: []string{"deploy"}},
		kubetest.Resource{Group: "toys.example.com", Kind: "Deployment"},
		kubetest.Resource{Group: "toys.example.com", Version: "v2", Kind: "Widget", ClusterScoped: true},
	)
	c.Inject(kubetest.Fault{Code: 503, Match: func(r kubetest.Request) bool { return strings.Contains(r.Path, "aggregated") }})
	for path, spellings := range map[string]string{
		"/api/v1/namespaces/prod/pods":                          "pods po Pod pod/web-0 pods.v1. pods.v1 PO",
		"/api/v1/nodes":                                         "nodes Node",
		"/apis/apps/v1/namespaces/prod/deployments":             "deploy Deploy Deployment deployments.apps deployments.v1.apps deploy.apps/web.1",
		"/apis/toys.example.com/v1/namespaces/prod/deployments": "deployments.toys.example.com deployment.toys",
		"/apis/toys.example.com/v2/widgets":                     "widget Widget.v2.toys.example.com",
	} {
		for spelling := range strings.FieldsSeq(spellings) {
			before := len(c.Requests())
			c.start("watch "+spelling).await("SYNCED", 1).stop()
			if !slices.ContainsFunc(c.Requests()[before:], func(r kubetest.Request) bool { return r.Path == path }) {
				t.Errorf("%s did not ask for %s", spelling, path)
			}
		}
	}
	c.start("watch gadgets").fails(exitFailure, `no resource "gadgets"`, "aggregated.example.com/v1 did not answer", "api-resources")
	contains(t, start(t, "__complete watch --kubeconfig "+c.kubeconfig+" d").exits(exitOK).out.String(), "deployments.apps\n", "pods\n")
	contains(t, start(t, "__complete watch --kubeconfig "+c.kubeconfig+" --context d").exits(exitOK).out.String(), "dev\n")
}

func TestAnAmbiguousNameGoesToTheResourceThatKubectlChooses(t *testing.T) {
	t.Parallel()
	c := newCluster(t,
		kubetest.Resource{Group: "a.example.com", Kind: "Gadget", ShortNames: []string{"widget", "thing"}},
		kubetest.Resource{Group: "b.example.com", Kind: "Widget", ShortNames: []string{"thing"}},
		kubetest.Resource{Group: "b.example.com", Kind: "Cm"},
		kubetest.Resource{Group: "b.example.com", Kind: "Service"},
	)
	for spelling, want := range map[string]string{
		"widget": "widgets.b.example.com", "cm": "cms.b.example.com", "Service": "services", "svc": "services",
		"thing": "gadgets.a.example.com", "thing.b.example.com": "widgets.b.example.com", "thing.b": "widgets.b.example.com",
	} {
		p := c.start("wait --for delete " + spelling).exits(exitOK)
		if p.out.String() != want+" condition met\n" || (spelling == "thing") != strings.Contains(p.err.String(), "could also match") {
			t.Errorf("%s: want %s, got %q and %q", spelling, want, &p.out, &p.err)
		}
	}
}

func TestAGroupThatHangsIsPassedOver(t *testing.T) {
	t.Parallel()
	c := newCluster(t, kubetest.Resource{Group: "zombie.example.com", Kind: "Ghoul"})
	c.Inject(kubetest.Fault{Effect: kubetest.Hang, Match: func(r kubetest.Request) bool { return strings.Contains(r.Path, "zombie") }})
	c.start("watch deploy").await("SYNCED", 1).stop()
}

func TestWrongUsageExitsWith2BeforeAnyConnection(t *testing.T) {
	t.Parallel()
	for args, want := range map[string]string{
		"wtch":                                    "Did you mean this?",
		"watch":                                   "give a manifest with -f",
		"watch pods,":                             "is not an object",
		"watch pod/":                              "is not an object",
		"watch pods -f a.yaml":                    "not with a whole kind",
		"watch po,svc --ready":                    "--ready is for pods",
		"watch pods --nope":                       "unknown flag",
		"watch pods -o yaml":                      "use text or json",
		"watch pods -n a,b":                       "one name to each -n",
		"watch pods -l a=(":                       "label selector",
		"watch pods --field-selector a":           "field selector",
		"watch pods --on status..phase":           "malformed",
		"watch pods --ready --on status.phase":    "ips, node, phase, ports, ready, serving, terminating",
		"watch nodes --ready":                     "--ready is for pods",
		"watch pods --stall-timeout 1s":           "at least 2s",
		"watch pods --audit -1s":                  "at least 100ms",
		"watch pods --checkpoint=":                "name of a file",
		"wait":                                    "give a manifest with -f",
		"wait -f a.yaml -l app=web":               "cannot be combined",
		"wait pods --ready -1":                    "give --ready N",
		"wait nodes --ready 1":                    "wait is for pods",
		"wait pods --ready 1 --for create":        "cannot be combined",
		"wait pods --for ready":                   "use rollout, create, delete, condition=",
		"wait pods --for condition=":              "not valid",
		"wait pods --for create --for delete":     "cannot be combined",
		"wait pods --for create --fail-on delete": "use condition=",
		"wait pods --for jsonpath={.a}=":          "value after = is empty",
		"wait pods --for jsonpath={.a}{.b}":       "exactly one path",
		"wait pods --for jsonpath={.a}==b":        "a single =",
		"wait pods --for jsonpath={.a[}":          "not valid",
		"wait pod/a b":                            "is not an object",
		"wait pod a pod/b":                        "is not an object",
		"watch pods --on=":                        "path is empty",
		"replay":                                  "one file",
		"replay no-such-file --on containers[x":   "malformed",
		"demo now":                                "unknown command",
	} {
		start(t, args).fails(exitUsage, want, "--help")
	}
}

func TestHelpVersionAndCompletionWorkUnderEitherName(t *testing.T) {
	t.Parallel()
	for args, want := range map[string]string{
		"kubestream --version":                   "kubestream version ",
		"kubestream completion bash":             "__start_kubestream",
		"kubestream wait --help":                 "\n  kubestream wait pods -n prod",
		"/bin/kubectl-stream watch --help":       "\n  kubectl stream watch pods -n prod",
		"kubectl-stream.exe --help":              "kubectl stream [command]",
		"kubectl_complete-stream watch pod -o j": "json\n",
	} {
		var out buffer
		if status := run(t.Context(), strings.Fields(args), &console{out: &out, err: &out}); status != exitOK {
			t.Errorf("%s: exit status %d", args, status)
		}
		contains(t, out.String(), want)
	}
}
