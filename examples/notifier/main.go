// Notifier posts each change of some kinds to a webhook. It starts from now, and misses nothing across restarts.
//
//	notifier -kinds all -state notifier.state -url https://hooks.example.com/changes
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/dedup/checkpoint"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
)

// A version is all that is kept of an object, so every write counts, and no data is saved.
type version struct {
	Metadata struct {
		ResourceVersion string `json:"resourceVersion"`
	} `json:"metadata"`
}

func main() {
	kinds := flag.String("kinds", "all", "the kinds to follow, as for kubectl")
	state := flag.String("state", "notifier.state", "the file that remembers what was sent")
	url := flag.String("url", "http://localhost:8080", "the webhook")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := notify(ctx, *kinds, *state, *url)
	stop()
	log.Fatal(err)
}

func notify(ctx context.Context, kinds, state, url string) error {
	cfg, namespace, err := kubestream.LoadConfig(kubestream.ConfigOptions{})
	if err != nil {
		return err
	}
	saved := checkpoint.New(checkpoint.File(state), checkpoint.Options[version]{FromNow: true})
	changes := kubestream.OfKinds(cfg, kubestream.Kinds{Names: []string{kinds}}, func(kind kube.Resource) stream.Pipeline[version] {
		return kubestream.Pipeline(kube.HTTP[version](cfg, kind, kube.Query{Namespace: namespace}), kubestream.Options[version]{Checkpoint: saved})
	})
	return saved.Run(ctx, changes, func(ev stream.Event[version]) error {
		if ev.Type == stream.Synced || ev.Type == stream.Stale {
			log.Printf("%v; the stream is %v", ev, ev.Health)
		}
		if !ev.Type.IsChange() {
			return nil
		}
		body, _ := json.Marshal(map[string]string{ // strings cannot fail
			"type": ev.Type.String(), "kind": ev.Key.Origin, "name": ev.Key.Name, "version": ev.Object.Metadata.ResourceVersion,
		})
		// The change is finished once this returns nil. Until then, the next run would send it again.
		return wait.PollUntilContextCancel(ctx, 250*time.Millisecond, true, func(ctx context.Context) (sent bool, _ error) {
			err := post(ctx, url, body)
			if err != nil {
				log.Printf("%v: %v", ev, err)
			}
			return err == nil, nil
		})
	})
}

func post(ctx context.Context, url string, body []byte) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := (&http.Client{Timeout: 30 * time.Second}).Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode >= http.StatusMultipleChoices {
		return fmt.Errorf("the webhook answered %s", resp.Status)
	}
	return nil
}
