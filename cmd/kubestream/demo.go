package main

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/pod"
)

const (
	// demoPause gives a person time to read each scene.
	demoPause = 400 * time.Millisecond
	// demoPatience is the time limit of a scene. One normally takes a second at most.
	demoPatience = 30 * time.Second
)

func newDemo(c *console) *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "Play a rolling update with an outage, with no cluster",
		Long: `Start an API server inside this process, on loopback, and follow its ready pods over
HTTP through a rolling update and an outage. It takes a few seconds, and reads no kubeconfig.`,
		Example:           "  kubestream demo",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(cmd *cobra.Command, _ []string) error { return demo(cmd.Context(), c) },
	}
}

// A scene acts on the server, and lasts until the stream has delivered an event of the type until.
type scene struct {
	caption string
	act     func() error
	until   stream.Type
}

func demo(ctx context.Context, c *console) error {
	server, err := kubetest.NewServer(kubetest.Options{})
	if err != nil {
		return err
	}
	defer server.Close()
	v, err := readyPods(&viewFlags{})
	if err != nil {
		return err
	}
	show := (&textPrinter[pod.Summary]{console: c, view: v, clock: liveClock()}).print

	var s *stream.Stream[pod.Summary]
	for _, scene := range rollingUpdate(server) {
		if err := errors.Join(c.write([]byte(c.paint(bold, "# "+scene.caption)+"\n")), scene.act()); err != nil {
			return err
		}
		if s == nil { // the stream starts after the first scene has created its pods
			s = kubestream.ReadyPods(ctx, server.Config(), kube.Query{Namespace: "prod", Labels: "app=web"})
			defer s.Close()
		}
		if err := showUntil(s, scene.until, show); err != nil {
			return err
		}
		if err := c.write([]byte("\n")); err != nil {
			return err
		}
		if scene.until != stream.Stale { // a longer outage would only bring longer retries
			time.Sleep(demoPause)
		}
	}
	return c.write([]byte(c.paint(bold, "# Done. On a cluster: kubestream watch pods -n prod -l app=web --ready") + "\n"))
}

func showUntil(s *stream.Stream[pod.Summary], last stream.Type, show func(stream.Event[pod.Summary]) error) error {
	tooLate := time.After(demoPatience)
	for {
		select {
		case ev, open := <-s.Events():
			if !open {
				return s.Err()
			}
			if err := show(ev); err != nil || ev.Type == last {
				return err
			}
		case <-tooLate:
			return errors.New("the demo's stream has stopped; check that connections to 127.0.0.1 are allowed")
		}
	}
}

func rollingUpdate(server *kubetest.Server) []scene {
	put := func(name, ip, node string, edits ...func(*corev1.Pod)) error {
		p := demoPod(name, ip, node)
		for _, edit := range edits {
			edit(p)
		}
		_, err := server.Put(p)
		return err
	}
	remove := func(name string) error {
		_, err := server.Delete(demoPod(name, "", ""))
		return err
	}
	starting := func(p *corev1.Pod) { p.Status.Conditions[0].Status = corev1.ConditionFalse }
	terminating := func(p *corev1.Pod) { p.DeletionTimestamp = new(metav1.Now()) }

	return []scene{
		{"Three pods of version 1 are ready. The stream lists them.", func() error {
			return errors.Join(put("web-v1-a", "10.0.1.1", "node-1"), put("web-v1-b", "10.0.2.1", "node-2"), put("web-v1-c", "10.0.3.1", "node-3"))
		}, stream.Synced},
		{"A rolling update begins. A new pod is announced only once it is ready.", func() error {
			return errors.Join(put("web-v2-a", "10.0.1.2", "node-1", starting), put("web-v2-a", "10.0.1.2", "node-1"))
		}, stream.Added},
		{"An old pod is withdrawn, with its address, as soon as it starts to terminate.", func() error {
			return errors.Join(put("web-v1-a", "10.0.1.1", "node-1", terminating), remove("web-v1-a"))
		}, stream.Deleted},
		{"The API server goes down. The view is kept, and marked as stale.", func() error {
			server.Down()
			return nil
		}, stream.Stale},
		{"The update goes on unseen, and the server returns. Only the difference is printed.", func() error {
			err := errors.Join(put("web-v2-b", "10.0.2.2", "node-2"), remove("web-v1-b"))
			server.Expire()
			return errors.Join(err, server.Up())
		}, stream.Synced},
		{"The last pod is replaced.", func() error {
			return errors.Join(put("web-v2-c", "10.0.3.2", "node-3"), put("web-v1-c", "10.0.3.1", "node-3", terminating))
		}, stream.Deleted},
	}
}

func demoPod(name, ip, node string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "prod", Name: name, Labels: map[string]string{"app": "web"}},
		Spec:       corev1.PodSpec{NodeName: node},
		Status: corev1.PodStatus{
			Phase: corev1.PodRunning, PodIP: ip,
			Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}},
		},
	}
}
