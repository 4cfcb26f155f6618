package ctrlcache_test

import (
	"log"
	"time"

	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/kubestream/kubestream/contrib/ctrlcache"
)

func runOperator() error {
	mgr, err := ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{NewCache: ctrlcache.New})
	if err != nil {
		return err
	}
	if err := mgr.AddReadyzCheck("cache", ctrlcache.Ready(mgr.GetCache(), 5*time.Minute)); err != nil {
		return err
	}
	return mgr.Start(ctrl.SetupSignalHandler())
}

func ExampleNew() {
	if err := runOperator(); err != nil {
		log.Fatal(err)
	}
}
