package informer

import (
	"errors"
	"maps"
	"slices"
	"sync"

	"k8s.io/klog/v2"
)

// listWatchLevel keeps a program with hundreds of reflectors from logging a line for each.
const listWatchLevel = 2

// errFake is not logged: a test's fake client needs no explanation.
var errFake = errors.New("the client is a fake")

// logChoice logs whether one kind runs on kubestream, which it does if whyStock is nil. That good news has the given level.
func logChoice(what string, s Source, whyStock error, level int) {
	switch {
	case whyStock == nil:
		klog.Background().V(level).Info("Running on kubestream", "resource", s.Resource.String())
	case !errors.Is(whyStock, errFake):
		klog.Background().Info("Not switched to kubestream", "what", what, "reason", whyStock)
	}
}

// A startLog gathers the choices of a factory, in order to log them in one line when it starts.
type startLog struct {
	mu       sync.Mutex
	whyStock map[string]error // by kind; nil for one that runs on kubestream
	logged   map[string]bool
}

// note records the first choice for a kind.
func (l *startLog) note(kind string, whyStock error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.whyStock == nil {
		l.whyStock, l.logged = map[string]error{}, map[string]bool{}
	}
	if _, known := l.whyStock[kind]; !known {
		l.whyStock[kind] = whyStock
	}
}

// write logs the kinds that it has not logged before.
func (l *startLog) write() {
	l.mu.Lock()
	defer l.mu.Unlock()
	ours, stock := []string{}, map[string]string{}
	for _, kind := range slices.Sorted(maps.Keys(l.whyStock)) {
		switch err := l.whyStock[kind]; {
		case l.logged[kind]:
		case err == nil:
			ours = append(ours, kind)
		default:
			stock[kind] = err.Error()
		}
		l.logged[kind] = true
	}
	if len(ours)+len(stock) > 0 {
		klog.Background().Info("Starting informers", "onKubestream", ours, "stock", stock)
	}
}
