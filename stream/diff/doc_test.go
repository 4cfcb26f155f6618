package diff_test

import (
	"log"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/diff"
)

// This function is the snippet of docs/command.md.
var _ = logWriters

func logWriters(ev stream.Event[*appsv1.Deployment]) error {
	changes, err := diff.Between(ev.Old, ev.Object)
	for _, change := range changes {
		log.Println(change, "by", change.Writer)
	}
	return err
}
