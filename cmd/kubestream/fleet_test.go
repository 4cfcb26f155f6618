package main

import (
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/test/rig/must"
)

// twoClusters each have the ready pod prod/a. The flags select both.
func twoClusters(t *testing.T) (east, west *cluster, flags string) {
	east, west = newCluster(t), newCluster(t)
	config := clientcmdapi.NewConfig()
	for name, c := range map[string]*cluster{"east": east, "arn:west/1": west} {
		c.put(readyPod("a"))
		cfg := c.Config()
		config.Clusters[name] = &clientcmdapi.Cluster{Server: cfg.Host, CertificateAuthorityData: cfg.CAData, TLSServerName: cfg.ServerName}
		config.Contexts[name] = &clientcmdapi.Context{Cluster: name, Namespace: "prod"}
	}
	path := filepath.Join(t.TempDir(), "kubeconfig")
	must.OK(t, clientcmd.WriteToFile(*config, path))
	return east, west, " --context east --context arn:west/1 --kubeconfig " + path
}

func ofTeam(namespace, team string) *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace, Labels: map[string]string{"team": team}}}
}

func TestAWatchNamesEachClusterAndGoesOnWithoutOneThatIsDown(t *testing.T) {
	t.Parallel()
	_, west, both := twoClusters(t)
	west.Down()
	text := start(t, "watch pods"+both).await("east:prod/a", 1).await("STALE     arn:west/1", 1)
	lines := start(t, "watch pods -n prod -n dev -o json"+both).await(`"cluster":"east","origin":"east/prod","namespace":"prod"`, 1)
	must.OK(t, west.Up())
	text.await("arn:west/1:prod/a", 1).stop()
	lines.await(`"cluster":"arn:west/1","origin":"arn:west/1/prod","namespace":"prod"`, 1).stop()

	replayed := start(t, "replay -", input(lines.out.String())).exits(exitFailure)
	contains(t, replayed.err.String(), "the recording has the clusters")
}

func TestAWatchFollowsTheNamespacesWithALabel(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.put(ofTeam("prod", "shop"), ofTeam("dev", "bank"), ofTeam("secret", "shop"), readyPod("a"), readyPod("b", inDev))
	c.Inject(kubetest.Fault{Code: 403, Namespace: "secret"})
	watch := c.start("watch pods --namespace-selector team=shop").await("prod/a", 1).await("STALE     secret", 1)
	c.put(ofTeam("dev", "shop"), ofTeam("prod", "bank"))
	watch.await("dev/b", 1).await("its namespace or kind has left", 1).stop()

	c.start("watch pods --namespace-selector team=shop -A").fails(exitUsage, "cannot be combined")
	c.start("watch pods --namespace-selector team=(").fails(exitUsage, "not valid")
}

func TestAWatchOfWhichEveryMemberIsRefusedFails(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.Inject(kubetest.Fault{Code: 403, Resource: "pods"})
	contains(t, c.start("watch pods -n prod -n dev").exits(exitFailure).err.String(), "ask for a role")
}

func TestAWaitNeedsEveryClusterAndEverySelectedNamespace(t *testing.T) {
	t.Parallel()
	east, west, both := twoClusters(t)
	east.put(ofTeam("prod", "shop"))
	west.put(ofTeam("prod", "shop"), ofTeam("dev", "shop"))
	const wait = "wait pod/a --namespace-selector team=shop --keep-trying"
	allow := west.Inject(kubetest.Fault{Code: 403, Namespace: "dev"})
	west.put(readyPod("a", inDev))
	waiting := start(t, wait+both).await("2 of 3 ready", 1)
	allow()
	contains(t, waiting.exits(exitOK).out.String(), "pod/a on east condition met", "pod/a on arn:west/1 condition met")

	start(t, "wait pods --for delete --namespace-selector team=nobody"+both).fails(exitFailure, "no namespace matches")
}
