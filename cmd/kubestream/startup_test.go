package main

import (
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/test/rig/must"
)

func isDiscovery(r kubetest.Request) bool {
	return r.Resource == "" && strings.HasPrefix(r.Path, "/api")
}

func TestAFailureAtTheStartIsOneLineThatSaysWhatToDo(t *testing.T) {
	t.Parallel()
	c, forbidden, unauthorized, down := newCluster(t), newCluster(t), newCluster(t), newCluster(t)
	forbidden.Inject(kubetest.Fault{Code: 403, Namespace: "prod"})
	unauthorized.SetToken("another")
	down.Down()

	wanted := map[*process][]string{} // all run at once, since some are patient for seconds
	for _, command := range []string{"watch cm", "watch pods --ready -n prod -n dev", "wait pods --ready 1", "wait deploy/web --for rollout"} {
		wanted[start(t, command)] = []string{"no cluster is configured", "--kubeconfig"}
		wanted[start(t, command+" --kubeconfig no-such-file")] = []string{"no-such-file", "--kubeconfig FILE"}
		wanted[c.start(command+" --context nope")] = []string{"nope", "--context NAME"}
		wanted[start(t, command+" --kubeconfig "+writeKubeconfig(t, &rest.Config{Host: c.Config().Host}))] = []string{"certificate-authority"}
		wanted[forbidden.start(strings.TrimSuffix(command, " -n dev"))] = []string{"in prod", "ask for a role"}
		wanted[unauthorized.start(command)] = []string{"log in again"}
		wanted[down.start(command)] = []string{"cannot reach the API server", "check that the cluster is running"}
	}
	for p, parts := range wanted {
		p.fails(exitFailure, parts...)
	}
}

func TestBriefFaultsAtTheStartAreRiddenOut(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]kubetest.Fault{
		"a dropped connection": {Effect: kubetest.Abort, Times: 2},
		"429":                  {Code: 429, Times: 2},
		"503":                  {Code: 503, Times: 2},
		"401":                  {Code: 401, Times: 1},
		"403 for discovery":    {Code: 403, Times: 2, Match: isDiscovery},
		"403 for the resource": {Code: 403, Times: 2, Resource: "deployments"},
		"429 for the group":    {Code: 429, Times: 2, Match: func(r kubetest.Request) bool { return r.Path == "/apis/apps/v1" }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, kubetest.Resource{Group: "toys.example.com", Kind: "Deployment"})
			c.Inject(fault)
			if p := c.start("wait deployments --for delete").exits(exitOK); p.out.String()+p.err.String() != "deployments.apps condition met\n" {
				t.Errorf("got %q and %q", &p.out, &p.err)
			}
		})
	}
}

func TestPodsNeedNoRightToDiscovery(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.Inject(kubetest.Fault{Code: 403, Match: isDiscovery})
	c.start("watch po").await("SYNCED", 1).stop()
}

func TestKeepTryingWaitsForTheServerThenTheCRDThenTheRights(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.Down()
	grant := c.Inject(kubetest.Fault{Code: 403, Resource: "widgets"})
	wait := c.start("wait widget/a --for create --keep-trying").await("cannot reach", 1)
	watch := c.start("watch widgets --keep-trying -o json").await("cannot reach", 1)
	c.start("wait widget/a --for create --keep-trying --timeout 1s").exits(exitFailure).await("error: timed out after 1s", 1)

	must.OK(t, c.Up())
	wait.await(`no resource "widget"`, 1)
	must.OK(t, c.Install(widgets))
	wait.await("widgets.toys.example.com/a in prod", 1)
	watch.await("STALE", 1)
	grant()
	c.put(widget(t, ""))
	wait.exits(exitOK)
	watch.await("ADDED", 1).stop()
}

func TestWithKeepTryingAForbiddenNamespaceDoesNotStopTheOthers(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.put(readyPod("a"))
	c.Inject(kubetest.Fault{Code: 403, Namespace: "dev"})
	const both = " pods -n prod -n dev --keep-trying"
	watch := c.start("watch"+both).await("STALE", 1)
	c.put(readyPod("b"))
	watch.await("ADDED", 2).stop()
	c.start("wait" + both + " --ready 2").exits(exitOK)

	// What has to hold for every pod cannot be known without the forbidden namespace.
	all := c.start("wait"+both+" --for condition=Ready").await("pod in dev: it is not listed yet", 1)
	all.interrupt()
	all.exits(exitInterrupted)
}
