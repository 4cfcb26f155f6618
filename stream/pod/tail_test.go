package pod_test

import (
	"bufio"
	"context"
	"io"
	"log"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/pod"
	"github.com/kubestream/kubestream/test/rig/must"
)

// docs/stages.md quotes this function.

// tail prints the log of each container, in the pods whose names match.
func tail(ctx context.Context, cfg *rest.Config, client corev1client.PodsGetter, names *regexp.Regexp, out *log.Logger) error {
	all := kubestream.Pipeline(kubestream.PodRuntimes(cfg, kube.Query{Namespace: "prod"}))
	chosen := stream.FilterKeys(all, func(key stream.Key) bool { return names.MatchString(key.Name) })
	return stream.PerObject(ctx, pod.Instances(chosen), func(ctx context.Context, key stream.Key, c pod.Instance) error {
		logs, err := client.Pods(key.Namespace).GetLogs(c.Pod, &corev1.PodLogOptions{Container: c.Name, Follow: true}).Stream(ctx)
		if err != nil {
			out.Printf("%s has no log: %q", key, err)
			return nil // an error would stop the other containers too
		}
		defer logs.Close()
		for lines := bufio.NewReader(logs); err == nil; {
			var line string
			line, err = lines.ReadString('\n')
			if line != "" {
				out.Printf("%s %q", key, strings.TrimSuffix(line, "\n"))
			}
		}
		return nil
	})
}

// kubelets answers each request for a log with one line, and then keeps it open.
type kubelets struct{ closed chan string }

func (k kubelets) RoundTrip(req *http.Request) (*http.Response, error) {
	container := req.URL.Query().Get("container")
	body, writer := io.Pipe()
	go func() {
		_, _ = io.WriteString(writer, "hello from "+container+"\n")
		<-req.Context().Done()
		writer.CloseWithError(req.Context().Err())
		k.closed <- container
	}()
	return &http.Response{StatusCode: http.StatusOK, Body: body}, nil
}

func TestTheManualsTailerFollowsARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := must.Get(kubetest.NewServer(kubetest.Options{InMemory: true}))
		defer server.Close()
		run := func(name, id string) {
			must.Get(server.Put(&corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{Namespace: "prod", Name: name},
				Status:     corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{Name: "app", ContainerID: id}}},
			}))
		}
		run("web-0", "first")
		run("db-0", "other")
		time.AfterFunc(time.Second, func() { run("web-0", "second") })

		logs := kubelets{closed: make(chan string, 10)}
		client := corev1client.NewForConfigOrDie(&rest.Config{Host: "http://kubelet.test", Transport: logs})
		var out strings.Builder
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		err := tail(ctx, server.Config(), client, regexp.MustCompile("^web-"), log.New(&out, "", 0))
		synctest.Wait()

		want := slices.Repeat([]string{`prod/web-0/app "hello from app"` + "\n"}, 2)
		if got := slices.Collect(strings.Lines(out.String())); !slices.Equal(got, want) || len(logs.closed) != 2 || ctx.Err() == nil {
			t.Errorf("got %q, %d logs were closed, and it ended with %v", got, len(logs.closed), err)
		}
	})
}
