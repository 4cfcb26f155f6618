// Package queue turns events into keyed work with retries, which is the loop of a controller.
//
// A handler is given a key and no event. It looks up the present state, usually in a
// store, and does whatever is still to be done. So a burst of changes costs one run,
// and a retry never acts on the state that failed.
//
// The rules:
//
//   - Work starts once every input has synced, and goes on while one is stale.
//   - In a merge, a member that has failed is not waited for. A key of that member runs only once
//     the member has delivered its first list in every input.
//   - A key is never handled twice at once. If it changes meanwhile, it runs again.
//   - A change is never delayed, even if its key is waiting for a retry.
//   - Only the latest run of a key decides whether and when it runs again.
//   - An object that takes the name of another inherits neither its timer nor its backoff.
//   - A key does not run while its object cannot be decoded.
package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/util/workqueue"

	"github.com/kubestream/kubestream/internal/option"
	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/internal/scope"
	"github.com/kubestream/kubestream/stream"
)

const (
	firstRetry   = 5 * time.Millisecond
	longestRetry = time.Minute
	maxWorkers   = 100_000
)

var errUsed = errors.New("the queue has been run already")

// A Handler does the work for one key, whose object may have gone. It returns nil when
// it is done, an error to be retried with backoff, or the result of [After] or [GiveUp].
// Its context ends when the queue stops.
type Handler func(ctx context.Context, key stream.Key) error

// Options adjust a [Queue].
type Options struct {
	// Workers is how many keys may be handled at once. The default is 1, and the most is 100,000.
	Workers int

	// RateLimiter gives the delay before each retry. By default a key waits 5 ms after
	// its first failure, and twice as long after each further one, up to a minute.
	RateLimiter workqueue.TypedRateLimiter[stream.Key]

	// Logger receives the failures of the handler and of the inputs, with a key's repeats
	// thinned out. By default they go to package log. For silence, use zap.NewNop().
	Logger *zap.Logger
}

// A Queue calls a handler with keys. Make one with [New]. It is safe for concurrent use.
type Queue struct {
	// The life of a key:
	//
	//  1. An input's goroutine, Add or a timer puts a request for the key in due, and the key in work.
	//  2. A worker takes the key from work, which never gives it to two workers at once, and removes the request.
	//  3. If the key must not run now, the request waits in skips or in an input's heldBack, and returns to step 1 later.
	//  4. Otherwise the worker calls the handler. A failure, or After, sets a timer.

	invalid error
	handle  Handler
	workers int
	limiter workqueue.TypedRateLimiter[stream.Key]
	log     *zap.Logger
	work    *workqueue.Typed[stream.Key]

	mu      sync.Mutex // guards the fields from here to firstLeft
	used    bool
	stopped bool
	due     map[stream.Key]request
	// A delay in a workqueue cannot be cancelled, so it would outlive its object. These timers can be.
	timers map[stream.Key]*time.Timer
	skips  map[stream.Key]*skip
	inputs []*follower
	stats  Stats

	firstLeft int             // how many keys of the first lists have not been handled
	firstDone chan struct{}   // closed when there are none
	ended     context.Context // ends when Run returns, with the same error
	end       context.CancelCauseFunc
}

// A request is a run that a key is waiting for.
type request struct {
	since         time.Time
	resetsBackoff bool // the key's object has come or gone, so earlier failures no longer count
	first         bool // the key was due when work started
}

// New returns a queue that does nothing until it is run. The name is for logs, errors
// and [Stats]. The options may be left out.
func New(name string, handle Handler, options ...Options) *Queue {
	pipe.NotNil("queue.New", handle == nil)
	opts, err := option.One(options)
	if opts.Workers == 0 {
		opts.Workers = 1
	}
	if opts.RateLimiter == nil {
		opts.RateLimiter = workqueue.NewTypedItemExponentialFailureRateLimiter[stream.Key](firstRetry, longestRetry)
	}
	if opts.Logger == nil {
		opts.Logger = standardLogger()
	}
	ended, end := context.WithCancelCause(context.Background())
	return &Queue{
		invalid: err,
		handle:  handle,
		workers: opts.Workers,
		limiter: opts.RateLimiter,
		log:     opts.Logger.With(zap.String("queue", name)),
		// Without a name, a workqueue starts no goroutine and registers no metrics.
		work:   workqueue.NewTyped[stream.Key](),
		due:    map[stream.Key]request{},
		timers: map[stream.Key]*time.Timer{},
		skips:  map[stream.Key]*skip{},
		stats:  Stats{Name: name},

		firstDone: make(chan struct{}),
		ended:     ended,
		end:       end,
	}
}

// Run runs the inputs and, once all have synced, handles their keys. It stops when ctx
// or any input ends, drops the keys that are waiting, waits for the running handlers,
// and returns the reason. A queue runs only once. A panic in a handler ends the process.
func (q *Queue) Run(ctx context.Context, inputs ...Input) error {
	if err := cmp.Or(q.invalid, q.markUsed(inputs)); err != nil {
		err = fmt.Errorf("queue %q: %w", q.stats.Name, err)
		if !errors.Is(err, errUsed) {
			q.end(err)
		}
		return err
	}
	err := q.serveInputs(scope.Cut(ctx), inputs)
	q.end(err)
	return err
}

func (q *Queue) serveInputs(ctx context.Context, inputs []Input) error {
	group, running := errgroup.WithContext(ctx)
	synced := make(chan struct{}, len(inputs))
	for i, input := range inputs {
		f := &follower{
			queue: q, log: q.log.With(zap.Int("input", i+1)), synced: sync.OnceFunc(func() { synced <- struct{}{} }),
			heldBack: map[stream.Key]request{},
		}
		q.inputs = append(q.inputs, f) // no worker has started yet
		group.Go(func() error {
			err := input.follow(running, f)
			if err == nil {
				// The queue stops, since the handler would act on a view that is no longer updated.
				err = fmt.Errorf("input %d has ended", i+1)
			}
			return fmt.Errorf("queue %q: %w", q.stats.Name, err)
		})
	}
	for range inputs {
		select {
		case <-synced:
		case <-running.Done():
		}
	}
	if running.Err() == nil {
		q.markFirst()
	}
	for range q.workers {
		group.Go(func() error {
			q.serve(running)
			return nil
		})
	}

	<-running.Done()
	q.stop()
	err := group.Wait()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func (q *Queue) markUsed(inputs []Input) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.used:
		return errUsed
	case q.workers < 0 || q.workers > maxWorkers:
		return fmt.Errorf("there must be 1 to %d workers, not %d", maxWorkers, q.workers)
	}
	for i, input := range inputs {
		if input.follow == nil {
			return fmt.Errorf("input %d is empty: make it with Keys or KeysOf", i+1)
		}
	}
	q.used = true
	return nil
}

// Add asks for a run of key, for a reason that no input knows of. It never blocks.
// A key that is added before Run waits for it. A key that is added after Run has returned is ignored.
func (q *Queue) Add(key stream.Key) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.addLocked(key, false)
}

func (q *Queue) addLocked(key stream.Key, resetsBackoff bool) {
	if q.stopped {
		return
	}
	if timer := q.timers[key]; timer != nil {
		timer.Stop()
		delete(q.timers, key)
	}
	req, known := q.due[key]
	if !known {
		req.since = time.Now()
		q.work.Add(key)
	}
	req.resetsBackoff = req.resetsBackoff || resetsBackoff
	q.due[key] = req
}

// addAfter sets the timer of a key that has just run, unless it is due again anyway.
func (q *Queue) addAfter(key stream.Key, delay time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if _, due := q.due[key]; due || q.stopped {
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(delay, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		if q.timers[key] == timer { // otherwise it was stopped just as it fired
			q.addLocked(key, false)
		}
	})
	q.timers[key] = timer
}

func (q *Queue) stop() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.stopped = true
	for _, timer := range q.timers {
		timer.Stop()
	}
	q.due, q.timers = nil, nil
	q.work.ShutDown()
}
