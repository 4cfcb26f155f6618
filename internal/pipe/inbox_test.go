package pipe_test

import (
	"context"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/kubestream/kubestream/internal/pipe"
)

func TestAnInboxKeepsTheOrderHoweverValuesAreSentAndReceived(t *testing.T) {
	const count = 20_000
	for seed := range uint64(10) {
		up := func(ctx context.Context, out chan<- int) error {
			to, rng := pipe.To(ctx, out), rand.New(rand.NewPCG(seed, 1))
			for i := range count {
				if rng.IntN(300) == 0 {
					out <- i
				} else if err := to.Send(ctx, &i); err != nil {
					return err
				}
			}
			return nil
		}
		next, rng := 0, rand.New(rand.NewPCG(seed, 2))
		err := pipe.Queue(t.Context(), up, func(in *pipe.Inbox[int]) error {
			for ; ; next++ {
				var polled *int
				switch rng.IntN(20) {
				case 0:
					runtime.Gosched()
				case 1:
					in.Next() // as when a select takes another case
				case 2, 3, 4:
					polled = in.Poll()
				}
				if polled == nil {
					value, open := <-in.Next()
					polled = &value
					if !open {
						return nil
					}
				}
				if *polled != next {
					t.Fatalf("seed %d: got %d, want %d", seed, *polled, next)
				}
				if rng.IntN(100) > 0 {
					continue
				}
				for _, value := range in.Rest() {
					next++
					if value != next {
						t.Fatalf("seed %d: got %d in the rest, want %d", seed, value, next)
					}
				}
			}
		})
		if err != nil || next != count {
			t.Errorf("seed %d: %d values came, and the error is %v", seed, next, err)
		}
	}
}

func TestAnInboxQueuesOneBurstForABusyReceiver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		accepted := 0
		up := func(ctx context.Context, out chan<- int) error {
			for to := pipe.To(ctx, out); to.Try(&accepted); {
				accepted++
			}
			return nil
		}
		_ = pipe.Queue(t.Context(), up, func(*pipe.Inbox[int]) error {
			synctest.Wait()
			return nil
		})
		if accepted != pipe.Burst {
			t.Errorf("%d values were accepted, want %d", accepted, pipe.Burst)
		}
	})
}

func TestASlowReceiverQueuesOnlyWhatItAccepts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			sent atomic.Int32
			got  []int
		)
		up := func(ctx context.Context, out chan<- int) error {
			to := pipe.To(ctx, out)
			for i := range 10 {
				if err := to.Send(ctx, &i); err != nil {
					return err
				}
				sent.Add(1)
			}
			return nil
		}
		err := pipe.DrainSlowly(t.Context(), up, func(value int) bool { return value != 5 }, func(value *int) error {
			synctest.Wait()
			if *value < 5 && sent.Load() != 5 {
				t.Errorf("while %d is visited, %d values have been sent, want 5", *value, sent.Load())
			}
			got = append(got, *value)
			return nil
		})
		if err != nil || len(got) != 10 || !slices.IsSorted(got) {
			t.Errorf("got %v and the error %v", got, err)
		}
	})
}
